"""RNN, GRU and LSTM, as fully connected layers and elementwise nodes for each step."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from acl_jax.core.errors import UnsupportedError, one_of, require
from acl_jax.onnx.network import Value, stack
from acl_jax.onnx.operators.control import while_loop
from acl_jax.onnx.operators.elementwise import FUNCTIONS, clamp
from acl_jax.onnx.operators.indexing import split_into
from acl_jax.onnx.operators.operator import Operator, translates
from acl_jax.onnx.operators.products import dense

_Function: TypeAlias = Callable[[Value], Value]
# From the input's share of each gate and the state, whose first part is the output, to the next state.
_Step: TypeAlias = Callable[[Sequence[Value], Sequence[Value]], list[Value]]

_LONGEST_UNROLLED = 64  # Steps. Unrolled ones can be quantized, trained and generated, but each takes time to compile.
_PARAMETERS = {"Elu": 1, "HardSigmoid": 2, "LeakyRelu": 1, "ThresholdedRelu": 1}


class _Direction:
    """One direction's weights, with those for the state apart for each gate."""

    def __init__(self, w: Value, r: Value, bias: Value | None, functions: Sequence[_Function]) -> None:
        self.w, self.functions, self.size = w, functions, r.shape[1]
        self.r = self.gates(r, 0)
        self.w_bias, self.r_bias = split_into(bias or w.like(0).broadcast_to([2 * w.shape[0]]), [w.shape[0]] * 2, 0)

    def gates(self, joined: Value, axis: int) -> list[Value]:
        return split_into(joined, [self.size] * (joined.shape[axis] // self.size), axis)

    def sums(self, shares: Sequence[Value], h: Value) -> list[Value]:
        biases = self.gates(self.r_bias, 0)
        return [share + dense(h, r, bias) for share, r, bias in zip(shares, self.r, biases, strict=False)]


@translates("RNN")
def _rnn(op: Operator, *operands: Value | None, **attributes: Any) -> tuple[Value, ...]:
    def cell(weights: _Direction, index: int) -> _Step:
        return lambda shares, state: [weights.functions[0](*weights.sums(shares, state[0]))]

    return _recur(operands, cell, 1, ["Tanh"], **attributes)


@translates("GRU")
def _gru(op: Operator, *operands: Value | None, linear_before_reset: int, **attributes: Any) -> tuple[Value, ...]:
    def cell(weights: _Direction, index: int) -> _Step:
        (gate, activate), r, bias = weights.functions, weights.r[2], weights.gates(weights.r_bias, 0)[2]

        def step(shares: Sequence[Value], state: Sequence[Value]) -> list[Value]:
            (h,) = state
            update, reset = map(gate, weights.sums(shares[:2], h))
            candidate = activate(
                shares[2] + (reset * dense(h, r, bias) if linear_before_reset else dense(reset * h, r, bias))
            )
            return [candidate + update * (h - candidate)]

        return step

    return _recur(operands, cell, 1, ["Sigmoid", "Tanh"], **attributes)


@translates("LSTM")
def _lstm(op: Operator, *operands: Value | None, input_forget: int, **attributes: Any) -> tuple[Value, ...]:
    def cell(weights: _Direction, index: int) -> _Step:
        gate, activate, squash = weights.functions
        peepholes = [part for each in operands[7:] if each for part in weights.gates(each.at(index), 0)]

        def opened(total: Value, which: int, c: Value) -> Value:
            return gate(total + peepholes[which] * c if peepholes else total)

        def step(shares: Sequence[Value], state: Sequence[Value]) -> list[Value]:
            h, c = state
            entering, leaving, forgetting, candidate = weights.sums(shares, h)
            admitted = opened(entering, 0, c)
            c = (1 - admitted if input_forget else opened(forgetting, 2, c)) * c + admitted * activate(candidate)
            return [opened(leaving, 1, c) * squash(c), c]

        return step

    return _recur(operands, cell, 2, ["Sigmoid", "Tanh", "Tanh"], **attributes)


def _recur(
    operands: Sequence[Value | None], cell: Callable[[_Direction, int], _Step], states: int, usual: list[str], *,
    direction: str, hidden_size: int = 0, layout: int = 0, clip: float = 0, activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (), activation_beta: Sequence[float] = (),
) -> tuple[Value, ...]:  # fmt: skip
    """(every step's output, and each part of the last state)."""
    x, w, r, bias, lengths, *initial = (*operands, *[None] * 4)[: 5 + states]
    assert x and w and r  # noqa: PT018
    senses = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    backwards = senses[one_of("direction", direction, senses)]
    require(
        x.ndim == w.ndim == r.ndim == 3 and x.size, f"X, W and R must have 3 axes, got {x.shape}, {w.shape}, {r.shape}"
    )
    require(w.shape[0] == len(backwards), f"{direction!r} needs weights for {len(backwards)}, got {w.shape[0]}")
    x, initial = (x.moveaxis(1, 0), [each and each.moveaxis(1, 0) for each in initial]) if layout else (x, initial)
    functions = _functions(activations or usual * 2, iter(activation_alpha), iter(activation_beta))
    if lengths and lengths.array is not None and (lengths.array == x.shape[0]).all():
        lengths = None

    runs = []
    for index, is_backwards in enumerate(backwards):
        own = [next(functions) for _ in usual]
        own[:2] = [partial(_clipped, function, clip) for function in own[:2]] if clip else own[:2]
        weights = _Direction(w.at(index), r.at(index), bias and bias.at(index), own)
        state = [each.at(index) if each else x.like(0).broadcast_to((x.shape[1], weights.size)) for each in initial]
        pairs = zip(weights.gates(weights.w, 0), weights.gates(weights.w_bias, 0), strict=True)
        runs.append(_run(cell(weights, index), [dense(x, *pair) for pair in pairs], state, lengths, is_backwards))
    outputs, *last = zip(*runs, strict=True)
    sequence = stack(outputs, 1)
    return sequence.moveaxis(2, 0) if layout else sequence, *(stack(parts, layout) for parts in last)


def _clipped(function: _Function, bound: float, x: Value) -> Value:
    return function(clamp(x, -bound, bound))


def _functions(names: Sequence[str], alphas: Iterator[float], betas: Iterator[float]) -> Iterator[_Function]:
    """Each takes the parameters that it needs from the front of the lists."""
    by_lower_case = {name.lower(): name for name in FUNCTIONS}
    for given in names:
        if (name := by_lower_case.get(given.lower())) is None:
            raise UnsupportedError(f"with the activation {given!r}")
        sources = list({"alpha": alphas, "beta": betas}.items())[: _PARAMETERS.get(name, 0)]
        parameters = {key: value for key, source in sources if (value := next(source, None)) is not None}
        yield partial(FUNCTIONS[name], **parameters)
    require(False, f"it has too few activations, {list(names)}")


def _run(step: _Step, shares: list[Value], state: list[Value], lengths: Value | None, backwards: bool) -> list[Value]:
    """The outputs [steps, batch, size], then the last state. Past its length a sample keeps its state, and gives 0."""
    net, count = shares[0].net, shares[0].shape[0]
    ends = lengths and lengths.astype(np.int32).reshape(-1, 1)

    def advance(time: int | Value, now: Sequence[Value], before: Sequence[Value]) -> tuple[Value, list[Value]]:
        after = step(now, before)
        if ends is None:
            return after[0], after
        is_inside = ends > time
        return is_inside.where(after[0], 0), [is_inside.where(*pair) for pair in zip(after, before, strict=True)]

    if count <= _LONGEST_UNROLLED:
        outputs = {}
        for time in range(count)[:: -1 if backwards else 1]:
            outputs[time], state = advance(time, [share.at(time) for share in shares], state)
        return [stack([outputs[time] for time in range(count)]), *state]

    def turn(done: Value, sequence: Value, *before: Value) -> list[Value]:
        time = count - 1 - done if backwards else done
        output, after = advance(time, [share.apply("gather", time, axis=0) for share in shares], before)
        start = time.reshape(1) * [1, 0, 0]
        return [done + 1, sequence.apply("dynamic_update_slice", output.reshape(1, *output.shape), start), *after]

    empty = state[0].like(0).broadcast_to((count, *state[0].shape))
    return while_loop([net.constant(np.int32(0)), empty, *state], lambda done, *_: done < count, turn)[1:]
