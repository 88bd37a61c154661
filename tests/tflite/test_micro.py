"""What we say of TFLite Micro, against TFLite Micro."""

import numpy as np
import pytest

from acl_jax.tflite import micro
from acl_jax.tflite.operators import OPERATORS
from acl_jax.tflite.reader import read
from acl_jax.tflite.writer import write
from bench.micro import arena_bytes
from tests.support import data
from tests.support.operator_cases import make_case
from tests.support.operator_differential import with_shapes
from tests.support.operator_files import File
from tests.support.operator_oracle import Oracle, Refusal

pytest.importorskip("tflite_micro", reason="tflite-micro has no wheel for this Python")

LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "SOFTMAX", "ADD", "HARD_SWISH", "TILE", "GELU")


@pytest.mark.parametrize("path", [*data.files("models", "*.tflite"), *data.files("models/more", "*.tflite")])
def test_a_published_model_is_refused_or_has_about_our_arena(path):
    record, theirs = read(path.read_bytes()), arena_bytes(path)
    assert bool(micro.refusals(record)) == (theirs is None)
    if theirs:  # Its bookkeeping is estimated.
        assert micro.arena_bytes(record) == pytest.approx(theirs, rel=0.05, abs=1500)


def test_what_we_say_it_refuses_it_does():
    refused = 0
    with Oracle("MICRO") as oracle:
        for name in LAYERS:
            for dtype in {"FLOAT32", "INT8", "UINT8"}.intersection(OPERATORS[name].types):
                file = File([make_case(name, np.dtype(dtype.lower()), 0)])
                if micro.refusals(record := with_shapes(file.record)):
                    refused += 1
                    with pytest.raises(Refusal):
                        oracle(write(record), file.inputs())
    assert refused >= len(LAYERS)


def test_the_resolver_s_methods():
    record = read(data.path("models/mlperf_kws_dscnn_int8.tflite").read_bytes())
    methods = "AveragePool2D Conv2D DepthwiseConv2D FullyConnected Reshape Softmax"
    assert micro.resolver_methods(record) == [f"Add{name}" for name in methods.split()]
