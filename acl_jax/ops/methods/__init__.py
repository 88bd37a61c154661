"""One file a method: when it applies, how it packs weights, and the steps that it runs."""

from acl_jax.ops.layer import Method
from acl_jax.ops.methods.clamped import CLAMPED
from acl_jax.ops.methods.direct import DIRECT
from acl_jax.ops.methods.gemm import FULLY_CONNECTED_GEMM, GEMM
from acl_jax.ops.methods.generic3x3 import GENERIC_3X3
from acl_jax.ops.methods.native import NATIVE
from acl_jax.ops.methods.native_gpu import MOSAIC
from acl_jax.ops.methods.optimized3x3 import OPTIMIZED_3X3
from acl_jax.ops.methods.phases import in_phases
from acl_jax.ops.methods.pool import POOL
from acl_jax.ops.methods.shifted import SHIFTED
from acl_jax.ops.methods.winograd import WINOGRAD
from acl_jax.ops.methods.xla import TRANSPOSED_XLA, XLA

METHODS: dict[str, dict[str, Method]] = {
    "conv2d": {
        "gemm": GEMM,
        "direct": DIRECT,
        "winograd": WINOGRAD,
        "shifted": SHIFTED,
        "native": NATIVE,
        "mosaic": MOSAIC,
        "xla": XLA,
    },
    "depthwise_conv2d": {
        "shifted": SHIFTED,
        "clamped": CLAMPED,
        "optimized3x3": OPTIMIZED_3X3,
        "generic3x3": GENERIC_3X3,
        "native": NATIVE,
        "mosaic": MOSAIC,
        "xla": XLA,
    },
    "conv2d_transpose": {
        "gemm": in_phases(GEMM),
        "shifted": in_phases(SHIFTED),
        "native": NATIVE,
        "xla": TRANSPOSED_XLA,
    },
    "fully_connected": {
        "gemm": FULLY_CONNECTED_GEMM,
        "native": NATIVE,
        "mosaic": MOSAIC,
    },
    "pool2d": {"pool": POOL},
}
