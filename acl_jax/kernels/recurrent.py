"""LSTMs and plain RNNs as a scan over time, in floats, with int8 matrices, and in integers.

Weights come by role. Matrices are [gates, rows, columns], and the others [gates, cells].
"""

from collections.abc import Callable, Mapping
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.primitives import wide
from acl_jax.core.recurrence import CELL, FAR, FORGET, OUTPUT, IntegerLstm, Ratio, Recurrence, Rescaling
from acl_jax.kernels.dynamic_range import quantize_rows
from acl_jax.quant import elementary, fixed_point, gates, interpolation
from acl_jax.quant.table import look_up
from acl_jax.quant.words import from_words

Arrays = Mapping[str, jax.Array]
State = tuple[jax.Array, ...]  # h, and an LSTM's c.


def recur(layer: Recurrence, operands: Arrays) -> tuple[jax.Array, ...]:
    """The outputs of all the steps, and then the last state. `operands` has x, h, perhaps c and aux, and weights."""
    x, before = operands["x"], [operands[role] for role in ("h", "c") if role in operands]
    swaps = x.ndim == 3 and not layer.time_major

    def by_step(sequence: jax.Array) -> jax.Array:
        return (sequence.swapaxes(0, 1) if swaps else sequence).reshape(layer.steps, layer.streams, -1)

    cell = _IntegerCell(layer, layer.integer, operands) if layer.integer else _FloatCell(layer, operands)
    driven = cell.drive({role: by_step(operands[role]) for role in ("x", "aux") if role in operands})

    def step(state: State, drive: jax.Array) -> tuple[State, jax.Array]:
        state = cell.step(drive, *state)
        return state, state[0]

    through = partial(lax.scan, step, xs=driven, reverse=layer.reverse)
    state = tuple(part.reshape(layer.streams, -1) for part in before)
    if layer.repeats > 1:
        state = lax.fori_loop(1, layer.repeats, lambda _, state: through(state)[0], state)
    state, y = through(state)
    y = (y.swapaxes(0, 1) if swaps else y).reshape(*x.shape[:-1], -1)
    return y, *(part.reshape(like.shape) for part, like in zip(state, before, strict=True))


def product(x: jax.Array, w: jax.Array) -> jax.Array:
    """[..., gates, rows], in the type of x."""
    return jnp.einsum("...k,grk->...gr", x, w.astype(x.dtype), precision=lax.Precision.HIGHEST)


def hybrid_product(x: jax.Array, w: jax.Array, scales: tuple[float, ...], *, asymmetric: bool) -> jax.Array:
    """Of floats and int8 weights, which have a scale for each gate."""
    steps, scale = quantize_rows(x, asymmetric=asymmetric)
    return product(steps.astype(np.int32), w).astype(np.float32) * (scale * np.array(scales, np.float32))[..., None]


def rescale(x: jax.Array, *ratios: Ratio) -> jax.Array:
    """x times one ratio, or x [..., gates, cells] times one for each gate."""
    multipliers, shifts, _ = np.array(ratios).T[..., None] if len(ratios) > 1 else ratios[0]
    return fixed_point.scale(x, multipliers, shifts, twice=ratios[0].twice).clip(-FAR, FAR)


def saturate(x: jax.Array, dtype: np.dtype | type = np.int16) -> jax.Array:
    return x.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)


def _clip(x: jax.Array, limit: float) -> jax.Array:
    return x.clip(-limit, limit) if limit else x


def _own_peephole(gate: int) -> int:
    """The cell gate has none."""
    return gate if gate == OUTPUT else gate + 1


