"""The method "generic3x3": ACL's NCHW depthwise route, which walks its window in whole vector steps."""

from typing import Any

from acl_jax.core.access import Horizontal
from acl_jax.core.layout import NCHW
from acl_jax.core.target import Target
from acl_jax.core.window import calculate_max_window
from acl_jax.kernels.generic3x3 import depthwise_generic3x3, input_access, outputs_per_step
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Method, Recipe, Run, Step
from acl_jax.ops.methods.steps import centred_weights, fill_border, output_stage, why_not_3x3


def _why_not(layer: Convolution, target: Target) -> str | None:
    stride = layer.geometry.stride
    too_wide = f"it needs a horizontal stride of 1, 2 or 3, got stride={stride}" if stride[1] > 3 else None
    return why_not_3x3(layer, NCHW) or too_wide


def _recipe(layer: Convolution, target: Target) -> Recipe:
    step = outputs_per_step(layer.geometry)
    window = calculate_max_window(layer.output, (step,))
    patterns = {"x": input_access(layer.x, layer.geometry), "out": Horizontal(layer.output, 0, step)}
    padding = {name: pattern.needed_padding(window) for name, pattern in patterns.items()}

    def convolve(run: Run) -> Any:
        whole_vectors = depthwise_generic3x3(run.last, run.packed.weights, layer.geometry, window)
        return whole_vectors[..., : layer.geometry.output[1]]

    # ACL fills only the convolution's padding. A NaN in the overshoot would reach the gradient of the weights.
    steps = (fill_border(layer, padding["x"]), Step("generic3x3", convolve), *output_stage(layer))
    return Recipe(steps, centred_weights(layer), padding, window)


GENERIC_3X3 = Method(_recipe, _why_not)
