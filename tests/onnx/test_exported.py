"""What PyTorch exports, all the way: loaded, converted, quantized, saved, and run by LiteRT and TFLite Micro."""

import warnings

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.workflows.conversion import converted
from tests.support.graphs import kinds
from tests.support.litert import LiteRT, Micro, assert_matches
from tests.support.onnx_files import EXPORTED, onnxruntime_outputs

FILES = [pytest.param(path, id=path.stem) for path in sorted(EXPORTED.glob("*.onnx"))]
CLASSIFIERS = ("resnet", "mobilenet_v3", "efficientnet")


def inputs(model, count):
    return np.random.default_rng(0).standard_normal((count, *model.inputs[0].shape[1:]), np.float32)


@pytest.mark.parametrize("path", FILES)
def test_it_matches_its_source_here_and_as_a_tflite(path, tmp_path):
    model = acl.load(path)
    x = inputs(model, 2)
    expected = np.concatenate([onnxruntime_outputs(path, row[None])[0] for row in x])
    assert_matches(model(x), expected)
    acl.save(converted(model), tmp_path / "m.tflite")
    channels_last = [each.transpose(0, 2, 3, 1) if each.ndim == 4 else each for each in (x, expected)]
    assert_matches(*LiteRT(tmp_path / "m.tflite").each_sample(channels_last[0]), channels_last[1])
    if path.stem.startswith((*CLASSIFIERS, "unet")):
        assert not {"transpose", "batch_norm"} & {*kinds(acl.load(tmp_path / "m.tflite", optimize=False))}


@pytest.mark.parametrize("path", FILES)
def test_it_quantizes_to_a_file_with_our_bits(path, tmp_path):
    float_model = converted(acl.load(path))
    x = inputs(float_model, 16)
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", ".*stays float32")
        model = acl.quantize_model(float_model, [x])
    acl.save(model, tmp_path / "m.tflite")
    stored, (info,), exact = model.inputs[0].quantize(x[:3]), model.outputs, np.asarray(float_model(x[:3]))
    (theirs,) = LiteRT(tmp_path / "m.tflite").each_sample(stored)
    assert_matches(model(stored), theirs)
    # A few dozen roundings of 1/255 each.
    assert np.abs((info.dequantize(theirs) if info.quant else theirs) - exact).max() < 0.06 * np.ptp(exact)
    if path.stem.startswith(CLASSIFIERS):
        on_micro = Micro((tmp_path / "m.tflite").read_bytes())(stored[:1])
        assert_matches(acl.load(tmp_path / "m.tflite", rounding="tflite_micro")(stored[:1]), on_micro)
