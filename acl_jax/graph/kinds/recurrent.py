"""LSTMs and plain RNNs. Their state is explicit: an operand, whose next value is one more output."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.codegen.isa import ISAS
from acl_jax.codegen.kernels.recurrent import Recur
from acl_jax.core.activation import ActivationLike, as_activation
from acl_jax.core.errors import ValidationError, flag, is_sequence, require
from acl_jax.core.quantization import Quantization
from acl_jax.core.recurrence import IntegerLstm, Recurrence
from acl_jax.core.tensor import Array
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import finite, require_type, single_quant
from acl_jax.graph.opdef import Computation, Context, op
from acl_jax.kernels import recurrent
from acl_jax.quant import fixed_point
from acl_jax.quant.lstm_ratios import GATE_SCALE, integer_lstm, ratio
from acl_jax.quant.words import to_words

_LSTM_ROLES = ("x", "h", "c", "w", "r", "bias", "peephole", "norm", "projection", "projection_bias")
_ACTIVATIONS = ("x", "aux", "h", "c")  # The roles that are not weights.
_MOST_NORMALIZED = 2**15  # Cells of an integer layer, whose sum must fit in int32.


@dataclass(frozen=True)
class Pass:
    """One direction of a node."""

    layer: Recurrence
    positions: Mapping[str, int]  # Of its operands among the node's, by role.

    @property
    def state(self) -> list[str]:
        return [role for role in ("h", "c") if role in self.positions]


@dataclass(frozen=True)
class RecurrentComputation(Computation):
    """Its outputs are each pass's y, or one that has them side by side, and then each pass's state."""

    passes: tuple[Pass, ...] = ()


@op(several_outputs=True, takes_out_quant=True)
def lstm(
    context: Context,
    x: TensorInfo,
    h: TensorInfo,
    c: TensorInfo,
    w: TensorInfo,
    r: TensorInfo,
    bias: TensorInfo,
    peephole: TensorInfo | None = None,
    norm: TensorInfo | None = None,
    projection: TensorInfo | None = None,
    projection_bias: TensorInfo | None = None,
    *,
    activation: ActivationLike = "tanh",
    cell_clip: float = 0,
    projection_clip: float = 0,
    time_major: bool = False,
    reverse: bool = False,
    asymmetric: bool = False,
    gate_scales: Sequence[float] | None = None,
    hidden_quant: Quantization | None = None,
) -> Computation:
    """From x [B, T, F], or one step [B, F], and the state h [B, O] and c [B, C], to y [B, T, O] and the last h and c.

    Weights have the input, forget, cell and output gates along axis 0: w [4, C, F], r [4, C, O] or a diagonal [4, C],
    bias and a layer norm's factors [4, C], and peephole [3, C], which skips the cell gate. Without the first, the input
    gate is 1 less the forget gate. O is C unless there is a projection [O, C]. A clip of 0 is none.

    A float layer with int8 matrices quantizes what it multiplies, about zero or `asymmetric`ally. An int8 or int16
    layer has an int16 c, and its activation is always tanh. `gate_scales` are those of the sums that go into its norm,
    and `hidden_quant` is that of the values before the projection.
    """
    operands = x, h, c, w, r, bias, peephole, norm, projection, projection_bias
    positions = {role: at for at, role in enumerate(_LSTM_ROLES) if operands[at]}
    layer = _describe(
        context, {role: operands[at] for role, at in positions.items()}, activation=activation, cell_clip=cell_clip,
        projection_clip=projection_clip, time_major=time_major, reverse=reverse, asymmetric=asymmetric,
        gate_scales=gate_scales, hidden_quant=hidden_quant,
    )  # fmt: skip
    return _computation(context, operands, [Pass(layer, positions)])


@op(several_outputs=True)
def rnn(
    context: Context,
    x: TensorInfo,
    h: TensorInfo,
    w: TensorInfo,
    r: TensorInfo,
    bias: TensorInfo,
    *,
    activation: ActivationLike = "tanh",
    time_major: bool = False,
    reverse: bool = False,
    asymmetric: bool = False,
) -> Computation:
    """y and the last h, where each step is h = activation(x @ w.T + h @ r.T + bias). Shapes are as for `lstm`."""
    operands = {"x": x, "h": h, "w": w, "r": r, "bias": bias}
    layer = _describe(
        context, operands, activation=activation, time_major=time_major, reverse=reverse, asymmetric=asymmetric
    )
    return _computation(context, [*operands.values()], [Pass(layer, {role: at for at, role in enumerate(operands)})])


@op(several_outputs=True, internal=True)
def bidirectional(
    context: Context,
    *operands: TensorInfo,
    forward: Mapping[str, int],
    backward: Mapping[str, int],
    merge: bool,
    **options: Any,
) -> Computation:
    """An `lstm` or an `rnn` in each direction, given as the positions of its operands, which come before any weights.

    Each may have a second sequence `aux`, with weights `aux_w`. With `merge`, their outputs are side by side in one.
    """
    passes = [
        Pass(_describe(context, {role: operands[at] for role, at in side.items()}, reverse=reverse, **options), side)
        for side, reverse in ((forward, False), (backward, True))
    ]
    first, second = (operands[side["x"]].shape for side in (forward, backward))
    require(first[:-1] == second[:-1], f"both directions must have the same steps, got shapes {first} and {second}")
    return _computation(context, operands, passes, merge=merge)


def _computation(
    context: Context, operands: Sequence[TensorInfo | None], passes: Sequence[Pass], *, merge: bool = False
) -> RecurrentComputation:
    infos = {at: info for at, info in enumerate(operands) if info}
    activations = 1 + max(at for each in passes for role, at in each.positions.items() if role in _ACTIVATIONS)
    isa = ISAS.get(str(context.target.isa)) if context.target else None
    kernels = [Recur(isa, each.layer) if isa else None for each in passes]

    def pack(*weights: Any) -> tuple[Array, ...]:
        packed = []
        for each, kernel in zip(passes, kernels, strict=True):
            for role, shape in each.layer.weights:
                array = weights[each.positions[role] - activations].reshape(shape)
                if role == "bias" and each.layer.dtype == np.int16:
                    array = to_words(array)
                packed.append(kernel.pack(role, array) if kernel else array)
        return tuple(packed)

    def run(*arrays: Any) -> tuple[jax.Array, ...]:
        packed, results = map(jnp.asarray, arrays[-1]), []
        for each, kernel in zip(passes, kernels, strict=True):
            values = {role: arrays[at] for role, at in each.positions.items() if at < activations}
            for role, _ in each.layer.weights:
                values[role] = kernel.unpack(role, next(packed)) if kernel else next(packed)
            results.append(recurrent.recur(each.layer, values))
        sequences = [result[0] for result in results]
        return *([jnp.concatenate(sequences, -1)] if merge else sequences), *(x for own in results for x in own[1:])

    x, h = infos[0], infos[passes[0].positions["h"]]
    widths = [each.layer.outputs for each in passes]
    outputs = [
        context.output(replace(h, layout=None), (*x.shape[:-1], n)) for n in ([sum(widths)] if merge else widths)
    ]
    outputs += [Context().output(infos[each.positions[role]]) for each in passes for role in each.state]
    per_step = sum(math.prod(each.layer.shape(role)) for each in passes for role in each.layer.matrices)
    return RecurrentComputation(
        tuple(outputs),
        run,
        pack,
        activations,
        multiply_accumulates=math.prod(x.shape[:-1]) * per_step,
        passes=(*passes,),
    )


def _describe(
    context: Context, operands: Mapping[str, Any], *, activation: ActivationLike, time_major: bool, reverse: bool,
    asymmetric: bool, cell_clip: float = 0, projection_clip: float = 0, gate_scales: Sequence[float] | None = None,
    hidden_quant: Quantization | None = None, repeats: int = 1,
) -> Recurrence:  # fmt: skip
    x, is_lstm = operands["x"], "c" in operands
    require(x.ndim in (2, 3) and x.size, f"x must have 2 or 3 axes that are not empty, got shape {x.shape}")
    time_major = flag("time_major", time_major) and x.ndim == 3
    streams, steps = x.shape[1::-1] if time_major else (*x.shape[:-1], 1)[:2]
    shapes = _weight_shapes(operands, streams)
    (gates, cells, _), outputs = shapes["w"], shapes["projection" if "projection" in shapes else "w"][1]
    for role, width in [("h", outputs), ("c", cells)][: 1 + is_lstm]:
        size, shape = streams * width, operands[role].shape
        require(operands[role].size == size, f"{role} must have {streams} rows of {width} values, got shape {shape}")
    clips = finite("cell_clip", cell_clip), finite("projection_clip", projection_clip)
    require(min(clips) >= 0, f"a clip must be at least 0, got {min(clips)}")

    layer = Recurrence(
        x.dtype, streams, steps, time_major, flag("reverse", reverse), gates, cells, outputs, tuple(shapes.items()),
        as_activation(activation), *clips, scales=(), asymmetric=flag("asymmetric", asymmetric), integer=None,
        repeats=repeats,
    )  # fmt: skip
    require_type("x", x, (np.float32, np.int8, np.int16) if is_lstm else (np.float32,))
    if x.dtype != np.float32:
        return replace(layer, integer=_integer(context, layer, operands, gate_scales, hidden_quant))
    require_type("w", operands["w"], (np.float32, np.int8))
    for role, info in operands.items():
        require_type(role, info, (operands["w"].dtype if role in layer.matrices else np.float32,))
    hybrid = layer.matrices if operands["w"].dtype == np.int8 else ()
    scales = (np.broadcast_to(_gate_quant(role, operands[role]).scales, shapes[role][0]).tolist() for role in hybrid)
    return replace(layer, scales=tuple(zip(hybrid, map(tuple, scales), strict=True)))


def _weight_shapes(operands: Mapping[str, TensorInfo], streams: int) -> dict[str, tuple[int, ...]]:
    """Checked, and with an axis of gates in front even where there is one."""
    x, w, projection, is_lstm = operands["x"], operands["w"], operands.get("projection"), "c" in operands
    is_stack = w.ndim == 3 and w.shape[0] in (3, 4) if is_lstm else w.ndim == 2
    require(is_stack and w.size, f"w must be [{'3 or 4 gates, ' * is_lstm}cells, features], got shape {w.shape}")
    rows, cells = w.shape[:-1], w.shape[-2]
    outputs = projection.shape[0] if projection and projection.ndim and projection.size else cells
    require(projection or "projection_bias" not in operands, "a projection_bias needs a projection")
    expected: dict[str, list[tuple[int, ...]]] = {
        "w": [(*rows, x.shape[-1])],
        "r": [(*rows, outputs), *[rows] * (is_lstm and outputs == cells and x.dtype == np.float32)],
        "bias": [rows],
        "peephole": [(rows[0] - 1, cells), *[(rows[0] - 1, streams, cells)] * (x.dtype == np.int8)],
        "norm": [rows],
        "projection": [(outputs, cells)],
        "projection_bias": [(outputs,)],
    }
    if aux := operands.get("aux"):
        require(aux.size and aux.shape[:-1] == x.shape[:-1], f"aux must have the steps of x, got shape {aux.shape}")
        expected["aux_w"] = [(*rows, aux.shape[-1])]
    require(aux or "aux_w" not in operands, "aux_w needs an aux")
    shapes = {role: operands[role].shape for role in expected if role in operands}
    for role, shape in shapes.items():
        require(shape in expected[role], f"{role} must have shape {expected[role][0]}, got {shape}")
    return {role: shape if is_lstm and "projection" not in role else (1, *shape) for role, shape in shapes.items()}


def _integer(
    context: Context, layer: Recurrence, operands: Mapping[str, TensorInfo], gate_scales: Sequence[float] | None,
    hidden_quant: Quantization | None,
) -> IntegerLstm:  # fmt: skip
    quants = {}
    for role, info in operands.items():
        if "bias" in role:
            require_type(role, info, (np.int32, np.int64) if layer.dtype == np.int16 else (np.int32,))
        else:
            require_type(
                role, info, (layer.dtype if role in "xh" else np.int8 if role in layer.matrices else np.int16,)
            )
            quants[role] = single_quant(role, info) if role in _ACTIVATIONS else _gate_quant(role, info)
    require(isinstance(hidden_quant, Quantization | None), f"hidden_quant must be a Quantization, got {hidden_quant!r}")
    for role, quant in (("hidden", hidden_quant), ("y", context.out_quant)):
        quants[role] = single_quant(role, TensorInfo((), layer.dtype, quant=quant or quants["h"]))
    if layer.dtype == np.int16:
        require(not (quants["x"].zero_point or quants["h"].zero_point), "an int16 x and h must have zero points of 0")
    if "norm" in operands:
        require(is_sequence(gate_scales, layer.gates), f"a norm needs {layer.gates} gate_scales, got {gate_scales!r}")
        require(layer.cells <= _MOST_NORMALIZED, f"a norm can have at most {_MOST_NORMALIZED} cells, got {layer.cells}")
    scales = (
        Quantization(gate_scales, axis=0).scale if gate_scales and "norm" in operands else [GATE_SCALE] * layer.gates
    )
    return integer_lstm(quants, layer.dtype, scales, (layer.cell_clip, layer.projection_clip), context.rounding)


def _gate_quant(role: str, info: TensorInfo) -> Quantization:
    """As in LiteRT, the weights' zero point is taken to be 0."""
    quant, has_gates = info.quant, info.ndim == 3 or role in ("peephole", "norm")
    if quant is None or not (quant.axis is None or (has_gates and quant.axis % info.ndim == 0)):
        raise ValidationError(
            f"{role} is {info.dtype}, so it needs one scale{' for each gate' * has_gates}; got {quant}"
        )
    return quant


