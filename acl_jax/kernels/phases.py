"""Convolve an image that has zeros inserted between its pixels, without inserting or multiplying them.

With s - 1 zeros after each pixel, outputs p, p + s, p + 2s, ... meet real pixels with the same few taps. Each such
phase is an ordinary convolution of the image with those taps, and the phases are then interleaved.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.errors import Pair
from acl_jax.core.geometry import Geometry, Span


class Phase(NamedTuple):
    """The convolution of `pixels` with `taps`, each a range of rows and one of columns. Pixels may lie outside."""

    taps: tuple[range, range]
    pixels: tuple[range, range]
    geometry: Geometry


def phase_size(geometry: Geometry, upsampling: Pair) -> Pair:
    """The outputs of each phase. The later phases may have a row or column too many."""
    rows, cols = (-(-outputs // step) for outputs, step in zip(geometry.output, upsampling, strict=True))
    return rows, cols


def split_phases(geometry: Geometry, upsampling: Pair) -> list[Phase | None]:
    """Row by row, for a `geometry` over the image with its zeros. None is a phase that meets only zeros."""
    rows, cols = map(_split_axis, geometry.spans, upsampling, phase_size(geometry, upsampling))
    dilation = tuple(step // math.gcd(step, up) for step, up in zip(geometry.dilation, upsampling, strict=True))

    def phase(row: tuple[range, range], col: tuple[range, range]) -> Phase | None:
        taps, pixels = zip(row, col, strict=True)
        size, kernel = (len(pixels[0]), len(pixels[1])), (len(taps[0]), len(taps[1]))
        plain = Geometry(size, kernel, geometry.stride, (dilation[0], dilation[1]))
        return Phase(taps, pixels, plain) if all(kernel) else None

    return [phase(row, col) for row, col in product(rows, cols)]


def _split_axis(span: Span, upsampling: int, outputs: int) -> list[tuple[range, range]]:
    phases = []
    for phase in range(upsampling):
        positions = [phase * span.stride - span.before + tap * span.dilation for tap in range(span.kernel)]
        met = [tap for tap, position in enumerate(positions) if position % upsampling == 0]
        if not met:
            phases.append((range(0), range(0)))
            continue
        first, last = positions[met[0]] // upsampling, positions[met[-1]] // upsampling
        taps = range(met[0], span.kernel, upsampling // math.gcd(upsampling, span.dilation))
        phases.append((taps, range(first, last + (outputs - 1) * span.stride + 1)))
    return phases


def phase_inputs(x: Any, phases: Sequence[Phase], layout: str, fill: Any = 0) -> list[Any]:
    """The pixels that each phase reads, as slices of one image that is padded with `fill`."""
    if not phases:
        return []
    axes = [layouts.axis(layout, letter) for letter in "HW"]
    before = [max(0, *(-phase.pixels[i].start for phase in phases)) for i in range(2)]
    after = [max(0, *(phase.pixels[i].stop - x.shape[axes[i]] for phase in phases)) for i in range(2)]
    rows, cols = ((low, high, 0) for low, high in zip(before, after, strict=True))
    padded = lax.pad(x, np.asarray(fill, x.dtype), layouts.arrange(layout, (0, 0, 0), H=rows, W=cols))

    def window(phase: Phase) -> Any:
        rows, cols = (slice(part.start + low, part.stop + low) for part, low in zip(phase.pixels, before, strict=True))
        return padded[layouts.arrange(layout, slice(None), H=rows, W=cols)]

    return [window(phase) for phase in phases]


def phase_weights(w: Any, phase: Phase, weights_layout: str) -> Any:
    """The taps of a phase."""
    rows, cols = (slice(part.start, part.stop, part.step) for part in phase.taps)
    return w[layouts.arrange(weights_layout, slice(None), H=rows, W=cols)]


def interleave(results: Sequence[Any], upsampling: Pair, size: Pair, layout: str) -> Any:
    """An image of this (height, width) from the results of its phases."""
    width = upsampling[1]
    row_axis, col_axis = (layouts.axis(layout, letter) for letter in "HW")
    rows = [_alternate(results[start : start + width], col_axis, size[1]) for start in range(0, len(results), width)]
    return _alternate(rows, row_axis, size[0])


def _alternate(parts: Sequence[Any], axis: int, length: int) -> Any:
    shape = list(parts[0].shape)
    shape[axis] *= len(parts)
    return lax.slice_in_dim(jnp.stack(parts, axis + 1).reshape(shape), 0, length, axis=axis)
