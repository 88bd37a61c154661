"""The method "native": a layer as machine code that is generated for this CPU. `native_gpu.py` has a GPU's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.codegen.function import Function, Type
from acl_jax.codegen.isa import ISAS
from acl_jax.codegen.kernels import layer as generated
from acl_jax.codegen.kernels.dense import Dense
from acl_jax.codegen.kernels.depthwise import Depthwise
from acl_jax.codegen.kernels.layer import Array, Weights
from acl_jax.codegen.kernels.moves import Axis, copy, strides, transpose
from acl_jax.codegen.kernels.stage import Stage
from acl_jax.codegen.schedule import Address, Planner
from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry
from acl_jax.core.layout import NCHW, NHWC
from acl_jax.core.primitives import by_platform
from acl_jax.core.target import Target
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.kernels.phases import Phase, phase_size, phase_weights, split_phases
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.dense import FullyConnected
from acl_jax.ops.layer import Method, Recipe, Run, Step, WeightedLayer
from acl_jax.ops.methods.native_gpu import NATIVE_GPU
from acl_jax.ops.methods.plain import plain_recipe
from acl_jax.ops.transposed import TransposedConvolution

UNBOUNDED = (-math.inf, math.inf)

_MOST_PHASES = 64
_LEAST_PRODUCT_MULTIPLIER = 16  # With this many outputs for each channel, a depthwise layer is a product for each.
_MOST_PADDED, _SMALL_IMAGE = 16, 2**14


@dataclass(frozen=True)
class NativeLayer:
    """A layer as generated kernels, less any activation that is no clamp. A sample is an image, or a row of inputs.

    A transposed layer has a part for each phase of its output, and any other has one part. The packed weights are a
    matrix and a bias for each part.
    """

    layer: WeightedLayer
    target: Target
    limits: tuple[float, float] = UNBOUNDED  # That float results are held within.
    sums_fit: bool = False  # Whether 64-bit sums are known to fit in int32. The packed weights are the same either way.

    @cached_property
    def whole(self) -> WeightedLayer:
        return self.layer.upsampled if isinstance(self.layer, TransposedConvolution) else self.layer

    @cached_property
    def layout(self) -> str:
        return self.whole.layout if isinstance(self.whole, Convolution) else NHWC

    @cached_property
    def image(self) -> tuple[int, ...]:
        """The (height, width, channels) of a sample of x."""
        if isinstance(self.layer, FullyConnected):
            return 1, 1, self.layer.depth
        return layouts.convert_shape(self.layer.x.shape, self.layout, NHWC)[1:]

    @cached_property
    def phases(self) -> list[Phase | None]:
        layer = self.layer
        return split_phases(layer.geometry, layer.upsampling) if isinstance(layer, TransposedConvolution) else []

    @cached_property
    def parts(self) -> list[generated.Layer]:
        whole, (height, width, channels) = self.whole, self.image
        groups = whole.groups if isinstance(whole, Convolution) else 1
        if isinstance(self.layer, TransposedConvolution):
            size = phase_size(self.layer.geometry, self.layer.upsampling)
            geometries = [_phase_geometry(phase, (height, width), size) for phase in self.phases]
        else:
            geometries = [whole.geometry if isinstance(whole, Convolution) else Geometry((1, 1), (1, 1))]
        is_depthwise = _runs_as_depthwise(whole)
        kind = partial(
            Depthwise if is_depthwise else Dense,
            isa=ISAS[str(self.target.isa)],
            inputs=whole.output_channels if is_depthwise else channels,  # A multiplier repeats each channel first.
            outputs=whole.output_channels,
            groups=whole.output_channels if is_depthwise else groups,
            dtype=whole.x.dtype,
            zero_point=int(whole.x.zero_point),
            has_byte_weights=_has_byte_weights(whole),
            stage=self._stage(),
            weight_zero_point=_weight_zero_point(whole),
        )
        return [kind(geometry=geometry) for geometry in geometries]

    @property
    def sole_part(self) -> generated.Layer | None:
        """The part that is all of the layer, if there is one."""
        is_whole = not self.phases and self.layout == NHWC and self.parts[0].inputs == self.image[2]
        return self.parts[0] if is_whole else None

    def _stage(self) -> Stage:
        if stage := self.whole.output_stage():
            return Stage.of(stage, wide_sums=self.whole.has_wide_sums and not self.sums_fit)
        low, high = np.clip(self.whole.activation.bounds or UNBOUNDED, *self.limits)
        return Stage.unscaled(self.whole.output.dtype, (low, high))

    def pack(self, w: Any, bias: Any) -> tuple[Any, ...]:
        whole = self.whole
        if isinstance(self.layer, TransposedConvolution):
            w = self.layer.as_kernel(w)
        centred = whole.centred(w, "IO")[None, None] if isinstance(whole, FullyConnected) else whole.centred(w, "HWIO")
        kernels = [
            phase_weights(centred, p, "HWIO") if p else np.zeros(centred[:1, :1].shape, centred.dtype)
            for p in self.phases
        ]
        if bias is None:
            bias = centred.__array_namespace__().zeros(whole.output_channels, dtype=whole.accumulator_type)
        if whole.x.dtype == np.int16:
            bias = whole.bias_words(bias)
        pairs = zip(self.parts, kernels or [centred], strict=True)
        return tuple(array for part, kernel in pairs for array in part.pack(kernel, bias - _offset(part, kernel)))

    def plainly(self, x: jax.Array, *packed: jax.Array) -> jax.Array:
        """The same results from the same packed weights, in pure JAX."""
        whole, layer = self.whole, self.layer
        unpacked = [part.unpack(*packed[2 * index : 2 * index + 2]) for index, part in enumerate(self.parts)]
        w, bias = unpacked[0]
        bias += _offset(self.parts[0], w)
        if isinstance(layer, TransposedConvolution):
            w = jnp.zeros(layer.kernel.shape, w.dtype)
            for phase, (taps, _) in zip(self.phases, unpacked, strict=True):
                if phase:
                    w = w.at[tuple(slice(part.start, part.stop, part.step) for part in phase.taps)].set(taps)
            layer = replace(layer, w=layer.kernel, weights_layout="HWIO", is_adjoint=False)
        is_matrix = isinstance(whole, FullyConnected)
        w = layouts.convert(w[0, 0] if is_matrix else w, "IO" if is_matrix else "HWIO", whole.weights_layout)
        if whole.w.quant:
            w = w + whole.w.quant.broadcast(w.ndim)[1]
        layer = layer.applied_to(x)
        recipe = plain_recipe(layer, Target(self.target.platform))
        return recipe.on_array(x, recipe.pack(w.astype(whole.w.dtype), bias), layer.output)

    def describe(self, plan: Planner, x: Address, out: Address, packed: Sequence[Address]) -> None:
        """Add the layer's phases."""
        (height, width, channels), first = self.image, self.parts[0]
        size, result_size = self.layer.x.dtype.itemsize, self.layer.output.dtype.itemsize
        pixels = math.prod(self.layer.output.shape[1:]) // first.outputs
        if self.layout == NCHW:
            planes, x = x, plan.tensor(height * width * channels * size)
            transpose(plan, planes, x, (channels, height * width), (1, 0), size)
        if repeats := first.inputs // channels - 1:
            single, x = x, plan.tensor(height * width * first.inputs * size)
            values = Axis(plan.samples * height * width * channels, size, size * (repeats + 1))
            copy(plan, single, x, [values, Axis(repeats + 1, 0, size)], size)
        result = plan.tensor(pixels * first.outputs * result_size) if self.layout == NCHW else out
        for index, part in enumerate(self.parts):
            # Float parts share one bias, so that a gradient step on the packed weights moves them all.
            weights = Weights(packed[2 * index], packed[2 * index + 1 if self.layer.is_integer else 1])
            if self.phases:
                phase = plan.tensor(part.geometry.output[0] * part.output_row_bytes)
                part.schedule(plan, x, phase, weights)
                self._interleave(plan, index, phase, result)
            else:
                part.schedule(plan, x, result, weights)
        if self.layout == NCHW:
            transpose(plan, result, out, (pixels, first.outputs), (1, 0), result_size)

    def _interleave(self, plan: Planner, index: int, phase: Address, out: Address) -> None:
        assert isinstance(self.layer, TransposedConvolution)
        steps, size = self.layer.upsampling, self.layer.geometry.output
        pixel = self.layer.output_channels * self.layer.output.dtype.itemsize
        source, target = strides((1, *self.parts[index].geometry.output), pixel), strides((1, *size), pixel)
        axes = [Axis(plan.samples, source[0], target[0])]
        for axis, start in enumerate(divmod(index, steps[1])):
            axes.append(
                Axis(len(range(start, size[axis], steps[axis])), source[axis + 1], target[axis + 1] * steps[axis])
            )
            out += start * target[axis + 1]
        copy(plan, phase, out, axes, pixel)

    @cached_property
    def function(self) -> Function:
        layer = self.layer
        w = jax.ShapeDtypeStruct(layer.w.shape, layer.w.dtype)
        return Function(
            lambda plan, inputs, weights, outputs: self.describe(plan, inputs[0], outputs[0], weights),
            self.target,
            inputs=[Type((math.prod(self.image),), layer.x.dtype)],
            weights=[Type(item.shape, item.dtype) for item in jax.eval_shape(self.pack, w, None)],
            outputs=[Type(layer.output.shape[1:], layer.output.dtype)],
        )

    def generated(self, x: jax.Array, *packed: jax.Array) -> jax.Array:
        (result,) = self.function([x.reshape(self.layer.output.shape[0], math.prod(self.image))], packed)
        return result if self.layer.activation.bounds else self.layer.activate(result)


