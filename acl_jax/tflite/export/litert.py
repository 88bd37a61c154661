"""Where LiteRT's kernels accept less than ours do, found by running them. A file that they refuse is never written."""

from collections.abc import Sequence

import numpy as np

from acl_jax.core.errors import require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.kernels.rescale import ADD_HEADROOM_BITS

# These have no uint8 kernel, but give the same real values in int8.
ONLY_SIGNED = ("BATCH_MATMUL", "REDUCE_PROD", "SQUARED_DIFFERENCE")
# These have no int16 kernel, but only move or compare stored values, which float32 holds exactly.
INT16_AS_FLOATS = ("ARG_MAX", "ARG_MIN", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH")

_ORDERINGS = ("GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_COMPARISONS = ("EQUAL", "NOT_EQUAL", *_ORDERINGS)
_MISSING_TYPES = {
    "bool": ("DEPTH_TO_SPACE", "PACK", "REDUCE_MAX", "REDUCE_MIN", "SPACE_TO_DEPTH", "SPLIT_V", *_ORDERINGS),
    "int64": ("ABS", "ARG_MAX", "ARG_MIN", "DIV", "FLOOR_DIV", "POW", "SQUARED_DIFFERENCE", "UNPACK"),
    "uint8": ("FLOOR_DIV",),
}
_ANY_ZERO_POINT = ("CAST", "GATHER", "RESHAPE")
_REQUANTIZED_AS = {
    "int8": ("int8", "uint8", "int16"),
    "uint8": ("int8", "uint8", "int16"),
    "int16": ("int8", "int16", "int32"),
    "int32": ("int8", "int16"),
}
_RANKS = {
    **dict.fromkeys(("BATCH_MATMUL", "PAD", "PADV2"), range(6)),
    **dict.fromkeys(("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND"), range(3, 5)),
    "MIRROR_PAD": range(1, 7),
}
_DEFAULT_RANKS = range(7)


def check_operands(code: str, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> None:
    first, ranks = inputs[0], _RANKS.get(code, _DEFAULT_RANKS)
    for info in (first, *outputs):
        require(info.ndim in ranks, f"LiteRT's {code} takes {ranks[0]} to {ranks[-1]} axes, got {info.summary()}")
    for info in (*inputs, *outputs):
        require(info.size or info.dtype == np.int32, f"LiteRT's {code} cannot take the empty {info.summary()}")
        converts = code in ("CAST", "DEQUANTIZE", "RESHAPE")
        require(converts or info.dtype != np.float16, f"LiteRT's {code} does not compute in float16; use float32")
    require(code not in _MISSING_TYPES.get(first.dtype.name, ()), f"LiteRT has no {code} for {first.dtype}")
    if first.dtype in (np.int8, np.uint8) or (first.dtype == np.int16 and first.quant):
        _check_scales(code, inputs, outputs[0])
    if code == "QUANTIZE":
        targets = _REQUANTIZED_AS.get(first.dtype.name, _REQUANTIZED_AS["int8"])
        require(outputs[0].dtype.name in targets, f"LiteRT has no QUANTIZE from {first.dtype} to {outputs[0].dtype}")
    if code == "BATCH_MATMUL" and (first.dtype, inputs[1].dtype) == (np.float32, np.int8):
        stacked = sum(size > 1 for size in first.shape[:-2])
        require(stacked < 2, "LiteRT's dynamic-range BATCH_MATMUL mixes up the scales of a with several batch axes")
    require(code != "DEQUANTIZE" or first.dtype != np.int32, "LiteRT has no DEQUANTIZE for int32")
    if any(info.dtype == np.int16 for info in inputs) and (code != "QUANTIZE" or outputs[0].dtype == np.int16):
        _check_int16(code, inputs, outputs[0])


def _check_int16(code: str, inputs: Sequence[TensorInfo], output: TensorInfo) -> None:
    for info in (info for info in (*inputs, output) if info.dtype == np.int16 and code not in _ANY_ZERO_POINT):
        require(not np.any(info.zero_point), f"LiteRT's {code} needs int16 to have a zero point of 0, got {info.quant}")
        needs_scale = code in ("DIV", "MEAN", "NOT_EQUAL", "SUB", "SUM")
        require(info.quant or not needs_scale, f"LiteRT's {code} needs int16 to be quantized; use int32")
    require(code != "PRELU" or inputs[1].dtype == np.int8, "LiteRT's PRELU needs an int8 slope for int16 values")


def _check_scales(code: str, inputs: Sequence[TensorInfo], output: TensorInfo) -> None:
    """Most of these would abort the process that loads the file."""
    scales = [float(info.quant.scales.max()) if info.quant else np.inf for info in inputs]
    if code in _COMPARISONS:
        require(max(scales) < 1, f"LiteRT's {code} needs quantized operands to have scales below 1")
    if code in ("ADD", "SUB", "SQUARED_DIFFERENCE") and output.quant:
        largest = 2 * max(scales)
        least = (
            largest**2 / 2**14
            if code == "SQUARED_DIFFERENCE"
            else largest / 2 ** ADD_HEADROOM_BITS[output.dtype.itemsize]
        )
        require(
            output.quant.scale > least, f"LiteRT's {code} needs an output scale above {least:.3g} for these operands"
        )
    if code in ("PACK", "REDUCE_MAX", "REDUCE_MIN", "UNPACK"):
        require(output.quant == inputs[0].quant, f"LiteRT's {code} cannot change the quantization; leave out_quant out")
