"""Operations that reduce axes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from acl_jax.core.errors import Axes, axis_index, flag, require
from acl_jax.core.primitives import wide
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import (
    INDEX_TYPES,
    INT16,
    distinct_axes,
    is_quantized,
    require_real,
    require_type,
    single_quant,
)
from acl_jax.graph.opdef import Computation, Context, Scales, op, without_nan
from acl_jax.kernels import rescale, xnnpack
from acl_jax.kernels.rescale import Integers
from acl_jax.kernels.unfused import written_out
from acl_jax.ops.layer import EIGHT_BIT_TYPES, FLOAT_TYPES
from acl_jax.quant.fixed_point import scale_by
from acl_jax.quant.rounding import clamp_range

_Function = Callable[[jax.Array], Integers]


@dataclass(frozen=True)
class _Reduction:
    context: Context
    x: TensorInfo
    axes: tuple[int, ...]
    keepdims: bool

    @property
    def count(self) -> int:
        return math.prod(self.x.shape[axis] for axis in self.axes)

    @property
    def output(self) -> TensorInfo:
        sizes = enumerate(self.x.shape)
        shape = [1 if axis in self.axes else size for axis, size in sizes if self.keepdims or axis not in self.axes]
        return self.context.output(self.x, shape)

    @property
    def as_xnnpack(self) -> bool:
        return self.context.rounding.name == "xnnpack" and self.x.dtype in EIGHT_BIT_TYPES

    def total(self, array: Integers) -> Integers:
        return array.sum(self.axes, dtype=array.dtype, keepdims=self.keepdims)

    def computation(self, run: _Function) -> Computation:
        return Computation((self.output,), run, batched=self.x.ndim > 0 and 0 not in self.axes)

    def of_numbers(
        self, plain: _Function, quantized: Callable[[Integers, Quantization, Quantization], Integers]
    ) -> Computation:
        """`quantized` takes the input's steps, its quantization and the output's, and gives the output's steps."""
        require_real("x", self.x, or_else=INDEX_TYPES + INT16)
        if not is_quantized(self.x):
            return self.computation(plain)
        before, after = single_quant("x", self.x), single_quant("the output", self.output)

        def run(codes: jax.Array) -> Integers:
            codes = written_out(codes)  # Inside a reduction, XLA does not vectorise what makes them.
            steps = quantized(rescale.centred(codes, before), before, after)
            return rescale.stored(steps, after, clamp_range(None, after, codes.dtype), codes.dtype)

        return self.computation(run)


def _reduction(context: Context, x: TensorInfo, axes: object, keepdims: object) -> _Reduction:
    reduction = _Reduction(context, x, distinct_axes(axes, x), flag("keepdims", keepdims))
    require(reduction.count, f"axes {reduction.axes} of {x.summary()} must not be empty")
    return reduction


@op(scales=Scales.OWN, takes_out_quant=True)
def mean(context: Context, x: TensorInfo, axes: Axes, *, keepdims: bool = False) -> Computation:
    """The mean along `axes`. Plain integers round towards zero, as in C."""
    over = _reduction(context, x, axes, keepdims)

    @wide
    def whole(array: jax.Array) -> jax.Array:
        return lax.div(over.total(array.astype(np.int64)), np.int64(over.count)).astype(array.dtype)

    def plain(array: jax.Array) -> jax.Array:
        return whole(jnp.asarray(array)) if x.dtype.kind == "i" else array.mean(over.axes, keepdims=keepdims)

    def quantized(steps: Integers, before: Quantization, after: Quantization) -> Integers:
        total = over.total(steps)
        if over.as_xnnpack:
            return xnnpack.sum_steps(total, over.count, before, after, divisor=over.count)
        return rescale.mean_steps(total, over.count, before.scale / after.scale, twice=context.rounding.twice)

    return over.of_numbers(plain, quantized)


