"""`codegen/gpu/thread.py` in NumPy, so that the GPU kernels can be tested without a GPU.

A register is an array with an element for each thread of the launch, and all of them step together. It is stricter than
the hardware: an access that is misaligned or out of bounds fails, memory starts as noise, a copy lands only when it is
waited for, and nothing but weights may be touched before `await_inputs`.
"""

import math
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import jax
import numpy as np

from acl_jax.codegen.gpu import driver, handler, hardware
from acl_jax.codegen.gpu.hardware import WARP
from acl_jax.core.primitives import by_platform
from acl_jax.model import program
from acl_jax.ops.methods import native_gpu

INT32 = np.iinfo(np.int32)


def emulate(schedule, arguments, results):
    """What the handler would return. Each kernel sees only the bytes that it has declared."""
    regions = [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arguments]
    regions += [noise(math.prod(result.shape) * result.dtype.itemsize) for result in results]
    regions.append(noise(schedule.workspace_bytes))
    for kernel, places in schedule.launches:
        assert kernel.shared_bytes <= kernel.architecture.shared_bytes
        pointers = [
            Pointer(regions[region][start : start + size], is_settled=region < len(arguments))
            for (region, start), size in zip(places, (*kernel.input_bytes, kernel.output_bytes), strict=True)
        ]
        assert not any(np.shares_memory(pointer.memory, pointers[-1].memory) for pointer in pointers[:-1])
        kernel.body(Threads(kernel), *pointers)
    outputs = zip(regions[len(arguments) :], results, strict=False)
    return [output.view(result.dtype).reshape(result.shape) for output, result in outputs]


def noise(size):
    return np.random.default_rng(0).integers(0, 256, size, np.uint8)


@dataclass
class Pointer:
    memory: np.ndarray
    offset: np.ndarray | int = 0
    is_settled: bool = True  # Whether no kernel of the schedule writes it.

    def __add__(self, offset):
        return Pointer(self.memory, self.offset + np.asarray(offset, np.int64), self.is_settled)


@dataclass
class Choice:
    condition: np.ndarray
    if_true: Pointer
    if_false: Pointer


