"""ONNX files to `Module`. This file works without the `onnx` package, which the others import."""

import re

# The version of the format, and then any other field of a ModelProto.
_START = re.compile(rb"\x08[\x02-\x7f][\x12\x1a\x22\x28\x32\x3a\x42\x72]")


def is_onnx(head: bytes) -> bool:
    """Whether a file that starts like this is meant as an ONNX model. The format has no mark of its own."""
    return head[4:8] != b"TFL3" and _START.match(head) is not None