def _has_byte_weights(layer: WeightedLayer) -> bool:
    return layer.is_integer and not np.any(layer.signed_zero_points[1])


def _weight_zero_point(layer: WeightedLayer) -> int | None:
    zero_points = np.ravel(layer.signed_zero_points[1]) if layer.is_integer else np.zeros(1)
    return int(zero_points[0]) if (zero_points == zero_points[0]).all() else None


def _runs_as_depthwise(layer: WeightedLayer) -> bool:
    if not isinstance(layer, Convolution):
        return False
    return layer.groups == layer.input_channels > 1 and layer.output_channels < _LEAST_PRODUCT_MULTIPLIER * layer.groups


def sums_fit(layer: WeightedLayer, w: np.ndarray, bias: np.ndarray | None = None) -> bool:
    """Whether no int16 values of x can take a sum of these weights past int32, as is so for most trained layers."""
    if isinstance(layer, TransposedConvolution):
        return sums_fit(layer.upsampled, layer.as_kernel(w), bias)
    taps = tuple(axis for axis, letter in enumerate(layer.weights_layout) if letter != "O")
    products = np.abs(layer.centred(w, layer.weights_layout)).sum(taps, dtype=np.float64) * 2**15
    return bool((products + np.abs(0.0 if bias is None else bias.astype(np.float64)) < 2**31).all())