class Threads:
    def __init__(self, kernel):
        threads = WARP * kernel.warps
        self.block, self.index = np.divmod(np.arange(kernel.blocks * threads, dtype=np.int32), threads)
        self.warp, self.lane = np.divmod(self.index, WARP)
        self.active = np.ones(len(self.index), bool)
        self.shared_bytes = kernel.shared_bytes
        self.shared = noise(kernel.blocks * kernel.shared_bytes)
        self.groups = [[]]
        self.has_inputs, self.is_published, self.is_hopper = False, False, kernel.architecture.is_hopper

    def range(self, start, stop, step):
        while (self.active & (start < stop)).any():
            with self.when(start < stop):
                yield start
            start = start + step

    def fold(self, count, body, carried):
        for index in range(count):
            carried = body(self._word(index), carried)
        return carried

    @contextmanager
    def when(self, condition):
        before, self.active = self.active, self.active & condition
        yield
        self.active = before

    def barrier(self):
        blocks = self.active.reshape(self.block[-1] + 1, -1)
        assert (blocks == blocks[:, :1]).all()

    def await_inputs(self):
        self.has_inputs = True

    def within(self, index, size):
        return (index >= 0) & (index < size)

    def select(self, condition, if_true, if_false):
        return np.where(condition, self._word(if_true), self._word(if_false))

    def select_pointer(self, condition, if_true, if_false):
        return Choice(condition, if_true, if_false)

    minimum, maximum = staticmethod(np.minimum), staticmethod(np.maximum)

    def flip_if_negative(self, word, sign):
        return np.where(sign < 0, word ^ np.int32(INT32.min), word)

    def scale_high(self, a, multiplier, nudge, bits):
        return self.scale_wide(a, multiplier, nudge, 32 + bits)

    def scale_wide(self, a, multiplier, nudge, bits):
        return self._saturate((a.astype(np.int64) * multiplier + self._join(nudge, np.int64)[:, 0]) >> bits)

    def scale_float32(self, a, ratio):
        return self._saturate(np.rint(a.astype(np.float32) * self._join([ratio], np.float32)[:, 0]).astype(float))

    def scale_float64(self, a, ratio):
        fraction, whole = np.modf(a * self._join(ratio, np.float64)[:, 0])
        return self._saturate(whole + np.trunc(2 * fraction))

    def pack(self, values, dtype):
        limits = np.iinfo(dtype)
        return np.clip(self._join(values, np.int32), limits.min, limits.max).astype(dtype).view(np.int32)[:, 0]

    def permute(self, low, high, picks):
        return self._split(self._join([low, high], np.uint8)[:, list(picks)])[0]

    def dot(self, pairs, total, types):
        a, b = zip(*pairs, strict=True)
        products = self._join(a, types[0]).astype(np.int32) * self._join(b, types[1])
        return total + products.sum(axis=1, dtype=np.int32)

    def dot_pair(self, halves, word, pair, total, dtype):
        products = self._join([halves], np.int16).astype(np.int32) * self._join([word], dtype)[:, 2 * pair :][:, :2]
        return total + products.sum(axis=1, dtype=np.int32)

    def pack_halves(self, low, high, dtype):
        return self.pack([low, high], np.dtype(f"{dtype.kind}2"))

    def larger_halves(self, a, b, dtype):
        return self._split(np.maximum(*(self._join([word], f"{dtype.kind}2") for word in (a, b))))[0]

    def mma(self, a, b, total, types):
        left = np.concatenate([self._matrix(a[half::2], types[0]) for half in range(2)], axis=1)
        product = (left @ self._matrix(b, types[1]).swapaxes(1, 2)).astype(np.int32)
        return [total[2 * i + j] + product[:, 8 * i : 8 * i + 8, j::2].reshape(-1) for i in range(2) for j in range(2)]

    def load_matrices(self, row, count, *, transpose=False):
        rows = self._read(self._shared(row), 16, self.lane < 8 * count).view(np.uint16).reshape(-1, 4, 8, 8)
        matrices = rows.swapaxes(2, 3) if transpose else rows
        return [self._split(matrices[:, index].reshape(-1, 2))[0] for index in range(count)]

    def store_transposed(self, row, matrices):
        pairs = self._join([*matrices, 0, 0, 0][:4], np.uint16).reshape(-1, 8, 4, 4, 2)  # Warp, g, t, matrix, half.
        rows = np.ascontiguousarray(pairs.transpose(0, 3, 2, 4, 1)).reshape(-1, 8).view(np.uint8)
        self._write(self._shared(row), rows, self.lane < 8 * len(matrices))

    def start_product(self, pairs, total, types):
        """The operands are read as late as they may be."""
        assert self.is_hopper
        assert self.is_published
        return pairs, total, types

    def finish_product(self, started):
        pairs, total, types = started
        sums = sum(
            (self._rows(a, 64, types[0]) @ self._rows(b, 2 * len(total), types[1]).swapaxes(1, 2)).astype(np.int32)
            for a, b in pairs
        )
        # From (warp, half, g, eight, t, parity) to (eight, half, parity) for each thread.
        registers = sums.reshape(-1, 2, 8, len(total) // 4, 4, 2).transpose(3, 1, 5, 0, 2, 4).reshape(len(total), -1)
        return [before + added for before, added in zip(total, registers, strict=True)]

    def publish(self):
        self.is_published = True

    def load(self, source, count):
        assert source.is_settled
        return self.load_input(source, count)

    def load_input(self, source, count):
        return self._split(self._read(source, 4 * count, True))

    def prefetch(self, source, condition):
        self._places(source, 1, condition)

    def store(self, target, words, condition):
        self._write(target, self._join(words, np.uint8), condition)

    def load_shared(self, source, count):
        return self.load(self._shared(source), count)

    def copy(self, source, target, size, condition=True):
        target, data = self._shared(target), self._read(source, size, condition)
        self._write(target, ~data, condition)  # Whoever reads before the wait, or still needs the old bytes, fails.
        self.groups[-1].append((target, data, self.active & condition))

    def commit(self):
        self.groups.append([])

    def wait(self, pending=0):
        self.is_published = False
        while len(self.groups) > pending + 1:
            for copy in self.groups.pop(0):
                self._write(*copy)

    def _word(self, value):
        assert isinstance(value, int) or value.dtype == np.int32
        return np.full(len(self.index), value, np.int32) if isinstance(value, int) else value

    def _join(self, words, dtype):
        return np.stack([self._word(word) for word in words], axis=1).view(dtype)

    def _split(self, data):
        return list(np.ascontiguousarray(data).view(np.int32).T)

    def _saturate(self, values):
        return np.clip(values, INT32.min, INT32.max).astype(np.int32)

    def _matrix(self, words, dtype):
        """[warp, 8, 16 for each word], in a float type that holds every product exactly."""
        return np.concatenate([self._join([word], dtype).reshape(-1, 8, 16) for word in words], axis=2, dtype="f4")

    def _rows(self, matrix, count, dtype):
        """[team of four warps, count, 32] of a `SharedMatrix`."""
        starts = self._word(matrix.start).reshape(-1, 4 * WARP)
        assert (starts == starts[:, :1]).all()
        assert not (starts % 16).any()
        row, byte = np.ogrid[:count, :32]
        if matrix.swizzle:
            offsets = starts[:, :1, None] + row * matrix.swizzle + byte
            offsets ^= offsets // 128 % (matrix.swizzle // 16) * 16
        else:
            offsets = starts[:, :1, None] + row // 8 * 256 + byte // 16 * 128 + row % 8 * 16 + byte % 16
        assert self.within(offsets, self.shared_bytes).all()
        return self.shared[self.block[:: 4 * WARP, None, None] * self.shared_bytes + offsets].view(dtype).astype("f4")

    def _shared(self, offset):
        own = self.within(offset, self.shared_bytes)
        return Pointer(self.shared, np.where(own, self.block * self.shared_bytes + offset, -16))

    def _places(self, pointer, size, condition):
        assert self.has_inputs or pointer.is_settled, "the kernel before may still be running"
        chosen = self.active & condition
        offsets = np.broadcast_to(pointer.offset, chosen.shape)[chosen]
        assert not (offsets % size).any(), "a misaligned access"
        assert self.within(offsets, len(pointer.memory) - size + 1).all(), "an access out of bounds"
        pieces = pointer.memory[: len(pointer.memory) // size * size].view(f"V{size}")
        return chosen, pieces, offsets // size

    def _read(self, pointer, size, condition):
        if isinstance(pointer, Choice):
            first = self._read(pointer.if_true, size, condition & pointer.condition)
            return first | self._read(pointer.if_false, size, condition & ~pointer.condition)
        chosen, pieces, places = self._places(pointer, size, condition)
        data = np.zeros(len(chosen), pieces.dtype)
        data[chosen] = pieces[places]
        return data.view(np.uint8).reshape(-1, size)

    def _write(self, pointer, data, condition):
        chosen, pieces, places = self._places(pointer, data.shape[1], condition)
        pieces[places] = np.ascontiguousarray(data).view(pieces.dtype)[chosen, 0]


def call_emulated(schedule, arguments, results):
    """A stand-in for `handler.call`."""
    return jax.pure_callback(lambda *arrays: emulate(schedule, arrays, results), list(results), *arguments)


def pretend_card(monkeypatch, capability="9.0", cuda=(13, 0)):
    """Make `auto` choose for the platform "gpu" as if this card were here. Kernels can be lowered, but not run."""
    card = SimpleNamespace(compute_capability=capability, core_count=132, device_kind="an emulated card")
    monkeypatch.setattr(hardware, "gpus", lambda: [card])
    monkeypatch.setattr(driver, "version", lambda: cuda)
    monkeypatch.setattr(handler, "_load", lambda schedule: None)


def pretend_gpu(monkeypatch):
    """Also make a CPU run the kernels, in the emulator."""
    pretend_card(monkeypatch)
    monkeypatch.setattr(handler, "call", call_emulated)
    for module in (native_gpu, program):
        monkeypatch.setattr(module, "by_platform", _on_one_gpu)


def _on_one_gpu(functions, *arrays, **options):
    return functions["one_gpu"](*arrays) if "one_gpu" in functions else by_platform(functions, *arrays, **options)
