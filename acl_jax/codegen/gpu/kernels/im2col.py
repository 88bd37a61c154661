"""Gathering some columns of a layer's im2col matrix into shared memory, without waiting for them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from acl_jax.codegen.gpu.kernels.layer import PADDING_BYTES, Layer, piece_bytes
from acl_jax.codegen.gpu.thread import Integer, Pointer, Thread, Word, swizzled


class _Window(NamedTuple):
    row: Word  # Of the tile.
    top: Word
    left: Word
    offset: Word  # Of its first pixel, which may lie in the padding.


@dataclass(frozen=True)
class Gather:
    """A block's `threads` fetch `width` columns at a time, for a tile of `rows` of the batch's pixels."""

    layer: Layer
    batch: int
    rows: int
    width: int
    threads: int
    pitch: int  # From one row to the next in shared memory.
    swizzle: int = 0  # As in `SharedMatrix`.

    def fetcher(
        self, thread: Thread, x: Pointer, parameters: Pointer, first_pixel: Word
    ) -> Callable[[Integer, Integer], None]:
        """A function of the first column, and of where the tile starts in shared memory."""
        # Many threads that read one address would queue for one bank of the cache.
        spread = (thread.block * self.threads + thread.index) * 16 % PADDING_BYTES
        padding = parameters + spread + self.layer.padding_offset
        lanes, share = self.width // 16, self.threads // (self.width // 16)
        rows = [first + thread.index // lanes for first in range(0, self.rows, share)]
        shared = [self._window(thread, first_pixel, row % self.rows if self.rows % share else row) for row in rows]
        own = self._window(thread, first_pixel, thread.index % self.rows)
        has_small_pieces = piece_bytes(self.layer.inputs) < 16 and self.threads in (self.rows, 2 * self.rows)

        def fetch(first_column: Integer, start: Integer) -> None:
            if has_small_pieces and isinstance(first_column, int):
                self._fetch_alone(thread, x, padding, own, first_column, start)
            else:
                self._fetch_together(thread, x, padding, shared, first_column, start)

        return fetch

    def _fetch_together(
        self, thread: Thread, x: Pointer, padding: Pointer, windows: Sequence[_Window], first: Integer, start: Integer
    ) -> None:
        """Adjacent threads fetch adjacent pieces of a row."""
        piece, lanes = piece_bytes(self.layer.inputs), self.width // 16
        for first_byte in range(0, self.width, lanes * piece):
            byte = first_byte + thread.index % lanes * piece
            # Columns past the end meet weights of zero, so any readable address will do for them.
            down, right, offset = self._tap(thread.minimum(first + byte, self.layer.depth - piece))
            for window in windows:
                source = x + (window.offset + offset)
                if self.layer.geometry.is_padded:
                    source = thread.select_pointer(self._is_inside(thread, window, down, right), source, padding)
                thread.copy(source, start + self._place(window.row, byte), piece)

    def _fetch_alone(
        self, thread: Thread, x: Pointer, padding: Pointer, window: _Window, first: int, start: Integer
    ) -> None:
        """A thread fetches its own row, or half of it. Every offset is then a constant, and costs no instruction."""
        piece, size = piece_bytes(self.layer.inputs), self.width * self.rows // self.threads
        corner = x + window.offset
        for part in range(self.threads // self.rows):
            with thread.when(thread.within(thread.index - part * self.rows, self.rows)):
                for byte in range(part * size, min((part + 1) * size, self.layer.depth - first), piece):
                    down, right, offset = self._tap(first + byte)
                    target = start + self._place(window.row, byte - byte % 16) + byte % 16
                    inside = self._is_inside(thread, window, down, right)
                    thread.copy(corner + offset, target, piece, inside)
                    thread.copy(padding, target, piece, inside ^ True)

    def _window(self, thread: Thread, first_pixel: Word, row: Word) -> _Window:
        rows, columns = self.layer.geometry.spans
        pixel = thread.minimum(first_pixel + row, self.batch * math.prod(self.layer.geometry.output) - 1)
        line = pixel // columns.output
        top = line % rows.output * rows.stride - rows.before
        left = pixel % columns.output * columns.stride - columns.before
        corner = (line // rows.output * rows.size + top) * columns.size + left
        if all(span.stride == 1 and span.output == span.size and not span.before for span in (rows, columns)):
            corner = pixel
        return _Window(row, top, left, corner * self.layer.inputs)

    def _tap(self, column: Integer) -> tuple[Integer, Integer, Integer]:
        """How far down and right of a window's corner a column's pixel lies, and how many bytes on the column is."""
        layer, (rows, columns) = self.layer, self.layer.geometry.spans
        tap = column // layer.inputs if layer.depth > layer.inputs else 0
        down, right = tap // columns.kernel * rows.dilation, tap % columns.kernel * columns.dilation
        return down, right, (down * columns.size + right - tap) * layer.inputs + column

    def _is_inside(self, thread: Thread, window: _Window, down: Integer, right: Integer) -> Word:
        height, width = self.layer.geometry.size
        return thread.within(window.top + down, height) & thread.within(window.left + right, width)

    def _place(self, row: Word, byte: Integer) -> Integer:
        offset = row * self.pitch + byte
        return swizzled(offset, self.swizzle) if self.swizzle else offset
