"""The arena that TFLite Micro takes for a file, from its own report. It aborts on some files, so it runs apart."""

import re
import subprocess
import sys
from pathlib import Path

_SCRIPT = """
import sys
from tflite_micro import runtime
interpreter = runtime.Interpreter.from_file(sys.argv[1], arena_size=2**26)
interpreter.invoke()
interpreter.print_allocations()
"""


def arena_bytes(path: Path) -> int | None:
    """None if it cannot run the file."""
    done = subprocess.run([sys.executable, "-c", _SCRIPT, path], capture_output=True, text=True, check=False)
    found = re.search(r"Arena allocation total (\d+) bytes", done.stdout + done.stderr)
    return int(found[1]) if found else None
