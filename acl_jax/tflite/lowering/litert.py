"""Where LiteRT's kernels accept less than ours do. A file that it would refuse to run is never written."""

from collections.abc import Sequence

import numpy as np

from acl_jax.core.errors import require
from acl_jax.core.tensor_info import TensorInfo

_MAX_RANKS = {"PAD": 5, "PADV2": 5}
_MAX_RANK = 6
# The operator versions that brought int8, where that is not version 1.
_INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4} | dict.fromkeys(
    ("ADD", "AVERAGE_POOL_2D", "CONCATENATION", "DEQUANTIZE", "MAX_POOL_2D", "MEAN", "MUL", "PAD", "SOFTMAX"), 2
)


def check_operands(code: str, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> None:
    limit = _MAX_RANKS.get(code, _MAX_RANK)
    for info in (*inputs, *outputs):
        require(info.ndim <= limit, f"LiteRT's {code} takes at most {limit} axes, got {info.summary()}")
        converts = code in ("CAST", "DEQUANTIZE")
        require(converts or info.dtype != np.float16, f"LiteRT's {code} does not compute in float16; use float32")


def version(code: str, dtype: np.dtype) -> int:
    if code == "BROADCAST_TO":  # Version 1 was withdrawn.
        return 2
    return _INT8_VERSIONS.get(code, 1) if dtype == np.int8 else 1
