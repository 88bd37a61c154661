"""Branches, loops and sequences of tensors. Most are settled by shapes, and so leave no trace in the graph."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from acl_jax.core.errors import UnsupportedError, require
from acl_jax.core.limits import MAX_OPERATORS
from acl_jax.graph.rewrites.imported import tidy
from acl_jax.onnx.network import Value, concatenate, stack
from acl_jax.onnx.operators.indexing import split_into
from acl_jax.onnx.operators.operator import OPERATORS, Operator, Result, translates

_Body: TypeAlias = Callable[..., list[Any]]


def while_loop(
    carried: Sequence[Value], holds: Callable[..., Value], step: Callable[..., Sequence[Value]]
) -> list[Value]:
    """A loop that stays one in the graph. The functions take the carried values, and may read any earlier value."""
    net = carried[0].net
    first_inner, outer_nodes, outer_forms = len(net.tensors), net.nodes, net.integer_forms
    inner = [net.declare(value.info) for value in carried]
    net.nodes, net.integer_forms = [], {}
    try:
        flag, results, nodes = holds(*inner), step(*inner), net.nodes
    finally:
        net.nodes, net.integer_forms = outer_nodes, outer_forms
    if [(x.shape, x.dtype) for x in results] != [(x.shape, x.dtype) for x in inner]:
        raise UnsupportedError("whose values change shape, and whose turns depend on the inputs' values")
    read = {tensor for node in nodes for tensor in node.inputs} | {value.index for value in (flag, *results)}
    outer = [net.values[t] for t in sorted(read - {None}) if t < first_inner and net.values[t].array is None]  # type: ignore[type-var, operator, index]
    graphs = {"condition": [flag], "body": [*results, *outer]}
    options = {name: tidy(net.graph([*inner, *outer], outputs, nodes)) for name, outputs in graphs.items()}
    return net.add("while_loop", [*carried, *outer], [x.info for x in (*carried, *outer)], options)[: len(carried)]


@translates("If")
def _if(op: Operator, condition: Value, *, then_branch: _Body, else_branch: _Body) -> tuple[Result, ...]:
    """Where the inputs decide, both branches are computed."""
    if condition.array is not None:
        return tuple(then_branch() if condition.array.item() else else_branch())
    pairs = list(zip(then_branch(), else_branch(), strict=True))
    if not all(isinstance(a, Value) and isinstance(b, Value) and a.shape == b.shape for a, b in pairs):
        raise UnsupportedError("whose branches differ in shape, and which the inputs' values choose between")
    return tuple(condition.reshape().where(a, b) for a, b in pairs)


@translates("Loop")
def _loop(
    op: Operator, limit: Value | None = None, condition: Value | None = None, *carried: Any, body: _Body
) -> tuple[Result, ...]:
    """It is unrolled for as long as it is known to go on."""
    net, turn, count, rows = op.net, 0, len(carried), list[list[Value]]()
    going = condition or net.constant(True)
    while going.array is not None and (limit is None or limit.array is not None):
        if not going.array.item() or (limit and turn >= limit.known("").item()):
            if not rows and len(op.outputs) > count:
                raise UnsupportedError("that collects results, but has no turn")
            return *carried, *map(stack, zip(*rows, strict=True))
        require(turn < MAX_OPERATORS, f"it has more than the limit of {MAX_OPERATORS:,} turns")
        flag, *results = body(net.constant(np.int64(turn)), going, *carried)
        going, carried, turn = flag if condition else going, tuple(results[:count]), turn + 1
        rows.append(results[count:])
    if any(op.outputs[count:]) or not all(isinstance(value, Value) for value in carried):
        raise UnsupportedError("that collects results for as many turns as the inputs' values decide")

    def holds(turn: Value, going: Value, *_: Value) -> Value:
        return going.apply("logical_and", turn < most) if most else going

    def step(turn: Value, going: Value, *values: Value) -> list[Value]:
        flag, *results = body(turn.astype(np.int64), going, *values)
        return [turn + 1, flag.reshape() if condition else going, *results[:count]]

    most = limit and limit.reshape().compute("minimum", np.iinfo(np.int32).max).astype(np.int32)
    return tuple(while_loop([net.constant(np.int32(turn)), going.reshape(), *carried], holds, step)[2:])


@translates("Scan")
def _scan(
    op: Operator, *operands: Value, body: _Body, num_scan_inputs: int, scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (), scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Value, ...]:  # fmt: skip
    if op.version < 9:
        raise UnsupportedError(f"of opset {op.version}")
    count, rows = len(operands) - num_scan_inputs, []
    carried, zeros = list(operands[:count]), [0] * (len(operands) + len(op.outputs))
    scanned = [x.moveaxis(axis, 0) for x, axis in zip(operands[count:], scan_input_axes or zeros, strict=False)]
    for turn in range(scanned[0].shape[0]):
        pairs = zip(scanned, scan_input_directions or zeros, strict=False)
        results = body(*carried, *(x.at(-1 - turn if backwards else turn) for x, backwards in pairs))
        carried = results[:count]
        rows.append(results[count:])
    columns = zip(zip(*rows, strict=True), scan_output_axes or zeros, scan_output_directions or zeros, strict=False)
    return *carried, *(stack(parts[::-1] if backwards else parts, axis) for parts, axis, backwards in columns)


def _position(position: Value | None, default: int) -> int:
    return position.known("a position").item() if position else default


@translates("SequenceInsert")
def _sequence_insert(op: Operator, parts: list[Value], x: Value, position: Value | None = None) -> list[Value]:
    at = _position(position, len(parts))
    return [*parts[:at], x, *parts[at:]]


@translates("SequenceErase")
def _sequence_erase(op: Operator, parts: list[Value], position: Value | None = None) -> list[Value]:
    at = range(len(parts))[_position(position, -1)]
    return parts[:at] + parts[at + 1 :]


@translates("SplitToSequence")
def _split_to_sequence(op: Operator, x: Value, split: Value | None = None, *, axis: int, keepdims: int) -> list[Value]:
    length = x.shape[x.axis(axis)]
    if split is None and not keepdims:
        return [x.at(index, x.axis(axis)) for index in range(length)]
    if split and split.ndim:
        return split_into(x, split.integers("its sizes"), axis)
    part = split.known("its sizes").item() if split else 1
    return [x.sliced({x.axis(axis): slice(start, start + part)}) for start in range(0, length, part)]


OPERATORS |= {
    "ConcatFromSequence": lambda op, parts, *, axis, new_axis: (stack if new_axis else concatenate)(parts, axis),
    "SequenceAt": lambda op, parts, position: parts[_position(position, 0)],
    "SequenceConstruct": lambda op, *parts: list(parts),
    "SequenceEmpty": lambda op, *, dtype=0: [],
    "SequenceLength": lambda op, parts: op.net.constant(np.int64(len(parts))),
}
