"""Random files of the recurrent operators, and their streams here, in LiteRT and in TFLite Micro."""

import zlib
from copy import copy, deepcopy
from dataclasses import dataclass, replace

import jax
import numpy as np

from tests.support.litert import LiteRT
from tests.support.operator_draws import Draw
from tests.support.operator_files import SAMPLES, Case, File, Operand, constant, result, variable

RELU, TANH = 1, 4


@dataclass(frozen=True, eq=False)
class Variable(Operand):
    """A variable tensor."""


@dataclass(frozen=True, eq=False)
class StatefulCase(Case):
    intermediates: tuple = ()


class StreamFile(File):
    """`variables` has the variable tensors' indices, and `owners` the case of each output and then of each variable."""

    def __init__(self, cases):
        self.variables = []
        super().__init__(cases)
        self.outputs = list(self._outputs)
        self.owners = [each for each in self.cases for _ in each.outputs]
        self.owners += [each for each in self.cases for operand in each.inputs if isinstance(operand, Variable)]

    def stream(self, steps, streams=1, seed=0):
        """For each input, [steps, streams, ...]: its samples, shuffled anew for each step."""
        rng = np.random.default_rng(seed)
        return [rng.choice(x.ravel(), (steps, streams, *x.shape[1:])) for x in self._samples]

    def _add(self, each):
        outputs = super()._add(each)
        intermediates = tuple(map(self._declare, getattr(each, "intermediates", ())))
        self._operators[-1] = replace(self._operators[-1], intermediates=intermediates)
        return outputs

    def _declare(self, operand):
        index = super()._declare(operand)
        if isinstance(operand, Variable):
            self._tensors[index] = replace(self._tensors[index], is_variable=True)
            self.variables.append(index)
        return index


def their_stream(model, xs, tensors, oracle=LiteRT):
    """Each of these tensors as [steps, ...], with the streams of `xs` joined along its next axis."""
    streams = []
    for stream in range(xs[0].shape[1]):
        interpreter, steps = oracle(model), []
        for step in range(len(xs[0])):
            interpreter(*(x[step, stream : stream + 1] for x in xs))
            steps.append([interpreter.tensor(index) for index in tensors])
        streams.append([np.stack(values) for values in zip(*steps, strict=True)])
    return [np.concatenate(values, axis=1) for values in zip(*streams, strict=True)]


def our_stream(model, xs, state_names):
    """As `their_stream`, for the outputs and then these variables, in one `scan`."""

    def step(state, x):
        state, outputs = model.step(state, x)
        return state, [*jax.tree.leaves(outputs), *(state[name] for name in state_names)]

    return list(map(np.asarray, jax.lax.scan(step, model.initial_state(xs[0].shape[1]), tuple(xs))[1]))


