"""One tensor in one file, written or read a part at a time. Values are in C order, and binary ones little-endian."""

import io
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.format import header_data_from_array_1_0, write_array_header_1_0

from acl_jax.core.errors import ValidationError, require
from acl_jax.workflows import npy
from acl_jax.workflows.tensor_text import TEXT_SUFFIXES, decode_values, in_c

RAW_SUFFIXES = (".bin", ".raw")
SUFFIXES = (".npy", *RAW_SUFFIXES, *TEXT_SUFFIXES)  # Of the files that can be read.

_C_VALUES_A_LINE = 16
_MOST_BYTES_A_VALUE = 256  # Generous even for text with comments; a larger file is refused unread.

Shape = tuple[int, ...]


class Format(NamedTuple):
    """How a dump writes a tensor."""

    body: Callable[[np.ndarray], bytes]
    head: Callable[[np.dtype, Shape, str], bytes] = lambda dtype, shape, identifier: b""
    tail: bytes = b""


def write_tensor(path: Path, values: np.ndarray, shape: Shape | None = None, start: int = 0) -> None:
    """Write a tensor in the extension's format; or, of one with this `shape`, the next values from position `start`."""
    body, head, tail = FORMATS[path.suffix[1:]]
    shape = values.shape if shape is None else shape
    flat = values.astype(values.dtype.newbyteorder("<"), copy=False).ravel()
    with path.open("ab" if start else "wb") as file:
        if not start:
            file.write(head(flat.dtype, shape, path.stem.replace(".", "_")))
        if flat.size:
            file.write(body(flat))
            file.write(tail if start + flat.size == math.prod(shape) else b"")


class StoredTensor(NamedTuple):
    """Where a tensor's raw values are on disk."""

    path: Path
    offset: int
    dtype: np.dtype

    def read(self, start: int, count: int) -> np.ndarray:
        with _naming(self.path):
            values = np.fromfile(self.path, self.dtype, count, offset=self.offset + start * self.dtype.itemsize)
            require(values.size == count, "it was shortened while it was being read")
        return values.astype(self.dtype.newbyteorder("="), copy=False)


def open_tensor(path: Path, like: np.ndarray, scratch: Path) -> StoredTensor:
    """A file that must have as many values as `like`, of its type. If they need decoding, they go to `scratch`."""
    dtype = like.dtype.newbyteorder("<")
    with _naming(path):
        require(path.is_file(), "it is not a regular file")
        size = path.stat().st_size
        is_plausible = size <= _MOST_BYTES_A_VALUE * like.size + 2**16
        require(is_plausible, f"its size of {size:,} bytes is wrong for {_summary(like)}")
        with path.open("rb") as file:
            is_npy = file.read(len(npy.MAGIC)) == npy.MAGIC
        if is_npy or path.suffix.lower() == ".npy":
            return _open_npy(path, like, scratch)
        if path.suffix.lower() in RAW_SUFFIXES:
            _check_size(like, size)
            return StoredTensor(path, 0, dtype)
        with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as raw:
            decode_values(path, dtype, partial(_check_size, like), raw)
        return StoredTensor(Path(raw.name), 0, dtype)


def _open_npy(path: Path, like: np.ndarray, scratch: Path) -> StoredTensor:
    with path.open("rb") as file:
        try:
            header = npy.read_header(file)
        except npy.DAMAGE:
            raise ValidationError(f"it does not hold {like.dtype} values as np.save writes them") from None
        require(header.dtype.newbyteorder("=") == like.dtype, f"it must be {like.dtype}, got {header.dtype.name}")
        _check_size(like, header.nbytes)
        # Axes of length 1 do not change the order, but any other difference is a sign of another layout.
        axes = tuple(length for length in header.shape if length != 1)
        is_alike = len(header.shape) == 1 or axes == like.squeeze().shape
        require(is_alike, f"it must be flat or {_summary(like)}, got shape {header.shape}")
        header.require_values(path.stat().st_size - file.tell(), "it")
        if not header.is_fortran:
            return StoredTensor(path, file.tell(), header.dtype)
        with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as raw:
            raw.write(npy.read_values(file, header).tobytes())
        return StoredTensor(Path(raw.name), 0, header.dtype)


def _check_size(like: np.ndarray, size: int) -> None:
    count, rest = divmod(size, like.itemsize)
    require(not rest, f"wrong size: {size:,} bytes are not whole {like.dtype} values")
    require(count == like.size, f"wrong size: it has {count:,} values, but {_summary(like)} has {like.size:,}")


def _summary(like: np.ndarray) -> str:
    return f"{like.dtype}{list(like.shape)}"


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValidationError(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        raise ValidationError(f"{path}: {error}") from None


def _npy_head(dtype: np.dtype, shape: Shape, _: str) -> bytes:
    file = io.BytesIO()
    write_array_header_1_0(file, header_data_from_array_1_0(np.empty(0, dtype)) | {"shape": shape})
    return file.getvalue()


def _hex_body(flat: np.ndarray) -> bytes:
    big_endian = flat.astype(flat.dtype.newbyteorder(">")).tobytes()
    return (big_endian.hex("\n", flat.itemsize) + "\n").encode()


def _c_head(dtype: np.dtype, shape: Shape, identifier: str) -> bytes:
    size, is_float = math.prod(shape), in_c(dtype).kind == "f"
    lines = [
        f"/* {dtype.name}{list(shape)} */",
        f"#include <{'math' if is_float else 'stdint'}.h>",
        f"const {'float' if is_float else f'{in_c(dtype).name}_t'} {identifier}[{max(size, 1)}]",
    ]
    return ("\n".join(lines) + (" = {\n" if size else ";\n")).encode()


def _c_body(flat: np.ndarray) -> bytes:
    flat = flat.view(in_c(flat.dtype))
    literal = _float_literal if flat.dtype.kind == "f" else str
    rows = (flat[start : start + _C_VALUES_A_LINE].tolist() for start in range(0, flat.size, _C_VALUES_A_LINE))
    return "".join(f"  {', '.join(map(literal, row))},\n" for row in rows).encode()


def _float_literal(value: float) -> str:
    """Nine digits identify a float32."""
    return f"{value:.8e}f" if math.isfinite(value) else str(value).replace("inf", "infinity").upper()


FORMATS = {
    "npy": Format(np.ndarray.tobytes, _npy_head),
    "bin": Format(np.ndarray.tobytes),
    "hex": Format(_hex_body),
    "c": Format(_c_body, _c_head, b"};\n"),
}
