"""Which of the "gpu" backend's nodes are each one generated kernel, on their tensors as they are."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from acl_jax.backends.gpu import whole_layer
from acl_jax.codegen.gpu import ptx
from acl_jax.codegen.gpu.function import MOST_BYTES
from acl_jax.codegen.gpu.hardware import ARCHITECTURES, Architecture
from acl_jax.codegen.gpu.kernels.chain import Chain
from acl_jax.codegen.gpu.kernels.pool import MaxPool, Mean
from acl_jax.codegen.host import host_target
from acl_jax.core.layout import NHWC
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import distinct_axes
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.opdef import Computation
from acl_jax.kernels import rescale
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import EIGHT_BIT_TYPES
from acl_jax.ops.methods.native_gpu import Fusion
from acl_jax.ops.pooling import Pooling
from acl_jax.quant.rounding import Rounding, clamp_range


@dataclass(frozen=True)
class Form:
    """The kernel takes the node's activations, and then its `tables` or the `for_kernel` of its packed weights."""

    operation: Chain | MaxPool | Mean
    images: int  # Or rows, in one of the graph's samples.
    tables: tuple[np.ndarray, ...] = ()

    @property
    def sample_bytes(self) -> int:
        return self.images * self.operation.sample_bytes

    def kernel(self, samples: int) -> ptx.Kernel:
        return self.operation.kernel(samples * self.images)


def form_of(node: Node, graph: Graph, computation: Computation, rounding: Rounding) -> Form | None:
    x = graph.input_infos(node)[0] if node.inputs else None
    if node.backend != "gpu" or x is None or not x.size or x.dtype not in EIGHT_BIT_TYPES:
        return None
    if not (target := host_target("gpu")).isa:
        return None
    form, architecture = None, ARCHITECTURES[target.isa]
    if layer := whole_layer(node, graph, computation):
        form = _layers(Fusion(target, (layer,)), x)
    elif node.kind == "fused_layers":
        form = _layers(node.options["fusion"], x)
    elif node.kind == "pool2d" and node.options.get("activation") is None:
        form = _pool(computation.layer, architecture)
    elif node.kind == "mean":
        form = _mean(x, computation.outputs[0], distinct_axes(node.options["axes"], x), rounding, architecture)
    return form if form and form.operation.fits() and form.sample_bytes <= MOST_BYTES else None


def _layers(fusion: Fusion, x: TensorInfo) -> Form | None:
    first, chain = fusion.layers[0], fusion.chain
    if not chain.is_aligned or (isinstance(first, Convolution) and first.layout != NHWC):
        return None
    return Form(chain, x.size // chain.layers[0].input_bytes)


def _pool(layer: Pooling, architecture: Architecture) -> Form | None:
    if layer.layout != NHWC or layer.requantizes:
        return None
    (images, height, width, channels), geometry = layer.x.shape, layer.geometry
    if layer.kind == "max":
        return Form(MaxPool(architecture, geometry, channels, layer.x.dtype), images)
    if geometry.kernel != geometry.size or geometry.is_padded or layer.rounds_as_acl:
        return None
    mean = Mean(architecture, height * width, channels, layer.x.dtype)
    return _tabulated(mean, images, lambda totals: np.sign(totals) * ((abs(totals) + mean.pixels // 2) // mean.pixels))


def _mean(
    x: TensorInfo, output: TensorInfo, axes: tuple[int, ...], rounding: Rounding, architecture: Architecture
) -> Form | None:
    before, after = x.quant, output.quant
    if not (before and after and axes) or len(axes) != axes[-1] + 1 - axes[0] or rounding.name in ("xnnpack", "onnx"):
        return None
    images, pixels = math.prod(x.shape[: axes[0]]), math.prod(x.shape[axis] for axis in axes)

    def results(totals: np.ndarray) -> np.ndarray:
        centred = totals - pixels * before.zero_point
        steps = rescale.mean_steps(centred, pixels, before.scale / after.scale, twice=rounding.twice)
        return np.asarray(rescale.stored(steps, after, clamp_range(None, after, x.dtype), x.dtype))

    return _tabulated(Mean(architecture, pixels, x.size // images // pixels, x.dtype), images, results)


def _tabulated(mean: Mean, images: int, results: Callable[[np.ndarray], np.ndarray]) -> Form | None:
    return Form(mean, images, (results(np.array(mean.totals, np.int32)).astype(np.int32),)) if mean.fits() else None