@op(several_outputs=True, internal=True)
def basic_lstm(
    context: Context, x: TensorInfo, h: TensorInfo, c: TensorInfo, w: TensorInfo, bias: TensorInfo, *,
    bias_scale: float, updates: Sequence[int],
) -> Computation:  # fmt: skip
    """One step with one matrix w [4 * C, F + C], to h, c, x and h side by side, and the gates' sums.

    Copies of the outputs that `updates` lists follow. In uint8 all the scales are fixed, but for that of the bias.
    """
    require_type("x", x, (np.float32, np.uint8))
    require(x.ndim == h.ndim == 2 and x.size and h.size, f"x and h must be matrices, got {x.shape} and {h.shape}")
    (streams, features), cells, is_integer = x.shape, h.shape[1], x.dtype == np.uint8
    for name, info, shape, dtype in (
        ("h", h, (streams, cells), np.uint8),
        ("c", c, (streams, cells), np.int16),
        ("w", w, (4 * cells, features + cells), np.uint8),
        ("bias", bias, (4 * cells,), np.int32),
    ):
        require_type(name, info, (dtype if is_integer else np.float32,))
        require(info.shape == shape, f"{name} must have shape {shape}, got {info.shape}")
    if is_integer:
        single_quant("w", w)
        cell_scale = single_quant("c", c).scale
        require(abs(math.log2(cell_scale) + 11) < 1e-3, f"the scale of c must be 2**-11, got {cell_scale}")
        require(finite("the scale of the bias", bias_scale) > 0, f"the bias needs a positive scale, got {bias_scale}")

    def run(x: jax.Array, h: jax.Array, c: jax.Array, weights: jax.Array, bias: jax.Array) -> tuple[jax.Array, ...]:
        both = jnp.concatenate([x, h], -1)
        if is_integer:
            sums = recurrent.product(both.astype(np.int32) - 128, weights[None].astype(np.int32) - w.zero_point) + bias
            # LiteRT has only its optimized product for this, which rounds twice with all ties up.
            multiplier, shift, _ = ratio(bias_scale / GATE_SCALE, context.rounding)
            sums = recurrent.saturate(fixed_point.scale(sums, multiplier, shift, negatives_matter=False))
        else:
            sums = recurrent.product(both, weights[None]) + bias
        results = *recurrent.basic_cell(sums[:, 0], c), both, sums[:, 0].astype(c.dtype)
        return *results, *(results[at] for at in updates)

    plain = Context()
    outputs = (
        context.output(h),
        plain.output(c),
        plain.output(x, (streams, w.shape[1])),
        plain.output(c, (streams, 4 * cells)),
    )
    return Computation((*outputs, *(outputs[at] for at in updates)), run, multiply_accumulates=streams * w.size)
