"""Text files, in UTF-8, UTF-16 or UTF-32, with or without a byte order mark.

Other encodings are refused and not guessed: on files this short, statistical detectors misread even valid UTF-8.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from json import detect_encoding
from pathlib import Path
from typing import TextIO

from acl_jax.core.errors import ValidationError, require
from acl_jax.core.limits import MAX_TEXT_BYTES


def decode(data: bytes) -> str:
    try:
        text = data.decode(detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValidationError(f"line {line} is not Unicode text; save the file as UTF-8") from None
    require("\0" not in text, "it is not a text file")
    return text


def open_text(path: Path) -> TextIO:
    """For a file of numbers, which may be too large to hold, and whose comments may be in any encoding."""
    with path.open("rb") as file:
        return path.open(encoding=detect_encoding(file.read(4)), errors="replace")


@contextmanager
def reading_text(path: str | os.PathLike[str]) -> Iterator[str]:
    """The file's text. A refusal inside the block gets the file's name."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
        require(len(data) <= MAX_TEXT_BYTES, f"it is larger than the limit of {MAX_TEXT_BYTES:,} bytes")
        yield decode(data)
    except OSError as error:
        raise ValidationError(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        raise ValidationError(f"{path}: {error}") from None
