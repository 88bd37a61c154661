import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import acl_jax as acl

# Flat blocks of whole JPEG cells, all different, so that any turn or mirroring shows.
BLOCKS = np.array(
    [[[255, 0, 0], [0, 200, 0], [0, 0, 255]], [[250, 250, 0], [20, 20, 20], [120, 130, 240]]], np.uint8
)  # fmt: skip
PIXELS = BLOCKS.repeat(16, axis=0).repeat(16, axis=1)
PICTURE = Image.fromarray(PIXELS)
GRAY = PICTURE.convert("L")
RGB = acl.TensorInfo((1, *PIXELS.shape), np.uint8)
JPEG = {"quality": 100, "subsampling": 0}
JPEG_ERROR = 2  # Of converting flat blocks to YCbCr and back.


@pytest.fixture
def saved(tmp_path):
    def save(image, name="picture.png", **options):
        image.save(tmp_path / name, **options)
        return tmp_path / name

    return save


def assert_pixels(found, expected, error=0):
    np.testing.assert_allclose(found[0].astype(int), expected, rtol=0, atol=error)


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("a.png", {}, 0),
        ("a.bmp", {}, 0),
        ("a.gif", {}, 0),
        ("a.tiff", {}, 0),
        ("a.ppm", {}, 0),
        ("a.webp", {"lossless": True}, 0),
        ("a.jpg", JPEG, JPEG_ERROR),
        ("progressive.jpeg", {**JPEG, "progressive": True}, JPEG_ERROR),
        ("UPPER.PNG", {}, 0),
        ("really a png.jpg", {"format": "PNG"}, 0),
        ("no extension", {"format": "BMP"}, 0),
        ("été à 東京 [1].png", {}, 0),
    ],
)
def test_formats_and_names(saved, name, options, error):
    assert_pixels(acl.read_image(str(saved(PICTURE, name, **options)), RGB), PIXELS, error)


STORED_FOR_ORIENTATION = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS, -1),
}


