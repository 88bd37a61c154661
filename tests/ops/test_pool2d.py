import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import acl_jax as acl
from tests.support import oracles
from tests.support.convolutions import arranged, assert_written_into, cases, garbage_padded

GEOMETRIES = cases(depthwise=True, dilation=(1, 1))


def pool_both_ways(case, x, real, kind, flags, quant=None, **options):
    """Our result and the oracle's real one, both in NHWC."""
    geometry = {"size": case.w_shape[:2], "stride": case.stride, "padding": case.padding}
    geometry |= dict(zip(("ceil_mode", "exclude_padding"), flags, strict=True))
    tensor = acl.Tensor(arranged(x, "NHWC", case.layout), case.layout, quant)
    result = acl.pool2d(tensor, kind, **geometry, **options)
    return arranged(np.asarray(result), case.layout, "NHWC"), oracles.pool2d(real, kind, **geometry)


@given(case=GEOMETRIES, kind=st.sampled_from(["max", "avg", "l2"]), flags=st.tuples(st.booleans(), st.booleans()))
def test_float_equals_numpy_loops(case, kind, flags):
    x = oracles.random_array(np.random.default_rng(case.seed), case.x_shape, np.float32)
    result, expected = pool_both_ways(case, x, x, kind, flags)
    np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-6)  # At most 16 float32 additions.


@given(
    case=GEOMETRIES,
    kind=st.sampled_from(["max", "avg"]),
    flags=st.tuples(st.booleans(), st.booleans()),
    dtype=st.sampled_from([np.int8, np.uint8]),
)
def test_integers_round_the_stored_mean_away_from_zero(case, kind, flags, dtype):
    x = oracles.random_array(np.random.default_rng(case.seed), case.x_shape, dtype)
    result, real = pool_both_ways(case, x, x.astype(int) - 17, kind, flags, acl.Quantization(0.5, 17))
    stored = np.maximum(real + 17, np.iinfo(dtype).min)
    np.testing.assert_array_equal(result, np.vectorize(oracles.round_half_away)(stored).astype(dtype), strict=True)


@given(case=cases(depthwise=True, dilation=(1, 1), padding=((0, 0), (0, 0))), kind=st.sampled_from(["max", "avg"]))
def test_requantizing_rounds_once(case, kind):
    x = oracles.random_array(np.random.default_rng(case.seed), case.x_shape, np.int8)
    before, after = acl.Quantization(0.31, -5), acl.Quantization(0.13, 9)
    result, real = pool_both_ways(case, x, (x + 5.0) * before.scale, kind, (False, True), before, out_quant=after)
    np.testing.assert_array_equal(result, np.clip(np.round(real / after.scale) + 9, -128, 127))


@pytest.mark.parametrize("kind", ["max", "avg", "l2"])
@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_types_round_once_and_ignore_memory_padding(kind, dtype):
    x = oracles.random_array(np.random.default_rng(0), (2, 7, 6, 3), dtype)
    expected = oracles.pool2d(x, kind, (3, 3), (2, 2), ((1, 1), (1, 1)))
    out = garbage_padded(np.zeros(expected.shape, dtype), acl.PaddingSize(top=1, left=2))
    result = acl.pool2d(garbage_padded(x, acl.PaddingSize.all(1)), kind, 3, stride=2, padding=1, out=out)
    assert_written_into(result, out, expected, rtol=float(jnp.finfo(dtype).eps) / 2, atol=1e-6)


@pytest.mark.parametrize("out_quant", [None, acl.Quantization(0.3, 7)])
def test_acls_nhwc_average_counts_padding_as_it_would_a_pad_before_it(out_quant):
    x, quant = oracles.random_array(np.random.default_rng(0), (1, 6, 7, 8), np.uint8), acl.Quantization(0.5, 99)
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=99)
    options = {"stride": 1, "exclude_padding": False, "rounding": "acl", "out_quant": out_quant}
    expected = acl.pool2d(acl.Tensor(padded, quant=quant), "avg", (2, 3), **options)
    np.testing.assert_array_equal(acl.pool2d(acl.Tensor(x, quant=quant), "avg", (2, 3), padding=1, **options), expected)
