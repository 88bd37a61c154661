"""Our quantizer beside onnxruntime's and ai-edge-quantizer, on the same trained networks and samples.

    python -m bench.quantization FOLDER [--edge-python PYTHON] [--only NAME]
    python -m bench.quantization FOLDER --memory

FOLDER keeps the exported files. ai-edge-quantizer needs a LiteRT of its own, so give the Python of its environment.
"""

import argparse
import multiprocessing
import resource
import subprocess
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import acl_jax as acl
from acl_jax.workflows.conversion import converted
from bench import trained
from bench.timing import machine, print_table

CALIBRATION_CROPS, OTHER_CROPS = 32, 100
_EDGE_SCRIPT = """
import sys
import numpy as np
from ai_edge_quantizer import quantizer, recipe
source, name, samples, result = sys.argv[1:]
job = quantizer.Quantizer(source, recipe.static_wi8_ai8())
ranges = job.calibrate({"serving_default": [{name: x[None]} for x in np.load(samples)]}, num_threads=1)
job.quantize(ranges).export_model(result, overwrite=True)
"""


def real_outputs(model: acl.Model, x: np.ndarray) -> np.ndarray:
    return model.outputs[0].dequantize(np.asarray(model(model.inputs[0].quantize(x))))


def by_edge_quantizer(python: str, float_model: acl.Model, samples: np.ndarray, stem: Path) -> acl.Model:
    source, array, result = (Path(f"{stem}{end}") for end in (".tflite", "_samples.npy", "_edge.tflite"))
    acl.save(float_model, source)
    np.save(array, samples)
    command = [python, "-c", _EDGE_SCRIPT, source, str(float_model.inputs[0].name), array, result]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return acl.load(result)


def measure(path: Path, edge_python: str | None) -> list[Any]:
    samples, others = trained.crops(CALIBRATION_CROPS, seed=0), trained.crops(OTHER_CROPS, seed=1)
    float_model, (nhwc, other_nhwc) = converted(acl.load(path)), (x.transpose(0, 2, 3, 1) for x in (samples, others))
    exact, start = np.asarray(float_model(other_nhwc)), time.perf_counter()
    model = acl.quantize_model(float_model, [nhwc])
    seconds = time.perf_counter() - start
    with warnings.catch_warnings(action="ignore"):
        models = [model, acl.quantize_model(float_model, [nhwc], calibration="minmax")]
    models += [by_edge_quantizer(edge_python, float_model, nhwc, path.with_suffix(""))] if edge_python else []
    results = [real_outputs(each, other_nhwc) for each in models]
    for method in ("MinMax", "Percentile"):
        run = trained.session(trained.quantized_by_onnxruntime(path, samples, method))
        results.append(np.concatenate([run(x[None])[0] for x in others]))
    ratios = (10 * np.log10((exact**2).sum() / ((y - exact) ** 2).sum()) for y in results)
    agreements = ((y.argmax(1) == exact.argmax(1)).sum() for y in results)
    return [path.stem, *(f"{ratio:.1f} dB, {n}" for ratio, n in zip(ratios, agreements, strict=True)), seconds]


def peak_megabytes(path: Path, count: int) -> int:
    acl.quantize_model(acl.load(path), (trained.crops(4, seed) for seed in range(count // 4)))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--edge-python")
    parser.add_argument("--only", default="", help="a part of the networks' names")
    parser.add_argument("--memory", action="store_true", help="measure the peak memory for more and more samples")
    arguments = parser.parse_args()
    paths = [trained.exported(name, arguments.folder) for name in trained.NAMES if arguments.only in name]
    print(machine())
    if arguments.memory:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            print_table(["Samples", "Peak, MB"], ([n, pool.apply(peak_megabytes, (paths[0], n))] for n in (40, 400)))
        return
    print(f"\nThe outputs' signal-to-noise ratio, and how many of {OTHER_CROPS} crops keep their top class\n")
    rivals = [*["ai-edge-quantizer"] * bool(arguments.edge_python), "onnxruntime", "onnxruntime, percentile"]
    header = ["Network", "Ours", "Ours, minmax", *rivals, "Our seconds"]
    print_table(header, (measure(path, arguments.edge_python) for path in paths))


if __name__ == "__main__":
    main()
