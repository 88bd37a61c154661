import numpy as np
import pytest

import acl_jax as acl
from tests.support import data
from tests.support.graphs import BACKENDS, kinds, random_inputs, record
from tests.support.litert import LiteRT

PYTORCH = "models/mobilenet_v2_pytorch_int8.tflite"


@pytest.mark.parametrize("backends", BACKENDS, ids=lambda names: names[0])
def test_the_pytorch_mobilenet_loses_its_pads(backends):
    model = acl.load(data.path(PYTORCH), backends=backends)
    assert "pad" in [node.kind for node in record(model).source.nodes]
    assert "pad" not in kinds(model)


def test_the_pytorch_mobilenet_keeps_its_bits():
    model = acl.load(data.path(PYTORCH))
    (x,) = random_inputs(model, samples=1)
    np.testing.assert_array_equal(model(x), *LiteRT(data.path(PYTORCH))(x), strict=True)


def test_float16_weights_are_widened_once():
    model = acl.load(data.path("models/blazeface_short_fp16.tflite"))
    assert {"dequantize", "activation"} <= {node.kind for node in record(model).source.nodes}
    assert not {"dequantize", "activation"} & set(kinds(model))


@pytest.mark.parametrize("path", data.files("models", "*.tflite"))
def test_neon_takes_every_node(path):
    assert {node.backend for node in acl.load(path, backends=["neon"]).graph.nodes} == {"neon"}
