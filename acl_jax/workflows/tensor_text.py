"""A tensor's values as text, the way a device's tools print them: hex dumps, C arrays and lists of numbers."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from acl_jax.core.errors import ValidationError, require
from acl_jax.workflows.text import open_text

HEX_SUFFIXES = (".hex", ".mem")
C_SUFFIXES = (".c", ".h", ".cc", ".cpp", ".hpp", ".inc")
TEXT_SUFFIXES = (*HEX_SUFFIXES, *C_SUFFIXES, ".txt", ".csv", ".tsv")

_BLOCK = 2**18  # Characters that are parsed at a time.
_COMMENTS = re.compile(r"(?://|#)[^\n]*|/\*.*?\*/", re.DOTALL)
_INITIALIZER = re.compile(r"[=\]]\s*\{")
_XXD_LINE = re.compile(r"^[0-9a-f]{7,8}: ((?:[0-9a-f]{2,} )+) .*$", re.MULTILINE)
_PUNCTUATION = str.maketrans(dict.fromkeys('{}[],;"\x1a', " "))
_DECIMAL_COMMA = re.compile(r"(?<![\w,.])[0-9]+,[0-9]+(?![\w,.])")
_PADDED_HEX = re.compile(r"0[0-9](?:[0-9]{2})*")
_BYTES = re.compile(r"(?:0[xX])?((?:[0-9a-fA-F]{2})+)")

Reading = Callable[[list[str], np.dtype], bytes]  # Words as little-endian values. It refuses other spellings.


def in_c(dtype: np.dtype) -> np.dtype:
    """C has no portable half float, so those and booleans are written as their bits."""
    return dtype if dtype.kind in "iu" or dtype == np.float32 else np.dtype(f"<u{dtype.itemsize}")


def decode_values(path: Path, dtype: np.dtype, check_size: Callable[[int], None], out: IO[bytes]) -> None:
    """Write the file's values to `out`, little-endian, a block at a time.

    The same digits may be whole values or single bytes, so the reading is the first that accepts every word and
    whose size in bytes passes `check_size`.
    """
    suffix, dtype = path.suffix.lower(), dtype.newbyteorder("<")
    dtype = in_c(dtype) if suffix in C_SUFFIXES else dtype
    # Words of two hex digits are more likely to be the bytes of wide values than small ones.
    readings: list[Reading] = [_byte_literals] * (dtype.itemsize > 1)
    readings += [] if suffix in HEX_SUFFIXES else [_numbers]
    readings += [] if suffix in C_SUFFIXES else [_spaced_bytes] * (dtype.itemsize > 1) + [_hex_values, _hex_bytes]
    wrong_sizes, wrong_words = [], []
    for reading in readings:
        out.seek(0)
        out.truncate()
        try:
            for words in _words(path, dtype):
                out.write(reading(words, dtype))
            check_size(out.tell())
        except _WrongWord as error:
            if reading in (_numbers, _hex_values):
                wrong_words.append(f"it does not hold {dtype.name} values: {error}")
        except ValidationError as error:
            wrong_sizes.append(str(error))
        else:
            require(
                reading is not _hex_values or suffix in HEX_SUFFIXES or not out.tell() == dtype.itemsize > 1,
                "one word of hex could be a value or its bytes in reverse; put 0x before a value, or use `xxd -i`",
            )
            return
    raise ValidationError((wrong_sizes or wrong_words)[0])


class _WrongWord(Exception):
    def __init__(self, word: str, reason: str) -> None:
        super().__init__(f"{word[:40]!r} {reason}")


def _words(path: Path, dtype: np.dtype) -> Iterator[list[str]]:
    with open_text(path) as file:
        blocks = _without_comments(iter(lambda: file.read(_BLOCK) + file.readline(), ""))
        first = next(blocks, "")
        blocks = chain([first], blocks)
        if path.suffix.lower() in C_SUFFIXES or _INITIALIZER.search(first):
            blocks = _array_body(blocks)
        elif dtype.kind == "f" and "." not in first and (comma := _DECIMAL_COMMA.search(first)):
            raise ValidationError(f"{comma[0][:40]!r} could be one number or two; write numbers with a decimal point")
        for block in blocks:
            yield block.translate(_PUNCTUATION).split()


def _without_comments(blocks: Iterator[str]) -> Iterator[str]:
    unclosed = ""
    for block in blocks:
        require("\0" not in block, "it is not text; the name of a file of raw values must end in .bin or .raw")
        if ": " in block:  # Plain xxd has an address before the bytes, and their characters after them.
            block = _XXD_LINE.sub(lambda line: line[1].replace(" ", ""), block)
        text, unclosed, _ = _COMMENTS.sub(" ", unclosed + block).partition("/*")
        yield text


def _array_body(blocks: Iterator[str]) -> Iterator[str]:
    """What is between the braces. Bare values, which `xxd -i` prints for standard input, are a body as they are."""
    first = next(blocks)
    if not (start := _INITIALIZER.search(first)):
        # A declaration alone has no values, which is how an empty tensor is written.
        yield from () if "];" in first else chain([first], blocks)
        return
    has_ended = False
    for block in chain([first[start.end() :]], blocks):
        require(not _INITIALIZER.search(block), "it has more than one array; keep only the tensor's")
        if not has_ended:
            body, semicolon, _ = block.partition(";")
            has_ended = bool(semicolon)
            yield body


def _numbers(words: list[str], dtype: np.dtype) -> bytes:
    """Decimal numbers, or 0x and the bits of each value."""
    if any(word[1:2] in ("x", "X") for word in words):
        return b"".join((_hex_values if word[1:2] in ("x", "X") else _numbers)([word], dtype) for word in words)
    if padded := next(filter(_PADDED_HEX.fullmatch, words), None):
        raise _WrongWord(padded, "has a leading zero, as hex has, but not all of the file is hex")
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.array(list(map(_float, words)), dtype).tobytes()
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array(list(map(partial(_integer, low, high), words)), dtype).tobytes()


def _float(word: str) -> float:
    try:
        return float(word if word.lower().endswith("inf") else word.rstrip("fF") if "." in word else word)
    except ValueError:
        raise _WrongWord(word, "is not a number") from None


def _integer(low: int, high: int, word: str) -> int:
    value: float
    try:
        value = int(word)
    except ValueError:  # np.savetxt and spreadsheets write whole numbers with a point.
        value = _float(word) if "." in word else _float(word.rstrip("uUlL"))
        if not value.is_integer():
            raise _WrongWord(word, "is not a whole number; give the stored integers, not their real values") from None
    if not low <= value <= high:
        raise _WrongWord(word, f"is outside {low} to {high}")
    return int(value)


def _hex_values(words: list[str], dtype: np.dtype) -> bytes:
    """A value's bits in each word, as `$writememh` and printf's %x write them."""
    return np.array(list(map(partial(_bits, 8 * dtype.itemsize), words)), f"<u{dtype.itemsize}").tobytes()


def _bits(width: int, word: str) -> int:
    try:
        value = int(word, 16)
    except ValueError:
        raise _WrongWord(word, "is not a number in hex") from None
    if 2**32 - 2 ** (width - 1) <= value < 2**32 and width < 32:
        value -= 2**32  # printf widens a negative value to an int.
    if not -(2 ** (width - 1)) <= value < 2**width or len(word) > len("0x") + max(width, 32) // 4:
        raise _WrongWord(word, f"has more than {width} bits")
    return value % 2**width


def _hex_bytes(words: list[str], _: np.dtype) -> bytes:
    """Memory, byte after byte, as `xxd -p` prints it."""
    matches = list(map(_BYTES.fullmatch, words))
    if None in matches:
        raise _WrongWord(words[matches.index(None)], "is not whole bytes in hex")
    return bytes.fromhex("".join(match[1] for match in matches if match))


def _single_bytes(prefix: str, words: list[str], dtype: np.dtype) -> bytes:
    """Memory with a word for each byte."""
    if other := next((word for word in words if word[:-2].lower() != prefix), None):
        raise _WrongWord(other, "is not a byte")
    return _hex_bytes(words, dtype)


_byte_literals = partial(_single_bytes, "0x")  # As `xxd -i` prints them.
_spaced_bytes = partial(_single_bytes, "")
