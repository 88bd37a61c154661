"""LiteRT's Python interface, so that a script needs only another import."""

import operator
import os
from collections.abc import Callable, Sequence
from enum import Enum
from functools import lru_cache
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike

from acl_jax.core.errors import ModelError, ValidationError, integer, require
from acl_jax.graph.ir import Shape
from acl_jax.model.allocation import Allocation
from acl_jax.model.files import opened
from acl_jax.model.model import Model
from acl_jax.quant.rounding import as_rounding
from acl_jax.tflite.constants import decode
from acl_jax.tflite.details import Details, operator_details, tensor_details
from acl_jax.tflite.reader import read
from acl_jax.tflite.records import DTYPES, ModelRecord, SignatureRecord
from acl_jax.tflite.source import to_module
from acl_jax.tflite.state import variable_names

_MOST_SIZES = 8  # Of a subgraph, that are kept compiled.


class OpResolverType(Enum):
    """LiteRT's choices of kernels. Here each gives the bits of `BUILTIN_REF`, unless `rounding` names others.

    >>> OpResolverType.BUILTIN_REF.value
    2
    """

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """A drop-in for `ai_edge_litert.interpreter.Interpreter`, with its arguments, methods, dictionaries and errors.

    `num_threads` is by default the cores that the process may use. `rounding` is as for `load`.

    >>> import importlib.resources
    >>> interpreter = acl.Interpreter(importlib.resources.files("acl_jax.workflows.demo") / "digits_int8.tflite")
    >>> interpreter.allocate_tensors()
    >>> (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    >>> interpreter.set_tensor(x["index"], np.zeros(x["shape"], x["dtype"]))
    >>> interpreter.invoke()
    >>> interpreter.get_tensor(y["index"]).shape
    (1, 10)
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: Enum = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        rounding: str | None = None,
    ) -> None:
        require(bool(model_path) != bool(model_content), "give one of `model_path` and `model_content`")
        require(not experimental_delegates, "acl_jax runs a model itself, so it cannot take experimental_delegates")
        require(
            getattr(experimental_op_resolver_type, "name", None) in OpResolverType.__members__,
            f"experimental_op_resolver_type must be an OpResolverType, got {experimental_op_resolver_type!r}",
        )
        self._rounding = as_rounding(rounding or "tflite").name
        self._threads = None if num_threads is None else integer("num_threads", num_threads, minimum=1)
        self._keeps_all = bool(experimental_preserve_all_tensors)
        self.experimental_compress_quantization_zero_points = experimental_compress_quantization_zero_points
        with opened(model_path or model_content or b"") as file:
            self._record = read(file)
        self._variables: dict[str, np.ndarray] = {}
        self._views: WeakSet[_View] = WeakSet()
        names = variable_names(self._record)
        self._variable_tensors = {name for each in names for name in each.values()}
        self._subgraphs = [_Subgraph(self, number, each) for number, each in enumerate(names)]
        self._main = self._subgraphs[0]

    def allocate_tensors(self) -> None:
        """Compile the model for the inputs' present shapes, if that has not been done."""
        self._require_no_views()
        self._main.allocate()

    def invoke(self) -> None:
        """Compute the outputs from the inputs, and advance the state."""
        if self._views.data:  # type: ignore[attr-defined]  # Asking the set itself costs a twentieth of a small model.
            self._require_no_views()
        if (allocation := self._main.allocation) is None:
            raise RuntimeError("the model is not ready; call allocate_tensors() first, and again after a resize")
        allocation.run()

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copy a value of the tensor's own type and shape into it."""
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> np.ndarray:
        """A copy of a tensor's value. That of a scalar is a NumPy number."""
        return self._subgraph(subgraph_index).array(tensor_index).copy()[()]

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        """A function that gives the tensor's own memory, which must be let go before the next `invoke`."""

        def view() -> np.ndarray:
            self._views.add(owner := _View(self._main.array(tensor_index)))
            return np.asarray(owner)

        return view

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        """Give an input another shape; if `strict`, only along axes marked -1. Then call `allocate_tensors`."""
        self._require_no_views()
        sizes = np.array(tensor_size, np.int32)
        require(sizes.ndim == 1, f"tensor_size must be a list of sizes, got {tensor_size!r}")
        self._main.resize(input_index, tuple(sizes.tolist()), strict=strict)

    def reset_all_variables(self) -> None:
        """Clear the variable tensors, as of LSTMs. As in LiteRT, resource variables keep their values."""
        for subgraph in self._subgraphs:
            subgraph.reset()

    def get_input_details(self) -> list[Details]:
        """For each input, its `name`, `index`, `shape`, `dtype`, `quantization` and the rest of LiteRT's keys."""
        return list(map(self._main.details, self._main.record.inputs))

    def get_output_details(self) -> list[Details]:
        """The same for each output."""
        return list(map(self._main.details, self._main.record.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        """The same for every tensor."""
        subgraph = self._subgraph(subgraph_index)
        return list(map(subgraph.details, range(len(subgraph.record.tensors))))

    def num_subgraphs(self) -> int:
        """How many graphs the file has, with the bodies of loops and branches."""
        return len(self._subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        """For each signature's key, the names of its `inputs` and `outputs`."""
        signatures = sorted(self._record.signatures, key=lambda signature: signature.key)
        return {
            each.key: {"inputs": sorted(dict(each.inputs)), "outputs": sorted(dict(each.outputs))}
            for each in signatures
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        """The key may be left out if the model has only one signature."""
        signatures = {signature.key: signature for signature in self._record.signatures}
        key = next(iter(signatures)) if signature_key is None and len(signatures) == 1 else signature_key
        if key is None or key not in signatures:
            raise ValidationError(f"signature_key must be one of {list(signatures)}, got {signature_key!r}")
        return SignatureRunner(self._subgraphs[signatures[key].subgraph], signatures[key])

    def _get_ops_details(self) -> list[Details]:
        """It is private in LiteRT, but many scripts use it."""
        return [operator_details(self._record, index) for index in range(len(self._record.operators))]

    def _subgraph(self, index: int) -> "_Subgraph":
        if not 0 <= index < len(self._subgraphs):
            raise ValidationError(f"subgraph_index must be 0..{len(self._subgraphs) - 1}, got {index}")
        return self._subgraphs[index]

    def _require_no_views(self) -> None:
        if self._views:
            raise RuntimeError("an array from tensor() is still held; keep only the function that tensor() gives")


class SignatureRunner:
    """One entry point. It takes arrays by name, of any shapes that the model can, and gives a dict of arrays."""

    def __init__(self, subgraph: "_Subgraph", signature: SignatureRecord) -> None:
        self._subgraph = subgraph
        self._inputs, self._outputs = dict(sorted(signature.inputs)), dict(sorted(signature.outputs))

    def __call__(self, /, **inputs: Any) -> dict[str, np.ndarray]:
        if inputs.keys() != self._inputs.keys():
            raise ValidationError(f"the signature takes the inputs {list(self._inputs)}, got {list(inputs)}")
        subgraph = self._subgraph
        for name, value in inputs.items():
            subgraph.resize(self._inputs[name], np.shape(value), strict=False)
        allocation = subgraph.allocate()
        for name, value in inputs.items():
            subgraph.set(self._inputs[name], value)
        allocation.run()
        return {name: subgraph.array(index).copy()[()] for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}


class _View:
    """The base of an array that was lent, and of all its slices, so it lives as long as any of them."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.__array_interface__ = array, array.__array_interface__


class _Subgraph:
    """Its tensors' shapes and memory. It has no `allocation` at first, nor after a resize."""

    def __init__(self, owner: Interpreter, number: int, variables: dict[int, str]) -> None:
        self._owner, self._number, self._variables = owner, number, variables
        self.record: ModelRecord = owner._record.subgraphs[number]
        self.allocation: Allocation | None = None
        self._arrays: dict[int, np.ndarray] = {}
        self._shapes = {index: tensor.shape for index, tensor in enumerate(self.record.tensors)}
        # LiteRT renames these when it allocates them.
        self._densified = {i for each in self.record.operators if each.code == "DENSIFY" for i in each.outputs}
        self._allocated = lru_cache(_MOST_SIZES)(self._allocate)

    def allocate(self) -> Allocation:
        if self.allocation is None:
            self.allocation = allocation = self._allocated(tuple(self._shapes[index] for index in self.record.inputs))
            self._shapes |= {index: info.shape for index, info in allocation.graph.tensors.items()}
            known = self._owner._variables
            self._arrays = allocation.arrays | {i: known[name] for i, name in self._variables.items() if name in known}
            self.reset()
        return self.allocation

    def _allocate(self, shapes: tuple[Shape, ...]) -> Allocation:
        owner = self._owner
        key = (
            next(each.key for each in owner._record.signatures if each.subgraph == self._number)
            if self._number
            else None
        )
        try:
            model = Model(to_module(owner._record.data, key, shapes), rounding=owner._rounding, threads=owner._threads)
        except ModelError as error:
            raise RuntimeError(str(error)) from error
        return Allocation(model.compiled, owner._variables, keeps_all=owner._keeps_all)

    def reset(self) -> None:
        if self.allocation:
            graph = self.allocation.graph
            for tensor, value in zip(graph.state_inputs, graph.initial_state, strict=True):
                if (name := graph.tensors[tensor].name) in self._owner._variable_tensors:
                    self._owner._variables[name][...] = value

    def resize(self, index: int, shape: Shape, *, strict: bool) -> None:
        if index not in self.record.inputs:
            raise RuntimeError(f"tensor {index} is not one of the inputs, {list(self.record.inputs)}")
        if shape == self._shapes[index]:
            return
        allowed = self.details(index)["shape_signature"].tolist()
        is_marked = len(shape) == len(allowed) and all(a in (-1, size) for a, size in zip(allowed, shape, strict=True))
        if min(shape, default=0) < 0 or (strict and not is_marked):
            raise RuntimeError(f"tensor {index}, whose shape_signature is {allowed}, cannot become {list(shape)}")
        self._shapes[index], self.allocation, self._arrays = shape, None, {}

    def details(self, index: int) -> Details:
        details = tensor_details(self.record.tensors[index], index, self._shapes[index])
        return details | {"name": "Densify_output"} if self.allocation and index in self._densified else details

    def set(self, index: int, value: ArrayLike) -> None:
        array, value = self._arrays.get(index), np.asarray(value)
        if array is None:
            self.array(index)
            raise ValidationError(f"tensor {index} cannot be set; only inputs, outputs and variables can")
        if value.dtype != array.dtype or value.shape != array.shape:
            raise ValidationError(
                f"tensor {index}, {self.record.tensors[index].name!r}, is {array.dtype}{list(array.shape)}; "
                f"got {value.dtype}{list(value.shape)}"
            )
        array[...] = value

    def array(self, index: int) -> np.ndarray:
        if (array := self._arrays.get(index)) is not None:
            return array
        count, allocation = len(self.record.tensors), self.allocation
        require(0 <= operator.index(index) < count, f"tensor_index must be 0..{count - 1}, got {index}")
        tensor, buffers = self.record.tensors[index], self._owner._record.buffers
        if tensor.buffer and len(buffers[tensor.buffer]) and tensor.unpacked_type in DTYPES:
            return decode(tensor, buffers[tensor.buffer])
        if allocation is None:
            raise ValidationError(f"tensor {index} has no memory yet; call allocate_tensors() first")
        values = {} if allocation.graph.initial_state else allocation.all_tensors()
        require(index in values, f"tensor {index} has no value; experimental_preserve_all_tensors=True may keep it")
        return values[index].astype(DTYPES[tensor.type])
