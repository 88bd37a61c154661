"""The method "gemm": im2col, one matrix product, and col2im, each skipped where ACL skips it."""

import math
from typing import Any

from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.layout import NHWC
from acl_jax.core.target import Target
from acl_jax.core.tensor import Tensor, wrap_buffer
from acl_jax.kernels.gemm import matmul, pack_matrix, to_signed
from acl_jax.kernels.im2col import col2im, column_order, im2col
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.dense import FullyConnected
from acl_jax.ops.layer import Method, Packed, Recipe, Run, Step, WeightedLayer


def _convolution(layer: Convolution, target: Target) -> Recipe:
    order = column_order(layer.layout)
    # A padded 1x1 kernel has border outputs that no input row stands for, so it is not pointwise.
    skip_im2col = layer.layout == NHWC and layer.is_pointwise
    # In NHWC the rows of the product are already the output's pixels.
    skip_col2im = layer.layout == NHWC
    # The GEMM steps through its output with one row stride. Left and right memory padding only widen that stride,
    # but top and bottom leave a gap after each image row.
    slack = layer.output.memory_padding
    needs_copy = skip_col2im and bool(slack.top or slack.bottom)
    writes_in_place = skip_col2im and bool(slack) and not needs_copy

    def gather(run: Run) -> Any:
        return im2col(layer.widen(run.x.array), layer.geometry, layer.layout, layer.x.zero_point)

    def gemm(run: Run) -> Any:
        columns = layer.widen(run.x.array) if skip_im2col else run.last
        product = _product(layer, _rows(columns, layer, order), run.packed)
        batch, pixels = layer.output.shape[0], math.prod(layer.geometry.output)
        shape = layer.output.shape if skip_col2im else (batch, pixels, layer.output_channels)
        result = layer.finish(product.reshape(shape), run.packed)
        return _written_as_rows(result, run.out) if writes_in_place else result

    steps = [] if skip_im2col else [Step("im2col", gather)]
    steps.append(Step("gemm", gemm))
    if not skip_col2im:
        steps.append(Step("col2im", lambda run: col2im(run.last, layer.geometry.output, layer.layout)))
    if needs_copy:
        steps.append(Step("copy", lambda run: run.out.with_array(run.last)))
    return Recipe(tuple(steps), lambda w, bias: _pack(layer, w, bias, order + "O", layer.groups))


def _written_as_rows(result: Any, out: Tensor) -> Tensor:
    """Write through the 2-D view of the buffer that has a row for each pixel."""
    view, rows = (lax.collapse(array, 0, -1) for array in (out.buffer, result))
    written = lax.dynamic_update_slice(view, rows, (0, out.memory_padding.left))
    return wrap_buffer(written.reshape(out.buffer.shape), out.info)


def _fully_connected(layer: FullyConnected, target: Target) -> Recipe:
    def gemm(run: Run) -> Any:
        rows = layer.widen(run.x.array).reshape(layer.output.shape[0], layer.depth)
        return layer.finish(_product(layer, rows, run.packed), run.packed)

    return Recipe((Step("gemm", gemm),), lambda w, bias: _pack(layer, w, bias, "IO"))


def _pack(layer: WeightedLayer, w: Any, bias: Any, order: str, groups: int = 1) -> Packed:
    matrix = layouts.convert(to_signed(layer.widen(w)), layer.weights_layout, order).reshape(-1, layer.output_channels)
    if groups > 1:
        matrix = matrix.reshape(matrix.shape[0], groups, -1).swapaxes(0, 1)
    x_zero_point, w_zero_point = layer.signed_zero_points
    return layer.packed(pack_matrix(matrix, w_zero_point), w, bias, x_zero_point)


def _product(layer: WeightedLayer, rows: Any, packed: Packed) -> Any:
    zero_point = layer.signed_zero_points[1]
    return matmul(to_signed(rows), packed.weights, weights_zero_point=zero_point, precision=layer.precision)


def _rows(columns: Any, layer: Convolution, order: str) -> Any:
    """[M, K] from the im2col matrix; [M, G, K] with each group's columns apart."""
    count, depth = math.prod(columns.shape[:-1]), columns.shape[-1]
    rows = columns.reshape(count, depth)
    if layer.groups == 1:
        return rows
    outer_taps = math.prod(layer.geometry.kernel) if order.endswith("I") else 1
    by_group = rows.reshape(count, outer_taps, layer.groups, depth // outer_taps // layer.groups)
    return by_group.swapaxes(1, 2).reshape(count, layer.groups, depth // layer.groups)


GEMM = Method(_convolution)
FULLY_CONNECTED_GEMM = Method(_fully_connected)