def _offset(part: generated.Layer, w: Array) -> Array | int:
    """What the zero point of x adds to each sum."""
    return w.sum((0, 1, 2), dtype=np.int32) * np.int32(part.operand_zero_point) if part.operand_zero_point else 0


def _phase_geometry(phase: Phase | None, image: tuple[int, int], output: tuple[int, int]) -> Geometry:
    """Over the whole image. A phase that meets no pixel gets one tap, which stays in the padding."""
    if phase is None:
        rows, columns = ((outputs, -size) for size, outputs in zip(image, output, strict=True))
        return Geometry(image, (1, 1), padding=(rows, columns))
    rows, columns = ((-pixels.start, pixels.stop - size) for size, pixels in zip(image, phase.pixels, strict=True))
    return replace(phase.geometry, size=image, padding=(rows, columns))


def _why_not(layer: WeightedLayer, target: Target) -> str | None:
    if target.platform == "gpu":
        return NATIVE_GPU.why_not(layer, target)
    if target.platform != "cpu":
        return f"it needs platform 'cpu' or 'gpu', got {target.platform!r}"
    if target.isa is None:
        return "there are no generated kernels here; ACL_JAX_MAX_ISA may have turned them off"
    if layer.x.dtype == np.float64:
        return "it has no float64 kernels"
    if layer.x.dtype == np.int16 and (reason := _why_not_int16(layer)):
        return reason
    if isinstance(layer, TransposedConvolution) and math.prod(layer.upsampling) > _MOST_PHASES:
        return f"it needs the product of the strides to be at most {_MOST_PHASES}, got {layer.upsampling}"
    if isinstance(layer, Convolution | TransposedConvolution) and _is_mostly_padding(layer.geometry):
        return "its padded image would be mostly padding"
    return None


def _why_not_int16(layer: WeightedLayer) -> str | None:
    whole = layer.upsampled if isinstance(layer, TransposedConvolution) else layer
    if layer.w.dtype == np.int16 or layer.x.zero_point or layer.output.zero_point:
        return "it needs an int16 layer to have 8-bit weights, and zero points of 0 for x and the output"
    most = generated.safe_terms(_has_byte_weights(whole))
    if layer.has_wide_sums and _runs_as_depthwise(whole) and whole.terms > most:
        return f"it needs a depthwise int16 layer to have at most {most} taps, got {whole.terms}"
    return None


def _is_mostly_padding(geometry: Geometry) -> bool:
    """Such that a band of it could need far more memory than the layer's operands."""
    operands = math.prod(geometry.size) + math.prod(geometry.output) + math.prod(geometry.kernel)
    return math.prod(max(span.padded, span.size) for span in geometry.spans) > max(
        _MOST_PADDED * operands, _SMALL_IMAGE
    )


@lru_cache(1024)
def _recipe(layer: WeightedLayer, target: Target) -> Recipe:
    if target.platform == "gpu":
        return NATIVE_GPU.recipe(layer, target)
    native = NativeLayer(_widened(layer), target)

    result_type = jax.ShapeDtypeStruct(layer.output.shape, native.layer.output.dtype)

    def step(run: Run) -> jax.Array:
        forms = {"one_cpu": native.generated, "default": native.plainly}
        return by_platform(forms, layer.widen(run.x.array), *run.packed, types=result_type).astype(layer.output.dtype)

    return Recipe((Step("native", step),), native.pack)


def _widened(layer: WeightedLayer) -> WeightedLayer:
    """Half floats are computed as float32, and rounded once at the end."""
    if layer.is_integer or layer.x.dtype.itemsize != 2:
        return layer
    halves = {name: info for name, info in vars(layer).items() if isinstance(info, TensorInfo)}
    changes: dict[str, Any] = {name: replace(info, dtype=np.dtype(np.float32)) for name, info in halves.items()}
    return replace(layer, **changes)


NATIVE = Method(_recipe, _why_not)
