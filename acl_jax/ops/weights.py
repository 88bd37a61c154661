"""The checks of the arguments that all layers with weights take."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.activation import Activation, as_activation
from acl_jax.core.errors import ValidationError, require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor import info_of
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.ops.layer import EIGHT_BIT_TYPES, QUANTIZED_TYPES, output_quant, placed_in
from acl_jax.quant.rounding import as_rounding

_MOST_INT16_TERMS = 2**23  # With more, not even the sums for one bit of x would fit in int32.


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

    allowed = QUANTIZED_TYPES if x.dtype == np.int16 else EIGHT_BIT_TYPES if x.dtype in EIGHT_BIT_TYPES else (x.dtype,)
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
    gives_accumulators = x.dtype in QUANTIZED_TYPES and quant is None
    _check_scales(w, function, quant, gives_accumulators)
    output = TensorInfo(output_shape, np.int32 if gives_accumulators else x.dtype, output_layout, quant)
    channels, mode = w.shape[layouts.axis(weights_layout, "O")], as_rounding(rounding)
    if x.dtype == np.int16:
        _check_terms(w.size // channels, gives_accumulators)
    return {
        "x": x,
        "w": w,
        "bias": _checked_bias(bias, x, channels),
        "output": placed_in(out, output),
        "weights_layout": weights_layout,
        "activation": function,
        "precision": _precision(precision),
        "rounding": mode.for_int16 if x.dtype == np.int16 else mode,
    }


def _check_scales(w: TensorInfo, activation: Activation, quant: Quantization | None, gives_accumulators: bool) -> None:
    if quant and not w.quant:
        raise ValidationError("out_quant needs the scale of w; pass w as Tensor(array, quant=Quantization(scale))")
    if gives_accumulators and activation.name not in ("identity", "relu"):
        raise ValidationError(
            f"activation {activation.name!r} needs out_quant on an integer layer; accumulators can only take 'relu'"
        )


def _check_terms(terms: int, gives_accumulators: bool) -> None:
    require(not gives_accumulators, "an int16 layer needs out_quant, as its sums may not fit in int32 accumulators")
    require(terms <= _MOST_INT16_TERMS, f"an int16 layer can sum {_MOST_INT16_TERMS:,} products, got {terms:,}")


def bias_info(bias: object, x: TensorInfo) -> TensorInfo:
    """Its description. Beside int16, an int64 one stays int64 even where JAX would narrow it."""
    info = info_of("bias", bias)
    is_wide = x.dtype == np.int16 and getattr(bias, "dtype", None) == np.int64
    return replace(info, dtype=np.dtype(np.int64)) if is_wide else info


def _checked_bias(bias: object, x: TensorInfo, channels: int) -> TensorInfo | None:
    if bias is None:
        return None
    info = bias_info(bias, x)
    types = ["int32"] + ["int64"] * (x.dtype == np.int16) if x.dtype in QUANTIZED_TYPES else [x.dtype.name]
    require(info.dtype.name in types, f"bias must be {' or '.join(types)} as x is {x.dtype}, got {info.dtype}")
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
