"""A layer call, checked and reduced to static facts. Equal layers share one compilation."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.arguments import one_of
from acl_jax.core.errors import ValidationError, require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor import Tensor, info_of
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.quant.rounding import Rounding

EIGHT_BIT_TYPES = (np.dtype(np.int8), np.dtype(np.uint8))
FLOAT_TYPES = tuple(map(np.dtype, (np.float32, np.float16, jnp.bfloat16, np.float64)))


@dataclass(frozen=True, kw_only=True)
class Layer:
    """What every layer has. `output` carries the memory padding of the caller's `out`, if there is one."""

    name: str  # Of the public function.
    x: TensorInfo
    output: TensorInfo
    rounding: Rounding

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        """The operands that were given, by argument name."""
        return {"x": self.x}

    @property
    def is_integer(self) -> bool:
        return self.x.dtype in EIGHT_BIT_TYPES

    @property
    def accumulator_type(self) -> np.dtype:
        """int32 for integers; float32 for half types, which round once at the end."""
        return np.dtype(np.int32) if self.is_integer else np.dtype(jnp.promote_types(self.x.dtype, np.float32))

    def output_rows(self, x: TensorInfo) -> int:
        """The length of the output's first axis, for an `x` of any batch size."""
        return x.shape[0]

    def widen(self, array: Any) -> Any:
        """Half floats as float32, so that gradients too are summed in float32; other types as they are."""
        return array if self.is_integer else array.astype(self.accumulator_type)

    def centred_input(self, x: Any) -> Any:
        """Values of x in the accumulators' type, less their zero point."""
        x = x.astype(self.accumulator_type)
        return x - np.int32(self.x.zero_point) if self.x.zero_point else x

    def applied_to(self, x: object, out: object = None) -> Self:
        """The same layer for another batch size, or for operands with other memory padding."""
        given = info_of("x", x)
        check_like("x", given, replace(self.x, layout=self.output.layout or self.x.layout), any_batch=True)
        rows = self.output_rows(given)
        output = TensorInfo((rows, *self.output.shape[1:]), self.output.dtype, self.output.layout, self.output.quant)
        return replace(self, x=replace(given, layout=self.x.layout, quant=self.x.quant), output=placed_in(out, output))


def check_like(name: str, given: TensorInfo, expected: TensorInfo, *, any_batch: bool = False) -> None:
    """Raise unless `given` can stand for `expected`. What it leaves unsaid, it agrees with."""
    skipped = int(any_batch)
    if (given.ndim, given.shape[skipped:], given.dtype) != (expected.ndim, expected.shape[skipped:], expected.dtype):
        batch = " (of any batch size)" if any_batch else ""
        raise ValidationError(f"{name} must be {expected.summary()}{batch}, got {given.summary()}")
    for key in ("layout", "quant"):
        found, wanted = getattr(given, key), getattr(expected, key)
        if found is not None and found != wanted:
            raise ValidationError(f"{name} must have {key} {wanted!r}, got {found!r}")


def placed_in(out: object, output: TensorInfo) -> TensorInfo:
    """`output` with the memory padding of the tensor `out` that it will be written into, if any."""
    if out is None:
        return output
    given = _out_info(out)
    check_like("out", given, output)
    return replace(output, memory_padding=given.memory_padding, resizable=given.resizable)


def output_quant(out_quant: object, out: object, x: TensorInfo) -> Quantization | None:
    """The quantization asked for, by `out_quant` or else by `out`."""
    quant = _out_info(out).quant if out_quant is None and out is not None else out_quant
    if quant is None:
        return None
    if not isinstance(quant, Quantization) or quant.axis is not None:
        raise ValidationError(f"out_quant must be a Quantization with one scale, got {quant!r}")
    require(x.dtype in EIGHT_BIT_TYPES, f"out_quant is for int8 and uint8 layers, but x is {x.dtype}; leave it out")
    require(x.quant, "out_quant needs the scale of x; pass x as Tensor(array, quant=Quantization(scale, zero_point))")
    try:
        quant.check_fits((), x.dtype)
    except ValidationError as error:
        raise ValidationError(f"out_quant: {error}") from None
    return quant


def activation_info(x: object) -> TensorInfo:
    """The description of a layer's input, of any rank."""
    info = info_of("x", x)
    if info.dtype not in FLOAT_TYPES + EIGHT_BIT_TYPES:
        raise ValidationError(f"x must be float32, float16, bfloat16, int8 or uint8, got {info.dtype}")
    if info.quant and info.quant.axis is not None:
        raise ValidationError(f"x must have one scale, got {info.quant}; only weights can have one for each channel")
    return info


def image_info(x: object, layout: object) -> tuple[TensorInfo, str]:
    """The description of a batch of images, and its layout: the argument's, the tensor's own, or NHWC."""
    info = activation_info(x)
    if layout is not None and info.layout not in (None, one_of("layout", layout, layouts.ACTIVATION_LAYOUTS)):
        raise ValidationError(f"layout={layout!r} conflicts with x's own layout {info.layout!r}; leave it out")
    resolved = one_of("layout", (info.layout or layouts.NHWC) if layout is None else layout, layouts.ACTIVATION_LAYOUTS)
    require(info.ndim == 4, f"x must have the 4 axes {resolved}, got shape {info.shape}")
    require(min(info.shape[1:]) > 0, f"x must have at least one row, column and channel, got shape {info.shape}")
    return info, resolved


def _out_info(out: object) -> TensorInfo:
    require(isinstance(out, Tensor | TensorInfo), f"out must be a Tensor, got {type(out).__name__}")
    return info_of("out", out)
