"""The pure JAX form that stands in for a custom kernel where that cannot run."""

from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Method, WeightedLayer
from acl_jax.ops.methods.gemm import FULLY_CONNECTED_GEMM, GEMM
from acl_jax.ops.methods.phases import in_phases
from acl_jax.ops.methods.shifted import SHIFTED
from acl_jax.ops.methods.xla import XLA
from acl_jax.ops.transposed import TransposedConvolution


def plain_method(layer: WeightedLayer) -> Method:
    if isinstance(layer, TransposedConvolution):
        return in_phases(plain_method(layer.upsampled))
    if not isinstance(layer, Convolution):
        return FULLY_CONNECTED_GEMM
    if layer.is_depthwise and layer.groups > 1:
        return SHIFTED
    return GEMM if layer.is_integer else XLA
