"""Limits on windows. A few bytes of options can ask for a vast padded input, or for millions of unrolled taps."""

import math

import numpy as np

from acl_jax.core.errors import require
from acl_jax.core.geometry import Span
from acl_jax.core.limits import MAX_TENSOR_BYTES, MAX_WINDOW
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Node
from acl_jax.graph.opdef import Computation
from acl_jax.ops.pooling import Pooling


def check_window(node: Node, computation: Computation, operands: list[TensorInfo | None]) -> None:
    """For a node on channels-last operands, as a file's are."""
    layer = computation.layer
    x, *parameters = operands
    if geometry := getattr(layer, "geometry", None):
        spans = geometry.spans
    elif node.kind == "conv3d":
        assert x is not None
        assert parameters[0] is not None
        dilations = np.broadcast_to(node.options["dilation"], 3).tolist()
        axes = zip(x.shape[1:4], parameters[0].shape, dilations, strict=False)
        spans = [Span(size, taps, before=(taps - 1) * dilation) for size, taps, dilation in axes]
    else:
        return
    assert x is not None
    padded = (x.shape[0], *(span.padded for span in spans), x.shape[-1])
    size = math.prod(max(length, 1) for length in padded) * x.dtype.itemsize
    require(
        size <= 2 * MAX_TENSOR_BYTES, f"its padded input {padded} is far past the limit of {MAX_TENSOR_BYTES:,} bytes"
    )
    if isinstance(layer, Pooling):  # It works along one axis at a time, and a whole axis in one step.
        taps = max((span.kernel for span in spans if span.kernel != span.padded), default=1)
    else:
        taps = math.prod(span.kernel for span in spans)
    require(taps <= MAX_WINDOW, f"its window has {taps:,} taps; the limit is {MAX_WINDOW:,}")
