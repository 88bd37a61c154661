"""`GraphBuilder`. It has a method for each operator, which is made from the operator's definition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

import jax
import numpy as np
from numpy.typing import ArrayLike

from acl_jax.core.errors import ValidationError, is_sequence, require
from acl_jax.core.layout import NCHW
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor import Tensor, native
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.kinds import OPS
from acl_jax.graph.opdef import Context, OpDef
from acl_jax.graph.surgery import copied
from acl_jax.ops.layer import FLOAT_TYPES


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of a graph that is being built. `index` is its key in `Graph.tensors` and `Model.activations`."""

    index: int
    info: TensorInfo
    builder: object = field(repr=False)


Source: TypeAlias = Value | Tensor | ArrayLike


@runtime_checkable
class _HasGraph(Protocol):
    """A `Model`, which is made of graphs and so cannot be imported here."""

    def _written_graph(self) -> Graph: ...


class GraphBuilder:
    """Describes a network node by node. Each method checks its arguments at once, and returns the node's output.

    An operand is an earlier result, or a constant: an array, or a `Tensor` if it has a quantization or a layout. A
    result's `.info` describes it. `out_quant` is a quantized result's quantization, by default its first operand's.
    A node's kind is the name of its method, and its `name` is by default the kind and its position.

    >>> g = GraphBuilder()
    >>> x = g.input(acl.TensorInfo((1, 4, 4, 3), np.float32))
    >>> y = g.conv2d(x, np.ones((3, 3, 3, 2), np.float32), stride=2, padding="SAME", activation="relu6")
    >>> y.info.shape
    (1, 2, 2, 2)
    >>> acl.Model(g.build(y))(np.ones((1, 4, 4, 3), np.float32))[0, 0, 0].tolist()
    [6.0, 6.0]
    """

    def __init__(self) -> None:
        self._tensors: dict[int, TensorInfo] = {}
        self._constants: dict[int, np.ndarray] = {}
        self._nodes: dict[str, Node] = {}
        self._inputs: list[int] = []
        self._initial: dict[int, np.ndarray] = {}  # Of each variable.
        self._assigned: dict[int, int] = {}
        self._four_bit: set[int] = set()

    def input(self, info: TensorInfo) -> Value:
        """The model's next input. If its first axis has length 1, the model takes batches of any size."""
        require(isinstance(info, TensorInfo), f"info must be a TensorInfo, got {type(info).__name__}")
        value = self._declare(info, info.name or f"input_{len(self._inputs)}")
        self._inputs.append(value.index)
        return value

    def constant(self, array: Tensor | ArrayLike) -> Value:
        """A copy of an array or a `Tensor`, for several nodes to share."""
        return self._store(*_as_constant("array", array, like=None))

    def variable(self, initial: Tensor | ArrayLike, *, name: str | None = None) -> Value:
        """A part of the model's state: in each step, what `assign` gave it in the step before.

        >>> g = GraphBuilder()
        >>> total = g.variable(np.zeros(1, np.float32), name="total")
        >>> y = g.assign(total, g.add(total, g.input(acl.TensorInfo((1,), np.float32))))
        >>> model = acl.Model(g.build(y))
        >>> jax.lax.scan(model.step, model.initial_state(), np.float32([[1], [2], [3]]))[1].tolist()
        [[1.0], [3.0], [6.0]]
        """
        name = f"state_{len(self._initial)}" if name is None else name
        is_new = all(self._tensors[tensor].name != name for tensor in self._initial)
        require(isinstance(name, str) and name and is_new, f"name must be a string that is new, got {name!r}")
        info, array = _as_constant("initial", initial, like=None)
        value = self._declare(info, name)
        self._initial[value.index] = array
        return value

    def assign(self, variable: Value, value: Value) -> Value:
        """Make `value`, which is given back, the variable's in the next step."""
        require(self._own("variable", variable).index in self._initial, "variable must come from the method variable")
        require(
            _meaning(self._own("value", value).info) == _meaning(variable.info),
            f"value must be like the variable, {variable.info!r}; got {value.info!r}",
        )
        self._assigned[variable.index] = value.index
        return value

    def call(self, model: "Graph | _HasGraph", *inputs: Value, name: str | None = None) -> Value | tuple[Value, ...]:
        """Put all of a `Model` into this graph, and give its output, or a tuple of them.

        Its nodes keep their names, after `name` and a slash. They will run with the new model's rounding.

        >>> inner, outer, info = GraphBuilder(), GraphBuilder(), acl.TensorInfo((1, 2), np.float32)
        >>> backbone = acl.Model(inner.build(inner.neg(inner.input(info))))
        >>> y = outer.abs(outer.call(backbone, outer.input(info), name="backbone"))
        >>> [node.name for node in outer.build(y).nodes]
        ['backbone/neg_0', 'abs_1']
        """
        require(isinstance(model, Graph | _HasGraph), f"model must be an acl.Model, got {type(model).__name__}")
        graph = model if isinstance(model, Graph) else model._written_graph()
        name = self._free_name("call") if name is None else name
        require(isinstance(name, str), f"name must be a string or None, got {type(name).__name__}")
        require(not any(each.startswith(f"{name}/") for each in self._nodes), f"name must be new, got {name!r}")
        require(
            len(inputs) == len(graph.own_inputs), f"the model takes {len(graph.own_inputs)} inputs, not {len(inputs)}"
        )
        for position, (x, tensor) in enumerate(zip(inputs, graph.own_inputs, strict=True)):
            found, wanted = self._own(f"input {position}", x).info, graph.tensors[tensor]
            require(
                _meaning(found) == _meaning(wanted),
                f"{name}: input {position} must be like model.inputs[{position}], {wanted!r}; got {found!r}",
            )

        def declare(info: TensorInfo, value: np.ndarray | None) -> int:
            index = self._declare(info, info.name or "").index
            if value is not None:
                self._constants[index] = value
            return index

        given = {tensor: x.index for tensor, x in zip(graph.own_inputs, inputs, strict=True)}
        nodes, indices = copied(graph, given, declare, f"{name}/")
        self._nodes |= {node.name: node for node in nodes}
        self._four_bit |= {indices[tensor] for tensor in graph.four_bit & indices.keys()}
        for before, after, initial in zip(graph.state_inputs, graph.state_outputs, graph.initial_state, strict=True):
            self._initial[indices[before]], self._assigned[indices[before]] = initial, indices[after]
        outputs = tuple(Value(indices[tensor], self._tensors[indices[tensor]], self) for tensor in graph.own_outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def build(self, *outputs: Value) -> Graph:
        """The graph so far, for `acl.Model`. The builder can go on to make others."""
        require(outputs, "build needs at least one output")
        require(self._inputs, "build needs at least one input; add one with input(TensorInfo(...))")
        indices = tuple(self._own("each output", output).index for output in outputs)
        nodes = tuple(self._nodes.values())
        ends = (*self._inputs, *self._initial), (*indices, *(self._assigned.get(each, each) for each in self._initial))
        initial, four_bit = tuple(self._initial.values()), frozenset(self._four_bit)
        return Graph(dict(self._tensors), dict(self._constants), nodes, *ends, initial, four_bit)

    if TYPE_CHECKING:  # The operators' methods.

        def __getattr__(self, kind: str) -> Callable[..., Any]: ...

    def _add(
        self, op: OpDef, operands: Sequence[Source | None], /, *, name: str | None,
        out_quant: Quantization | None = None, **options: object,
    ) -> tuple[Value, ...]:  # fmt: skip
        name = self._free_name(op.name) if name is None else name
        require(isinstance(name, str), f"name must be a string or None, got {type(name).__name__}")
        require(name not in self._nodes, f"name must be new, but there is already a node {name!r}")
        options = {key: _frozen(option) for key, option in options.items()}
        try:
            constants, infos = self._operands(op, operands)
            results = _outputs(op, infos, out_quant, options)
        except ValidationError as error:
            raise ValidationError(f"{name}: {error}") from None

        # Nothing is recorded until here, so a refused call leaves the builder as it was.
        values = [self._store(*constants[i]) if i in constants else operand for i, operand in enumerate(operands)]
        inputs = tuple(value.index if isinstance(value, Value) else None for value in values)
        outputs = tuple(self._declare(info, f"{name}:{i}" if i else name) for i, info in enumerate(results))
        self._nodes[name] = Node(op.name, name, inputs, tuple(output.index for output in outputs), options)
        return outputs

    def _operands(
        self, op: OpDef, operands: Sequence[Source | None]
    ) -> tuple[dict[int, tuple[TensorInfo, np.ndarray]], list[TensorInfo | None]]:
        """(the new constants, by position; every operand's description)."""
        require(is_sequence(operands), f"the operands must be a list or a tuple, got {type(operands).__name__}")
        known = {i: self._own(f"operand {i}", x).info for i, x in enumerate(operands) if isinstance(x, Value)}
        numbers = (info for info in known.values() if info.dtype != bool)
        like = None if op.takes_indices else next(numbers, None)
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
    op: OpDef, infos: Sequence[TensorInfo | None], out_quant: Quantization | None, options: dict[str, object]
) -> tuple[TensorInfo, ...]:
    require(isinstance(out_quant, Quantization | None), f"out_quant must be a Quantization or None, got {out_quant!r}")
    for position, info in enumerate(infos):
        is_optional = not op.is_variadic and op.operands[position].default is None
        require(info or is_optional, f"operand {position} must be given, got None")
    results = op(Context(out_quant), *infos, **options).outputs
    require(
        out_quant in (None, results[0].quant),
        f"out_quant does not apply to this {results[0].summary()} result; leave it out",
    )
    return results


