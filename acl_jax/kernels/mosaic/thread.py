"""The instructions of one GPU thread, as Mosaic GPU code.

Pallas's arrays have no byte-wise dot product, no saturating pack and no say in which thread holds which element, and
our kernels owe their speed to all three. So their bodies are written for a single thread, against this class.
`tests/support/gpu_emulator.py` has the same methods in NumPy, and runs the kernels without a GPU.
"""

# MLIR's type stubs describe its generated builders, not the friendlier ones that replace them.
# mypy: disable-error-code="arg-type, attr-defined, call-arg"

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.mosaic.gpu import utils
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import arith, gpu, llvm, scf

from acl_jax.kernels.mosaic.launch import WARP


def _int32() -> Any:
    return ir.IntegerType.get_signless(32)


def _value(word: "Word | int") -> Any:
    if isinstance(word, Word):
        return word.value
    if isinstance(word, bool):
        return arith.constant(ir.IntegerType.get_signless(1), word)
    return arith.constant(_int32(), int(word))


def _operator(build: Callable[[Any, Any], Any], *, identity: int | None = None, swap: bool = False) -> Any:
    def apply(self: "Word", other: "Word | int") -> "Word":
        if not isinstance(other, Word) and other == identity:
            return self
        return Word(build(_value(other), self.value) if swap else build(self.value, _value(other)))

    return apply


class Word:
    """An int32 register, or a predicate. `//` and `%` are for operands that are not negative."""

    def __init__(self, value: Any) -> None:
        self.value = value

    __add__ = __radd__ = _operator(arith.addi, identity=0)
    __sub__ = _operator(arith.subi, identity=0)
    __rsub__ = _operator(arith.subi, swap=True)
    __mul__ = __rmul__ = _operator(arith.muli, identity=1)
    __floordiv__ = _operator(arith.divui, identity=1)
    __mod__ = _operator(arith.remui)
    __lshift__ = _operator(arith.shli, identity=0)
    __rshift__ = _operator(arith.shrsi, identity=0)
    __and__ = __rand__ = _operator(arith.andi)
    __or__ = __ror__ = _operator(arith.ori, identity=0)
    __xor__ = _operator(arith.xori, identity=0)
    __lt__ = _operator(lambda a, b: arith.cmpi(arith.CmpIPredicate.slt, a, b))


