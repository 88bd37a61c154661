"""The output stage as public functions, for accumulators and multipliers that the caller brings."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from acl_jax.core import layout as layouts
from acl_jax.core.errors import Pair, ValidationError, is_integer, is_sequence, require
from acl_jax.core.tensor import Operand, Tensor, elements
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.quant.fixed_point import INT32_MAX, INT32_MIN, scale, split_multiplier
from acl_jax.quant.rounding import Arithmetic, as_rounding

_RESULT_TYPES = tuple(map(np.dtype, (np.int8, np.uint8, np.int16, np.int32)))


def quantize_multiplier(
    real: ArrayLike, *, rounding: str = "tflite"
) -> tuple[int, int] | tuple[np.ndarray, np.ndarray]:
    """(multiplier, shift) with real = multiplier * 2**(shift - 31): ints for a number, int32 arrays for an array.

    It runs on the host. "acl" and "xnnpack" round `real` to float32 first; the TFLite modes turn anything below 2**-32
    into (0, 0). A positive shift goes left, so it is the negative of the one that ACL stores.

    >>> quantize_multiplier(0.3), quantize_multiplier(0.3, rounding="acl")
    ((1288490189, -1), (1288490240, -1))
    """
    mode = as_rounding(rounding)
    given = _on_host(real)
    if given is None or given.dtype.kind not in "fiu":
        raise ValidationError(f"real must be a number or an array of them, known before tracing; got {real!r}")
    with np.errstate(over="ignore"):
        values = given.astype(mode.ratio_type)
    if (bad := ~(np.isfinite(values) & (given >= 0))).any():
        raise ValidationError(f"real must be a finite {values.dtype} of at least 0, got {given[bad].flat[0]}")
    multiplier, shift = split_multiplier(values, flush=values.dtype == np.float64)
    if not mode.twice:  # A single rounding always shifts right by at least one bit.
        multiplier, shift = np.where(shift > 30, np.int32(INT32_MAX), multiplier), np.minimum(shift, np.int32(30))
    return (multiplier, shift) if values.ndim else (int(multiplier), int(shift))


def requantize(
    acc: Operand,
    multiplier: ArrayLike,
    shift: ArrayLike,
    *,
    dtype: DTypeLike,
    zero_point: int = 0,
    clamp: tuple[int, int] | None = None,
    rounding: str = "tflite",
) -> jax.Array | Tensor:
    """clamp(round(acc * multiplier * 2**(shift - 31)) + zero_point) as `dtype`, rounded as a convolution would.

    `multiplier` and `shift` may be traced. They broadcast against the int32 `acc`, so [C] values go with the last axis,
    or with the channels of a `Tensor` that has a layout. `clamp` is (low, high) in stored values, both included.

    >>> acc, quarter = np.array([5, -5, 6, -6], np.int32), acl.quantize_multiplier(0.25)
    >>> [requantize(acc, *quarter, dtype=np.int8, rounding=name).tolist() for name in ("tflite", "tflite_single")]
    [[2, -1, 2, -2], [1, -1, 2, -1]]
    """
    arithmetic = as_rounding(rounding).convolution
    result_type = TensorInfo((), dtype).dtype
    require(result_type in _RESULT_TYPES, f"dtype must be int8, uint8, int16 or int32, got {result_type}")
    bounds = _checked_bounds(zero_point, clamp, result_type)

    layout = acc.layout if isinstance(acc, Tensor) else None
    totals = _int32("acc", elements(acc))
    factors = []
    for name, factor in (("multiplier", _int32("multiplier", multiplier, 0)), ("shift", _int32("shift", shift))):
        if layout in layouts.ACTIVATION_LAYOUTS and factor.ndim == 1:
            factor = layouts.per_channel(factor, str(layout))
        sizes = zip(reversed(factor.shape), reversed(totals.shape), strict=False)
        require(
            factor.ndim <= totals.ndim and all(size in (1, wanted) for size, wanted in sizes),
            f"{name} must be one integer or broadcast to acc's shape {totals.shape}, got shape {factor.shape}",
        )
        factors.append(factor)
    result = _requantize(totals, *factors, arithmetic, int(zero_point), bounds, result_type)
    return Tensor(result, layout) if isinstance(acc, Tensor) else result


@partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _requantize(
    acc: jax.Array,
    multiplier: jax.Array,
    shift: jax.Array,
    arithmetic: Arithmetic,
    zero_point: int,
    clamp: Pair,
    dtype: np.dtype,
) -> jax.Array:
    if arithmetic is Arithmetic.FLOAT32:
        # 2**(shift - 31) from its bits, as `exp2` is not exact. Beyond these shifts all results vanish or saturate.
        power = ((jnp.clip(shift, -64, 64) + (127 - 31)) << 23).view(np.float32)
        steps = jnp.rint(acc.astype(np.float32) * (multiplier.astype(np.float32) * power)).astype(np.int32)
    else:
        steps = scale(acc, multiplier, shift, twice=arithmetic is Arithmetic.FIXED_TWICE)
    low, high = (min(max(bound - zero_point, INT32_MIN), INT32_MAX) for bound in clamp)
    return (jnp.clip(steps, low, high) + zero_point).astype(dtype)


def _checked_bounds(zero_point: object, clamp: object, dtype: np.dtype) -> Pair:
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    if not (is_integer(zero_point) and least <= zero_point <= most):
        raise ValidationError(f"zero_point must be an integer in {least}..{most} for {dtype}, got {zero_point!r}")
    if clamp is None:
        return least, most
    if not (is_sequence(clamp, 2) and all(map(is_integer, clamp)) and least <= clamp[0] <= clamp[1] <= most):
        raise ValidationError(f"clamp must be integers (low, high) in order within {least}..{most}, got {clamp!r}")
    return int(clamp[0]), int(clamp[1])


def _int32(name: str, value: object, minimum: int = INT32_MIN) -> jax.Array | np.ndarray:
    """Values on the host are checked. Those on a device are not read, so their type must make them fit."""
    if isinstance(value, jax.Array):
        fits = value.dtype.kind in "iu" and (np.can_cast(value.dtype, np.int32) or jax.typeof(value).weak_type)
        require(fits, f"{name} must be int32, got {value.dtype}")
        return value.astype(np.int32)
    array = _on_host(value)
    if array is None or array.dtype.kind not in "iu":
        raise ValidationError(f"{name} must be int32, got {getattr(value, 'dtype', None) or repr(value)}")
    if (bad := (array < minimum) | (array > INT32_MAX)).any():
        raise ValidationError(f"{name} must be in {minimum}..{INT32_MAX}, got {array[bad].flat[0]}")
    return array.astype(np.int32, copy=False)


def _on_host(value: object) -> np.ndarray | None:
    try:
        return np.asarray(value)
    except (TypeError, ValueError):  # Traced or ragged.
        return None