def _meaning(info: TensorInfo) -> tuple[object, ...]:
    return info.shape, info.dtype, info.quant, info.layout == NCHW


def _as_constant(name: str, operand: object, like: TensorInfo | None) -> tuple[TensorInfo, np.ndarray]:
    """Python numbers take the type of the node's other operand if that is a float or int64, and else have 32 bits."""
    try:
        array = np.array(operand)
    except (TypeError, ValueError):  # Traced or ragged.
        array = np.empty(0, object)
    if array.dtype.kind in "OSUcmM":
        raise ValidationError(f"{name} must be an array or a Tensor of known numbers, got {type(operand).__name__}")
    is_wide_bias = like and like.dtype == np.int16 and native(array).dtype == np.int64
    dtype = np.dtype(np.int64) if is_wide_bias else jax.dtypes.canonicalize_dtype(native(array).dtype)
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


def _signature(op: OpDef) -> Signature:
    """The definition's, with values in place of their descriptions, and with the node's name."""
    options = sorted(op.options.values(), key=lambda option: option.kind)
    if op.is_variadic:  # The operands come as one list, so the options can follow by position.
        operands = [Parameter(op.operands[0].name, Parameter.POSITIONAL_OR_KEYWORD, annotation=Sequence[Source])]
        options = [option.replace(kind=Parameter.POSITIONAL_OR_KEYWORD) for option in options]
    else:
        operands = [each.replace(annotation=Source | None if each.default is None else Source) for each in op.operands]
    if op.takes_out_quant:
        options.append(Parameter("out_quant", Parameter.KEYWORD_ONLY, default=None, annotation=Quantization | None))
    name = Parameter("name", Parameter.KEYWORD_ONLY, default=None, annotation=str | None)
    parameters = [Parameter("self", Parameter.POSITIONAL_OR_KEYWORD), *operands, *options, name]
    return Signature(parameters, return_annotation=tuple[Value, ...] if op.several_outputs else Value)


def _method(op: OpDef) -> Callable[..., Value | tuple[Value, ...]]:
    signature = _signature(op)

    def method(*args: object, **kwargs: object) -> Value | tuple[Value, ...]:
        try:
            call = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"GraphBuilder.{op.name}() {error}") from None
        call.apply_defaults()
        builder, operands = call.arguments.pop("self"), [call.arguments.pop(each.name) for each in op.operands]
        results = builder._add(op, operands[0] if op.is_variadic else operands, **call.arguments)
        return results if op.several_outputs else results[0]

    method.__name__, method.__qualname__, method.__doc__ = op.name, f"GraphBuilder.{op.name}", op.define.__doc__
    method.__signature__ = signature  # type: ignore[attr-defined]
    return method


for _op in OPS.values():
    if _op.can_be_built:
        setattr(GraphBuilder, _op.name, _method(_op))