class Parts:
    """The operands of one operator. `kind` is "float", "hybrid", "int8" or "int16"."""

    def __init__(self, name, kind, seed, size=None):
        self._size = size
        self.draw = Draw([zlib.crc32(f"{name} {kind}".encode()), seed], np.float32)
        self.kind, self.rng, self.is_integer = kind, self.draw.rng.spawn(1)[0], kind.startswith("int")
        self.dtype = np.dtype(kind if self.is_integer else np.float32)
        self._old_label = kind == "hybrid" and self.draw.int(0, 3) == 0

    def size(self):
        """Below, at and above the widths of vectors."""
        return self._size or self.draw.choice(1, 3, 4, 7, 8, 13, 16, 20, 33)

    def quant(self, reach):
        if self.dtype == np.int8:
            return reach * self.draw.real(0.7, 1.5) / 128, self.draw.int(-30, 30)
        return (reach * self.draw.real(0.7, 1.5) / 2**15, 0) if self.is_integer else None

    def input(self, shape):
        if not self.is_integer:
            return variable(self.rng.normal(0.2, 1, (SAMPLES, *shape)).astype(np.float32))
        limits = np.iinfo(self.dtype)
        return variable(self.rng.integers(limits.min, limits.max, (SAMPLES, *shape), self.dtype, True), self.quant(2))

    def stored(self, shape, dtype, reach):
        most = np.iinfo(dtype).max
        values = self.rng.integers(-most, most, shape, dtype, True)
        label = np.uint8 if self._old_label else dtype
        return constant(values.view(label), label, (reach * self.draw.real(0.5, 1.5) / most, 0))

    def matrix(self, rows, columns, gain=1.5):
        reach = gain / np.sqrt(columns)
        return (
            self.reals((rows, columns), reach) if self.kind == "float" else self.stored((rows, columns), np.int8, reach)
        )

    def reals(self, shape, reach=1.0):
        return constant(self.rng.uniform(-reach, reach, shape), np.float32)

    def bias(self, length, scale, dtype=np.int32):
        if not self.is_integer:
            return self.reals(length)
        return constant(self.rng.uniform(-1, 1, length) / scale, dtype, (scale, 0))

    def options(self, **more):
        activation = TANH if self.is_integer else self.draw.choice(0, 1, 2, 3, TANH, TANH, TANH)
        asymmetric = self.kind == "hybrid" and self.draw.flag()
        return {"fused_activation_function": activation, "asymmetric_quantize_inputs": asymmetric, **more}

    def lstm_options(self):
        """An LSTM needs an activation: without one, LiteRT reads a stale buffer in place of the cell state."""
        activation = TANH if self.is_integer else self.draw.choice(1, 2, 3, TANH, TANH, TANH)
        clips = {"cell_clip": self.draw.choice(0.0, 0.7, 10.0), "proj_clip": self.draw.choice(0.0, 0.4)}
        return {"fused_activation_function": activation, **clips}


def scale_of(*operands):
    return np.prod([operand.quant[0] if operand.quant else 1 for operand in operands])


def lstm_weights(parts, x, streams, *, plain=False, may_norm=True, may_be_diagonal=False):
    """(inputs 1 to 17, the state, the norm's factors, the intermediates)."""
    draw, cells = parts.draw, parts.size()
    coupled, peeps, projects, norms = (not plain and draw.flag() for _ in range(4))
    norms &= may_norm and cells > 3
    outputs = draw.int(1, cells if parts.is_integer else 20) if projects else cells

    def gates(make, count=4):
        return [None if coupled and gate == 0 else make(gate) for gate in range(count)]

    w = gates(lambda _: parts.matrix(cells, x.shape[-1], draw.choice(1.5, 1.5, 12) if parts.is_integer else 1.5))
    is_diagonal = may_be_diagonal and not projects and draw.flag()
    r = gates(lambda _: parts.reals(cells) if is_diagonal else parts.matrix(cells, outputs))
    small = np.int16 if parts.is_integer else np.int8
    peephole = gates(lambda _: parts.reals(cells) if parts.kind == "float" else parts.stored(cells, small, 0.5), 3)
    norm = gates(lambda _: parts.stored(cells, np.int16, 1) if parts.is_integer else parts.reals(cells))
    bias_type = np.int64 if parts.dtype == np.int16 else np.int32
    bias = gates(lambda g: parts.bias(cells, scale_of(norm[g]) / 1024 if norms else scale_of(x, w[g]), bias_type))
    h = Variable(parts.dtype, (streams, outputs), parts.quant(1))
    cell_type, cell_quant = (np.int16, (2.0 ** -draw.int(9, 15), 0)) if parts.is_integer else (np.float32, None)
    hidden = result(parts.dtype, parts.quant(1) if projects else h.quant, (0,))
    projection = parts.matrix(outputs, cells) if projects else None
    projection_bias = parts.bias(outputs, 4 * scale_of(hidden, projection)) if projects and draw.flag() else None
    sums = [result(np.int16, (draw.real(2, 8) / 2**15, 0), (0,)) for _ in range(4)]
    return (
        [*w, *r, *(peephole if peeps else [None] * 3), *bias, projection, projection_bias],
        [h, Variable(np.dtype(cell_type), (streams, cells), cell_quant)],
        norm if norms else [None] * 4,
        (*sums, hidden) if parts.is_integer else (),
    )


