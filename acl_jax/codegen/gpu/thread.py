"""The instructions of one GPU thread, as LLVM IR with inline PTX.

`tests/support/gpu_emulator.py` has the same methods in NumPy, and runs the kernels without a GPU.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from acl_jax.codegen.gpu.hardware import WARP, Architecture
from acl_jax.codegen.ir import Builder, Value

SHARED = "@shared"

Integer: TypeAlias = "Word | int"
Words: TypeAlias = Sequence[Integer]

_CONSTRAINTS = {"i1": "b", "i32": "r", "i64": "l"}
_SWIZZLE_MODES = {0: 0, 128: 1, 64: 2, 32: 3}


def _operator(
    instruction: str, *, identity: int | None = None, swap: bool = False
) -> Callable[["Word", Integer], "Word"]:
    def apply(self: "Word", other: Integer) -> "Word":
        if not isinstance(other, Word) and other == identity:
            return self
        own = self.value
        pair = own, other.value if isinstance(other, Word) else own.like(other)
        left, right = pair[::-1] if swap else pair
        dtype = np.bool_ if instruction.startswith("icmp") else own.dtype
        return Word(own.builder.value(f"{instruction} {left}, {right.name}", dtype))

    return apply


@dataclass(frozen=True, eq=False)
class Word:
    """An int32 register, or a predicate. `//` and `%` are for operands that are not negative."""

    value: Value

    __add__ = __radd__ = _operator("add", identity=0)
    __sub__ = _operator("sub", identity=0)
    __rsub__ = _operator("sub", swap=True)
    __mul__ = __rmul__ = _operator("mul", identity=1)
    __floordiv__ = _operator("udiv", identity=1)
    __mod__ = _operator("urem")
    __lshift__ = _operator("shl", identity=0)
    __rshift__ = _operator("ashr", identity=0)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or", identity=0)
    __xor__ = __rxor__ = _operator("xor", identity=0)
    __lt__ = _operator("icmp slt")


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address in device memory. Adding to it counts bytes."""

    value: Value

    def __add__(self, offset: Integer) -> "Pointer":
        return Pointer(self.value + (offset.value.astype(np.int64) if isinstance(offset, Word) else offset))


class SharedMatrix(NamedTuple):
    """Rows of 32 bytes in shared memory, as `Thread.start_product` reads them.

    With a `swizzle`, rows are that many bytes apart and every address is `swizzled`. Without one, each eight rows take
    256 bytes: all their first halves, and then their second.
    """

    start: Integer
    swizzle: int = 0


def swizzled(offset: Integer, swizzle: int) -> Integer:
    """Where a byte lies once the 16-byte pieces of its row are shuffled, so that a column is spread over the banks."""
    return offset ^ (offset >> 3 & swizzle - 16)


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + index}" for index in range(count)) + "}"


def _words(count: int) -> str:
    return f"v{count}.b32" if count > 1 else "b32"


def _sign(dtype: np.dtype) -> str:
    return "s" if dtype == np.int8 else "u"


