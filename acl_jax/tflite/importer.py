"""Records to a `Graph`. Every node is checked by its kind on the way, so a model that loads also runs."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from acl_jax.core.errors import ModelError, UnsupportedError, ValidationError, require
from acl_jax.graph.checks import INDEX_TYPES
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.kinds import OPS
from acl_jax.graph.opdef import Context
from acl_jax.ops.layer import EIGHT_BIT_TYPES
from acl_jax.tflite.footprint import check_window
from acl_jax.tflite.operators import OPERATORS
from acl_jax.tflite.operators.operator import Operator
from acl_jax.tflite.records import DTYPES, ModelRecord, OperatorRecord
from acl_jax.tflite.tensors import Tensors


def to_graph(record: ModelRecord) -> Graph:
    """The graph has the file's tensor indices, and one node for each of its operators, in order."""
    unsupported = Counter(_unsupported(record))
    try:
        tensors, nodes = _import(record, unsupported)
    except ModelError:
        # An operator that cannot run leaves its outputs in doubt, so later faults need not be the file's.
        if not unsupported:
            raise
    if unsupported:
        raise UnsupportedError("unsupported " + ", ".join(f"{what} (x{count})" for what, count in unsupported.items()))
    return Graph(tensors.infos, tensors.constants, tuple(nodes), record.inputs, record.outputs)


def _import(record: ModelRecord, unsupported: Counter[str]) -> tuple[Tensors, list[Node]]:
    """Adds to `unsupported` what shows only once an operator's inputs are known."""
    tensors, nodes = Tensors(record), []
    for index in _used_tensors(record):
        if record.tensors[index].type in DTYPES:
            try:
                with _blamed_on(f"tensor {index}"):
                    tensors.declare(index)
            except UnsupportedError as error:
                unsupported[str(error)] += 1

    for position, operator in enumerate(record.operators):
        has_types = all(index == -1 or index in tensors.infos for index in operator.inputs + operator.outputs)
        if has_types and not _objection(operator, record):
            try:
                with _blamed_on(f"operator {position} ({_name(operator)})"):
                    nodes.append(_node(position, Operator(operator, OPERATORS[_name(operator)], tensors)))
            except UnsupportedError as error:
                unsupported[f"operator {error}"] += 1
        tensors.written.update(operator.outputs)

    with _blamed_on("the model's outputs"):
        for index in tensors.infos.keys() & record.outputs:
            tensors.require_written(index)
    return tensors, nodes


def _node(position: int, op: Operator) -> Node:
    record, tensors, kind = op.record, op.tensors, op.entry.kind
    require(record.outputs, "it has no output")
    for index in record.inputs:
        if index != -1:
            tensors.require_written(index)
    try:
        inputs, options = (op.entry.translate or Operator.node)(op)
        infos = [None if index is None else tensors.infos[index] for index in inputs]
        computation = OPS[kind](Context(tensors.infos[record.outputs[0]].quant), *infos, **options)
        op.require_outputs(len(computation.outputs))
        for index, result in zip(record.outputs, computation.outputs, strict=True):
            declared = tensors.infos[index].dtype
            require(declared == result.dtype, f"it gives {result.dtype}, but tensor {index} is {declared}")
    except ValidationError as error:
        if oddity := _oddity(op):
            raise UnsupportedError(f"{_name(record)} on {oddity} ({error})") from None
        raise
    op.require_no_more_inputs()
    node = Node(kind, f"{_name(record).lower()}_{position}", tuple(inputs), record.outputs, options)
    check_window(node, computation, infos)
    tensors.write(node, computation)
    return node


def _oddity(op: Operator) -> str | None:
    """What LiteRT lets an operator have but few kinds take. With it, a refusal does not mean that the file is bad."""
    inputs, outputs = ([op.tensors.infos[i] for i in side if i != -1] for side in (op.record.inputs, op.record.outputs))
    if any(info.size == 0 for info in inputs + outputs if info.dtype not in INDEX_TYPES or info.ndim > 1):
        return "an empty tensor"
    eight_bit = [info for info in inputs + outputs if info.dtype in EIGHT_BIT_TYPES]
    if len({info.dtype for info in eight_bit}) > 1:
        return "both int8 and uint8"
    if any(info.quant is None for info in eight_bit):
        return "8-bit values without a scale"
    weights = op.record.inputs[1:2] if OPS[op.entry.kind].weighted else ()
    others = [op.tensors.infos[i] for i in op.record.inputs if i not in (-1, *weights)] + outputs
    if any(info.quant and info.quant.axis is not None for info in others):
        return "values with a scale for each channel"
    return None


@contextmanager
def _blamed_on(culprit: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise ModelError(f"{culprit}: {error}") from None


def _name(operator: OperatorRecord) -> str:
    return operator.custom_code if operator.code == "CUSTOM" and operator.custom_code else operator.code


def _used_tensors(record: ModelRecord) -> list[int]:
    by_operators = (index for operator in record.operators for index in operator.inputs + operator.outputs)
    return sorted({*record.inputs, *record.outputs, *by_operators} - {-1})


def _unsupported(record: ModelRecord) -> Iterator[str]:
    """The operators and types that cannot be run. Those of other subgraphs count if an operator here cannot."""
    objections = [_objection(operator, record) for operator in record.operators]
    if any(objections):
        objections += [_objection(operator, other) for other in record.other_subgraphs for operator in other.operators]
    yield from filter(None, objections)
    types = (record.tensors[index].type for index in _used_tensors(record))
    yield from (f"tensor type {name}" for name in types if name not in DTYPES)


def _objection(operator: OperatorRecord, record: ModelRecord) -> str | None:
    name = _name(operator)
    # A custom operator may have taken the name of a builtin, which are all in upper case.
    if name not in OPERATORS or (operator.code == "CUSTOM" and name.isupper()):
        return f"{'custom ' if operator.code == 'CUSTOM' else ''}operator {name}"
    entry = OPERATORS[name]
    for index in operator.inputs[entry.typed_input :][:1]:
        if index != -1 and record.tensors[index].type not in entry.types:
            return f"operator {name} on {record.tensors[index].type}"
    return None
