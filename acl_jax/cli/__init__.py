"""The command line: parse arguments, call the library, print.

`--help` must not wait for JAX, so a command imports the rest of acl_jax inside its function.
"""

import sys
from collections.abc import Sequence

from acl_jax.cli import process
from acl_jax.cli.failures import report_failure


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    try:
        if "jax" not in sys.modules:  # Otherwise the process is another program's, and so are its settings.
            process.configure()
        from acl_jax.cli.app import build_app  # Only now, so that Ctrl-C during its imports is handled.

        build_app()(args=arguments, prog_name="acl-jax")
    except SystemExit as stop:
        return int(stop.code or 0)
    except (Exception, KeyboardInterrupt) as error:
        return report_failure(error)
    return 0
