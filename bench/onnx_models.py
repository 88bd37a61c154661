"""int8 ONNX models at batch 1, beside onnxruntime on one thread or on all, whichever is faster.

    python -m bench.onnx_models FOLDER [--only NAME]

FOLDER keeps the files that are exported from timm and quantized by onnxruntime.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import acl_jax as acl
from bench import trained
from bench.timing import CORES, DATA, machine, print_table, race


def measure(path: Path) -> list[Any]:
    model = acl.load(path)
    x = np.random.default_rng(0).standard_normal(model.inputs[0].shape, np.float32)
    # Its own fusions move some roundings, and a deep network passes each such step on.
    for ours, theirs in zip(jax.tree.leaves(model(x)), trained.session(path)(x), strict=True):
        assert np.abs(ours - theirs).mean() <= 0.05 * np.ptp(theirs), path.stem
    rivals = {
        f"{exact} {threads}": trained.session(path, threads=threads, exact=exact)
        for exact in (True, False)
        for threads in {1, CORES}
    }
    seconds = race({name: partial(run, x) for name, run in ({"ours": model} | rivals).items()}, rounds=5)
    exact, fastest = (min(time for name, time in seconds.items() if name.startswith(key)) for key in ("True", "False"))
    return [
        path.stem,
        *(1e3 * time for time in (seconds["ours"], exact, fastest)),
        seconds["ours"] / min(exact, fastest),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a part of the networks' names")
    arguments = parser.parse_args()
    floats = [trained.exported(name, arguments.folder) for name in trained.NAMES if arguments.only in name]
    paths = [trained.quantized_by_onnxruntime(path, trained.crops(32, seed=0)) for path in floats]
    paths += [path for path in sorted((DATA / "models/more").glob("*qdq.onnx")) if arguments.only in path.stem]
    print(machine())
    print_table(["Model", "Ours, ms", "onnxruntime, exact", "By default", "Ours / the faster"], map(measure, paths))


if __name__ == "__main__":
    main()
