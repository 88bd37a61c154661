"""Recurrent layers, described in plain numbers for both their JAX definitions and their generated kernels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from acl_jax.core.activation import Activation

# An LSTM's gates are input, forget, cell and output. The first may be left out, so they are counted from the end.
FORGET, CELL, OUTPUT = -3, -2, -1
FAR = 2**17  # A rescaled sum stops here: whatever is added to it next, the result is still beyond 16 bits.


class Ratio(NamedTuple):
    """multiplier * 2**(shift - 31). A product with it is rounded `twice` or once, as in `fixed_point.scale`."""

    multiplier: int
    shift: int
    twice: bool


class Rescaling(NamedTuple):
    """From products of stored values, less their zero point, to steps of another scale: a ratio for each gate."""

    zero_point: int
    ratios: tuple[Ratio, ...]


@dataclass(frozen=True)
class IntegerLstm:
    """A gate is int16, with 12 fraction bits before its activation and 15 after it. A clip of 0 is none."""

    x: Rescaling
    h: Rescaling
    projection: Rescaling | None
    peephole: tuple[Ratio, ...]  # For each gate but the cell's.
    norm: tuple[Ratio, ...]
    least_variance: tuple[int, ...]
    kept: Ratio  # Of the forget gate times the cell state.
    added: Ratio  # Of the input gate times the cell gate.
    hidden: Ratio  # Of the output gate times the cell state's tanh.
    hidden_zero_point: int
    cell_bits: int  # The integer bits of the cell state.
    cell_clip: int
    projection_clip: int
    as_micro: bool  # TFLite Micro interpolates its activations, and saturates both products before it adds them.


@dataclass(frozen=True)
class Recurrence:
    """A pass of an LSTM or, with one gate, of a plain RNN, over `streams` sequences of `steps` steps."""

    dtype: np.dtype  # Of x and h.
    streams: int
    steps: int
    time_major: bool
    reverse: bool
    gates: int
    cells: int
    outputs: int
    weights: tuple[tuple[str, tuple[int, ...]], ...]  # Those that it has, by role, with their shapes.
    activation: Activation
    cell_clip: float
    projection_clip: float
    # Only of a float layer with int8 matrices, which quantizes what it multiplies. By role, a scale for each gate.
    scales: tuple[tuple[str, tuple[float, ...]], ...]
    asymmetric: bool
    integer: IntegerLstm | None
    repeats: int = 1  # How often it goes through the sequence. The last time gives the outputs.

    def shape(self, role: str) -> tuple[int, ...]:
        """That of the weights in a role; empty if there are none."""
        return dict(self.weights).get(role, ())

    @property
    def is_diagonal(self) -> bool:
        """Whether each cell sees only its own last output."""
        return len(self.shape("r")) == 2

    @property
    def matrices(self) -> tuple[str, ...]:
        """The roles of the weights that are [gates, rows, columns]."""
        return tuple(role for role in ("w", "aux_w", "r", "projection") if len(self.shape(role)) == 3)


@dataclass(frozen=True)
class Svdf:
    """Each of `units * rank` filters keeps its last `memory` features, and each unit sums `rank` filters over time."""

    dtype: np.dtype  # Of x and the output.
    state_dtype: np.dtype
    streams: int
    inputs: int
    units: int
    rank: int
    memory: int
    activation: Activation
    scale: float | None = None  # Of int8 feature weights in a float layer.
    asymmetric: bool = False
    features: Rescaling | None = None
    time: Rescaling | None = None
    zero_point: int = 0  # Of the output.

    @property
    def filters(self) -> int:
        return self.units * self.rank
