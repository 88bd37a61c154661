"""Trained networks from timm as ONNX files, crops to run them on, and onnxruntime as a rival."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization

from bench.timing import CORES, DATA
from examples.resnet18 import random_crops

NAMES = ("resnet18.a1_in1k", "mobilenetv2_100.ra_in1k", "mobilenetv3_small_100.lamb_in1k", "efficientnet_b0.ra_in1k")


def exported(name: str, folder: Path) -> Path:
    """A file that the folder has already is used again."""
    path = folder / f"{name.partition('.')[0]}.onnx"
    if not path.exists():
        import timm
        import torch

        network = timm.create_model(name, pretrained=True).eval()
        torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), path, dynamo=False)
    return path


def crops(count: int, seed: int) -> np.ndarray:
    return random_crops(sorted((DATA / "models/photos").iterdir()), count, seed)


def session(path: Path, *, threads: int = CORES, exact: bool = True) -> Callable[[np.ndarray], list[np.ndarray]]:
    """Unless it is `exact`, its 8-bit kernels can saturate on a CPU without VNNI."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Or its threads would slow the next rival.
    runtime = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda x: runtime.run(None, {runtime.get_inputs()[0].name: x})


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, name: str, samples: np.ndarray) -> None:
        self._rows = iter({name: row[None]} for row in samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._rows, None)


def quantized_by_onnxruntime(path: Path, samples: np.ndarray, method: str = "MinMax") -> Path:
    """QDQ, int8, with a scale for each channel of the weights."""
    result = path.with_name(f"{path.stem}_{method}_qdq.onnx")
    if not result.exists():
        name = onnxruntime.InferenceSession(path).get_inputs()[0].name
        how = quantization.CalibrationMethod[method]
        with redirect_stdout(sys.stderr):
            quantization.quantize_static(path, result, _Reader(name, samples), per_channel=True, calibrate_method=how)
    return result
