"""A layer of a dynamic-range model: float32 values, int8 weights, and an x that is quantized whenever it is used."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.activation import IDENTITY
from acl_jax.core.errors import require
from acl_jax.core.target import Target
from acl_jax.core.tensor import Array
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.kernels.dynamic_range import Order, dequantize_sums, quantize_rows, quantize_rows_as_xnnpack
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.dense import FullyConnected
from acl_jax.ops.layer import Packed, WeightedLayer
from acl_jax.ops.methods.plain import plain_recipe
from acl_jax.ops.plan import Plan
from acl_jax.ops.transposed import TransposedConvolution
from acl_jax.quant.rounding import Rounding


class Scheme(Enum):
    """How each image or row of x is quantized."""

    SYMMETRIC = auto()
    ASYMMETRIC = auto()
    XNNPACK = auto()

    def quantize(self, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        if self is Scheme.XNNPACK:
            return quantize_rows_as_xnnpack(rows)
        return quantize_rows(rows, asymmetric=self is Scheme.ASYMMETRIC)


def is_dynamic(x: TensorInfo, w: TensorInfo) -> bool:
    return x.dtype == np.float32 and w.dtype == np.int8 and w.quant is not None


def require_symmetric(w: TensorInfo) -> None:
    require(not np.any(w.zero_point), f"the int8 weights of float32 values must be symmetric, got {w.quant}")


def product_scheme(rounding: Rounding, asymmetric: bool) -> tuple[Scheme, Order]:
    """That of a product of matrices, whose file says whether it is asymmetric."""
    if rounding.name == "xnnpack":
        return Scheme.XNNPACK, Order.ROW_FIRST
    return Scheme.ASYMMETRIC if asymmetric else Scheme.SYMMETRIC, Order.SCALES_FIRST


def straight_through(exact: Callable[..., Array], smooth: Callable[..., Array], x: Array, *weights: object) -> Array:
    """`exact(x, *weights)`, with the derivative along x of `smooth`, which is linear in x."""
    function = jax.custom_jvp(exact)
    function.defjvp(lambda values, slopes: (function(*values), smooth(slopes[0], *values[1:])))
    return function(x, *weights)


@dataclass(frozen=True)
class DynamicLayer:
    """`real` is the layer as if its weights were dequantized, and `eight_bit` as if x were int8 and had no bias."""

    real: WeightedLayer
    eight_bit: WeightedLayer
    asymmetric: bool  # Only a fully connected layer has the choice.
    choose: Callable[[WeightedLayer], Plan]

    @cached_property
    def w_scales(self) -> np.ndarray:
        """One for each channel of the output."""
        w = self.eight_bit.kernel if isinstance(self.eight_bit, TransposedConvolution) else self.eight_bit.w
        assert w.quant
        return np.resize(w.quant.scales, self.real.output_channels)

    @cached_property
    def scheme(self) -> tuple[Scheme, Order]:
        layer = self.real
        if layer.name == "depthwise_conv2d":
            return Scheme.ASYMMETRIC, Order.SCALES_FIRST
        has_one_scale = (self.w_scales == self.w_scales[0]).all()
        is_plain = isinstance(layer, Convolution) and layer.groups == 1 and has_one_scale
        if isinstance(layer, FullyConnected) or is_plain or layer.rounding.name == "xnnpack":
            return product_scheme(layer.rounding, self.asymmetric)
        return Scheme.ASYMMETRIC, Order.WEIGHTS_FIRST

    @cached_property
    def sums(self) -> Plan:
        """From steps to int32 sums. Asymmetric steps need 9 bits, and so have no zero point to pad with."""
        dtype = np.dtype(np.int8 if self.scheme[0] is Scheme.SYMMETRIC else np.int16)
        return self.choose(replace(self.eight_bit, x=replace(self.eight_bit.x, dtype=dtype)))

    @property
    def row_size(self) -> int:
        """The values of x that share a scale."""
        return self.real.x.size // self.real.output.shape[0]

    def pack(self, w: Array, bias: Array | None = None) -> tuple[object, ...]:
        """The weights as `sums` wants them, then the bias, and last w itself, which only a derivative reads."""
        packed = self.sums.pack(w)
        bias = np.zeros(self.real.output_channels, np.float32) if bias is None else bias
        return *(packed if type(packed) is tuple else [packed]), bias, w

    def run(self, x: Array, packed: tuple[Array, ...]) -> Array:
        *weights, bias, w = packed
        linear = straight_through(self._exactly, self._smoothly, x, w, weights)
        return self.real.finish(linear, Packed(None, bias), self._layout)

    @property
    def _layout(self) -> str:
        return getattr(self.real, "layout", layouts.NHWC)

    def _exactly(self, x: jax.Array, _: Array, weights: list[Array]) -> Array:
        scheme, order = self.scheme
        steps, scale = scheme.quantize(x.reshape(-1, self.row_size))
        packed = weights[0] if len(weights) == 1 else tuple(weights)
        sums = self.sums.apply(steps.astype(self.sums.layer.x.dtype).reshape(x.shape), packed)
        scale = scale.reshape(-1, *[1] * (sums.ndim - 1))
        return dequantize_sums(sums, scale, layouts.per_channel(self.w_scales, self._layout), order)

    def _smoothly(self, x: jax.Array, w: Array, _: list[Array]) -> Array:
        layer = replace(self.real, activation=IDENTITY, bias=None).applied_to(x)
        assert isinstance(layer, WeightedLayer)
        recipe = plain_recipe(layer, Target("cpu"))
        return recipe.on_array(x, recipe.pack(self.eight_bit.w.dequantize(jnp.asarray(w)), None), layer.output)
