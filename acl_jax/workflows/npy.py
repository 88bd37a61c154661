"""NumPy's .npy files, read in two steps so that nothing is allocated for an array that would be refused."""

import math
from tokenize import TokenError
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from acl_jax.core.errors import require

MAGIC = npy.MAGIC_PREFIX
DAMAGE = (ValueError, EOFError, SyntaxError, TokenError)  # What NumPy raises for a header that it cannot parse.


class Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def require_values(self, left: int, name: str) -> None:
        """`left` is the number of bytes after the header."""
        require(self.nbytes <= left, f"{name} is cut short: it has {left:,} of its {self.nbytes:,} bytes")


def read_header(file: IO[bytes]) -> Header:
    """The file is left at its first value."""
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    return Header(*read(file))


def read_values(file: IO[bytes], header: Header) -> np.ndarray:
    values = np.frombuffer(file.read(header.nbytes), header.dtype)
    return values.reshape(header.shape, order="F" if header.is_fortran else "C")
