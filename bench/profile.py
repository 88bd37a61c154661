"""Where MobileNetV2 int8 spends its time on one core, and how far that is from the core's peak integer rate.

python -m bench.profile
"""

import os
import re
from collections import Counter
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jax import lax

import acl_jax as acl
from acl_jax.graph.costs import multiply_accumulates
from acl_jax.model.cpu import compiled_for_cpu
from acl_jax.model.model import compiled_graph
from acl_jax.workflows.timing import noise, profile
from bench.timing import DATA, machine, print_table, race

CALLS = 30


def job(instruction: str, program: str) -> str | None:
    """What an instruction of the compiled program does, judging by the loop that it calls."""
    line = re.search(rf"%{re.escape(instruction)} = .*", program)
    if not line:
        return None
    called = re.search(r"calls=(%[\w.-]+)", line[0])
    body = program.partition(f"{called[1]} (")[2].partition("\n}")[0] if called else line[0]
    if " dot(" in body:
        return "Matrix products"
    if body.count(" slice(") > 6:
        return "Depthwise layers, with their output stage"
    return "Other output stages, with padding and adds" if "shift-right" in body else "im2col and the rest"


def peak_rate() -> tuple[str, float]:
    """The multiply-adds a second of two vector multipliers, at the nominal clock."""
    cpuinfo = Path("/proc/cpuinfo").read_text()
    clock = re.search(r"cpu MHz\s*: ([\d.]+)", cpuinfo)
    assert clock
    name, lanes = ("512-bit vpdpbusd", 64) if "avx512_vnni" in cpuinfo else ("256-bit vpmaddwd", 16)
    return f"Two {name} a cycle at {float(clock[1]) / 1e3:.2f} GHz", 2 * lanes * float(clock[1]) * 1e6


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print(f"{machine()}; on one core\n")
    model = acl.load(DATA / "models/mobilenet_v2_1.0_224_int8.tflite")
    (x,) = jax.device_put(noise(model.inputs))
    executable = compiled_for_cpu(compiled_graph(model).function, one_core=True).lower(x).compile()
    text, jobs = executable.as_text(), Counter[str]()
    for instruction, nanoseconds in profile(partial(executable, x), CALLS).items():
        if name := job(instruction, text):
            jobs[name] += nanoseconds
    print_table(
        ["Job", "ms", "Share"],
        ([name, ns / CALLS / 1e6, f"{ns / jobs.total():.0%}"] for name, ns in jobs.most_common()),
    )

    square = jax.device_put(np.random.default_rng(0).integers(-128, 128, (1024, 1024), np.int8))
    product = jax.jit(partial(lax.dot, preferred_element_type=np.int32))
    seconds = race({"model": partial(executable, x), "product": partial(product, square, square)})
    work = sum(multiply_accumulates(node, model.graph) for node in model.graph.nodes)
    peak_name, peak = peak_rate()
    rates = {
        peak_name: peak,
        "XLA's 1024-square int8 product": 1024**3 / seconds["product"],
        "MobileNetV2": work / seconds["model"],
    }
    print()
    print_table(
        ["Rate", "G multiply-adds/s", "Of the peak"],
        ([name, rate / 1e9, f"{rate / peak:.0%}"] for name, rate in rates.items()),
    )


if __name__ == "__main__":
    main()
