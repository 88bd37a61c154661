"""One tensor in one file, in each of a dump's formats. All are in C order, and the binary ones little-endian."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy

from acl_jax.core.errors import ValidationError, require

_C_VALUES_A_LINE = 16
_MOST_BYTES_A_VALUE = 256  # Generous even for text with comments; a larger file is refused unread.
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


class Format(NamedTuple):
    encode: Callable[[np.ndarray, str], bytes]  # (values, a C identifier)
    decode: Callable[[bytes, np.dtype], np.ndarray]


def write_tensor(path: Path, values: np.ndarray) -> None:
    """The extension gives the format."""
    little_endian = values.astype(values.dtype.newbyteorder("<"), order="C")
    path.write_bytes(FORMATS[path.suffix[1:]].encode(little_endian, path.stem.replace(".", "_")))


def read_tensor(path: Path, like: np.ndarray) -> np.ndarray:
    """The values in a file, which must be as many as `like`'s, in its shape."""
    wanted = f"{like.dtype}{list(like.shape)}"
    try:
        require(path.is_file(), "it is not a regular file")
        size = path.stat().st_size
        require(size <= _MOST_BYTES_A_VALUE * like.size + 2**16, f"its size of {size:,} bytes is wrong for {wanted}")
        values = FORMATS[path.suffix[1:]].decode(path.read_bytes(), like.dtype.newbyteorder("<"))
        require(values.size == like.size, f"wrong size: it has {values.size:,} values, but {wanted} has {like.size:,}")
        # Axes of length 1 do not change the order, but any other difference is a sign of another layout.
        is_alike = values.ndim == 1 or values.squeeze().shape == like.squeeze().shape
        require(is_alike, f"it must be flat or {wanted}, got shape {values.shape}")
    except OSError as error:
        raise ValidationError(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        raise ValidationError(f"{path}: {error}") from None
    except (ValueError, OverflowError, EOFError, SyntaxError, TokenError) as error:
        raise ValidationError(f"{path}: it does not hold {like.dtype} values ({error})") from None
    return values.reshape(like.shape)


def _bits(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"<u{dtype.itemsize}")


def _to_npy(values: np.ndarray, _: str) -> bytes:
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


def _from_npy(data: bytes, dtype: np.dtype) -> np.ndarray:
    """The header's shape is not trusted with an allocation."""
    file = io.BytesIO(data)
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, found = read_header(file)
    require(found.newbyteorder("<") == dtype, f"it must be {dtype.name}, got {found.name}")
    return np.frombuffer(data, found, offset=file.tell()).reshape(shape, order="F" if is_fortran else "C")


def _from_bin(data: bytes, dtype: np.dtype) -> np.ndarray:
    require(len(data) % dtype.itemsize == 0, f"wrong size: {len(data):,} bytes are not whole {dtype.name} values")
    return np.frombuffer(data, dtype)


def _to_hex(values: np.ndarray, _: str) -> bytes:
    big_endian = values.astype(values.dtype.newbyteorder(">")).tobytes()
    return (big_endian.hex("\n", values.itemsize) + "\n").encode()


def _from_hex(data: bytes, dtype: np.dtype) -> np.ndarray:
    """`$writememh` adds comments."""
    words = _COMMENTS.sub(" ", data.decode()).split()
    return np.array([int(word, 16) for word in words], _bits(dtype)).view(dtype)


def _in_c(dtype: np.dtype) -> np.dtype:
    """C has no portable half float, so those and booleans are written as their bits."""
    return dtype if dtype.kind in "iu" or dtype == np.float32 else _bits(dtype)


def _to_c(values: np.ndarray, name: str) -> bytes:
    flat = values.ravel().view(_in_c(values.dtype))
    is_float = flat.dtype.kind == "f"
    literals = list(map(_float_literal if is_float else str, flat.tolist()))
    rows = (literals[start : start + _C_VALUES_A_LINE] for start in range(0, flat.size, _C_VALUES_A_LINE))
    lines = [
        f"/* {values.dtype.name}{list(values.shape)} */",
        f"#include <{'math' if is_float else 'stdint'}.h>",
        f"const {'float' if is_float else f'{flat.dtype.name}_t'} {name}[{max(flat.size, 1)}]",
    ]
    body = " = {\n" + "".join(f"  {', '.join(row)},\n" for row in rows) + "}" if flat.size else ""
    return ("\n".join(lines) + body + ";\n").encode()


def _float_literal(value: float) -> str:
    """Nine digits identify a float32."""
    return f"{value:.8e}f" if np.isfinite(value) else str(value).replace("inf", "infinity").upper()


def _from_c(data: bytes, dtype: np.dtype) -> np.ndarray:
    _, _, initializer = _COMMENTS.sub(" ", data.decode()).partition("{")
    words = initializer.partition("}")[0].replace(",", " ").split()
    values = [float(word.removesuffix("f")) if dtype == np.float32 else int(word, 0) for word in words]
    return np.array(values, _in_c(dtype)).view(dtype)


FORMATS = {
    "npy": Format(_to_npy, _from_npy),
    "bin": Format(lambda values, _: values.tobytes(), _from_bin),
    "hex": Format(_to_hex, _from_hex),
    "c": Format(_to_c, _from_c),
}
