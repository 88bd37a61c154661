"""The "cpu" backend: every node, by the methods that are fastest on a CPU."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from acl_jax.backends.backend import Backend
from acl_jax.backends.views import from_rule
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.kernel import Context, Kernel
from acl_jax.graph.kinds import layers
from acl_jax.graph.rewrites.fusion import fuse_activation
from acl_jax.graph.rewrites.padding import fold_pad_into_quantized_average
from acl_jax.kernels import integer_winograd
from acl_jax.kernels.gemm import to_signed
from acl_jax.ops import auto
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.weighted import Packed


def conv2d(context: Context, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None, **options: Any) -> Kernel:
    """A wide 8-bit 3x3 layer with constant weights has a second form, which it takes if there are enough pixels."""
    kernel = layers.conv2d(context, x, w, bias, **options)
    if options.get("method", "auto") != "auto" or not auto.suits_integer_winograd(kernel.layer):
        return kernel

    def pack(w: Any, bias: Any = None) -> tuple[Any, Any]:
        assert kernel.pack
        transformed = (
            integer_winograd.transform_weights(kernel.layer.centred(w, "HWIO")) if isinstance(w, np.ndarray) else None
        )
        return kernel.pack(w, bias), transformed

    def run(x: Any, forms: tuple[Packed, Any]) -> Any:
        packed, transformed = forms
        if transformed is None or not auto.integer_winograd_pays(kernel.layer, x.shape[0]):
            return kernel.run(x, packed)
        return _by_winograd(kernel.layer, x, replace(packed, weights=transformed))

    return replace(kernel, run=run, pack=pack)


@partial(jax.jit, static_argnums=0)
def _by_winograd(layer: Convolution, x: Any, packed: Packed) -> Any:
    total = integer_winograd.convolve(to_signed(x), packed.weights, layer.geometry, layer.signed_zero_points[0])
    return layer.finish(total, packed)


CPU = Backend(
    "cpu",
    "cpu",
    kinds={"conv2d": conv2d},
    stages=(from_rule(fold_pad_into_quantized_average), from_rule(fuse_activation)),
)
