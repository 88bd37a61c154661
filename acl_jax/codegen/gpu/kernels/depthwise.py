"""Depthwise convolution of one strip, in one thread's registers.

A line of the patch is a list of words, each with four adjacent pixels of one channel, so a single `dot` applies a
whole row of a 3x3 kernel. Lines come either straight from shared memory, or from a pointwise layer that is worked out
on the way and never stored.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import TypeAlias

from acl_jax.codegen.gpu.kernels.layer import FRAGMENT_BYTES, Layer, ceil_div
from acl_jax.codegen.gpu.kernels.strips import Strips
from acl_jax.codegen.gpu.thread import Integer, Pointer, Thread, Word, Words

# From the shared addresses of two pairs of pixels, or only one, to a word for each of the thread's two channels.
Reader: TypeAlias = Callable[[Sequence[Word]], Sequence[Word]]
Lines: TypeAlias = Callable[[int], Sequence[Sequence[Word]]]  # From a row of the patch to its line for each channel.


@dataclass(frozen=True)
class Channels:
    """The bias and output stage of a thread's two channels."""

    bias: Sequence[Word]
    constants: Sequence[Sequence[Word]]

    @classmethod
    def load(cls, thread: Thread, layer: Layer, parameters: Pointer, group: Word) -> "Channels":
        channel = 16 * group + thread.lane // 4 * 2
        table = parameters + 16 * channel + layer.table_offset
        return cls(thread.load(parameters + 4 * channel, 2), [thread.load(table + 16 * i, 4) for i in range(2)])


def stored_reader(thread: Thread, local_group: Word) -> Reader:
    """Reads the channels of one group as they are."""

    def read(pairs: Sequence[Word]) -> list[Word]:
        loaded = [thread.load_matrices(pair + 16 * local_group, 1, transpose=True)[0] for pair in pairs]
        return [thread.permute(loaded[0], loaded[-1], range(channel, 8, 2)) for channel in range(2)]

    return read


def expanding_reader(thread: Thread, layer: Layer, parameters: Pointer, group: Word) -> Reader:
    """Computes one group of a pointwise layer's channels. With pixels as columns, each lands in the right thread."""
    epilogue, types = layer.epilogue, (layer.plane_dtype, layer.dtype)
    assert epilogue is not None
    channels = Channels.load(thread, layer, parameters, group)
    chunks = ceil_div(layer.inputs, 16)
    source = parameters + (group * layer.group_bytes + 16 * thread.lane) + layer.weights_offset
    count = ceil_div(chunks, 2) * layer.planes
    fragments = [thread.load(source + index * FRAGMENT_BYTES, 4) for index in range(count)]
    # Adding nothing leaves the bias in four adjacent registers. The assembler would copy it there for every product.
    bias = thread.mma([0, 0], [0], [channels.bias[0]] * 2 + [channels.bias[1]] * 2, types)

    def expand(pair: Word) -> Sequence[Word]:
        inputs: list[Word] = []
        for size in batches(chunks):
            inputs += thread.load_matrices(pair + thread.lane // 8 % size * 16 + 16 * len(inputs), size)
        totals = bias
        for index, fragment in enumerate(fragments):
            right = inputs[index // layer.planes * 2 :][:2]
            totals = thread.mma(fragment[: 2 * len(right)], right, totals, types)
        return totals

    def read(pairs: Sequence[Word]) -> list[Word]:
        totals = [expand(pair) for pair in pairs]
        fours = [[*totals[0][2 * c : 2 * c + 2], *totals[-1][2 * c : 2 * c + 2]] for c in range(2)]
        return [epilogue(thread, fours[c], [channels.constants[c]] * 4) for c in range(2)]

    return read


def batches(count: int) -> list[int]:
    """`count` as a sum of the numbers of matrices that one instruction can move."""
    return [4] * (count // 4) + [size for size in (2, 1) if count & size]


def patch_lines(
    thread: Thread, strips: Strips, strip: Word, read: Reader, patch: Word, pitch: int, fill: Word
) -> Lines:
    """The patch's lines, with the word `fill` as padding."""
    _, top, left = strips.patch_corner(strip)
    height, width = strips.geometry.size
    firsts = range(0, strips.patch_width, 4)
    masks = [_byte_mask(thread, [thread.within(left + first + i, width) for i in range(4)]) for first in firsts]
    start = patch + thread.lane % 8 * pitch

    @cache
    def line(row: int) -> list[tuple[Word, ...]]:
        row_mask = thread.select(thread.within(top + row, height), -1, 0)
        pairs = [start + 4 * (row * strips.patch_width + column) * pitch for column in range(0, strips.patch_width, 2)]
        words = [read(pairs[first // 2 :][:2]) for first in firsts]
        if strips.geometry.is_padded:
            words = [
                [(word ^ fill) & (mask & row_mask) ^ fill for word in both]
                for both, mask in zip(words, masks, strict=True)
            ]
        return list(zip(*words, strict=True))

    return line


def _byte_mask(thread: Thread, conditions: Sequence[Word]) -> Integer:
    bytes_ = (0xFF, 0xFF << 8, 0xFF << 16, -1 << 24)
    return sum(thread.select(condition, byte, 0) for condition, byte in zip(conditions, bytes_, strict=True))


def convolve_strip(
    thread: Thread, layer: Layer, parameters: Pointer, group: Word, strips: Strips, line: Lines, bias: Words
) -> Iterator[list[Word]]:
    """Each output of the strip in turn, row by row, as the accumulators of the two channels."""
    rows, columns = layer.geometry.spans
    types = layer.dtype, layer.plane_dtype
    source = parameters + (16 * group + thread.lane // 4 * 2) * (4 * layer.channel_words) + layer.weights_offset
    weights = [word for first in range(0, 2 * layer.channel_words, 4) for word in thread.load(source + 4 * first, 4)]
    # If the kernel leaves a byte of its words free, it can slide by one itself, and half the shifts of the line go.
    slack = 2 if columns.reach % 4 else 1

    @cache
    def kernel_row(channel: int, plane: int, tap: int, slide: int) -> Words:
        first = channel * layer.channel_words + (plane * rows.kernel + tap) * layer.row_words
        words: Words = [0, *weights[first : first + layer.row_words]]
        return [_word_at(thread, words, 4 * index + 4 - slide) for index in range(layer.row_words)]

    @cache
    def pixels(row: int, channel: int, first: int) -> Integer:
        return _word_at(thread, line(row)[channel], first)

    def accumulate(row: int, column: int, channel: int) -> Word:
        slide, pairs = column * columns.stride % slack, []
        for tap, plane in product(range(rows.kernel), range(layer.planes)):
            for index, word in enumerate(kernel_row(channel, plane, tap, slide)):
                first = column * columns.stride - slide + 4 * index
                if first < strips.patch_width:
                    pairs.append((pixels(row * rows.stride + tap * rows.dilation, channel, first), word))
        return thread.dot(pairs, bias[channel], types)

    for row in range(strips.height):
        for column in range(strips.width):
            yield [accumulate(row, column, channel) for channel in range(2)]


def _word_at(thread: Thread, words: Words, first: int) -> Integer:
    """Four bytes of `words` from byte `first` on. Those past the end are arbitrary."""
    index, shift = divmod(first, 4)
    if not shift:
        return words[index]
    return thread.permute(words[index], words[min(index + 1, len(words) - 1)], range(shift, shift + 4))