def sequence(parts, time_major):
    streams, steps = parts.draw.choice(1, 1, 2, 5), parts.draw.int(1, 4)
    return parts.input((steps, streams, parts.size()) if time_major else (streams, steps, parts.size())), streams


def like(x, h, width=None):
    return result(x.dtype, h.quant, (*x.shape[:-1], width or h.shape[-1]))


def _lstm(name, parts, plain):
    options, is_sequence = parts.options(**parts.lstm_options()), name != "LSTM"
    if is_sequence:
        options["time_major"] = parts.draw.flag()
        x, streams = sequence(parts, options["time_major"])
    else:
        x = parts.input((streams := parts.draw.int(1, 3), parts.size()))
    diagonal = is_sequence and not parts.is_integer
    weights, state, norm, intermediates = lstm_weights(parts, x, streams, plain=plain, may_be_diagonal=diagonal)
    if is_sequence:
        options["diagonal_recurrent_tensors"] = len(weights[5].shape) == 1
    inputs = [x, *weights, *state, *(norm if plain or norm[1] or parts.draw.flag() else [])]
    return StatefulCase(name, inputs, [like(x, state[0])], options, intermediates)


def _rnn_weights(parts, x, streams):
    cells = parts.size()
    state = Variable(parts.dtype, (streams, cells))
    return [parts.matrix(cells, x.shape[-1]), parts.matrix(cells, cells, 1), parts.reals(cells), state]


def _rnn(name, parts, plain):
    options = parts.options() | ({} if name == "RNN" else {"time_major": parts.draw.flag()})
    x, streams = (parts.input((2, parts.size())), 2) if name == "RNN" else sequence(parts, options["time_major"])
    inputs = [x, *_rnn_weights(parts, x, streams)]
    return Case(name, inputs, [like(x, inputs[-1])], options)


def _bidirectional(name, parts, plain):
    draw, is_lstm = parts.draw, name.endswith("LSTM")
    options = parts.options(
        time_major=draw.flag(), merge_outputs=draw.flag(), **(parts.lstm_options() if is_lstm else {})
    )
    x, streams = sequence(parts, options["time_major"])
    if is_lstm and streams > 1 and not options["time_major"]:  # LiteRT would look for h beyond its end.
        options["merge_outputs"] = False
    if parts.kind == "hybrid" and options["merge_outputs"] and not is_lstm:  # LiteRT would read null zero points.
        options["asymmetric_quantize_inputs"] = True
    aux, is_weighed = draw.choice((None, False), (parts.input(x.shape), False), (parts.input(x.shape), True))
    if is_lstm:
        twin = copy(parts)
        twin.draw = deepcopy(draw)  # LiteRT wants the same shapes in both directions.
        (forward, first, *_), (backward, second, *_) = (
            lstm_weights(p, x, streams, may_norm=False) for p in (parts, twin)
        )
        inputs, states, matrices = (
            [*forward, *backward, *first, *second],
            (first[0], second[0]),
            forward[:4] + backward[:4],
        )
    else:
        inputs = _rnn_weights(parts, x, streams) + _rnn_weights(parts, x, streams)
        states, matrices = inputs[3::4], inputs[::4]
    aux_weights = [parts.matrix(*w.shape) if w and is_weighed else None for w in matrices]
    merged = like(x, states[0], states[0].shape[1] + states[1].shape[1])
    outputs = [merged] if options["merge_outputs"] else [like(x, h) for h in states]
    return Case(name, [x, *inputs, aux, *aux_weights], outputs, options)


def _svdf(name, parts, plain, state_type=np.int16):
    draw, x = parts.draw, parts.input((parts.draw.choice(1, 1, 3), parts.size()))
    units, rank, memory = parts.size(), draw.int(1, 3), draw.choice(1, 2, 5, 8, 11, 32)
    return _svdf_of(parts, x, units, rank, memory, has_bias=plain or draw.flag(), state_type=state_type)