class _FloatCell:
    def __init__(self, layer: Recurrence, weights: Arrays) -> None:
        self.layer, self.weights, self.scales = layer, weights, dict(layer.scales)

    def drive(self, sequences: Arrays) -> jax.Array:
        """What the inputs add to the gates, which does not depend on the state."""
        total = self._product(sequences["x"], "w")
        if "norm" not in self.weights:
            total += self.weights["bias"]
        return total + self._product(sequences["aux"], "aux_w") if "aux" in sequences else total

    def step(self, drive: jax.Array, h: jax.Array, *cell: jax.Array) -> State:
        layer, weights = self.layer, self.weights
        sums = drive + (weights["r"] * h[:, None] if layer.is_diagonal else self._product(h, "r"))
        if not cell:
            return (layer.activation(sums[:, 0]),)
        (c,) = cell
        forget = jax.nn.sigmoid(self._gate(sums, FORGET, c))
        admit = jax.nn.sigmoid(self._gate(sums, FORGET - 1, c)) if layer.gates == 4 else 1 - forget
        c = _clip(forget * c + admit * layer.activation(self._gate(sums, CELL, c)), layer.cell_clip)
        h = jax.nn.sigmoid(self._gate(sums, OUTPUT, c)) * layer.activation(c)
        if "projection" in weights:
            h = _clip(self._product(h, "projection")[:, 0] + weights.get("projection_bias", 0), layer.projection_clip)
        return h, c

    def _product(self, x: jax.Array, role: str) -> jax.Array:
        if role in self.scales:
            return hybrid_product(x, self.weights[role], self.scales[role], asymmetric=self.layer.asymmetric)
        return product(x, self.weights[role])

    def _gate(self, sums: jax.Array, gate: int, c: jax.Array) -> jax.Array:
        weights, total = self.weights, sums[:, gate]
        if "peephole" in weights and gate != CELL:
            total += weights["peephole"][_own_peephole(gate)] * c
        if "norm" in weights:
            centred = total - total.mean(-1, keepdims=True)
            spread = (centred * centred).mean(-1, keepdims=True) + 1e-8
            total = centred * lax.rsqrt(spread) * weights["norm"][gate] + weights["bias"][gate]
        return total


class _IntegerCell:
    """An int16 layer's bias is int64, as words."""

    def __init__(self, layer: Recurrence, integer: IntegerLstm, weights: Arrays) -> None:
        self.layer, self.integer, self.weights = layer, integer, weights

    def drive(self, sequences: Arrays) -> jax.Array:
        bias = None if self.integer.norm else self.weights["bias"]
        return saturate(self._product(sequences["x"], "w", self.integer.x, bias))

    def step(self, drive: jax.Array, h: jax.Array, c: jax.Array) -> State:
        layer, integer, c = self.layer, self.integer, c.astype(np.int32)
        recurrent = self._product(h, "r", integer.h, None)
        sums = saturate(drive + (saturate(recurrent) if integer.as_micro else recurrent))
        logistic, tanh = (partial(squash, as_micro=integer.as_micro) for squash in (logistic_16, tanh_16))

        forget = logistic(self._gate(sums, FORGET, c))
        admit = logistic(self._gate(sums, FORGET - 1, c)) if layer.gates == 4 else gates.ONE - forget
        added = saturate(rescale(admit * tanh(self._gate(sums, CELL, c), 3), integer.added))
        c = _clip(saturate(rescale(forget * c, integer.kept) + added), integer.cell_clip)
        hidden = logistic(self._gate(sums, OUTPUT, c)) * tanh(c, integer.cell_bits)
        h = saturate(rescale(hidden, integer.hidden) + integer.hidden_zero_point, layer.dtype)
        if integer.projection:
            steps = self._product(h, "projection", integer.projection, self.weights.get("projection_bias"))
            h = _clip(saturate(steps[:, 0] + integer.h.zero_point, layer.dtype), integer.projection_clip)
        return h.astype(layer.dtype), c.astype(np.int16)

    def _product(self, x: jax.Array, role: str, rescaling: Rescaling, bias: jax.Array | None) -> jax.Array:
        steps, w = x.astype(np.int32) - rescaling.zero_point, self.weights[role]
        if self.layer.dtype == np.int8:
            return rescale(product(steps, w) + (0 if bias is None else bias), *rescaling.ratios)
        multipliers, shifts, _ = np.array(rescaling.ratios, np.int64).T[..., None]
        bits = (31 - shifts).clip(1, 62)

        @wide
        def scaled(high: jax.Array, low: jax.Array, words: jax.Array) -> jax.Array:
            total = (high.astype(np.int64) << 8) + low + from_words(words)
            return ((total * multipliers + (1 << bits - 1)) >> bits).clip(-FAR, FAR).astype(np.int32)

        words = jnp.zeros(2, np.int32) if bias is None else bias
        return scaled(product(steps >> 8, w), product(steps & 255, w), words)

    def _gate(self, sums: jax.Array, gate: int, c: jax.Array) -> jax.Array:
        integer, weights, total = self.integer, self.weights, sums[:, gate]
        if integer.peephole and gate != CELL:
            own = _own_peephole(gate)
            total = saturate(total + rescale(weights["peephole"][own] * c, integer.peephole[own]))
        if integer.norm:
            scaled = _normalize(total, integer.least_variance[gate]) * weights["norm"][gate] + weights["bias"][gate]
            total = saturate(rescale(fixed_point.rounding_shift(scaled, 10), integer.norm[gate]))
        return total


