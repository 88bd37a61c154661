"""What all of the builder's methods share: tensors, constants and the list of nodes."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike

from acl_jax.core.arguments import is_sequence
from acl_jax.core.errors import ValidationError, require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor import Tensor, native
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.kernel import Context
from acl_jax.graph.kinds import KINDS
from acl_jax.ops.layer import FLOAT_TYPES


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of a graph that is being built. `index` is its key in `Graph.tensors` and `Model.activations`."""

    index: int
    info: TensorInfo
    builder: object = field(repr=False)


Source: TypeAlias = Value | Tensor | ArrayLike
Quant: TypeAlias = Quantization | None

_TAKE_INDICES = ("gather", "gather_nd")
_signature = cache(inspect.signature)


class BuilderBase:
    def __init__(self) -> None:
        self._tensors: dict[int, TensorInfo] = {}
        self._constants: dict[int, np.ndarray] = {}
        self._nodes: dict[str, Node] = {}
        self._inputs: list[int] = []

    def input(self, info: TensorInfo) -> Value:
        """The model's next input. If its first axis has length 1, the model takes batches of any size."""
        require(isinstance(info, TensorInfo), f"info must be a TensorInfo, got {type(info).__name__}")
        value = self._declare(info, info.name or f"input_{len(self._inputs)}")
        self._inputs.append(value.index)
        return value

    def constant(self, array: Tensor | ArrayLike) -> Value:
        """A copy of an array or a `Tensor`, for several nodes to share."""
        return self._store(*_as_constant("array", array, like=None))

    def build(self, *outputs: Value) -> Graph:
        """The graph so far, for `acl.Model`. The builder can go on to make others."""
        require(outputs, "build needs at least one output")
        require(self._inputs, "build needs at least one input; add one with input(TensorInfo(...))")
        indices = tuple(self._own("each output", output).index for output in outputs)
        nodes = tuple(self._nodes.values())
        return Graph(dict(self._tensors), dict(self._constants), nodes, tuple(self._inputs), indices)

    def _add(
        self,
        kind: str,
        operands: Sequence[Source | None],
        name: str | None,
        out_quant: Quant = None,
        /,
        **options: object,
    ) -> Value:
        (result,) = self._add_many(kind, operands, name, out_quant, **options)
        return result

    def _add_many(
        self,
        kind: str,
        operands: Sequence[Source | None],
        name: str | None,
        out_quant: Quant = None,
        /,
        **options: object,
    ) -> tuple[Value, ...]:
        name = self._free_name(kind) if name is None else name
        require(isinstance(name, str), f"name must be a string or None, got {type(name).__name__}")
        require(name not in self._nodes, f"name must be new, but there is already a node {name!r}")
        options = {key: _frozen(option) for key, option in options.items()}
        try:
            constants, infos = self._operands(kind, operands)
            results = _outputs(kind, infos, out_quant, options)
        except ValidationError as error:
            raise ValidationError(f"{name}: {error}") from None

        # Nothing is recorded until here, so a refused call leaves the builder as it was.
        values = [self._store(*constants[i]) if i in constants else operand for i, operand in enumerate(operands)]
        inputs = tuple(value.index if isinstance(value, Value) else None for value in values)
        outputs = tuple(self._declare(info, f"{name}:{i}" if i else name) for i, info in enumerate(results))
        self._nodes[name] = Node(kind, name, inputs, tuple(output.index for output in outputs), options)
        return outputs

    def _operands(
        self, kind: str, operands: Sequence[Source | None]
    ) -> tuple[dict[int, tuple[TensorInfo, np.ndarray]], list[TensorInfo | None]]:
        """(the new constants, by position; every operand's description)."""
        require(is_sequence(operands), f"the operands must be a list or a tuple, got {type(operands).__name__}")
        known = {i: self._own(f"operand {i}", x).info for i, x in enumerate(operands) if isinstance(x, Value)}
        numbers = (info for info in known.values() if info.dtype != bool)
        like = None if kind in _TAKE_INDICES else next(numbers, None)
        constants = {
            i: _as_constant(f"operand {i}", operand, like)
            for i, operand in enumerate(operands)
            if i not in known and operand is not None
        }
        known |= {i: info for i, (info, _) in constants.items()}
        return constants, [known.get(i) for i in range(len(operands))]

    def _own(self, name: str, value: object) -> Value:
        if not isinstance(value, Value):
            raise ValidationError(f"{name} must be a result of this builder's methods, got {type(value).__name__}")
        require(value.builder is self, f"{name} belongs to another GraphBuilder")
        return value

    def _free_name(self, kind: str) -> str:
        position = len(self._nodes)
        while f"{kind}_{position}" in self._nodes:
            position += 1
        return f"{kind}_{position}"

    def _declare(self, info: TensorInfo, name: str) -> Value:
        index = len(self._tensors)
        # A graph's tensors are dense, whatever memory padding the given one had.
        self._tensors[index] = TensorInfo(info.shape, info.dtype, info.layout, info.quant, name=name)
        return Value(index, self._tensors[index], self)

    def _store(self, info: TensorInfo, array: np.ndarray) -> Value:
        value = self._declare(info, f"constant_{len(self._constants)}")
        self._constants[value.index] = array
        return value


def _outputs(
    kind: str, infos: Sequence[TensorInfo | None], out_quant: Quant, options: dict[str, object]
) -> tuple[TensorInfo, ...]:
    require(isinstance(out_quant, Quantization | None), f"out_quant must be a Quantization or None, got {out_quant!r}")
    _, *parameters = _signature(KINDS[kind]).parameters.values()
    for position, info in enumerate(infos):
        parameter = parameters[min(position, len(parameters) - 1)]
        is_optional = parameter.default is None and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        require(info or is_optional, f"operand {position} must be given, got None")
    results = KINDS[kind](Context(out_quant), *infos, **options).outputs
    require(
        out_quant in (None, results[0].quant),
        f"out_quant does not apply to this {results[0].summary()} result; leave it out",
    )
    return results


def _as_constant(name: str, operand: object, like: TensorInfo | None) -> tuple[TensorInfo, np.ndarray]:
    """Python numbers take the type of the node's other operand if that is a float or int64, and else have 32 bits."""
    try:
        array = np.array(operand)
    except (TypeError, ValueError):  # Traced or ragged.
        array = np.empty(0, object)
    if array.dtype.kind in "OSUcmM":
        raise ValidationError(f"{name} must be an array or a Tensor of known numbers, got {type(operand).__name__}")
    dtype = jax.dtypes.canonicalize_dtype(native(array).dtype)
    if not hasattr(operand, "dtype") and array.dtype != bool:
        follows = like and (like.dtype in FLOAT_TYPES or (like.dtype == np.int64 and array.dtype.kind == "i"))
        dtype = like.dtype if like and follows else np.dtype(np.int32 if array.dtype.kind in "iu" else np.float32)
        require(dtype.kind != "i" or (array.astype(dtype) == array).all(), f"{name} must fit in {dtype}")
    array = array.astype(dtype, copy=False)
    array.flags.writeable = False
    return operand.info if isinstance(operand, Tensor) else TensorInfo(array.shape, dtype), array


def _frozen(option: object) -> object:
    """Lists and arrays as tuples, so that the caller cannot change a node afterwards."""
    if isinstance(option, np.ndarray):
        option = option.tolist()
    return tuple(map(_frozen, option)) if isinstance(option, list | tuple) else option