def _svdf_of(parts, x, units, rank, memory, *, has_bias, state_type=np.int16):
    w, time_w = parts.matrix(units * rank, x.shape[1]), parts.matrix(units * rank, memory)
    state = Variable(parts.dtype, (x.shape[0], units * rank * memory))
    options = parts.options(rank=rank)
    if parts.is_integer:
        quant = parts.quant(2) if state_type == np.int8 else (parts.draw.real(2, 20) / 2**15, 0)
        state, time_w = Variable(np.dtype(state_type), state.shape, quant), parts.stored(time_w.shape, state_type, 0.3)
        # Smaller weights keep an int16 layer's sums within 32 bits.
        time_w = replace(time_w, value=time_w.value >> 5, quant=(time_w.quant[0] * 32, 0)) if not quant[1] else time_w
        options["fused_activation_function"] = RELU
    bias = parts.bias(units, scale_of(state, time_w)) if has_bias else None
    return Case("SVDF", [x, w, time_w, bias, state], [result(x.dtype, parts.quant(2), (x.shape[0], units))], options)


def _basic_lstm(name, parts, plain):
    (streams, features), cells = (shape := (parts.draw.int(1, 3), parts.size())), parts.size()
    if parts.is_integer:
        dtype, cell_type, quant, cell_quant = np.dtype(np.uint8), np.dtype(np.int16), (1 / 128, 128), (2**-11, 0)
        x = variable(parts.rng.integers(0, 256, (SAMPLES, *shape), dtype), quant)
        w_quant = parts.draw.real(0.002, 0.02), parts.draw.int(100, 150)
        w = constant(parts.rng.integers(0, 256, (4 * cells, features + cells)), dtype, w_quant)
    else:
        dtype, cell_type, quant, cell_quant = parts.dtype, parts.dtype, None, None
        x, w = parts.input(shape), parts.matrix(4 * cells, features + cells)
    h, c = Variable(dtype, (streams, cells), quant), Variable(cell_type, (streams, cells), cell_quant)
    outputs = [like(x, h), like(c, c), like(x, h, features + cells), like(c, c, 4 * cells)]
    options = {"fused_activation_function": TANH, "kernel_type": 1}
    return Case("LSTM", [x, h, w, parts.bias(4 * cells, scale_of(x, w)), c], outputs, options)


# By name: the maker, and the kinds that LiteRT has.
MAKERS = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (_lstm, ("float", "hybrid", "int8")),
    "LSTM": (_lstm, ("float", "hybrid", "int8")),
    "basic LSTM": (_basic_lstm, ("float", "int8")),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (_bidirectional, ("float", "hybrid")),
    "RNN": (_rnn, ("float", "hybrid")),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (_rnn, ("float", "hybrid")),
    "BIDIRECTIONAL_SEQUENCE_RNN": (_bidirectional, ("float", "hybrid")),
    "SVDF": (_svdf, ("float", "hybrid", "int8")),
}
NAMES_AND_KINDS = [(name, kind) for name, (_, kinds) in MAKERS.items() for kind in kinds]


def make_case(name, kind, seed, *, plain=False, **options):
    """A `plain` one has nothing that TFLite Micro lacks."""
    return MAKERS[name][0](name, Parts(name, kind, seed), plain, **options)


def sized_lstm(kind, shape, cells, *, time_major=False):
    """A plain LSTM, as Keras's converter writes one."""
    parts = Parts("sized", kind, 0, cells)
    x, options = parts.input(shape), {"fused_activation_function": TANH, "cell_clip": 10.0, "time_major": time_major}
    weights, state, norm, intermediates = lstm_weights(parts, x, shape[time_major], plain=True)
    options["asymmetric_quantize_inputs"] = kind == "hybrid"
    inputs = [x, *weights, *state, *norm]
    return StatefulCase("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [like(x, state[0])], options, intermediates)


def sized_svdf(kind, features, filters, memory):
    parts = Parts("sized", kind, 0)
    return _svdf_of(parts, parts.input((1, features)), filters, 1, memory, has_bias=True)
