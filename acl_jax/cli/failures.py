"""The one place where an exception becomes a message and an exit code."""

import os
import sys

from acl_jax.core.display import plain
from acl_jax.core.errors import ModelError, ValidationError

FAILED = 1
INTERRUPTED = 130  # What a shell reports for Ctrl-C.


def report_failure(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    if os.environ.get("ACL_JAX_TRACEBACK"):
        raise error
    # Only indented lines continue a message, so a name with a line break in it cannot pose as another message.
    lines = map(plain, _explain(error).split("\n"))
    print("error:", "\n  ".join(lines), file=sys.stderr)
    return FAILED


def _explain(error: BaseException) -> str:
    if isinstance(error, ValidationError | ModelError | ImportError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return "out of memory; try fewer samples at a time"
    return f"unexpected {type(error).__name__}: {error}\nSet ACL_JAX_TRACEBACK=1 to see where it happened."
