"""Text and colours for pictures that Pillow draws, which need no matplotlib."""

import colorsys
from contextlib import suppress
from functools import cache

from PIL import Image, ImageDraw, ImageFont

from acl_jax.core.display import plain

Colour = tuple[int, int, int]
WHITE, INK, FAINT_INK = (255, 255, 255), (31, 41, 51), (102, 114, 127)
_WIDE_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")  # Of Linux, macOS and Windows.


def colour_of(index: int) -> Colour:
    """Bright, and far from those of the indices near it."""
    red, green, blue = colorsys.hsv_to_rgb((0.36 + index * 0.618034) % 1, 0.75 - 0.2 * (index // 8 % 2), 1)
    return round(255 * red), round(255 * green), round(255 * blue)


class Canvas:
    """An RGB picture to draw on, with one size of text. A colour with a fourth value is blended in."""

    def __init__(self, image: Image.Image, text_size: int) -> None:
        self.image, self.pen, self.text_size = image, ImageDraw.Draw(image, "RGBA"), text_size
        self.line_height, self.gap = round(1.45 * text_size), max(text_size // 3, 2)

    def width_of(self, text: str) -> int:
        return round(_font(self.text_size, text.isascii()).getlength(text))

    def shortened(self, text: str, room: float) -> str:
        """Plain, and with its end left out if it is wider than `room`."""
        text = plain(text[:200])
        forms = (text, *(f"{text[:length].rstrip()}..." for length in range(len(text) - 1, 0, -1)))
        return next((form for form in forms if self.width_of(form) <= room), "")

    def write(self, x: float, y: float, text: str, colour: Colour = INK, anchor: str = "lm") -> None:
        self.pen.text((x, y), text, colour, _font(self.text_size, text.isascii()), anchor)


@cache
def _font(size: int, is_ascii: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font is the same everywhere, but has only ASCII."""
    for name in () if is_ascii else _WIDE_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)
