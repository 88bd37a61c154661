"""One file a method: when it applies, how it packs weights, and the steps that it runs."""

from acl_jax.ops.methods.gemm import FULLY_CONNECTED_GEMM, GEMM
from acl_jax.ops.methods.phases import in_phases
from acl_jax.ops.methods.pool import POOL
from acl_jax.ops.methods.shifted import SHIFTED
from acl_jax.ops.methods.xla import TRANSPOSED_XLA, XLA
from acl_jax.ops.recipe import Method

METHODS: dict[str, dict[str, Method]] = {
    "conv2d": {
        "gemm": GEMM,
        "shifted": SHIFTED,
        "xla": XLA,
    },
    "depthwise_conv2d": {
        "shifted": SHIFTED,
        "xla": XLA,
    },
    "conv2d_transpose": {
        "gemm": in_phases(GEMM),
        "shifted": in_phases(SHIFTED),
        "xla": TRANSPOSED_XLA,
    },
    "fully_connected": {
        "gemm": FULLY_CONNECTED_GEMM,
    },
    "pool2d": {"pool": POOL},
}
