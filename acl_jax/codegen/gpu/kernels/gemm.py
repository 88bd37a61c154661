"""One warp's share of a matrix product: some rows of pixels from shared memory, times a slab of channels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from acl_jax.codegen.gpu.kernels.layer import Layer
from acl_jax.codegen.gpu.kernels.residual import Addend, combiner
from acl_jax.codegen.gpu.thread import Integer, Pointer, Thread, Word, Words


class Place(NamedTuple):
    """Where a thread's part of one row lies in the output, and the words in that place of a residual's other tensor."""

    offset: Word
    exists: Word
    other: Sequence[Word]


@dataclass(frozen=True)
class WarpTile:
    """`rows` pixels by `slab` channels. Lane 4*g + t has every eighth row from g, and quarter t of the slab."""

    thread: Thread
    layer: Layer
    parameters: Pointer  # As `pack_columns` made them.
    rows: int
    slab: int
    first_channel: Integer
    packed_slab: int  # The slab that the weights were shuffled for. A smaller tile takes some of its groups.

    @property
    def width(self) -> int:
        """Channels that each thread holds."""
        return self.slab // 4

    @property
    def channel(self) -> Word:
        """The first of this thread's channels."""
        within = self.first_channel % self.packed_slab
        return self.first_channel - within + within // 4 + self.thread.lane % 4 * (self.packed_slab // 4)

    def start(self) -> list[Word]:
        """The accumulators, row by row, holding the bias."""
        source = self.parameters + 4 * self.channel
        bias = [word for offset in range(0, self.width, 4) for word in self.thread.load(source + 4 * offset, 4)]
        return bias * (self.rows // 8)

    def step(self, totals: list[Word], pixels: Integer, pitch: int, weights: Callable[[int, int], Words]) -> list[Word]:
        """Add the products of 32 inputs.

        The first row's inputs are at `pixels` in shared memory, and `weights(group, plane)` loads a fragment.
        """
        thread, totals = self.thread, list(totals)
        types = self.layer.dtype, self.layer.plane_dtype
        address = pixels + thread.lane % 16 * pitch + thread.lane // 16 * 16
        inputs = [thread.load_matrices(address + row * pitch, 4) for row in range(0, self.rows, 16)]
        for plane in range(self.layer.planes):
            fragments = [word for group in range(self.slab // 16) for word in weights(group, plane)]
            for column in range(0, self.width, 2):
                for tile, left in enumerate(inputs):
                    upper = 2 * tile * self.width + column
                    places = upper, upper + 1, upper + self.width, upper + self.width + 1
                    results = thread.mma(left, fragments[column : column + 2], [totals[i] for i in places], types)
                    for place, result in zip(places, results, strict=True):
                        totals[place] = result
        return totals

    def locate(self, pixels: Sequence[tuple[Word, Word]], addend: Addend | None) -> list[Place]:
        """Where this thread's rows go, given each one's pixel and whether that exists.

        This starts to load the `addend`, if there is one, so that it arrives during the products.
        """
        thread, outputs, places = self.thread, self.layer.outputs, []
        for pixel, pixel_exists in pixels:
            offset, exists = pixel * outputs + self.channel, pixel_exists & (self.channel < outputs)
            words = addend.load(thread, offset, exists, self.width // 4) if addend else []
            places.append(Place(offset, exists, words))
        return places

    def finish(self, totals: list[Word], places: Sequence[Place], out: Pointer, addend: Addend | None) -> None:
        """Write the results."""
        thread, layer = self.thread, self.layer
        rows = [totals[start : start + self.width] for start in range(0, len(totals), self.width)]
        quarters = [slice(first, first + 4) for first in range(0, self.width, 4)]
        if layer.epilogue is None:
            for (row, place), quarter in product(zip(rows, places, strict=True), quarters):
                thread.store(out + 4 * (place.offset + quarter.start), row[quarter], place.exists)
            return
        table = self.parameters + 16 * self.channel + layer.table_offset
        constants = [thread.load(table + 16 * index, 4) for index in range(self.width)]
        combine = combiner(thread, addend)
        for row, place in zip(rows, places, strict=True):
            words = [layer.epilogue(thread, row[quarter], constants[quarter]) for quarter in quarters]
            thread.store(out + place.offset, combine(words, place.other), place.exists)
