"""How the depthwise kernel divides its images, and where their pixels lie in shared memory.

A strip is a small rectangle of outputs, and its patch is the input that it needs. A thread computes one strip for two
channels. A warp therefore works on a quad of four strips, for a group of 16 channels.

In shared memory a pixel's channels make one row. The rows of a quad come in eights: two adjacent pixels from each of
its strips. Transposed, those eight rows give each thread two pixels of its own strip, for its own two channels.
"""

from dataclasses import dataclass

from acl_jax.codegen.gpu.kernels.layer import ceil_div, round_up
from acl_jax.codegen.gpu.thread import Integer, Word
from acl_jax.core.geometry import Geometry


@dataclass(frozen=True)
class Strips:
    geometry: Geometry
    batch: int
    height: int
    width: int

    @property
    def down(self) -> int:
        return ceil_div(self.geometry.output[0], self.height)

    @property
    def across(self) -> int:
        return ceil_div(self.geometry.output[1], self.width)

    @property
    def count(self) -> int:
        return self.batch * self.down * self.across

    @property
    def patch_height(self) -> int:
        rows = self.geometry.spans[0]
        return (self.height - 1) * rows.stride + rows.reach

    @property
    def patch_width(self) -> int:
        columns = self.geometry.spans[1]
        return round_up((self.width - 1) * columns.stride + columns.reach, 2)

    @property
    def patch_rows(self) -> int:
        """Rows of shared memory that a quad's inputs take."""
        return 4 * self.patch_height * self.patch_width

    @property
    def output_rows(self) -> int:
        """Rows of shared memory that a quad's outputs take."""
        return 4 * round_up(self.height * self.width, 2)

    def corner(self, strip: Word) -> tuple[Word, Word, Word]:
        """The image, row and column of a strip's first output."""
        band = strip // self.across
        return band // self.down, band % self.down * self.height, strip % self.across * self.width

    def patch_corner(self, strip: Word) -> tuple[Word, Word, Word]:
        """The image, row and column of a strip's first input, which may lie in the padding."""
        image, top, left = self.corner(strip)
        rows, columns = self.geometry.spans
        return image, top * rows.stride - rows.before, left * columns.stride - columns.before

    def output_pixel(self, strip: Word, row: Integer, column: Integer) -> tuple[Word, Word]:
        """Which pixel of the whole result an output of a strip is, and whether it lies inside."""
        image, top, left = self.corner(strip)
        height, width = self.geometry.output
        exists = (strip < self.count) & (top + row < height) & (left + column < width)
        return (image * height + top + row) * width + left + column, exists


def shared_row(strip: Word, pixel: Integer, quad_rows: int) -> Word:
    """The row of shared memory for a pixel of one of a block's strips."""
    return strip // 4 * quad_rows + pixel // 2 * 8 + strip % 4 * 2 + pixel % 2
