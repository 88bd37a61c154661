"""MobileNetV2 int8 on a CPU: time and memory as the batch grows.

python -m bench.batches
"""

import re
from functools import partial
from pathlib import Path

import jax
import numpy as np

import acl_jax as acl
from acl_jax.workflows.timing import noise
from bench.timing import DATA, machine, print_table, race

MODEL = DATA / "models/mobilenet_v2_1.0_224_int8.tflite"


def megabytes(field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) / 1e3


def growth() -> None:
    model = acl.load(MODEL)
    (x,) = noise(model.inputs, 1024)
    before = megabytes("VmRSS")
    np.testing.assert_array_equal(model(x[:32])[-1], model(x[31:32])[0])
    compiled = megabytes("VmHWM")

    def in_batches(size: int) -> list[jax.Array]:
        """Every size does the same work, since a short turn would show the machine's drift more than its own speed."""
        return [model(x[start : start + size]) for start in range(0, len(x), size)]

    seconds = race({str(size): partial(in_batches, size) for size in (32, 256, 1024)})
    print_table(["Batch", "ms a sample"], ([size, 1e3 * total / len(x)] for size, total in seconds.items()))
    peak = megabytes("VmHWM")
    print(f"\nPeak memory beyond the inputs: {peak - before:.0f} MB, of which {compiled - before:.0f} MB by batch 32.")


if __name__ == "__main__":
    print(f"{machine()}\n")
    growth()