class Thread:
    """One thread of a block. Shared memory is addressed by byte offsets from its start."""

    def __init__(self, builder: Builder, architecture: Architecture) -> None:
        self._builder, self._is_hopper = builder, architecture.is_hopper
        self._shared = Word(builder.value(f"ptrtoint ptr addrspace(3) {SHARED} to i32", np.int32))
        self.block, self.index = (
            Word(builder.intrinsic(f"nvvm.read.ptx.sreg.{name}.x", self._value(0))) for name in ("ctaid", "tid")
        )
        self.warp = self._from_lane(self.index // WARP, 0)  # Now the assembler knows that all lanes agree on it.
        self.lane = self.index % WARP

    # Control flow.

    def range(self, start: Integer, stop: int, step: int) -> Iterator[Word]:
        """A loop at run time: `for i in thread.range(...)`."""
        with self.when(self.within(start, stop)), self._builder.loop(self._value(start), stop, step) as index:
            yield Word(index)

    def fold(self, count: int, body: Callable[[Word, list[Word]], Words], carried: Words) -> list[Word]:
        """`carried = body(i, carried)` for each i below `count`, as a loop at run time."""
        variables = [self._builder.variable(self._value(word)) for word in carried]
        with self._builder.loop(self._value(0), count) as index:
            results = body(Word(index), [Word(variable.get()) for variable in variables])
            for variable, result in zip(variables, results, strict=True):
                variable.set(self._value(result))
        return [Word(variable.get()) for variable in variables]

    def when(self, condition: Word) -> AbstractContextManager[None]:
        return self._builder.when(condition.value)

    def barrier(self) -> None:
        """Wait for the whole block, and see what it wrote to shared memory."""
        self._ptx("bar.sync 0;", 0)

    def await_inputs(self) -> None:
        """On Hopper a kernel starts while the one before it still runs. Until this call it may touch only weights."""
        if self._is_hopper:
            self._ptx("griddepcontrol.wait; griddepcontrol.launch_dependents;", 0)

    # Arithmetic.

    def within(self, index: Integer, size: int) -> Word:
        """0 <= index < size."""
        return Word(self._value(index).is_index_of(size))

    def select(self, condition: Word, if_true: Integer, if_false: Integer) -> Word:
        return Word(condition.value.choose(self._value(if_true), self._value(if_false)))

    def select_pointer(self, condition: Word, if_true: Pointer, if_false: Pointer) -> Pointer:
        return Pointer(condition.value.choose(if_true.value, if_false.value))

    def minimum(self, a: Integer, b: Integer) -> Word:
        return Word(self._builder.generic("smin", self._value(a), self._value(b)))

    def maximum(self, a: Integer, b: Integer) -> Word:
        return Word(self._builder.generic("smax", self._value(a), self._value(b)))

    def flip_if_negative(self, word: Integer, sign: Integer) -> Word:
        """`word`, with its top bit flipped if `sign` is negative."""
        return self._pure("lop3.b32 $0, $1, $2, 0x80000000, 0x78;", word, sign)

    def scale_high(self, a: Integer, multiplier: Integer, nudge: Words, bits: Integer) -> Word:
        """(a*multiplier + nudge) >> (32 + bits), for a 64-bit nudge as its (low, high) words."""
        # The two multiplications become one instruction, whereas the assembler splits mad.wide into three.
        text = "{ .reg .b32 t; mad.lo.cc.s32 t, $1, $2, $3; madc.hi.s32 t, $1, $2, $4; shr.s32 $0, t, $5; }"
        return self._pure(text, a, multiplier, *nudge, bits)

    def scale_wide(self, a: Integer, multiplier: Integer, nudge: Words, bits: Integer) -> Word:
        """(a*multiplier + nudge) >> bits, saturated."""
        text = """{ .reg .b64 t; mov.b64 t, {$3, $4}; mad.wide.s32 t, $1, $2, t;
            shr.s64 t, t, $5; cvt.sat.s32.s64 $0, t; }"""
        return self._pure(text, a, multiplier, *nudge, bits)

    def scale_float32(self, a: Integer, ratio: Integer) -> Word:
        """a times the float32 with the bits `ratio`, rounded with ties to even, and saturated."""
        text = """{ .reg .f32 t, r; mov.b32 r, $2; cvt.rn.f32.s32 t, $1;
            mul.rn.f32 t, t, r; cvt.rni.s32.f32 $0, t; }"""
        return self._pure(text, a, ratio)

    def scale_float64(self, a: Integer, ratio: Words) -> Word:
        """a times the float64 with the (low, high) bits `ratio`, rounded with ties away from zero, and saturated."""
        text = """{ .reg .f64 t, r; mov.b64 r, {$2, $3}; cvt.rn.f64.s32 t, $1; mul.rn.f64 t, t, r;
            copysign.f64 r, t, 0d3FE0000000000000; add.rz.f64 t, t, r; cvt.rzi.s32.f64 $0, t; }"""
        return self._pure(text, a, *ratio)

    # Words as four bytes.

    def pack(self, values: Words, dtype: np.dtype) -> Word:
        """Four values, saturated to `dtype`; the first is the lowest byte."""
        convert = f"cvt.pack.sat.{_sign(dtype)}8.s32.b32"
        return self._pure(f"{{ .reg .b32 t; {convert} t, $4, $3, 0; {convert} $0, $2, $1, t; }}", *values)

    def permute(self, low: Integer, high: Integer, picks: Sequence[int]) -> Word:
        """Four of the eight bytes of (low, high)."""
        selector = sum(pick << 4 * place for place, pick in enumerate(picks))
        return self._pure(f"prmt.b32 $0, $1, $2, {selector};", low, high)

    def dot(self, pairs: Sequence[tuple[Integer, Integer]], total: Integer, types: Sequence[np.dtype]) -> Word:
        """total + the dot products of the bytes of each pair of words."""
        form = f"dp4a.{_sign(types[0])}32.{_sign(types[1])}32"
        steps = " ".join(f"{form} t, ${2 * index + 2}, ${2 * index + 3}, t;" for index in range(len(pairs)))
        words = (word for pair in pairs for word in pair)
        return self._pure(f"{{ .reg .b32 t; mov.b32 t, $1; {steps} mov.b32 $0, t; }}", total, *words)

    def dot_pair(self, halves: Integer, word: Integer, pair: int, total: Integer, dtype: np.dtype) -> Word:
        """total + the dot product of two int16 with the first or the second pair of bytes of `word`."""
        return self._pure(f"dp2a.{('lo', 'hi')[pair]}.s32.{_sign(dtype)}32 $0, $1, $2, $3;", halves, word, total)

    def pack_halves(self, low: Integer, high: Integer, dtype: np.dtype) -> Word:
        """Two values, saturated to 16 bits with the sign of `dtype`."""
        return self._pure(f"cvt.pack.sat.{_sign(dtype)}16.s32 $0, $2, $1;", low, high)

    def larger_halves(self, a: Integer, b: Integer, dtype: np.dtype) -> Word:
        """The larger of each pair of 16-bit halves, which have the sign of `dtype`."""
        halves = (self._builder.value(f"bitcast {self._value(word)} to <2 x i16>", np.int16, 2) for word in (a, b))
        larger = self._builder.generic(f"{_sign(dtype)}max", *halves)
        return Word(self._builder.value(f"bitcast {larger} to i32", np.int32))

    # Matrices, held by a whole warp. Lane 4*g + t has word t of row g of each 8 x 16-byte matrix.

    def mma(self, a: Words, b: Words, total: Words, types: Sequence[np.dtype]) -> list[Word]:
        """total[16, 8] + a[16, K] @ b[8, K].T on the tensor cores, where K is 16 for each matrix of `b`.

        `a` lists its upper and lower matrix for each 16 of K. Lane 4*g + t has columns 2t and 2t + 1 of the total,
        for row g and then for row g + 8.
        """
        shape, signs = f"m16n8k{16 * len(b)}", f"{_sign(types[0])}8.{_sign(types[1])}8"
        operands = _registers(4, len(a)), _registers(4 + len(a), len(b)), _registers(4 + len(a) + len(b), 4)
        text = f"mma.sync.aligned.{shape}.row.col.s32.{signs}.s32 {_registers(0, 4)}, {', '.join(operands)};"
        return self._ptx(text, 4, *a, *b, *total)

    def load_matrices(self, row: Integer, count: int, *, transpose: bool = False) -> list[Word]:
        """1, 2 or 4 matrices from shared memory. Lane 8*i + g gives the address of row g of matrix i.

        `transpose` swaps rows with columns of two bytes each.
        """
        form = f"m8n8.x{count}{'.trans' if transpose else ''}"
        text = f"ldmatrix.sync.aligned.{form}.shared.b16 {_registers(0, count)}, [${count}];"
        return self._ptx(text, count, self._shared + row)

    def store_transposed(self, row: Integer, matrices: Words) -> None:
        """The inverse of `load_matrices` with `transpose`."""
        if self._is_hopper:
            form = f"m8n8.x{len(matrices)}.trans.shared.b16"
            self._ptx(
                f"stmatrix.sync.aligned.{form} [$0], {_registers(1, len(matrices))};", 0, self._shared + row, *matrices
            )
            return
        for index, matrix in enumerate(matrices):
            target = self._shared + self._from_lane(row, 8 * index + self.lane // 4) + self.lane % 4 * 4
            text = "{ .reg .b32 t; movmatrix.sync.aligned.m8n8.trans.b16 t, $1; st.shared.b32 [$0], t; }"
            self._ptx(text, 0, target, matrix)

    # Hopper's products, by four warps at once. Each holds 16 rows of the total, eight columns at a time as in `mma`.

    def start_product(
        self, pairs: Sequence[tuple[SharedMatrix, SharedMatrix]], total: Words, types: Sequence[np.dtype]
    ) -> list[Word]:
        """Start total[64, N] + a[64, 32] @ b[N, 32].T for each pair. Only `finish_product` may read the result."""
        count, signs = len(total), f"{_sign(types[0])}8.{_sign(types[1])}8"
        form = f"wgmma.mma_async.sync.aligned.m64n{2 * count}k32.s32.{signs} {_registers(0, count)}"
        steps = [f"{form}, ${count + 2 * index}, ${count + 2 * index + 1}, 1;" for index in range(len(pairs))]
        text = "\n".join(["wgmma.fence.sync.aligned;", *steps, "wgmma.commit_group.sync.aligned;"])
        return self._ptx(text, count, *(self._descriptor(matrix) for pair in pairs for matrix in pair), updates=total)

    def finish_product(self, total: Words) -> list[Word]:
        return self._ptx("wgmma.wait_group.sync.aligned 0;", len(total), updates=total)

    def publish(self) -> None:
        """Let the products that start after the next barrier see what this thread has copied to shared memory."""
        self._ptx("fence.proxy.async.shared::cta;", 0)

    # Memory, 1, 2 or 4 aligned words at a time.

    def load(self, source: Pointer, count: int) -> list[Word]:
        """Of weights, which no kernel writes."""
        return self._ptx(f"ld.global.nc.{_words(count)} {_registers(0, count)}, [${count}];", count, source)

    def load_input(self, source: Pointer, count: int) -> list[Word]:
        return self._ptx(f"ld.global.{_words(count)} {_registers(0, count)}, [${count}];", count, source)

    def prefetch(self, source: Pointer, condition: Integer) -> None:
        """Start to bring these bytes into the cache."""
        self._ptx("@$0 prefetch.global.L2 [$1];", 0, condition, source)

    def store(self, target: Pointer, words: Words, condition: Integer) -> None:
        text = f"@$0 st.global.{_words(len(words))} [$1], {_registers(2, len(words))};"
        self._ptx(text, 0, condition, target, *words)

    def load_shared(self, source: Integer, count: int) -> list[Word]:
        return self._ptx(f"ld.shared.{_words(count)} {_registers(0, count)}, [${count}];", count, self._shared + source)

    def copy(self, source: Pointer, target: Integer, size: int, condition: Integer = True) -> None:
        """Start to copy `size` bytes to shared memory."""
        text = f"@$0 cp.async.{'cg' if size == 16 else 'ca'}.shared.global [$1], [$2], {size};"
        self._ptx(text, 0, condition, self._shared + target, source)

    def commit(self) -> None:
        """Close a group of copies."""
        self._ptx("cp.async.commit_group;", 0)

    def wait(self, pending: int = 0) -> None:
        """Wait until at most `pending` of this thread's groups of copies are unfinished."""
        self._ptx(f"cp.async.wait_group {pending};", 0)

    def _from_lane(self, word: Integer, lane: Integer) -> Word:
        return self._ptx("shfl.sync.idx.b32 $0, $1, $2, 31, -1;", 1, word, lane)[0]

    def _descriptor(self, matrix: SharedMatrix) -> Value:
        """In units of 16 bytes: the start, the step between halves and that between eights of rows. Then the mode."""
        low = ((self._shared + matrix.start) >> 4) + (8 << 16)
        high = (matrix.swizzle or 32) // 2 | _SWIZZLE_MODES[matrix.swizzle] << 30
        return low.value.view(np.uint32).astype(np.uint64) | high << 32

    def _value(self, operand: "Integer | Pointer | Value") -> Value:
        if isinstance(operand, Word | Pointer):
            return operand.value
        if isinstance(operand, Value):
            return operand
        return self._builder.constant(operand, np.bool_ if isinstance(operand, bool) else np.int32)

    def _pure(self, text: str, *operands: Integer) -> Word:
        """PTX with one result and no other effect, so that LLVM may move it, share it or drop it."""
        arguments = ", ".join(str(self._value(operand)) for operand in operands)
        call = f'call i32 asm "{text}", "=r{",r" * len(operands)}"({arguments}) nounwind willreturn memory(none)'
        return Word(self._builder.value(call, np.int32))

    def _ptx(self, text: str, results: int, *operands: "Integer | Pointer | Value", updates: Words = ()) -> list[Word]:
        """PTX in which $0, $1, ... are the results and then the operands. The results start as `updates`."""
        values = [self._value(operand) for operand in (*operands, *updates)]
        letters = [_CONSTRAINTS[value.type] for value in values[: len(operands)]]
        constraints = ",".join(["=r"] * results + letters + [str(index) for index in range(len(updates))])
        fields = {0: "void", 1: "i32"}.get(results, f"{{{', '.join(['i32'] * results)}}}")
        call = f'call {fields} asm sideeffect "{text}", "{constraints}"({", ".join(map(str, values))}) convergent'
        if not results:
            self._builder.emit(call)
            return []
        result = self._builder.value(call, np.int32)
        if results == 1:
            return [Word(result)]
        return [
            Word(self._builder.value(f"extractvalue {fields} {result.name}, {i}", np.int32)) for i in range(results)
        ]
