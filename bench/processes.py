"""MobileNetV2 int8 in processes of its own: sharing the cores with another, and starting up.

python -m bench.processes [--baseline FOLDER]

FOLDER is a checkout of another release, whose start-up is then measured in turn with ours.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from bench.timing import DATA, machine, print_table

MODEL = DATA / "models/mobilenet_v2_1.0_224_int8.tflite"
RUN = ["-m", "acl_jax", "run", str(MODEL), str(DATA / "models/photos/chelsea.png")]
ROUNDS = 5

# It prints the seconds of its load and first call; then, for each line that it reads, those of a call.
WORKER = """
import sys, time, jax, numpy as np, acl_jax as acl
load, x = acl.load, np.zeros((1, 224, 224, 3), np.uint8)
jax.devices()
start = time.perf_counter()
model = load(sys.argv[1])
first = np.asarray(model(x))
print(time.perf_counter() - start, flush=True)
for _ in sys.stdin:
    start, calls = time.perf_counter(), 0
    while time.perf_counter() < start + 1:
        assert np.array_equal(model(x), first)
        calls += 1
    print((time.perf_counter() - start) / calls, flush=True)
"""


def environment(cache: str) -> dict[str, str]:
    """Python keeps its bytecode, as it does for an installed package."""
    return {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"} | {
        "XDG_CACHE_HOME": cache
    }


def sharing(cache: str) -> None:
    command = [sys.executable, "-c", WORKER, MODEL]
    workers = [
        subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1, env=environment(cache)) for _ in range(2)
    ]

    def seconds(count: int) -> float:
        for worker in workers[:count]:
            worker.stdin.write("\n")
        return max(float(worker.stdout.readline()) for worker in workers[:count])

    for worker in workers:
        worker.stdout.readline()
    alone, together = (median(times) for times in zip(*([seconds(1), seconds(2)] for _ in range(ROUNDS)), strict=True))
    for worker in workers:
        worker.communicate()
    print(f"A call takes {alone * 1e3:.2f} ms alone, and {together / alone:.2f} times that beside another process.\n")


def start_up(folder: Path, warm: str) -> list[float]:
    def run(arguments: list[str], cache: str) -> tuple[float, str]:
        start = time.perf_counter()
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=folder, env=environment(cache), input=b"", capture_output=True, check=True)
        return time.perf_counter() - start, done.stdout.decode()

    with tempfile.TemporaryDirectory() as cold:
        first_call = float(run(["-c", WORKER, str(MODEL)], cold)[1])
    return [first_call, run(RUN, warm)[0], run(["-c", "import jax"], warm)[0]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--baseline", type=Path)
    folders = list(filter(None, [Path(__file__).parents[1], parser.parse_args().baseline]))
    print(f"{machine()}\n")
    with tempfile.TemporaryDirectory() as cache:
        sharing(cache)
        _warming, *rounds = ([start_up(folder, cache) for folder in folders] for _ in range(ROUNDS + 1))
    rows = [list(map(median, zip(*turns, strict=True))) for turns in zip(*rounds, strict=True)]
    header = ["Release", "Load and first call, cold, s", "acl-jax run, warm", "import jax", "Run / import"]
    print_table(
        header, ([name, *row, row[1] / row[2]] for name, row in zip(("This one", "Baseline"), rows, strict=False))
    )


if __name__ == "__main__":
    main()
