"""Functions of one or two tensors, element by element, with broadcasting."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from acl_jax.codegen.ir import Builder, Value, block_slots
from acl_jax.codegen.kernels import floats, int16
from acl_jax.codegen.kernels.moves import strides
from acl_jax.codegen.kernels.stage import Stage, StageCode, round_half_away
from acl_jax.codegen.schedule import Address, Call, Microkernel, Planner, aligned

_SCALAR_LOOK_UPS = 8


def _quantize(x: Value, scale: Value, zero_point: Value, low: Value, high: Value) -> Value:
    quotient = x / scale
    steps = round_half_away(quotient.equals(quotient).choose(quotient, 0).clip(-(2**17), 2**17))
    return (steps + zero_point.astype(np.int32)).clip(low.astype(np.int32), high.astype(np.int32))


def _quantize_to_even(x: Value, scale: Value, zero_point: Value, low: Value, high: Value) -> Value:
    quotient, magic = x / scale, 1.5 * 2**23  # With this added, the last place is 1, so the addition rounds.
    steps = quotient.equals(quotient).choose(quotient, 0).clip(low - zero_point, high - zero_point) + magic
    return steps.view(np.int32) - (x.like(magic) - zero_point).view(np.int32)


def _in_floats(combine: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    """Of two quantized values, as ONNX defines it."""

    def formula(x: Value, y: Value, x_scale: Value, x_zero: Value, y_scale: Value, y_zero: Value, *out: Value) -> Value:
        reals = (x.astype(np.float32) - x_zero) * x_scale, (y.astype(np.float32) - y_zero) * y_scale
        return _quantize_to_even(combine(*reals), *out)

    return formula


def _plane(x: Value, y: Value, a: Value, b: Value, c: Value, bits: Value, low: Value, high: Value) -> Value:
    return ((x.astype(np.int32) * a + y.astype(np.int32) * b + c) >> bits).clip(low, high)


# Each takes the operands, its constants, and the address of its table if it has one. The result goes through the stage
# if there is one, and is otherwise cast to the output's type.
FORMULAS: dict[str, Callable[..., Value]] = {
    "add": lambda x, y, low, high: (x + y).clip(low, high),
    "sub": lambda x, y, low, high: (x - y).clip(low, high),
    "mul": lambda x, y, low, high: (x * y).clip(low, high),
    "div": lambda x, y, low, high: (x / y).clip(low, high),
    "prelu": lambda x, slope: (x >= 0).choose(x, x * slope),
    "clamp": lambda x, low, high: x.clip(low, high),
    "swish": lambda x, slope, low, high: (x * floats.logistic(x * slope)).clip(low, high),
    "quantize": _quantize,
    "quantize_to_even": _quantize_to_even,
    "add_in_floats": _in_floats(Value.__add__),
    "sub_in_floats": _in_floats(Value.__sub__),
    "mul_in_floats": _in_floats(Value.__mul__),
    "offset": lambda x, amount: x + amount,
    "plane": _plane,
    "product": lambda x, y, x_zero, y_zero: (x.astype(np.int32) - x_zero) * (y.astype(np.int32) - y_zero),
    "dequantize": lambda x, zero_point, scale: (x.astype(np.float32) - zero_point) * scale,
    "maximum": lambda x, y: (x > y).choose(x, y),
    "minimum": lambda x, y: (x < y).choose(x, y),
    "squared_difference": lambda x, y: (x - y) * (x - y),
    "cast": lambda x: x,
    **floats.FUNCTIONS,
    **floats.OF_COMPLEX,
    **int16.FORMULAS,
}
LOOK_UP = "look_up"  # Its constants are a table, with an axis for each operand's bits.


@dataclass(frozen=True)
class Map(Microkernel):
    formula: str
    operands: tuple[np.dtype, ...]
    advances: tuple[bool, ...]  # Whether each operand moves along a row, or has one value for it.
    constants: tuple[np.dtype, int]
    dtype: np.dtype
    width: int
    stage: StageCode | None = None
    has_table: bool = False

    def emit(
        self, b: Builder, x: Value, y: Value, constants: Value, out: Value, *, rows: Value, length: Value,
        x_stride: Value, y_stride: Value, out_stride: Value,
    ) -> None:  # fmt: skip
        kind, count = self.constants
        given = [b.load(constants, kind, at=index * kind.itemsize).splat(self.width) for index in range(count)]
        table = constants + aligned(count * kind.itemsize)
        with b.loop(0, rows) as row, b.blocks(length, self.width) as start:
            sources = zip((x + row * x_stride, y + row * y_stride), self.operands, self.advances, strict=False)
            places = [(base + start * (dtype.itemsize * moves), dtype, moves) for base, dtype, moves in sources]
            target = out + row * out_stride + start * self.dtype.itemsize
            values = [
                b.load(address, dtype, self.width) if moves else b.load(address, dtype).splat(self.width)
                for address, dtype, moves in places
            ]
            if self.formula == LOOK_UP and self.width == self.isa.vector_bytes and self._is_of_bytes:
                b.store(target, self.isa.look_up(constants, values[0].view(np.uint8)))
            elif self.formula == LOOK_UP:
                self._look_up(b, [(address, moves) for address, _, moves in places], constants, target)
            elif self.stage:
                self.stage.store_alike(b, self.isa, FORMULAS[self.formula](*values, *given), table, target)
            else:
                b.store(target, FORMULAS[self.formula](*values, *given, *[table] * self.has_table).astype(self.dtype))

    @property
    def _is_of_bytes(self) -> bool:
        return sum(dtype.itemsize for dtype in (*self.operands, self.dtype)) == 2

    def _look_up(self, b: Builder, sources: Sequence[tuple[Value, bool]], table: Value, target: Value) -> None:
        for lane in range(self.width):
            index = b.integer(0)
            for (address, moves), size in zip(sources, (dtype.itemsize for dtype in self.operands), strict=True):
                index = (index << 8 * size) + b.load(address, f"u{size}", at=lane * moves * size).astype(index.dtype)
            b.store(target, b.load(table, self.dtype, at=index * self.dtype.itemsize), at=lane * self.dtype.itemsize)


class Operand(NamedTuple):
    """With the samples' axis first, of size 1 if they all share it."""

    address: Address
    shape: tuple[int, ...]
    dtype: np.dtype


