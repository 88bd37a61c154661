"""The peak memory of `acl-jax dump` and `compare`, for a usual number of samples and for ten times as many.

python -m bench.dump_memory [MODEL [SAMPLES [FORMAT]]]

MODEL has one uint8 or int8 input; by default it is the demo's, with 400 samples. For MobileNetV2, 4 samples are usual,
and the larger dump takes 1.4 GB of disk. Exits with 1 if memory grows by more than the inputs themselves need.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import acl_jax as acl
from acl_jax.core.limits import MIB
from bench.evaluation import DEMO_MODEL, run_measured
from bench.timing import machine, print_table

MOST_GROWTH = 0.1  # Of peak memory, which the compiler's threads and the allocator make uneven.


def main(model: str | Path = DEMO_MODEL, usual: str = "400", extension: str = "bin") -> None:
    info, rng = acl.load(model).inputs[0], np.random.default_rng(0)
    rows, peaks = [], {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for samples in (int(usual), 10 * int(usual)):
            x = rng.integers(0, 256, (samples, *info.shape[1:]), np.uint8).view(info.dtype)
            np.save(folder / "x.npy", x)
            commands = {
                "dump": ["--out-dir", folder / "golden", "--format", extension],
                "compare": ["--against", folder / "golden"],
            }
            for command, options in commands.items():
                start = time.perf_counter()
                _, peak = run_measured([command, model, folder / "x.npy", *options, "--json"], folder)
                rows.append([command, samples, time.perf_counter() - start, peak, x.nbytes / MIB])
                peaks.setdefault(command, []).append(peak - x.nbytes / MIB)
    print(f"{Path(model).name}, as .{extension}; {machine()}\n")
    print_table(["Command", "Samples", "Seconds", "Peak MiB", "Input MiB"], sorted(rows))
    if any(large > small * (1 + MOST_GROWTH) for small, large in peaks.values()):
        sys.exit("Memory grows with the samples.")


if __name__ == "__main__":
    main(*sys.argv[1:])
