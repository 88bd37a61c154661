"""A model in the form that runtimes of `.tflite` files are made for."""

from dataclasses import replace

import numpy as np

from acl_jax.graph.ir import Graph
from acl_jax.graph.rewrites.layout import with_channels_last_images
from acl_jax.model.model import Model
from acl_jax.tflite.export.draft import with_type

_INT8 = np.dtype(np.int8)


def converted(model: Model, *, keep_layout: bool = False) -> Model:
    """With NHWC images at its ends, and if it came from ONNX with int8 inside. It is itself if nothing changes."""
    source = model.compiled.source
    graph = source if keep_layout else with_channels_last_images(source)
    graph = _signed_inside(graph) if model.rounding == "onnx" else graph
    return model if graph is source else Model(graph)


def _signed_inside(graph: Graph) -> Graph:
    """ONNX's usual layer has uint8 activations and int8 weights, and LiteRT's has int8 for both."""
    unsigned = {t for t, info in graph.tensors.items() if info.dtype == np.uint8 and info.quant}
    unsigned -= {*graph.inputs, *graph.outputs}
    weights = [graph.tensors[w] for node in graph.nodes if (w := node.weights_and_bias[0]) is not None]
    if any(np.any(with_type(info, _INT8).zero_point) for info in weights):  # Only LiteRT's uint8 layers have those.
        return graph
    nodes = []
    for node in graph.nodes:
        touched = [t for t in (*node.inputs, *node.outputs) if t is not None and graph.tensors[t].dtype == np.uint8]
        options = dict(node.options)
        if not unsigned.isdisjoint(touched):
            if node.kind == "cast" or not (unsigned.issuperset(touched) or node.kind == "quantize"):
                return graph  # It depends on the stored values, and not just on what they mean.
            if node.kind == "quantize" and node.outputs[0] in unsigned:
                options["dtype"] = _INT8
            if options.get("value") is not None:
                options["value"] -= 128
        nodes.append(replace(node, options=options))
    tensors = {**graph.tensors, **{tensor: with_type(graph.tensors[tensor], _INT8) for tensor in unsigned}}
    constants = {t: (value ^ 0x80).view(np.int8) if t in unsigned else value for t, value in graph.constants.items()}
    return replace(graph, tensors=tensors, constants=constants, nodes=tuple(nodes)) if unsigned else graph
