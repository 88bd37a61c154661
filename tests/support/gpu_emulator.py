"""`kernels/mosaic/thread.py` in NumPy, so that the GPU kernels can be tested without a GPU.

Pallas's interpret mode stops at inline Mosaic code. Here a register is an array with an element for each thread of the
launch, and all of them step together. It is stricter than the hardware: an access that is misaligned or out of bounds
fails, shared memory starts as noise, and a copy lands only when it is waited for.
"""

from contextlib import contextmanager
from dataclasses import dataclass

import jax
import numpy as np

from acl_jax.kernels.mosaic import hardware, launch
from acl_jax.kernels.mosaic.launch import SHARED_BYTES_LIMIT, WARP
from acl_jax.ops.methods import mosaic

INT32 = np.iinfo(np.int32)


def emulate(kernel, *inputs):
    """What `launch` would return."""
    assert kernel.shared_bytes <= SHARED_BYTES_LIMIT
    assert kernel.warps % 4 == 0
    output = np.zeros(kernel.output.shape, kernel.output.dtype)
    pointers = [Pointer(np.ascontiguousarray(array).reshape(-1).view(np.uint8)) for array in (*inputs, output)]
    pointers[-1].memory[:] = noise(output.nbytes)
    kernel.body(Threads(kernel), *pointers)
    return output


def noise(size):
    return np.random.default_rng(0).integers(0, 256, size, np.uint8)


@dataclass
class Pointer:
    memory: np.ndarray
    offset: np.ndarray | int = 0

    def __add__(self, offset):
        return Pointer(self.memory, self.offset + np.asarray(offset, np.int64))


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
        assert self.active.all()

    def within(self, index, size):
        return (index >= 0) & (index < size)

    def select(self, condition, if_true, if_false):
        return np.where(condition, self._word(if_true), self._word(if_false))

    def select_pointer(self, condition, if_true, if_false):
        return Choice(condition, if_true, if_false)

    minimum, maximum = staticmethod(np.minimum), staticmethod(np.maximum)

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

    def load(self, source, count):
        return self._split(self._read(source, 4 * count, True))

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

    def _shared(self, offset):
        own = self.within(offset, self.shared_bytes)
        return Pointer(self.shared, np.where(own, self.block * self.shared_bytes + offset, -16))

    def _places(self, pointer, size, condition):
        chosen = self.active & condition
        offsets = np.broadcast_to(pointer.offset, chosen.shape)[chosen]
        assert not (offsets % size).any(), "a misaligned access"
        assert self.within(offsets, len(pointer.memory) - size + 1).all(), "an access out of bounds"
        return chosen, offsets[:, None] + np.arange(size)

    def _read(self, pointer, size, condition):
        if isinstance(pointer, Choice):
            first = self._read(pointer.if_true, size, condition & pointer.condition)
            return first | self._read(pointer.if_false, size, condition & ~pointer.condition)
        chosen, places = self._places(pointer, size, condition)
        data = np.zeros((len(chosen), size), np.uint8)
        data[chosen] = pointer.memory[places]
        return data

    def _write(self, pointer, data, condition):
        chosen, places = self._places(pointer, data.shape[1], condition)
        pointer.memory[places] = data[chosen]


def launch_emulated(kernel, *inputs):
    """A stand-in for `launch`."""
    return jax.pure_callback(lambda *arrays: emulate(kernel, *arrays), kernel.output, *inputs)


def pretend_hopper(monkeypatch):
    """Make `auto` choose the kernels for the platform "gpu", and a CPU run them in the emulator."""
    monkeypatch.setattr(hardware, "is_proven", lambda: True)
    monkeypatch.setattr(launch, "launch", launch_emulated)
    monkeypatch.setattr(mosaic, "by_platform", lambda functions, *arrays: functions["one_gpu"](*arrays))
