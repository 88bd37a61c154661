"""ONNX files for tests, and onnxruntime as their oracle."""

from pathlib import Path

import onnx
import onnxruntime
from onnx import numpy_helper

EXPORTED = Path(__file__).parents[1] / "onnx" / "exported"  # By scripts/export_torch_networks.py.


def onnxruntime_outputs(model, *inputs, optimize=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or its AVX2 kernels saturate.
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return session.run(None, {each.name: x for each, x in zip(session.get_inputs(), inputs, strict=True)})


def onnx_model(text, **constants):
    """From the textual form of a graph."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    return model
