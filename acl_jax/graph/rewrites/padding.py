"""A pad before a convolution or a pool becomes part of that layer's own padding."""

from dataclasses import replace

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.errors import int_pair
from acl_jax.core.geometry import Geometry, Span
from acl_jax.graph.editor import Editor, Substitution
from acl_jax.graph.ir import Node
from acl_jax.kernels.pooling import lowest
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.pooling import Pooling


def fold_pad_into_convolution(editor: Editor, node: Node) -> Substitution | None:
    if node.kind not in ("conv2d", "depthwise_conv2d") or not (pad := _plain_pad_before(editor, node)):
        return None
    layer = editor.computation(node).layer
    geometry = _merged_geometry(editor, pad, layer)
    if geometry is None or _fill(editor, pad) != layer.x.zero_point:
        return None
    return _folded(pad, node, padding=geometry.padding, layout=layer.layout)


def fold_pad_into_pool(editor: Editor, node: Node) -> Substitution | None:
    """Any pool but a quantized NHWC average: ACL cannot count that one's padding, so each backend decides."""
    return _fold_into_pool(editor, node, quantized_average=False)


def fold_pad_into_quantized_average(editor: Editor, node: Node) -> Substitution | None:
    """The case that `fold_pad_into_pool` leaves, for backends that can run the result."""
    return _fold_into_pool(editor, node, quantized_average=True)


def is_quantized_nhwc_average(layer: Pooling) -> bool:
    return layer.is_integer and layer.kind == "avg" and layer.layout == layouts.NHWC


def _fold_into_pool(editor: Editor, node: Node, *, quantized_average: bool) -> Substitution | None:
    if node.kind != "pool2d" or not (pad := _plain_pad_before(editor, node)):
        return None
    layer = editor.computation(node).layer
    geometry = _merged_geometry(editor, pad, layer)
    if geometry is None or is_quantized_nhwc_average(layer) != quantized_average:
        return None
    if layer.kind == "max":
        is_neutral = _fill(editor, pad) == lowest(layer.x.dtype)
    else:
        # One pool cannot count the pad's elements and leave out its own padding.
        leaves_out_its_own = layer.exclude_padding and layer.geometry.is_padded
        is_neutral = _fill(editor, pad) == layer.x.zero_point and not leaves_out_its_own
    # Runtimes disagree on the maximum of a window that misses the input, and on whether ceil mode has such windows.
    is_ambiguous = (layer.kind == "max" or geometry.ceil_mode) and any(map(_has_empty_window, geometry.spans))
    if not is_neutral or is_ambiguous:
        return None
    options: dict[str, object] = {"padding": geometry.padding, "layout": layer.layout, "exclude_padding": False}
    if layer.is_integer and layer.layout == layouts.NCHW and not layer.counts_own_padding:
        options["padding_was_input"] = True  # So that it keeps ACL's rounding.
    return _folded(pad, node, **options)


def _plain_pad_before(editor: Editor, node: Node) -> Node | None:
    """A pad for this node alone that adds one known value, and keeps the meaning of the others."""
    pad = editor.private_producer(node.inputs[0], "pad")
    if pad is None or pad.options.get("mode", "constant") != "constant":
        return None
    before, after = editor.input_info(pad), editor.output_info(pad)
    return pad if before.quant == after.quant and before.size else None


def _fill(editor: Editor, pad: Node) -> float | np.ndarray:
    value, padded = pad.options.get("value"), editor.output_info(pad)
    return padded.zero_point if value is None else np.asarray(value, padded.dtype)


def _merged_geometry(editor: Editor, pad: Node, layer: Convolution | Pooling) -> Geometry | None:
    """The layer's geometry on the pad's input; None if the pad adds samples or channels."""
    widths = [int_pair("widths", pair, minimum=0) for pair in pad.options["widths"]]
    batch, rows, cols, channels = layouts.convert_shape(widths, layer.layout, layouts.NHWC)
    if batch != (0, 0) or channels != (0, 0):
        return None
    _, height, width, _ = layouts.convert_shape(editor.input_info(pad).shape, layer.layout, layouts.NHWC)
    (top, bottom), (left, right) = np.add(layer.geometry.padding, (rows, cols)).tolist()
    return replace(layer.geometry, size=(height, width), padding=((top, bottom), (left, right)))


def _has_empty_window(span: Span) -> bool:
    return max(span.before, span.overhang) >= span.reach


def _folded(pad: Node, node: Node, **options: object) -> Substitution:
    name, inputs = f"folded-{pad.name}-into-{node.name}", (pad.inputs[0], *node.inputs[1:])
    return Substitution((pad, node), (replace(node, name=name, inputs=inputs, options={**node.options, **options}),))
