"""examples/resnet18.py, on the real weights."""

import pytest

import acl_jax as acl
from tests.support import data
from tests.support.graphs import kinds
from tests.support.litert import LiteRT, assert_matches


def test_quantized_resnet18_keeps_its_answers_and_runs_in_litert(tmp_path):
    photos = sorted(data.path("models/photos").iterdir())
    example = pytest.importorskip("examples.resnet18", reason="needs the extra 'examples'")
    try:
        weights = example.fetch_weights()
    except OSError as error:
        pytest.skip(f"cannot fetch the weights from Hugging Face: {error}")
    float_model = example.resnet18(weights)
    assert "batch_norm" not in kinds(float_model)
    model = acl.quantize_model(float_model, [example.random_crops(photos, 32, seed=0)])
    crops = example.random_crops(photos, 100, seed=1)
    assert example.agreement(float_model, model, crops)[1] == 100
    # The extremes alone give 29 dB. A few crops have two classes within 0.05, so top-1 would depend on the CPU.
    assert acl.compare(float_model, crops[:8], against=model).fidelity.outputs[0].snr_db > 37

    acl.save(model, tmp_path / "resnet18.tflite")
    x = model.inputs[0].quantize(crops[:1])
    assert_matches(model(x), *LiteRT(tmp_path / "resnet18.tflite")(x))
