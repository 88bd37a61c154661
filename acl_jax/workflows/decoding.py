"""Image files as people save them, decoded to the upright 8-bit picture that a viewer shows."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from acl_jax.core.errors import ValidationError, require
from acl_jax.core.limits import MAX_IMAGE_PIXELS

# Pillow knows many more, some of which start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_TOO_LARGE = f"the limit is {MAX_IMAGE_PIXELS:,} pixels"


def decode_image(path: str | os.PathLike[str], mode: str) -> Image.Image:
    """The picture in mode "L", "RGB" or "RGBA". The format is found from the contents, whatever the extension."""
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory with the size that it has once turned.
        with Path(path).open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            require(image.width * image.height <= MAX_IMAGE_PIXELS, f"it is {image.width}x{image.height}; {_TOO_LARGE}")
            image.load()
            with suppress(Exception):  # Damaged metadata does not spoil the picture.
                ImageOps.exif_transpose(image, in_place=True)
            return _in_mode(image, mode)
    except UnidentifiedImageError:
        reason = _what_it_is(Path(path))
    except Image.DecompressionBombError:
        reason = f"it is too large; {_TOO_LARGE}"
    except ValidationError as error:
        reason = str(error)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders report damage with many types of exception.
        reason = getattr(error, "strerror", None) or f"it is damaged ({error})"
    raise ValidationError(f"cannot read {path}: {reason}")


def has_image_contents(path: Path) -> bool:
    """Whether the file starts as an image does. One that cannot be opened may be one, so decoding gets to say."""
    if not path.is_file():
        return False
    try:
        Image.open(path, formats=_FORMATS).close()
    except UnidentifiedImageError:
        return False
    except Exception:
        return True
    return True


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    require(image.mode != "F", "its pixels are floats, whose range is unknown; save it with 8 or 16 bits, or as .npy")
    if image.mode.startswith("I"):
        image = _high_bytes(image)
    if image.has_transparency_data and mode != "RGBA":
        # Transparent pixels may hold any colour; often it is the black of the drawing itself.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _high_bytes(image: Image.Image) -> Image.Image:
    """16-bit gray as 8-bit. Pillow does this for colour, but would clip gray at 255."""
    values = np.asarray(image)
    require(values.min() >= 0 and values.max() < 2**16, "its pixels have 32 bits; save it with 8 or 16, or as .npy")
    gray = Image.fromarray((values >> 8).astype(np.uint8))
    if "transparency" in image.info:
        gray.putalpha(Image.fromarray(values != image.info["transparency"]))
    return gray


def _what_it_is(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        return "it is empty"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; fetch the file itself with `git lfs pull`"
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "it is a web page; download the image itself"
    if start[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypavif"):
        return "it is a HEIC or AVIF image; save it as JPEG or PNG"
    return "it is not a JPEG, PNG, WebP, BMP, GIF, TIFF or PPM image"
