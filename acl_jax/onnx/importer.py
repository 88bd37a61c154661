"""An ONNX file to a `Module`. Each node is translated by its operator's function, for inputs of known shapes."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import onnx

from acl_jax.core.errors import ModelError, UnsupportedError, ValidationError, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Graph, Module, Shape
from acl_jax.graph.rewrites.imported import tidy
from acl_jax.graph.surgery import at_some_size
from acl_jax.onnx.network import Network, Value
from acl_jax.onnx.reader import Source, dtype_of, read, text
from acl_jax.onnx.translator import Translator

_IMAGE_SIDE = 224  # Until the caller gives a size. Most networks take it, and the commands resize images to it.


def to_module(file: bytes, folder: Path | None) -> Module:
    try:
        source = read(file, folder)
        declared = [_declared_shape(each) for each in source.inputs]
    except UnsupportedError as error:
        raise UnsupportedError(f"unsupported {error}") from None
    least = [tuple(1 if size is None else size for size in shape) for shape in declared]
    usual = [
        tuple(_IMAGE_SIDE if size is None and axis else low for axis, (size, low) in enumerate(zip(*pair, strict=True)))
        if len(pair[0]) == 4 and pair[0][1:].count(None) == 2
        else pair[1]
        for pair in zip(declared, least, strict=True)
    ]
    if usual != least:
        with suppress(ModelError):
            return _module(source, usual)
    return at_some_size(partial(_module, source), least, _free_axes(source))


def _module(source: Source, shapes: Sequence[Shape]) -> Module:
    graph = _with_distinct_names(tidy(_graph(source, shapes)))
    return Module(graph, free_axes=_free_axes(source), reshaped=partial(_module, source))


def _free_axes(source: Source) -> tuple[tuple[int, ...], ...]:
    shapes = map(_declared_shape, source.inputs)
    return tuple(tuple(axis for axis, size in enumerate(shape) if size is None) for shape in shapes)


def _declared_shape(value: onnx.ValueInfoProto) -> tuple[int | None, ...]:
    """With None for a symbolic size."""
    if (kind := value.type.WhichOneof("value")) is None:
        raise ModelError(f"the input {value.name!r} has no type")
    if kind != "tensor_type" or not value.type.tensor_type.HasField("shape"):
        what = "no declared rank" if kind == "tensor_type" else kind.replace("_", " ")
        raise UnsupportedError(f"input {value.name!r} of {what}")
    dims = value.type.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims)


def _graph(source: Source, shapes: Sequence[Shape]) -> Graph:
    net, main = Network(sum(array.nbytes for array in source.weights.values())), source.model.graph
    translator = Translator(net, source.model)
    unsupported: Counter[str] = translator.unsupported
    try:
        inputs = [_input(net, *pair) for pair in zip(source.inputs, shapes, strict=True)]
        known = {
            each.name: value.astype(np.float32) if jnp.issubdtype(value.dtype, jnp.floating) else value
            for each, value in zip(source.inputs, inputs, strict=True)
        }
        results = translator.main(main, known, source.weights)
        outputs = [] if unsupported else [_output(*pair, inputs) for pair in zip(results, main.output, strict=True)]
    except UnsupportedError as error:
        unsupported[str(error)] += 1
    except ValidationError as error:
        raise ModelError(str(error)) from None
    except ModelError:
        if not unsupported:
            raise
    if unsupported:
        raise UnsupportedError("unsupported " + ", ".join(f"{what} (x{count})" for what, count in unsupported.items()))
    return net.graph(inputs, outputs, net.nodes)


def _input(net: Network, declared: onnx.ValueInfoProto, shape: Shape) -> Value:
    value = net.declare(TensorInfo(shape, dtype_of(declared.type.tensor_type.elem_type)))
    net.rename(value, text(declared.name))
    net.count_activation(value)
    return value


def _output(value: object, declared: onnx.ValueInfoProto, inputs: Sequence[Value]) -> Value:
    """In the file's type, and with its name."""
    if not isinstance(value, Value):
        raise UnsupportedError(f"output {declared.name!r} that is not a tensor")
    name, number = text(declared.name), declared.type.tensor_type.elem_type
    dtype = dtype_of(number) if number else value.dtype
    is_float = value.dtype == np.float32 and jnp.issubdtype(dtype, jnp.floating)
    require(dtype == value.dtype or is_float, f"the output {name!r} is declared as {dtype}, but is {value.dtype}")
    if dtype != value.dtype:
        (value,) = value.net.add("cast", [value], [TensorInfo(value.shape, dtype)], {"dtype": dtype})
    elif value.info.name != name or value in inputs:
        (value,) = value.net.add("reshape", [value], [value.info], {"shape": value.shape})
    value.net.rename(value, name)
    return value


def _with_distinct_names(graph: Graph) -> Graph:
    """One tensor of the file may have become several. An input or output keeps the name, or else the last."""
    computed = [tensor for node in graph.nodes for tensor in node.outputs]
    owners = {graph.tensors[t].name: t for t in (*graph.constants, *computed, *graph.outputs, *graph.inputs)}
    tensors = {
        tensor: info if owners[info.name] == tensor else replace(info, name=f"{info.name}/{tensor}")
        for tensor, info in graph.tensors.items()
    }
    return replace(graph, tensors=tensors)
