"""`acl-jax eval` over 10,000 generated images: LiteRT's accuracy, in the memory that a tenth of them need.

python -m bench.evaluation [MODEL]

MODEL is an image classifier with a uint8 or int8 NHWC input; by default the demo's. Exits with 1 if a check fails.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import acl_jax as acl
from bench import litert
from bench.timing import machine, print_table

COUNTS = (1_000, 10_000)
MOST_GROWTH = 0.05  # Of peak memory. The list of file names grows, and allocators keep a little.
DEMO_MODEL = Path(acl.__file__).parent / "workflows/demo/digits_int8.tflite"

# A child's peak starts from its parent's size, so a small process stands between this one and the command.
MEASURED = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "acl_jax", *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def write_images(model: Path, folder: Path) -> list[tuple[str, int]]:
    """Each image's line for a truth file, and how many classes LiteRT's reference kernels put ahead of its label."""
    info, rng = acl.load(model).inputs[0], np.random.default_rng(0)
    _, height, width, channels = info.shape
    reference = litert.interpreter(model.read_bytes(), litert.REFERENCE, threads=1)
    samples = []
    for index in range(max(COUNTS)):
        blotches = Image.fromarray(rng.integers(0, 256, (5, 5, channels), dtype=np.uint8).squeeze())
        image = blotches.resize((width, height), Image.Resampling.BICUBIC)
        image.save(folder / f"{index}.png", compress_level=1)
        x = np.reshape(image, info.shape).astype(int) + np.iinfo(info.dtype).min
        ranking = np.argsort(-reference(x.astype(info.dtype)).ravel().astype(float), kind="stable")
        place = min(rng.geometric(0.4), len(ranking)) - 1  # Labels near the top, where a wrong bit would show.
        samples.append((f"{index}.png {ranking[place]}\n", place))
    return samples


def evaluate(model: Path, folder: Path, lines: list[str]) -> tuple[dict[str, Any], float]:
    (folder / "truth.txt").write_text("".join(lines))
    return run_measured(
        ["eval", model, folder, "--truth", folder / "truth.txt", "--label-offset", "0", "--json"], folder
    )


def run_measured(arguments: list[str | Path], folder: Path) -> tuple[dict[str, Any], float]:
    """A command's report, and its peak memory in MiB. Every run compiles, so that their peaks can be compared."""
    environment = {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": "false", "XDG_CACHE_HOME": str(folder)}
    output = subprocess.check_output([sys.executable, "-c", MEASURED, *arguments], env=environment, text=True)
    report, _, peak_kib = output.rstrip().rpartition("\n")
    return json.loads(report), int(peak_kib) / 1024


def main() -> None:
    model = Path(sys.argv[1]) if len(sys.argv) > 1 else DEMO_MODEL
    rows, peaks, agree = [], [], True
    with tempfile.TemporaryDirectory() as folder:
        samples = write_images(model, Path(folder))
        for count in COUNTS:
            report, peak = evaluate(model, Path(folder), [line for line, _ in samples[:count]])
            theirs = [sum(int(place < k) for _, place in samples[:count]) for k in (1, 5)]
            ours = [report["top1_count"], report["top5_count"]]
            agree = agree and ours == theirs and report["count"] == count
            rows.append([count, ours, theirs, *report["samples_per_second"].values(), peak])
            peaks.append(peak)
    print(f"{model.name}; {machine()}\n")
    print_table(["Images", "Top-1, top-5", "LiteRT's", "Decode /s", "Model /s", "Overall /s", "Peak MiB"], rows)
    if not agree:
        sys.exit("The counts differ from LiteRT's.")
    if peaks[-1] > peaks[0] * (1 + MOST_GROWTH):
        sys.exit("Memory grows with the count.")


if __name__ == "__main__":
    main()
