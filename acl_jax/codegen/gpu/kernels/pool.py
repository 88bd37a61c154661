"""Max pooling, and the mean of a whole image. A thread computes a few channels of one output."""

import math
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from acl_jax.codegen.gpu.hardware import WARP, Architecture
from acl_jax.codegen.gpu.kernels.layer import ceil_div, piece_bytes
from acl_jax.codegen.gpu.ptx import Kernel
from acl_jax.codegen.gpu.thread import Pointer, Thread, Word
from acl_jax.core.geometry import Geometry, Span

_WARPS = 8
_MOST_TAPS, _MOST_PIXELS = 25, 256  # They are unrolled.


@dataclass(frozen=True)
class MaxPool:
    architecture: Architecture
    geometry: Geometry
    channels: int
    dtype: np.dtype
    batch: int = 1

    @property
    def sample_bytes(self) -> int:
        return max(map(math.prod, (self.geometry.size, self.geometry.output))) * self.channels

    def fits(self) -> bool:
        """Whether pixels are whole words, and every window is small and meets the image."""
        meets = all(
            span.dilation == 1 and max(span.before, span.overhang) < span.kernel for span in self.geometry.spans
        )
        return meets and self.channels % 4 == 0 and math.prod(self.geometry.kernel) <= _MOST_TAPS

    def kernel(self, batch: int) -> Kernel:
        before, after = (batch * math.prod(size) * self.channels for size in (self.geometry.size, self.geometry.output))
        blocks = ceil_div(after // piece_bytes(self.channels), WARP * _WARPS)
        body = replace(self, batch=batch)
        return Kernel("acl_max_pool", body, self.architecture, (before,), after, self.dtype, blocks, _WARPS, 0)

    def __call__(self, thread: Thread, x: Pointer, out: Pointer) -> None:
        (rows, columns), piece = self.geometry.spans, piece_bytes(self.channels)
        size = self.batch * rows.output * columns.output * self.channels
        # It starts at the end, where the cache still has what the kernel before wrote.
        block = ceil_div(size // piece, WARP * _WARPS) - 1 - thread.block
        offset = (block * (WARP * _WARPS) + thread.index) * piece
        pixel = thread.minimum(offset, size - 1) // self.channels
        line = pixel // columns.output
        first_row = line // rows.output * rows.size
        thread.await_inputs()
        taps = [
            thread.load_input(
                x + (((first_row + row) * columns.size + column) * self.channels + offset % self.channels), piece // 4
            )
            for row in _taps(thread, rows, line % rows.output)
            for column in _taps(thread, columns, pixel % columns.output)
        ]
        thread.store(out + offset, [self._largest(thread, words) for words in zip(*taps, strict=True)], offset < size)

    def _largest(self, thread: Thread, words: tuple[Word, ...]) -> Word:
        """Byte by byte. The larger of two halves has the larger upper byte, whatever the lower ones are."""
        larger = partial(thread.larger_halves, dtype=self.dtype)
        return thread.permute(reduce(larger, (word << 8 for word in words)), reduce(larger, words), (1, 5, 3, 7))


@dataclass(frozen=True)
class Mean:
    """Its weights are a table of int32, with the result for each of the `totals`. So it serves every rounding."""

    architecture: Architecture
    pixels: int
    channels: int
    dtype: np.dtype
    batch: int = 1

    @property
    def sample_bytes(self) -> int:
        return self.pixels * self.channels

    @property
    def totals(self) -> range:
        """All that a channel's stored values can add up to."""
        limits = np.iinfo(self.dtype)
        return range(self.pixels * limits.min, self.pixels * limits.max + 1)

    def fits(self) -> bool:
        return self.channels % 4 == 0 and self.pixels <= _MOST_PIXELS

    def kernel(self, batch: int) -> Kernel:
        inputs, size = (batch * self.sample_bytes, 4 * len(self.totals)), batch * self.channels
        body, blocks = replace(self, batch=batch), ceil_div(size // 4, WARP * _WARPS)
        return Kernel("acl_mean", body, self.architecture, inputs, size, self.dtype, blocks, _WARPS, 0)

    def __call__(self, thread: Thread, x: Pointer, table: Pointer, out: Pointer) -> None:
        size, offset = self.batch * self.channels, (thread.block * (WARP * _WARPS) + thread.index) * 4
        first = x + (thread.minimum(offset, size - 1) // self.channels * self.sample_bytes + offset % self.channels)
        thread.await_inputs()
        words = [thread.load_input(first + pixel * self.channels, 1)[0] for pixel in range(self.pixels)]
        types = self.dtype, self.dtype
        rows = [thread.dot([(word, 1 << 8 * byte) for word in words], -self.totals.start, types) for byte in range(4)]
        results = [thread.load(table + 4 * row, 1)[0] for row in rows]
        thread.store(out + offset, [thread.pack(results, self.dtype)], offset < size)


def _taps(thread: Thread, span: Span, output: Word) -> list[Word]:
    """A tap in the padding moves to the image's edge, which is in the same window."""
    first = output * span.stride - span.before
    return [thread.minimum(thread.maximum(first + tap, 0), span.size - 1) for tap in range(span.kernel)]
