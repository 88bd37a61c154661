"""An integer LSTM's multipliers, worked out from its tensors' scales in the precision that each runtime uses.

LiteRT and TFLite Micro have kernels of their own, which differ in their last bits. A layer that only one of the two can
run gets that one's under every rounding.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from acl_jax.core.errors import require
from acl_jax.core.quantization import Quantization
from acl_jax.core.recurrence import CELL, IntegerLstm, Ratio, Rescaling
from acl_jax.quant.fixed_point import INT32_MAX, split_multiplier
from acl_jax.quant.rounding import Rounding

GATE_SCALE, SQUASHED_SCALE = 2.0**-12, 2.0**-15  # Of a gate, before and after its activation.
_LITERT_CELL_BITS = range(7)


def ratio(real: float, rounding: Rounding) -> Ratio:
    multiplier, shift = split_multiplier(min(float(real), 2.0**30))
    return Ratio(int(multiplier), int(shift), rounding.twice)


def integer_lstm(
    quants: Mapping[str, Quantization], dtype: np.dtype, gate_scales: Sequence[float], clips: tuple[float, float],
    rounding: Rounding,
) -> IntegerLstm:  # fmt: skip
    """`quants` has those of x, h, c, the hidden values, the output y and the weights, by role."""
    exponent = math.log2(quants["c"].scale)
    cell_bits = 15 + round(exponent)
    suits_litert = dtype == np.int8 and cell_bits in _LITERT_CELL_BITS and abs(exponent - round(exponent)) < 1e-3
    suits_micro = quants.keys().isdisjoint(("peephole", "norm", "projection"))
    require(suits_micro or dtype == np.int8, "an int16 LSTM can have no peephole, norm or projection")
    require(
        suits_litert or (suits_micro and -15 <= cell_bits <= 15),
        f"the scale of c must be a power of two from 2**-15 to 2**-9, got {quants['c'].scale}",
    )
    with np.errstate(all="ignore"):
        if suits_micro and (rounding.name == "tflite_micro" or not suits_litert):
            return _as_micro(quants, dtype, len(gate_scales), cell_bits, clips[0], rounding)
        return _as_litert(quants, np.array(gate_scales, np.float32), cell_bits, clips, rounding)


def _as_litert(
    quants: Mapping[str, Quantization], gate_scales: np.ndarray, cell_bits: int, clips: tuple[float, float],
    rounding: Rounding,
) -> IntegerLstm:  # fmt: skip
    def ratios(reals: np.ndarray) -> tuple[Ratio, ...]:
        return tuple(ratio(real, rounding) for real in np.ravel(reals).astype(np.float32).tolist())

    def clip(limit: float, scale: np.ndarray, most: int) -> int:
        return int(min(np.float32(limit) / scale, most))

    scales = {role: quant.scales for role, quant in quants.items()}
    peephole, norm, projection, hidden_zero_point = np.empty(0), np.empty(0), None, quants["hidden"].zero_point
    if "peephole" in scales:
        peephole = 2.0 ** (cell_bits - 15) * scales["peephole"].astype(np.float64) / np.delete(gate_scales, CELL)
    if "norm" in scales:
        norm = np.broadcast_to(scales["norm"], gate_scales.shape)
    if "projection" in scales:
        hidden_zero_point = -hidden_zero_point  # LiteRT stores the hidden values about the negated zero point.
        projection = Rescaling(hidden_zero_point, ratios(scales["projection"] * scales["hidden"] / scales["h"]))
    return IntegerLstm(
        x=Rescaling(quants["x"].zero_point, ratios(scales["w"] * scales["x"] / gate_scales)),
        h=Rescaling(quants["h"].zero_point, ratios(scales["r"] * scales["h"] / gate_scales)),
        projection=projection,
        peephole=ratios(peephole),
        norm=ratios(norm / GATE_SCALE),
        least_variance=tuple(int(np.clip(np.float32(10_000) * scale, 1, 2**30)) for scale in norm),
        # The multiplier is as good as 1 for a product of two int16 values, so only the shift rounds.
        kept=Ratio(INT32_MAX, -15, True),
        added=Ratio(INT32_MAX, -15 - cell_bits, True),
        hidden=ratios(SQUASHED_SCALE**2 / scales["hidden"].astype(np.float64))[0],
        hidden_zero_point=hidden_zero_point,
        cell_bits=cell_bits,
        cell_clip=clip(clips[0], scales["c"], 2**15 - 1),
        projection_clip=clip(clips[1], scales["y"], 2**7 - 1),
        as_micro=False,
    )


def _as_micro(
    quants: Mapping[str, Quantization], dtype: np.dtype, gates: int, cell_bits: int, clip: float, rounding: Rounding
) -> IntegerLstm:
    def rescaling(values: Quantization, weights: Quantization) -> Rescaling:
        reals = np.broadcast_to(weights.scales, gates).astype(np.float64) * values.scale / GATE_SCALE
        ratios = (ratio(real, rounding) for real in reals)
        return Rescaling(values.zero_point, tuple(map(_for_64_bits, ratios) if dtype == np.int16 else ratios))

    h, cell_scale = quants["h"], quants["c"].scale
    return IntegerLstm(
        x=rescaling(quants["x"], quants["w"]),
        h=rescaling(h, quants["r"]),
        projection=None,
        peephole=(),
        norm=(),
        least_variance=(),
        kept=ratio(SQUASHED_SCALE, rounding),
        added=ratio(SQUASHED_SCALE**2 / cell_scale, rounding),
        hidden=ratio(SQUASHED_SCALE**2 / h.scale, rounding),
        hidden_zero_point=h.zero_point,
        cell_bits=cell_bits,
        cell_clip=int(min(clip / cell_scale, 2**15 - 1)),
        projection_clip=0,
        as_micro=True,
    )


def _for_64_bits(exact: Ratio) -> Ratio:
    """A 64-bit sum is multiplied by the upper 16 bits of the multiplier, and rounded once."""
    return Ratio(min((exact.multiplier + 2**15) >> 16, 2**15 - 1), exact.shift + 16, False)
