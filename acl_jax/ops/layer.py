"""A layer call, checked and reduced to static facts, and the recipe by which a method runs it.

Equal layers share one compilation. `ops/methods/` has a file for each method.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.activation import Activation
from acl_jax.core.errors import ValidationError, one_of, require
from acl_jax.core.quantization import Quantization
from acl_jax.core.target import Target
from acl_jax.core.tensor import Tensor, elements, info_of
from acl_jax.core.tensor_info import PaddingSize, TensorInfo
from acl_jax.core.window import Window
from acl_jax.quant.fixed_point import NARROW
from acl_jax.quant.rounding import Arithmetic, OutputStage, Rounding
from acl_jax.quant.table import apply_table
from acl_jax.quant.words import to_words

EIGHT_BIT_TYPES = (np.dtype(np.int8), np.dtype(np.uint8))
QUANTIZED_TYPES = (*EIGHT_BIT_TYPES, np.dtype(np.int16))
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
        return self.x.dtype in QUANTIZED_TYPES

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
    require(
        x.dtype in QUANTIZED_TYPES, f"out_quant is for int8, uint8 and int16 layers, but x is {x.dtype}; leave it out"
    )
    require(x.quant, "out_quant needs the scale of x; pass x as Tensor(array, quant=Quantization(scale, zero_point))")
    try:
        quant.check_fits((), x.dtype)
    except ValidationError as error:
        raise ValidationError(f"out_quant: {error}") from None
    return quant


def activation_info(x: object) -> TensorInfo:
    """The description of a layer's input, of any rank."""
    info = info_of("x", x)
    if info.dtype not in FLOAT_TYPES + QUANTIZED_TYPES:
        raise ValidationError(f"x must be float32, float16, bfloat16, int8, uint8 or int16, got {info.dtype}")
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
        keeps_float64 = self.usual_arithmetic is Arithmetic.FLOAT64 and self.w.dtype != np.int16
        return Arithmetic.FIXED_SHORT if self.has_wide_sums and not keeps_float64 else self.usual_arithmetic

    @property
    def usual_arithmetic(self) -> Arithmetic:
        """That of 32-bit sums."""
        return self.rounding.convolution

    @property
    def has_wide_sums(self) -> bool:
        """As in LiteRT, an int16 layer sums in 64 bits unless its bias is int32, and some always do."""
        is_always = self.name == "depthwise_conv2d" or self.w.dtype == np.int16
        is_narrow = self.bias and self.bias.dtype == np.int32 and not is_always
        return self.x.dtype == np.int16 and self.output.quant is not None and not is_narrow

    @property
    def terms(self) -> int:
        """The products in each sum."""
        return self.w.size // self.output_channels

    def bias_words(self, bias: Any) -> Any:
        """An int16 layer's bias as `to_words` gives it, unless it is already."""
        return bias if bias.ndim == 2 else to_words(bias)

    @property
    def output_channels(self) -> int:
        return self.w.shape[layouts.axis(self.weights_layout, "O")]

    @property
    def signed_zero_points(self) -> tuple[Any, Any]:
        """The zero points of x and w once `to_signed` has made them int8."""
        x, w = (
            np.asarray(item.zero_point - np.int32(128 * (item.dtype == np.uint8)), np.int32)
            for item in (self.x, self.w)
        )
        return x, w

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
        return bool(self.terms * 255**2 + largest_bias < NARROW)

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
        return self.rounding.fused_range(self.activation.bounds, self.output.quant, self.output.dtype)


@dataclass
class Run:
    """What a step can read. `x` and `out` have at least the memory padding that the recipe asked for."""

    x: Tensor
    packed: Any
    out: Tensor
    results: dict[str, Any] = field(default_factory=dict)

    @property
    def last(self) -> Any:
        """The result of the step before."""
        return next(reversed(self.results.values()))


class Step(NamedTuple):
    """The last step of a recipe gives the output: an array, or `run.out` with the output written into it."""

    name: str
    compute: Callable[[Run], Any]


@dataclass(frozen=True)
class Recipe:
    """How one method runs one layer.

    `pack` takes w and bias, as NumPy or JAX arrays, and gives the steps' `run.packed`. A prepared layer packs once, so
    the result must not depend on the batch size or on memory padding.
    """

    steps: tuple[Step, ...]
    pack: Callable[[Any, Any], Any] = lambda w, bias: None
    memory_padding: Mapping[str, PaddingSize] = field(default_factory=dict)  # Needed by "x", "w" and "out".
    window: Window | None = None  # By default, each element of the output.
    scratch_bytes: int = 0  # Temporaries inside a step, which no step's result shows.

    def run(self, x: Tensor, packed: Any, out: Tensor) -> Run:
        run = Run(x, packed, out)
        for step in self.steps:
            run.results[step.name] = step.compute(run)
        return run

    def on_array(self, x: Any, packed: Any, output: TensorInfo) -> Any:
        """The output's elements, for a recipe that needs no memory padding."""
        return elements(self.run(Tensor(x), packed, Tensor(jnp.zeros(output.shape, output.dtype))).last)


@dataclass(frozen=True)
class Method:
    """`why_not(layer, target)` is None if the method can run the layer, and otherwise says why it cannot."""

    recipe: Callable[[Any, Target], Recipe]
    why_not: Callable[[Any, Target], str | None] = lambda layer, target: None