def _normalize(x: jax.Array, least_variance: int) -> jax.Array:
    """With 10 fraction bits. As in LiteRT, the variance is a little low unless the length is a power of two."""
    length = x.shape[-1]

    @wide
    def moments(x: jax.Array) -> jax.Array:
        values = x.astype(np.int64)
        mean = lax.div(values.sum(-1) << 10, np.int64(length))
        return jnp.stack([mean, ((values * values).sum(-1) * (2**20 // length) - mean * mean) >> 20]).astype(np.int32)

    mean, variance = moments(x)[..., None]
    return fixed_point.scale(
        (x << 10) - mean, *elementary.inverse_sqrt(jnp.where(variance < 1, least_variance, variance))
    )


def logistic_16(x: jax.Array, *, as_micro: bool = False) -> jax.Array:
    """With 15 fraction bits, of int16 values with 12."""
    table = _table(interpolation.logistic16, 3, 0) if as_micro else _table(gates.logistic)
    return look_up(table, x + 2**15).astype(np.int32)


def tanh_16(x: jax.Array, integer_bits: int, *, as_micro: bool = False) -> jax.Array:
    scaling = 3 << max(integer_bits - 3, 0), max(3 - integer_bits, 0)
    table = _table(interpolation.tanh16, *scaling) if as_micro else _table(gates.tanh, integer_bits)
    return look_up(table, x + 2**15).astype(np.int32)


@cache
def _table(function: Callable[..., np.ndarray], *arguments: int) -> np.ndarray:
    return function(np.arange(-(2**15), 2**15, dtype=np.int32), *arguments).astype(np.int16)


def basic_cell(gate_sums: jax.Array, c: jax.Array) -> tuple[jax.Array, jax.Array]:
    """(h, c) from the sums [streams, 4 * cells] of the input, cell, forget and output gates, in that order.

    Integer sums have 12 fraction bits and c has 11, and h is uint8 with a scale of 1/128 about 128.
    """
    admit, candidate, forget, output = jnp.split(gate_sums, 4, axis=-1)
    if c.dtype == np.float32:
        c = jax.nn.sigmoid(admit) * jnp.tanh(candidate) + jax.nn.sigmoid(forget) * c
        return jax.nn.sigmoid(output) * jnp.tanh(c), c
    added = fixed_point.rounding_shift((logistic_16(admit) * tanh_16(candidate, 3) + 2**14) >> 15, 4)
    c = saturate(added + ((logistic_16(forget) * c + 2**14) >> 15))
    h = fixed_point.rounding_shift((logistic_16(output) * tanh_16(saturate(2 * c), 3) + 2**14) >> 15, 8)
    return (saturate(h, np.int8) + 128).astype(np.uint8), c.astype(np.int16)
