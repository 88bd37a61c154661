"""What convolutions and fully connected layers share: weights, a bias, and the way from accumulators to results."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.activation import Activation, as_activation
from acl_jax.core.errors import ValidationError, require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor import info_of
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.kernels.gemm import signed_zero_point
from acl_jax.ops.layer import EIGHT_BIT_TYPES, Layer, output_quant, placed_in
from acl_jax.quant.fixed_point import NARROW
from acl_jax.quant.output_stage import OutputStage, clamp_range
from acl_jax.quant.rounding import Arithmetic, as_rounding
from acl_jax.quant.table import apply_table


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Packed:
    """Weights in the form that a method wants, and the bias with any constant terms folded in."""

    weights: Any
    bias: Any
    narrow: bool = field(default=False, metadata={"static": True})  # As `OutputStage` means it.


@dataclass(frozen=True, kw_only=True)
class WeightedLayer(Layer):
    w: TensorInfo
    bias: TensorInfo | None
    weights_layout: str
    activation: Activation
    precision: Any

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        return {"x": self.x, "w": self.w} | ({"bias": self.bias} if self.bias else {})

    @property
    def arithmetic(self) -> Arithmetic:
        return self.rounding.convolution

    @property
    def output_channels(self) -> int:
        return self.w.shape[layouts.axis(self.weights_layout, "O")]

    @property
    def signed_zero_points(self) -> tuple[Any, Any]:
        """The zero points of x and w once `to_signed` has made them int8."""
        return signed_zero_point(self.x.zero_point, self.x.dtype), signed_zero_point(self.w.zero_point, self.w.dtype)

    def centred(self, w: Any, layout: str) -> Any:
        """The weights in `layout` and the accumulators' type, less their zero point."""
        w = w.astype(self.accumulator_type)
        if self.w.quant:
            w = w - self.w.quant.broadcast(w.ndim)[1]
        return layouts.convert(w, self.weights_layout, layout)

    def folded_bias(self, w: Any, bias: Any, x_zero_point: Any) -> Any:
        """bias - x_zero_point * sum(w - zw), for a method that multiplies x as it is stored. None if there is none."""
        if not self.is_integer:
            return None if bias is None else self.widen(bias)
        if not x_zero_point:
            return bias
        taps = tuple(axis for axis, letter in enumerate(self.weights_layout) if letter != "O")
        offset = self.centred(w, self.weights_layout).sum(taps, dtype=np.int32) * np.int32(-x_zero_point)
        return offset if bias is None else offset + bias

    def packed(self, weights: Any, w: Any, bias: Any, x_zero_point: Any = 0) -> Packed:
        """`weights`, which a method made of w, with what `finish` needs to know of the bias."""
        return Packed(weights, self.folded_bias(w, bias, x_zero_point), self._has_narrow_sums(bias))

    def _has_narrow_sums(self, bias: Any) -> bool:
        """Whether every accumulator is known to suit the short form of the output stage. A traced bias is not known."""
        if not self.is_integer or isinstance(bias, jax.core.Tracer):
            return False
        largest_bias = 0 if bias is None else np.abs(np.asarray(bias, np.int64)).max()
        return bool(self.w.size // self.output_channels * 255**2 + largest_bias < NARROW)

    def output_stage(self, layout: str = layouts.NHWC) -> OutputStage | None:
        """How accumulators in `layout` are requantized; None for a float layer or one that returns accumulators."""
        if not (self.x.quant and self.w.quant and self.output.quant):
            return None
        quant, dtype = self.output.quant, self.output.dtype
        one_multiplier = self.w.quant.axis is None and (dtype == np.uint8 or self.name == "fully_connected")
        ratio = self.rounding.ratio(
            self.x.quant.scales, self.w.quant.scales, quant.scales, one_multiplier=one_multiplier
        )
        ratio = layouts.per_channel(ratio, layout) if ratio.ndim else ratio
        return OutputStage(ratio, self.arithmetic, quant.zero_point, self._clamp, dtype)

    def finish(self, accumulators: Any, packed: Packed, layout: str = layouts.NHWC) -> Any:
        """Add the bias, requantize and activate. Without a `layout`, channels are the last axis."""
        if packed.bias is not None:
            accumulators = accumulators + layouts.per_channel(packed.bias, layout)
        stage = self.output_stage(layout)
        return self.activate(accumulators if stage is None else stage(accumulators, narrow=packed.narrow))

    def activate(self, stored: Any) -> Any:
        """The part of the activation that the output stage, if there is one, has not applied."""
        if not self.output.quant:
            return self.activation(stored).astype(self.output.dtype)
        if self.activation.bounds:
            return stored
        # As in ACL, any other activation is a second pass over the stored output.
        return apply_table(lambda codes: self.output.quantize(self.activation(self.output.dequantize(codes))), stored)

    @cached_property
    def _clamp(self) -> tuple[int, int]:
        assert self.output.quant
        return clamp_range(self.activation.bounds, self.output.quant, self.output.dtype)


def weights_info(w: object, weights_layout: object, x: TensorInfo, default_layout: str) -> tuple[TensorInfo, str]:
    """The description of the weights, and their layout: the argument's, the tensor's own, or the default."""
    info = info_of("w", w)
    own = None if info.layout in layouts.ACTIVATION_LAYOUTS else info.layout
    if isinstance(weights_layout, str) and own not in (None, weights_layout):
        raise ValidationError(f"weights_layout={weights_layout!r} conflicts with w's own layout {own!r}")
    resolved = (own or default_layout) if weights_layout is None else weights_layout
    if not isinstance(resolved, str) or not layouts.is_order_of(resolved, default_layout):
        raise ValidationError(f"weights_layout must be an order of the letters {default_layout!r}, got {resolved!r}")
    require(info.ndim == len(resolved), f"w must have the {len(resolved)} axes {resolved}, got shape {info.shape}")
    require(info.size > 0, f"w must not be empty, got shape {info.shape}")

    allowed = EIGHT_BIT_TYPES if x.dtype in EIGHT_BIT_TYPES else (x.dtype,)
    require(info.dtype in allowed, f"w must be {' or '.join(map(str, allowed))} as x is {x.dtype}, got {info.dtype}")
    outputs = layouts.axis(resolved, "O")
    if info.quant and info.quant.axis is not None and info.quant.axis % info.ndim != outputs:
        raise ValidationError(
            f"w's scales must run along its output channels, axis {outputs} of {resolved}; got axis {info.quant.axis}"
        )
    return info, resolved


def weighted_fields(
    x: TensorInfo,
    w: TensorInfo,
    bias: object,
    *,
    weights_layout: str,
    output_shape: tuple[int, ...],
    output_layout: str | None,
    activation: object,
    precision: object,
    out_quant: object,
    rounding: object,
    out: object = None,
) -> dict[str, Any]:
    """Check the arguments that all weighted layers take, and give the fields of a `WeightedLayer`."""
    quant = output_quant(out_quant, out, x)
    function = as_activation(activation)
    gives_accumulators = x.dtype in EIGHT_BIT_TYPES and quant is None
    _check_scales(w, function, quant, gives_accumulators)
    output = TensorInfo(output_shape, np.int32 if gives_accumulators else x.dtype, output_layout, quant)
    return {
        "x": x,
        "w": w,
        "bias": _bias_info(bias, x, w.shape[layouts.axis(weights_layout, "O")]),
        "output": placed_in(out, output),
        "weights_layout": weights_layout,
        "activation": function,
        "precision": _precision(precision),
        "rounding": as_rounding(rounding),
    }


def _check_scales(w: TensorInfo, activation: Activation, quant: Quantization | None, gives_accumulators: bool) -> None:
    if quant and not w.quant:
        raise ValidationError("out_quant needs the scale of w; pass w as Tensor(array, quant=Quantization(scale))")
    if gives_accumulators and activation.name not in ("identity", "relu"):
        raise ValidationError(
            f"activation {activation.name!r} needs out_quant on an integer layer; accumulators can only take 'relu'"
        )


def _bias_info(bias: object, x: TensorInfo, channels: int) -> TensorInfo | None:
    if bias is None:
        return None
    info = info_of("bias", bias)
    dtype = np.dtype(np.int32) if x.dtype in EIGHT_BIT_TYPES else x.dtype
    require(info.dtype == dtype, f"bias must be {dtype} as x is {x.dtype}, got {info.dtype}")
    require(
        info.shape == (channels,), f"bias must have shape ({channels},), one for each output channel; got {info.shape}"
    )
    return info


def _precision(precision: object) -> Any:
    def one(value: object) -> lax.Precision:
        if isinstance(value, str | lax.Precision | None):
            with suppress(ValueError):
                return lax.Precision(value)
        raise ValidationError(f"precision must be None, a lax.Precision, its name or a pair of them, got {precision!r}")

    if isinstance(precision, tuple | list) and len(precision) == 2:
        return tuple(map(one, precision))
    return None if precision is None else one(precision)
