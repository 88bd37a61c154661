"""`validate` says yes exactly when `configure` and the call succeed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import acl_jax as acl
from tests.support.convolutions import cases, garbage_padded

JUNK = [
    *(1j, None, True, 0, -1, 2, 1.5, float("nan"), 10**30, "", "nhwc", b"SAME", object(), len, np.ndarray),
    *((), (1,), (1, 2), (1, 2, 3), ((1, 2), (3,)), [[0, 1], [1, -1]], (("a", "b"), None), {"a": 1}, {1, 2}),
    *(np.array([1, 2]), np.array(["NHWC", "IO"]), np.zeros((0,)), np.zeros((2, 2)), np.float32(1), np.array(None)),
    *(np.zeros((1, 5, 5, 2), np.complex64), np.zeros((1, 0, 5, 2), np.float32), np.zeros((3, 3, 2, 2), bool)),
    *(acl.Quantization([1, 2], axis=0), acl.Quantization(1.0, 999), acl.PaddingSize(), acl.Activation("tanh")),
]
X, QUANT = np.ones((1, 5, 5, 2), np.int8), acl.Quantization(0.5, 3)
IMAGE = {"x": acl.Tensor(X, "NHWC", QUANT), "out_quant": QUANT, "rounding": "acl"}
WINDOWED = IMAGE | {"stride": 1, "padding": "SAME", "layout": None, "out": None}
WEIGHTED = {"bias": np.ones(2, np.int32), "activation": "relu", "precision": None, "weights_layout": None}
CONVOLUTION = WINDOWED | WEIGHTED | {"dilation": 1, "method": "auto"}


def weights(shape, layout):
    return acl.Tensor(np.ones(shape, np.int8), layout, QUANT)


CALLS = {
    acl.conv2d: CONVOLUTION | {"w": weights((3, 3, 2, 2), "HWIO"), "groups": 1},
    acl.depthwise_conv2d: CONVOLUTION | {"w": weights((3, 3, 1, 2), "HWIO")},
    acl.fully_connected: IMAGE | WEIGHTED | {"w": weights((50, 2), "IO")},
    acl.pool2d: WINDOWED | {"kind": "avg", "size": 2, "ceil_mode": False, "exclude_padding": True},
}


def agreed_reason(function, arguments):
    """Check that the three stages agree, and give the reason for a refusal."""
    status = acl.validate(function, **arguments)

    def call():
        return jax.eval_shape(lambda: function(**arguments))

    if status:
        result, output = call(), acl.configure(function, **arguments).output
        assert (result.shape, result.dtype) == (output.shape, output.dtype)
        return None
    for stage in (call, lambda: acl.configure(function, **arguments)):
        with pytest.raises(acl.ValidationError) as raised:
            stage()
        assert str(raised.value) == status.reason
    return status.reason


@pytest.mark.parametrize(
    ("function", "name"),
    [(function, name) for function in CALLS for name in CALLS[function]],
    ids=lambda v: getattr(v, "__name__", v),
)
def test_junk_is_refused_by_name(function, name):
    assert agreed_reason(function, CALLS[function]) is None
    reasons = [agreed_reason(function, CALLS[function] | {name: junk}) for junk in JUNK]
    assert name in reasons[0].replace(":", " ").replace("=", " ").split()
    assert "1j" in reasons[0] or "complex" in reasons[0]


def test_a_call_that_is_no_layers_is_refused():
    for junk in JUNK:
        assert "the layer must be one of acl.conv2d" in acl.validate(junk, X).reason
        assert junk is None or "platform must be" in acl.validate(acl.pool2d, X, "max", 2, platform=junk).reason
    assert "missing a required argument: 'w'" in acl.validate(acl.conv2d, X).reason
    assert "'strides'" in acl.validate(acl.pool2d, X, "max", 2, strides=2).reason


LIKELY = {
    "kernel": st.sampled_from([(3, 3), (3, 3), (1, 1), (1, 5), (2, 3)]),
    "stride": st.sampled_from([(1, 1), (1, 1), (2, 2), (2, 4)]),
    "dilation": st.sampled_from([(1, 1), (1, 1), (1, 1), (1, 2)]),
    "padding": st.sampled_from(["SAME", "VALID", ((2, 0), (1, 3))]),
}
METHODS = ["auto", "gemm", "direct", "winograd", "shifted", "clamped", "optimized3x3", "generic3x3", "native", "xla"]


@settings(max_examples=40)
@given(
    case=cases(**LIKELY) | cases(depthwise=True, **LIKELY),
    dtype=st.sampled_from([np.float32, np.float16, jnp.bfloat16, np.int8, np.uint8]),
    slack=st.sampled_from([None, acl.PaddingSize(), acl.PaddingSize.all(1), acl.PaddingSize.all(16)]),
)
def test_a_named_method_runs_or_offers_the_ones_that_would(case, dtype, slack):
    x, w, bias = case.integers(dtype)[0] if np.dtype(dtype).kind in "iu" else case.floats(dtype)[0]
    arguments = {"x": x if slack is None else garbage_padded(x, slack), "w": w, "bias": bias, **case.options}
    reasons = {method: agreed_reason(case.function, arguments | {"method": method}) for method in METHODS}
    assert reasons.pop("auto") is None
    for method, reason in reasons.items():
        if reason is None:
            assert acl.configure(case.function, **arguments, method=method).method == method
        else:
            offered = reason.split("Use 'auto' or one of ")[1]
            assert [name for name in reasons if repr(name) in offered] == [
                name for name in reasons if not reasons[name]
            ]