def elementwise(
    plan: Planner,
    formula: str,
    operands: Sequence[Operand],
    constants: np.ndarray,
    out: Operand,
    ending: Stage | np.ndarray | None = None,
) -> None:
    """Add a phase. The operands have the rank of `out`, and broadcast to it. `ending` is a stage or a table."""
    stage, table = (ending, None) if isinstance(ending, Stage) else (None, ending)
    *outer, (rows, row_steps), (length, steps) = _loops([*operands, out])
    is_table = formula == LOOK_UP
    most = plan.isa.vector_bytes  # One vector of bytes, or four of floats, whose latencies then overlap.
    if is_table and (constants.nbytes > 256 or length < most):
        most = _SCALAR_LOOK_UPS
    elif formula in int16.FORMULAS:  # They have too many constants for more to stay in registers.
        most = plan.isa.lanes * (1 + (stage is not None))
    shares_rows = rows >= 4 * plan.threads
    tasks = plan.count_tasks(
        math.prod(out.shape) * (1 if is_table and most == _SCALAR_LOOK_UPS else 3 / plan.isa.lanes)
    )
    width = min(1 << length.bit_length() - 1, most)
    if out.dtype.kind == "f" and length % width and length < 4 * width:  # Stepping back would do much of it twice.
        width = min(width, plan.isa.lanes)
    kernel = Map(
        plan.isa, formula, tuple(operand.dtype for operand in operands), tuple(map(bool, steps[:-1])),
        (constants.dtype, 0 if is_table else constants.size), out.dtype, width, stage.code if stage else None,
        table is not None,
    )  # fmt: skip
    if stage:
        table = stage.table(plan.isa, block_slots(width, plan.isa.lanes))
    if table is not None:
        head = np.resize(constants.ravel().view(np.uint8), aligned(constants.nbytes))
        constants = np.concatenate([head, table.view(np.uint8)])

    def calls(task: int) -> Iterator[Call]:
        if shares_rows or length < tasks * width:
            some_rows, part = range(rows * task // tasks, rows * (task + 1) // tasks), range(length)
        else:
            some_rows, part = range(rows), range(length * task // tasks, length * (task + 1) // tasks)
        # In place, a last block that stepped back would read results, so what is left over goes one by one.
        whole = len(part) - len(part) % width * plan.saves_memory
        for own_kernel, piece in ((kernel, part[:whole]), (replace(kernel, width=1), part[whole:])):
            if some_rows and piece:
                yield from walk(own_kernel, some_rows, piece)

    def walk(kernel: Map, some_rows: range, part: range) -> Iterator[Call]:
        for indices in product(*(range(size) for size, _ in outer)):
            moves = [
                *zip(indices, (moves for _, moves in outer), strict=True),
                (some_rows.start, row_steps),
                (part.start, steps),
            ]
            at = [tensor.address + sum(i * move[n] for i, move in moves) for n, tensor in enumerate((*operands, out))]
            yield kernel(
                at[0], at[-2], plan.constant(constants), at[-1], rows=len(some_rows), length=len(part),
                x_stride=row_steps[0], y_stride=row_steps[-2], out_stride=row_steps[-1],
            )  # fmt: skip

    for operand in operands:
        if (operand.shape, operand.dtype.itemsize) == (out.shape, out.dtype.itemsize):
            plan.allow_in_place(operand.address, out.address)
    plan.phase(map(calls, range(tasks)))


def _loops(tensors: Sequence[Operand]) -> list[tuple[int, list[int]]]:
    """(size, each tensor's stride) for as few loops as walk the last tensor, and at least two."""
    all_strides = [np.where(np.array(t.shape) == 1, 0, strides(t.shape, t.dtype.itemsize)).tolist() for t in tensors]
    loops: list[tuple[int, list[int]]] = []
    for size, *steps in zip(tensors[-1].shape, *all_strides, strict=True):
        if loops and loops[-1][1] == [size * step for step in steps]:
            loops[-1] = loops[-1][0] * size, steps
        elif size > 1:
            loops.append((size, steps))
    return [(1, [tensor.dtype.itemsize for tensor in tensors])] * (2 - len(loops)) + loops


def tabulated(plan: Planner, table: np.ndarray, operands: Sequence[Operand], out: Operand) -> None:
    """Add a phase for a function of 8-bit values, whose `table` is indexed by their bytes."""
    moved = table - np.arange(256, dtype=np.uint8).view(table.dtype) if table.ndim == table.itemsize == 1 else None
    if moved is not None and (moved == moved[0]).all():  # As between int8 and uint8.
        elementwise(plan, "offset", operands, moved[:1].view(operands[0].dtype), out)
    else:
        elementwise(plan, LOOK_UP, operands, table, out)
