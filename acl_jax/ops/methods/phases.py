"""Transposed convolution by an ordinary method, run once for each phase of the output."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp

from acl_jax.core.target import Target
from acl_jax.kernels.phases import Phase, interleave, phase_inputs, phase_size, phase_weights, split_phases
from acl_jax.ops.layer import Method, Recipe, Run, Step
from acl_jax.ops.transposed import TransposedConvolution, resized


def in_phases(method: Method) -> Method:
    """`method`, for `conv2d_transpose`."""
    return Method(partial(_recipe, method), lambda layer, target: method.why_not(layer.upsampled, target))


def _recipe(method: Method, layer: TransposedConvolution, target: Target) -> Recipe:
    whole = layer.upsampled
    phases = split_phases(layer.geometry, layer.upsampling)
    live = [phase for phase in phases if phase]
    output = resized(layer.output, phase_size(layer.geometry, layer.upsampling), layer.layout)

    def recipe_of(phase: Phase) -> Recipe:
        x = resized(layer.x, phase.geometry.size, layer.layout)
        w = replace(whole.w, shape=(*phase.geometry.kernel, *whole.w.shape[2:]))
        return method.recipe(replace(whole, x=x, w=w, geometry=phase.geometry, output=output), target)

    recipes = [recipe_of(phase) for phase in live]

    def pack(w: Any, bias: Any) -> Any:
        kernel = layer.as_kernel(w)
        packed = [
            recipe.pack(phase_weights(kernel, phase, "HWIO"), bias) for recipe, phase in zip(recipes, live, strict=True)
        ]
        return whole.packed(packed, kernel, bias)

    def convolve(run: Run) -> list[Any]:
        inputs = phase_inputs(layer.widen(run.x.array), live, layer.layout, layer.x.zero_point)
        results = map(partial(Recipe.on_array, output=output), recipes, inputs, run.packed.weights)
        only_bias = whole.finish(jnp.zeros(output.shape, layer.accumulator_type), run.packed, layer.layout)
        return [next(results) if phase else only_bias for phase in phases]

    def join(run: Run) -> Any:
        return interleave(run.last, layer.upsampling, layer.geometry.output, layer.layout)

    return Recipe((Step("phases", convolve), Step("interleave", join)), pack)
