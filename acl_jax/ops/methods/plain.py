"""The pure JAX form that stands in for a custom kernel where that cannot run."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np

from acl_jax.core.target import Target
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Method, Recipe, WeightedLayer
from acl_jax.ops.methods.digits import in_digits
from acl_jax.ops.methods.gemm import FULLY_CONNECTED_GEMM, GEMM
from acl_jax.ops.methods.phases import in_phases
from acl_jax.ops.methods.shifted import SHIFTED
from acl_jax.ops.methods.xla import XLA
from acl_jax.ops.transposed import TransposedConvolution


def plain_recipe(layer: WeightedLayer, target: Target) -> Recipe:
    def runner(part: WeightedLayer) -> tuple[Callable[..., object], Callable[..., jax.Array]]:
        recipe = plain_recipe(part, target)
        return lambda w: recipe.pack(w, None), partial(recipe.on_array, output=part.output)

    return in_digits(layer, runner) if layer.x.dtype == np.int16 else plain_method(layer).recipe(layer, target)


def plain_method(layer: WeightedLayer) -> Method:
    if isinstance(layer, TransposedConvolution):
        return in_phases(plain_method(layer.upsampled))
    if not isinstance(layer, Convolution):
        return FULLY_CONNECTED_GEMM
    if layer.is_depthwise and layer.groups > 1:
        return SHIFTED
    return GEMM if layer.is_integer else XLA
