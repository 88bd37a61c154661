"""Arithmetic on quantized values that have different scales, as LiteRT's reference kernels do it."""

from typing import Any

import numpy as np

from acl_jax.core.affine import round_half_away
from acl_jax.core.quantization import Quantization
from acl_jax.quant.fixed_point import scale, scale_by, split_multiplier
from acl_jax.quant.table import apply_table

_ADD_HEADROOM_BITS = 20


def centred(stored: Any, quant: Quantization) -> Any:
    """Steps from real zero, as int32."""
    return stored.astype(np.int32) - np.int32(quant.zero_point)


def stored(steps: Any, quant: Quantization, clamp: tuple[int, int], dtype: np.dtype) -> Any:
    """The inverse of `centred`, clamped to stored values."""
    low, high = (bound - quant.zero_point for bound in clamp)
    return (steps.clip(low, high) + quant.zero_point).astype(dtype)


def add_steps(a: Any, a_scale: float, b: Any, b_scale: float, out_scale: float, *, twice: bool) -> Any:
    """a + b in steps of `out_scale`. Both are first brought to one much finer scale."""
    common = 2 * max(a_scale, b_scale)

    def refined(steps: Any, ratio: float) -> Any:
        if ratio == 0.5:  # Always so for one of the two, and exact.
            return steps << (_ADD_HEADROOM_BITS - 1)
        return scale_by(steps << _ADD_HEADROOM_BITS, ratio, twice=twice)

    fine_a, fine_b = refined(a, a_scale / common), refined(b, b_scale / common)
    return scale_by(fine_a + fine_b, common / (2**_ADD_HEADROOM_BITS * out_scale), twice=twice)


def mean_steps(total: Any, count: int, ratio: float, *, twice: bool) -> Any:
    """total * ratio / count, with the division folded into the multiplier."""
    multiplier, shift = map(int, split_multiplier(ratio))
    extra = min(count.bit_length() - 1, 32, 31 + shift)
    return scale(total, (multiplier << extra) // count, shift - extra, twice=twice)


def rescale_in_float32(x: Any, before: Quantization, after: Quantization) -> Any:
    """What CONCATENATION does to a uint8 input whose quantization is not the output's."""
    ratio = before.scales * (np.float32(1) / after.scales)
    offset = np.float32(-before.zero_point) * ratio
    limits = np.iinfo(x.dtype)

    def formula(codes: Any) -> Any:
        steps = round_half_away(codes.astype(np.float32) * ratio + offset)
        return (steps + after.zero_point).clip(limits.min, limits.max).astype(x.dtype)

    return apply_table(formula, x)