@pytest.mark.parametrize("orientation", STORED_FOR_ORIENTATION)
@pytest.mark.parametrize(("name", "options"), [("a.jpg", JPEG), ("a.png", {}), ("a.webp", {"lossless": True})])
def test_exif_orientation_is_undone(saved, orientation, name, options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = saved(Image.fromarray(STORED_FOR_ORIENTATION[orientation]), name, exif=exif, **options)
    assert_pixels(acl.read_image(path, RGB), PIXELS, JPEG_ERROR)


@pytest.mark.parametrize("orientation", STORED_FOR_ORIENTATION)
def test_a_tiff_s_orientation_is_undone(saved, orientation):
    stored = Image.fromarray(STORED_FOR_ORIENTATION[orientation])
    for mode in ("L", "P", "RGB", "RGBA", "CMYK"):
        expected = acl.read_image(saved(PICTURE.convert(mode, dither=Image.Dither.NONE), "upright.tiff"), RGB)
        for compression in ("raw", "tiff_lzw"):
            turned = stored.convert(mode, dither=Image.Dither.NONE)
            path = saved(turned, "a.tiff", tiffinfo={0x0112: orientation}, compression=compression)
            np.testing.assert_array_equal(acl.read_image(path, RGB), expected)


def test_damaged_exif_does_not_spoil_the_picture(saved):
    assert_pixels(acl.read_image(saved(PICTURE, exif=b"Exif\0\0not a TIFF header"), RGB), PIXELS)


def test_colour_modes(saved):
    assert_pixels(acl.read_image(saved(PICTURE.convert("RGBA")), RGB), PIXELS)
    assert_pixels(acl.read_image(saved(PICTURE.quantize(6)), RGB), PIXELS)
    assert_pixels(acl.read_image(saved(PICTURE.convert("CMYK"), "a.jpg", **JPEG), RGB), PIXELS, JPEG_ERROR)
    assert_pixels(acl.read_image(saved(GRAY), RGB), np.dstack([GRAY] * 3))
    assert_pixels(acl.read_image(saved(GRAY.convert("LA")), RGB), np.dstack([GRAY] * 3))
    is_light = np.asarray(GRAY) > 100
    assert_pixels(acl.read_image(saved(Image.fromarray(is_light)), RGB), np.dstack([is_light * 255] * 3))


def test_transparency_shows_white(saved):
    expected = PIXELS.copy()
    expected[:16, :16] = 255
    alpha = np.where((BLOCKS[0, 0] == PIXELS).all(axis=-1), 0, 255).astype(np.uint8)
    with_alpha = saved(Image.fromarray(np.dstack([PIXELS, alpha])), "alpha.png")
    palette = PICTURE.quantize(6)
    for path in (with_alpha, saved(palette, transparency=palette.getpixel((0, 0)))):
        assert_pixels(acl.read_image(path, RGB), expected)
    assert_pixels(acl.read_image(with_alpha, acl.TensorInfo((1, 32, 48, 4), np.uint8)), np.dstack([PIXELS, alpha]))


def png_file(width, height, depth, rows):
    """An RGB PNG made by hand, since Pillow writes neither 16-bit colour nor a false size."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0))
    body = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + body + chunk(b"IEND", b"")


def test_sixteen_bits_are_scaled_and_not_clipped(saved, tmp_path):
    deep_gray = Image.fromarray(np.asarray(GRAY).astype(np.uint16) * 257)
    for name in ("a.png", "a.tiff", "a.pgm"):
        assert_pixels(acl.read_image(saved(deep_gray, name), RGB), np.dstack([GRAY] * 3))
    (tmp_path / "deep.png").write_bytes(png_file(48, 32, 16, (PIXELS.astype(np.uint16) * 257).astype(">u2")))
    assert_pixels(acl.read_image(tmp_path / "deep.png", RGB), PIXELS)


def test_default_values_of_each_type(saved):
    real = PIXELS[None].astype(np.float32)
    for dtype, expected in {np.uint8: real, np.int8: real - 128, np.float32: real / 127.5 - 1}.items():
        found = acl.read_image(saved(PICTURE), acl.TensorInfo(RGB.shape, dtype))
        np.testing.assert_array_equal(found, expected.astype(dtype), strict=True)


def test_mean_and_std_are_quantized_for_a_channel_first_input(saved):
    mean, std = [123.7, 116.3, 103.5], [58.4, 57.1, 57.4]
    info = acl.TensorInfo((1, 3, 32, 48), np.int8, quant=acl.Quantization(0.015, -14))
    expected = np.clip(np.round((PIXELS - mean) / std / 0.015) - 14, -128, 127).transpose(2, 0, 1)
    assert_pixels(acl.read_image(saved(PICTURE), info, mean=mean, std=np.array(std)), expected)


def test_mean_or_std_alone(saved):
    info = acl.TensorInfo(RGB.shape, np.float32)
    np.testing.assert_array_equal(acl.read_image(saved(PICTURE), info, mean=0)[0], PIXELS)
    np.testing.assert_array_equal(acl.read_image(saved(PICTURE), info, std=256)[0], PIXELS / 256)


@pytest.mark.parametrize("shape", [(1, 32, 48, 1), (1, 1, 32, 48), (1, 32, 48)])
def test_gray_inputs(saved, shape):
    found = acl.read_image(saved(PICTURE), acl.TensorInfo(shape, np.uint8))
    np.testing.assert_array_equal(found, np.reshape(GRAY, shape), strict=True)


def test_crop_and_resize(saved):
    path, small = saved(PICTURE), acl.TensorInfo((1, 2, 3, 3), np.uint8)
    assert_pixels(acl.read_image(path, acl.TensorInfo((1, 16, 24, 3), np.uint8), crop=0.5), PIXELS[8:24, 12:36])
    assert_pixels(acl.read_image(path, small, resize="nearest"), BLOCKS)
    assert_pixels(acl.read_image(path, small, resize="area"), BLOCKS)
    assert_pixels(acl.read_image(path, small), PICTURE.resize((3, 2), Image.Resampling.BILINEAR))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "it is empty"),
        (b"just text", "not a JPEG, PNG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not a JPEG, PNG"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"\0\0\0\x18ftypheic", "HEIC"),
        (png_file(48, 32, 8, PIXELS)[:80], "damaged"),
        (png_file(12_000, 12_000, 8, []), "the limit is 134,217,728 pixels"),
        (png_file(100_000, 100_000, 8, []), "the limit is 134,217,728 pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_bad_files(tmp_path, contents, message):
    (tmp_path / "a.png").write_bytes(contents)
    with pytest.raises(acl.ValidationError, match=f"cannot read .*a.png: .*{message}"):
        acl.read_image(tmp_path / "a.png", RGB)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "absent.png"}, "No such file"),
        ({"path": "."}, "directory"),
        ({"path": 3}, "path must be"),
        ({"info": (1, 8, 8, 3)}, "info must be"),
        ({"info": acl.TensorInfo((1, 640), np.int8)}, r"cannot be the input int8\[1, 640\]"),
        ({"mean": [1, 2]}, "3 channels, got 2"),
        ({"mean": "127"}, "mean must be"),
        ({"mean": float("nan")}, "mean must be"),
        ({"std": [1, 0, 1]}, "std must not be zero"),
        ({"crop": 87.5}, "crop must be"),
        ({"resize": "cubic"}, "'bicubic'"),
    ],
)
def test_bad_arguments(saved, arguments, message):
    with pytest.raises(acl.ValidationError, match=message):
        acl.read_image(**{"path": saved(PICTURE), "info": RGB, **arguments})