@op(scales=Scales.OWN, takes_out_quant=True)
def sum_(context: Context, x: TensorInfo, axes: Axes, *, keepdims: bool = False) -> Computation:
    """The sum along `axes`."""
    over = _reduction(context, x, axes, keepdims)

    def quantized(steps: Integers, before: Quantization, after: Quantization) -> Integers:
        if over.as_xnnpack:
            return xnnpack.sum_steps(over.total(steps), over.count, before, after, divisor=1)
        return scale_by(over.total(steps), before.scale / after.scale, twice=context.rounding.twice)

    return over.of_numbers(over.total, quantized)


@op(takes_out_quant=True)
def prod(context: Context, x: TensorInfo, axes: Axes, *, keepdims: bool = False) -> Computation:
    """The product along `axes`."""
    over = _reduction(context, x, axes, keepdims)

    def quantized(steps: Integers, before: Quantization, after: Quantization) -> Integers:
        kept = [axis for axis in range(x.ndim) if axis not in over.axes]
        factors = steps.transpose(*over.axes, *kept).reshape(over.count, *(steps.shape[axis] for axis in kept))
        ratio = before.scale / after.scale ** (1 / over.count)
        product = rescale.product_steps(factors, ratio, twice=context.rounding.twice)
        return lax.expand_dims(product, over.axes) if keepdims else product

    return over.of_numbers(lambda array: array.prod(over.axes, dtype=array.dtype, keepdims=keepdims), quantized)


@op(scales=Scales.KEPT)
def max_(context: Context, x: TensorInfo, axes: Axes, *, keepdims: bool = False) -> Computation:
    """The largest value along `axes`."""
    return _extreme(jnp.max, np.inf, _reduction(context, x, axes, keepdims))


@op(scales=Scales.KEPT)
def min_(context: Context, x: TensorInfo, axes: Axes, *, keepdims: bool = False) -> Computation:
    """The smallest value along `axes`."""
    return _extreme(jnp.min, -np.inf, _reduction(context, x, axes, keepdims))


def _extreme(find: Callable[..., jax.Array], best: float, over: _Reduction) -> Computation:
    """LiteRT passes over NaN. It starts from the worst finite float, or if it reduces every axis from the first."""

    def run(array: jax.Array) -> jax.Array:
        found = find(without_nan(array, -best), over.axes, keepdims=over.keepdims)
        if over.x.dtype not in FLOAT_TYPES:
            return found
        if len(over.axes) == over.x.ndim:
            return jnp.where(jnp.isnan(array.ravel()[0]), jnp.nan, found)
        return jnp.where(found == -best, jnp.nan_to_num(found), found)

    return over.computation(run)


@op(scales=Scales.OWN)
def argmax(context: Context, x: TensorInfo, axis: int, *, dtype: DTypeLike = np.int32) -> Computation:
    """The first index of the largest value along `axis`."""
    return _position(lax.argmax, x, axis, dtype)


@op(scales=Scales.OWN)
def argmin(context: Context, x: TensorInfo, axis: int, *, dtype: DTypeLike = np.int32) -> Computation:
    """The first index of the smallest value along `axis`."""
    return _position(lax.argmin, x, axis, dtype)


def _position(find: Callable[..., jax.Array], x: TensorInfo, axis: int, dtype: DTypeLike) -> Computation:
    along = axis_index("axis", axis, x.ndim)
    require(x.shape[along], f"axis {along} of {x.summary()} must not be empty")
    output = TensorInfo((*x.shape[:along], *x.shape[along + 1 :]), dtype)
    require_type("dtype", output, INDEX_TYPES)

    def run(array: jax.Array) -> jax.Array:
        index_type = jax.dtypes.canonicalize_dtype(dtype)
        if x.dtype not in FLOAT_TYPES:
            return find(array, along, index_type)
        # As in LiteRT, NaN loses even to an infinity.
        extreme = (jnp.nanmax if find is lax.argmax else jnp.nanmin)(array, along, keepdims=True)
        return lax.argmax(array == extreme, along, index_type)

    return Computation((output,), run, batched=along != 0)
