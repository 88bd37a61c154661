"""A 16-bit layer by an 8-bit method, run once for each digit of x.

Matrix units multiply only bytes and sum in 32 bits, and JAX has no int64 unless it is asked for. The digits' sums are
short enough not to overflow, and meet in 64 bits only inside the output stage.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import jax
import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.activation import IDENTITY
from acl_jax.core.primitives import wide
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor import Array
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.ops.layer import Packed, Recipe, Run, Step, WeightedLayer
from acl_jax.ops.transposed import TransposedConvolution
from acl_jax.quant.words import from_words, to_words

# For an 8-bit layer, the function that packs its weights, and the one that gives its sums from x and those.
Runner = Callable[[WeightedLayer], tuple[Callable[[Array], object], Callable[[Array, object], jax.Array]]]


class Digit(NamedTuple):
    """Some neighbouring bits of a value. Only the top digit has a sign."""

    shift: int
    bits: int
    dtype: np.dtype

    def of(self, values: Array) -> Array:
        shifted = values >> self.shift
        return (shifted & (1 << self.bits) - 1 if self.dtype == np.uint8 else shifted).astype(self.dtype)

    def info(self, whole: TensorInfo) -> TensorInfo:
        quant = whole.quant and Quantization(whole.quant.scales, self.of(whole.quant.zero_points), whole.quant.axis)
        return TensorInfo(whole.shape, self.dtype, whole.layout, quant)


def _digits(dtype: np.dtype, bits: int) -> list[Digit]:
    *lower, top = range(0, 8 * dtype.itemsize, bits)
    signed = np.dtype(np.uint8 if dtype.kind == "u" else np.int8)
    return [*(Digit(shift, bits, np.dtype(np.uint8)) for shift in lower), Digit(top, bits, signed)]


def in_digits(layer: WeightedLayer, runner: Runner) -> Recipe:
    """The step "sums" gives the accumulators as words."""
    bits = min((np.iinfo(np.int32).max // (255 * layer.terms) + 1).bit_length() - 1, 8)
    pairs = list(product(_digits(layer.x.dtype, bits), _digits(layer.w.dtype, 8)))
    runners = [runner(_part(layer, *pair)) for pair in pairs]
    layout = getattr(layer, "layout", layouts.NHWC)

    def pack(w: Array, bias: Array | None) -> Packed:
        weights = [pack_digit(digit.of(w)) for (_, digit), (pack_digit, _) in zip(pairs, runners, strict=True)]
        return Packed(weights, None if bias is None else layer.bias_words(bias))

    def digits(run: Run) -> list[jax.Array]:
        parts = zip(pairs, runners, run.packed.weights, strict=True)
        return [sums_of(digit.of(run.x.array), weights) for (digit, _), (_, sums_of), weights in parts]

    def total(arrays: Sequence[Array]) -> Array:
        """Of the digits' sums, which may be followed by the bias."""
        terms = [part.astype(np.int64) << x.shift + w.shift for (x, w), part in zip(pairs, arrays, strict=False)]
        terms += [layouts.per_channel(from_words(words), layout) for words in arrays[len(pairs) :]]
        whole = sum(terms[1:], terms[0])
        return whole if layer.has_wide_sums else whole.astype(np.int32)

    def finished(finish: Callable[[Array], Array], run: Run) -> Array:
        bias = [] if run.packed.bias is None else [run.packed.bias]
        return wide(lambda *arrays: finish(total(arrays)))(*run.results["digits"], *bias)

    def output_stage(run: Run) -> Array:
        whole = layer.upsampled if isinstance(layer, TransposedConvolution) else layer
        return layer.activate(finished(whole.output_stage(layout) or (lambda sums: sums), run))

    steps = Step("digits", digits), Step("sums", lambda run: finished(to_words, run))
    return Recipe((*steps, Step("output_stage", output_stage)), pack)


def _part(layer: WeightedLayer, x: Digit, w: Digit) -> WeightedLayer:
    output = TensorInfo(layer.output.shape, np.int32, layer.output.layout)
    part = replace(layer, x=x.info(layer.x), w=w.info(layer.w), bias=None, activation=IDENTITY, output=output)
    return replace(part, kernel=w.info(part.kernel)) if isinstance(part, TransposedConvolution) else part
