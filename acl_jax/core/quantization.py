"""Affine quantization, real = scale * (stored - zero_point), with the same bits in NumPy and in JAX."""

import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike, NDArray

from acl_jax.core.errors import ValidationError, axis_index, is_integer, require
from acl_jax.core.primitives import wide


class Quantization:
    """One scale and zero point for a tensor, or one for each index along `axis`.

    Scales are held as float32, as model files hold them. The object is immutable and hashable.

    >>> Quantization(0.5, zero_point=-3)
    Quantization(scale=0.5, zero_point=-3)
    >>> Quantization([0.5, 0.25], axis=-1).scale
    (0.5, 0.25)
    """

    # A network has tens of thousands of scales, and every jitted call hashes them: hence the digest.
    __slots__ = ("_axis", "_digest", "_scales", "_zero_points")

    def __init__(self, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None) -> None:
        scales, zero_points = _checked_scales(scale), _checked_zero_points(zero_point)
        require(axis is None or is_integer(axis), f"axis must be an integer or None, got {axis!r}")
        require(scales.ndim == 0 or axis is not None, f"a sequence of {scales.size} scales needs an axis")
        require(
            zero_points.size == 1 or zero_points.shape == scales.shape,
            f"zero_point has {zero_points.size} values for {scales.size} scales; give one, or one for each",
        )
        self._axis = int(axis) if axis is not None and scales.ndim else None
        self._scales = np.broadcast_to(scales, scales.shape)  # A read-only view.
        self._zero_points = np.broadcast_to(zero_points.squeeze(), scales.shape)
        self._digest = hashlib.blake2b(scales.tobytes() + self._zero_points.tobytes(), digest_size=16).digest()

    @property
    def scale(self) -> Any:
        """A float, or a tuple of them along `axis`."""
        return float(self._scales) if self._axis is None else tuple(self._scales.tolist())

    @property
    def zero_point(self) -> Any:
        """An int, or a tuple of them if they differ along `axis`."""
        first = self._zero_points.flat[0]
        return int(first) if (self._zero_points == first).all() else tuple(self._zero_points.tolist())

    @property
    def axis(self) -> int | None:
        """The axis that has a scale for each index, or None."""
        return self._axis

    @property
    def scales(self) -> NDArray[np.float32]:
        """The scales as an array of shape () or [C]."""
        return self._scales

    @property
    def zero_points(self) -> NDArray[np.int32]:
        """The zero points as an array shaped like `scales`."""
        return self._zero_points

    def along(self, axis: int) -> "Quantization":
        """The same scales along another axis."""
        return self if self._axis in (None, axis) else Quantization(self._scales, self._zero_points, axis)

    def broadcast(self, rank: int) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """(scales, zero points), shaped to broadcast against a tensor of this rank."""
        shape = () if self._axis is None else (-1, *(1,) * (rank - 1 - self._axis % rank))
        return self._scales.reshape(shape), self._zero_points.reshape(shape)

    def check_fits(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        """Raise unless a tensor of this shape and type can have this quantization."""
        if dtype.kind not in "iu":
            raise ValidationError(f"only integer tensors have a quant, got dtype {dtype}")
        limits = np.iinfo(dtype)
        if self._zero_points.min() < limits.min or self._zero_points.max() > limits.max:
            raise ValidationError(
                f"zero_point must be in {limits.min}..{limits.max} for {dtype}, got {self.zero_point}"
            )
        if self._axis is not None and shape[axis_index("quant.axis", self._axis, len(shape))] != self._scales.size:
            raise ValidationError(
                f"quant has {self._scales.size} scales, but axis {self._axis} of {shape} needs {shape[self._axis]}"
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and (self._digest, self._axis) == (other._digest, other._axis)

    def __hash__(self) -> int:
        return hash((self._digest, self._axis))

    def __repr__(self) -> str:
        scale = np.array2string(self._scales, separator=", ", threshold=6, edgeitems=2, formatter={"float": str})
        zero_point = self.zero_point if np.ndim(self.zero_point) == 0 else "[...]"
        along = "" if self._axis is None else f", axis={self._axis}"
        return f"Quantization(scale={scale}, zero_point={zero_point}{along})"


def _checked_scales(scale: ArrayLike) -> NDArray[np.float32]:
    given = _host_array("scale", scale, kinds="fiu", what="a number")
    with np.errstate(over="ignore"):
        scales = given.astype(np.float32)
    bad = ~(np.isfinite(scales) & (scales > 0))
    if bad.any():
        raise ValidationError(f"scale must be finite and positive as a float32, got {given[bad].flat[0]}")
    return scales


def _checked_zero_points(zero_point: ArrayLike) -> NDArray[np.int32]:
    given = _host_array("zero_point", zero_point, kinds="iu", what="an integer")
    if given.min() < -(2**31) or given.max() >= 2**31:
        raise ValidationError(f"zero_point must fit in int32, got {zero_point!r}")
    return given.astype(np.int32)


def _host_array(name: str, value: ArrayLike, *, kinds: str, what: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):  # Traced or ragged.
        array = np.empty(0)
    if array.dtype.kind not in kinds or array.ndim > 1 or array.size == 0:
        raise ValidationError(f"{name} must be {what} or a sequence of them, known before tracing; got {value!r}")
    return array


def round_half_away(values: Any) -> Any:
    """Round ties away from zero, as C's `round` does. NumPy's and JAX's `round` send them to even."""
    if isinstance(values, jax.Array):
        return lax.round(values, lax.RoundingMethod.AWAY_FROM_ZERO)
    fraction, whole = np.modf(values)
    return whole + np.where(np.abs(fraction) >= 0.5, np.sign(fraction), 0).astype(whole.dtype)


def quantize(real: Any, quant: Quantization, dtype: np.dtype) -> Any:
    """clamp(round(real / scale) + zero_point), dividing in float32. NaN becomes the zero point."""
    scale, zero_point = quant.broadcast(np.ndim(real))
    limits = np.iinfo(dtype)

    def formula(values: Any) -> Any:
        xp = jnp if isinstance(values, jax.Array) else np
        # XLA may multiply by a reciprocal. In float64 that error is too small to change the float32 quotient.
        quotient = (values.astype(np.float64) / scale.astype(np.float64)).astype(np.float32)
        steps = xp.where(xp.isnan(quotient), 0, round_half_away(quotient))
        total = steps.astype(np.float64 if limits.bits > 16 else np.float32)
        return xp.clip(total + zero_point.astype(total.dtype), float(limits.min), float(limits.max)).astype(dtype)

    if isinstance(real, jax.Array):
        return wide(formula)(real.astype(np.float32))
    with np.errstate(over="ignore"):
        return formula(np.asarray(real, np.float32))


def dequantize(stored: Any, quant: Quantization) -> Any:
    """scale * (stored - zero_point), in float32."""
    stored = stored if isinstance(stored, jax.Array) else np.asarray(stored)
    scale, zero_point = quant.broadcast(stored.ndim)
    return (stored.astype(np.int32) - zero_point).astype(np.float32) * scale