class Pointer:
    """An address in device memory. Adding to it counts bytes."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __add__(self, offset: Word | int) -> "Pointer":
        index = arith.extsi(ir.IntegerType.get_signless(64), _value(offset))
        return Pointer(utils.getelementptr(self.value, [index], ir.IntegerType.get_signless(8)))


def pointer_to(ref: Any) -> Pointer:
    return Pointer(utils.memref_ptr(ref))


def _ptx(text: str, results: int, *operands: Any, pure: bool = False) -> list[Word]:
    """One piece of PTX, in which $0, $1, ... are the results and then the operands."""
    values = [operand.value if isinstance(operand, Pointer) else _value(operand) for operand in operands]
    letters = [{"i32": "r", "i1": "b"}.get(str(value.type), "l") for value in values]
    constraints = ",".join(["=r"] * results + letters)
    if results > 1:
        fields = llvm.StructType.get_literal([_int32()] * results)
        result = llvm.inline_asm(fields, values, text, constraints, has_side_effects=not pure)
        return [Word(llvm.extractvalue(_int32(), result, [index])) for index in range(results)]
    result_type = _int32() if results else ir.Type.parse("!llvm.void")
    return [Word(llvm.inline_asm(result_type, values, text, constraints, has_side_effects=not pure))]


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + index}" for index in range(count)) + "}"


def _words(count: int) -> str:
    return f"v{count}.b32" if count > 1 else "b32"


def _sign(dtype: np.dtype) -> str:
    return "s" if dtype == np.int8 else "u"


class Thread:
    """One thread of a block. Shared memory is addressed by byte offsets from its start."""

    def __init__(self, shared: Any) -> None:
        self._shared = Word(llvm.ptrtoint(_int32(), utils.memref_ptr(shared)))
        self.block = Word(arith.index_cast(_int32(), gpu.block_id(gpu.Dimension.x)))
        self.index = Word(mgpu.thread_idx())
        self.warp = Word(mgpu.warp_idx(sync=True))
        self.lane = self.index % WARP

    # Control flow.

    def range(self, start: Any, stop: int, step: int) -> Iterator[Word]:
        """A loop at run time: `for i in thread.range(...)`."""
        loop = scf.ForOp(_value(start), _value(stop), _value(step))
        with ir.InsertionPoint(loop.body):
            yield Word(loop.induction_variable)
            scf.yield_([])

    def fold(self, count: int, body: Callable[[Any, list], list], carried: list) -> list:
        """`carried = body(i, carried)` for each i below `count`, as a loop at run time."""
        loop = scf.ForOp(_value(0), _value(count), _value(1), [_value(word) for word in carried])
        with ir.InsertionPoint(loop.body):
            results = body(Word(loop.induction_variable), [Word(value) for value in loop.inner_iter_args])
            scf.yield_([_value(word) for word in results])
        return [Word(value) for value in loop.results]

    def when(self, condition: Any) -> AbstractContextManager:
        return mgpu.when(condition.value)

    def barrier(self) -> None:
        """Wait for the whole block, and see what it wrote to shared memory."""
        _ptx("bar.sync 0;", 0)

    # Arithmetic.

    def within(self, index: Any, size: int) -> Word:
        """0 <= index < size."""
        return Word(arith.cmpi(arith.CmpIPredicate.ult, _value(index), _value(size)))

    def select(self, condition: Any, if_true: Any, if_false: Any) -> Word:
        return Word(arith.select(condition.value, _value(if_true), _value(if_false)))

    def select_pointer(self, condition: Any, if_true: Any, if_false: Any) -> Pointer:
        return Pointer(arith.select(condition.value, if_true.value, if_false.value))

    def minimum(self, a: Any, b: Any) -> Word:
        return Word(arith.minsi(_value(a), _value(b)))

    def maximum(self, a: Any, b: Any) -> Word:
        return Word(arith.maxsi(_value(a), _value(b)))

    def scale_high(self, a: Any, multiplier: Any, nudge: Sequence, bits: Any) -> Word:
        """(a*multiplier + nudge) >> (32 + bits), for a 64-bit nudge as its (low, high) words."""
        # The two multiplications become one instruction, whereas the assembler splits mad.wide into three.
        text = "{ .reg .b32 t; mad.lo.cc.s32 t, $1, $2, $3; madc.hi.s32 t, $1, $2, $4; shr.s32 $0, t, $5; }"
        return _ptx(text, 1, a, multiplier, *nudge, bits, pure=True)[0]

    def scale_wide(self, a: Any, multiplier: Any, nudge: Sequence, bits: Any) -> Word:
        """(a*multiplier + nudge) >> bits, saturated."""
        text = """{ .reg .b64 t; mov.b64 t, {$3, $4}; mad.wide.s32 t, $1, $2, t;
            shr.s64 t, t, $5; cvt.sat.s32.s64 $0, t; }"""
        return _ptx(text, 1, a, multiplier, *nudge, bits, pure=True)[0]

    def scale_float32(self, a: Any, ratio: Any) -> Word:
        """a times the float32 with the bits `ratio`, rounded with ties to even, and saturated."""
        text = """{ .reg .f32 t, r; mov.b32 r, $2; cvt.rn.f32.s32 t, $1;
            mul.rn.f32 t, t, r; cvt.rni.s32.f32 $0, t; }"""
        return _ptx(text, 1, a, ratio, pure=True)[0]

    def scale_float64(self, a: Any, ratio: Sequence) -> Word:
        """a times the float64 with the (low, high) bits `ratio`, rounded with ties away from zero, and saturated."""
        text = """{ .reg .f64 t, r; mov.b64 r, {$2, $3}; cvt.rn.f64.s32 t, $1; mul.rn.f64 t, t, r;
            copysign.f64 r, t, 0d3FE0000000000000; add.rz.f64 t, t, r; cvt.rzi.s32.f64 $0, t; }"""
        return _ptx(text, 1, a, *ratio, pure=True)[0]

    # Words as four bytes.

    def pack(self, values: Sequence, dtype: np.dtype) -> Word:
        """Four values, saturated to `dtype`; the first is the lowest byte."""
        convert = f"cvt.pack.sat.{_sign(dtype)}8.s32.b32"
        return _ptx(f"{{ .reg .b32 t; {convert} t, $4, $3, 0; {convert} $0, $2, $1, t; }}", 1, *values, pure=True)[0]

    def permute(self, low: Any, high: Any, picks: Sequence[int]) -> Word:
        """Four of the eight bytes of (low, high)."""
        selector = sum(pick << 4 * place for place, pick in enumerate(picks))
        return _ptx(f"prmt.b32 $0, $1, $2, {selector};", 1, low, high, pure=True)[0]

    def dot(self, pairs: Sequence[tuple], total: Any, types: Sequence[np.dtype]) -> Word:
        """total + the dot products of the bytes of each pair of words."""
        form = f"dp4a.{_sign(types[0])}32.{_sign(types[1])}32"
        steps = " ".join(f"{form} t, ${2 * index + 2}, ${2 * index + 3}, t;" for index in range(len(pairs)))
        words = (word for pair in pairs for word in pair)
        return _ptx(f"{{ .reg .b32 t; mov.b32 t, $1; {steps} mov.b32 $0, t; }}", 1, total, *words, pure=True)[0]

    # Matrices, held by a whole warp. Lane 4*g + t has word t of row g of each 8 x 16-byte matrix.

    def mma(self, a: Sequence, b: Sequence, total: Sequence, types: Sequence[np.dtype]) -> list[Word]:
        """total[16, 8] + a[16, K] @ b[8, K].T on the tensor cores, where K is 16 for each matrix of `b`.

        `a` lists its upper and lower matrix for each 16 of K. Lane 4*g + t has columns 2t and 2t + 1 of the total,
        for row g and then for row g + 8.
        """
        shape, signs = f"m16n8k{16 * len(b)}", f"{_sign(types[0])}8.{_sign(types[1])}8"
        operands = _registers(4, len(a)), _registers(4 + len(a), len(b)), _registers(4 + len(a) + len(b), 4)
        text = f"mma.sync.aligned.{shape}.row.col.s32.{signs}.s32 {_registers(0, 4)}, {', '.join(operands)};"
        return _ptx(text, 4, *a, *b, *total)

    def load_matrices(self, row: Any, count: int, *, transpose: bool = False) -> list[Word]:
        """1, 2 or 4 matrices from shared memory. Lane 8*i + g gives the address of row g of matrix i.

        `transpose` swaps rows with columns of two bytes each.
        """
        form = f"m8n8.x{count}{'.trans' if transpose else ''}"
        text = f"ldmatrix.sync.aligned.{form}.shared.b16 {_registers(0, count)}, [${count}];"
        return _ptx(text, count, self._shared + row)

    def store_transposed(self, row: Any, matrices: Sequence) -> None:
        """The inverse of `load_matrices` with `transpose`."""
        text = f"stmatrix.sync.aligned.m8n8.x{len(matrices)}.trans.shared.b16 [$0], {_registers(1, len(matrices))};"
        _ptx(text, 0, self._shared + row, *matrices)

    # Memory, 1, 2 or 4 aligned words at a time.

    def load(self, source: Any, count: int) -> list[Word]:
        return _ptx(f"ld.global.nc.{_words(count)} {_registers(0, count)}, [${count}];", count, source)

    def store(self, target: Any, words: Sequence, condition: Any) -> None:
        text = f"@$0 st.global.{_words(len(words))} [$1], {_registers(2, len(words))};"
        _ptx(text, 0, condition, target, *words)

    def load_shared(self, source: Any, count: int) -> list[Word]:
        return _ptx(f"ld.shared.{_words(count)} {_registers(0, count)}, [${count}];", count, self._shared + source)

    def copy(self, source: Any, target: Any, size: int, condition: Any = True) -> None:
        """Start to copy `size` bytes to shared memory."""
        text = f"@$0 cp.async.{'cg' if size == 16 else 'ca'}.shared.global [$1], [$2], {size};"
        _ptx(text, 0, condition, self._shared + target, source)

    def commit(self) -> None:
        """Close a group of copies."""
        _ptx("cp.async.commit_group;", 0)

    def wait(self, pending: int = 0) -> None:
        """Wait until at most `pending` of this thread's groups of copies are unfinished."""
        _ptx(f"cp.async.wait_group {pending};", 0)
