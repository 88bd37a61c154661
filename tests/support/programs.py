"""Small `.tflite` files with several subgraphs: variables, branches, loops and signatures."""

from dataclasses import replace

import numpy as np

from acl_jax.tflite.records import ModelRecord, OperatorRecord, QuantizationRecord, SignatureRecord, TensorRecord
from acl_jax.tflite.schema import OPTIONS_TABLES
from acl_jax.tflite.writer import write


class Program:
    def __init__(self):
        self.subgraphs, self.buffers, self.signatures = [], [b""], []
        self.main = self.subgraph()

    def subgraph(self):
        self.subgraphs.append(Subgraph(self, len(self.subgraphs)))
        return self.subgraphs[-1]

    @property
    def bytes(self):
        first, *others = (subgraph.record for subgraph in self.subgraphs)
        whole = {"buffers": self.buffers, "other_subgraphs": others, "signatures": self.signatures}
        return write(replace(first, **{field: tuple(items) for field, items in whole.items()}))


class Subgraph:
    """Tensors are their indices. An operator's output is like its first input, unless `like` names another."""

    def __init__(self, program, number):
        self.program, self.number = program, number
        self.tensors, self.operators, self.inputs, self.outputs = [], [], [], ()

    @property
    def record(self):
        return ModelRecord(*map(tuple, (self.tensors, self.operators, self.inputs, self.outputs)), ())

    def tensor(self, shape=(), type="FLOAT32", scale=None, **fields):
        if scale is not None:
            scales = np.array(scale, np.float32, ndmin=1)
            fields["quantization"] = QuantizationRecord(scales, np.zeros(scales.shape, np.int64), fields.pop("axis", 0))
        self.tensors.append(TensorRecord(f"t{len(self.tensors)}", tuple(shape), type, **fields))
        return len(self.tensors) - 1

    def input(self, shape=(), type="FLOAT32", **fields):
        signature = tuple(shape) if -1 in shape else ()
        self.inputs.append(self.tensor([abs(size) for size in shape], type, shape_signature=signature, **fields))
        return self.inputs[-1]

    def stored(self, data, shape, type, **fields):
        self.program.buffers.append(data)
        return self.tensor(shape, type, buffer=len(self.program.buffers) - 1, **fields)

    def constant(self, value, dtype=np.int32, **fields):
        value = np.asarray(value, dtype)
        return self.stored(value.tobytes(), value.shape, value.dtype.name.upper(), **fields)

    def many(self, code, inputs, outputs, **options):
        table = OPTIONS_TABLES.get(code, "NONE")
        self.operators.append(OperatorRecord(code, tuple(inputs), tuple(outputs), table, options))
        return outputs

    def op(self, code, *inputs, out=None, **options):
        return self.many(code, inputs, [self.like(inputs[0]) if out is None else out], **options)[0]

    def like(self, tensor):
        record = self.tensors[tensor]
        return self.tensor(record.shape, record.type, quantization=record.quantization)

    def less(self, a, b):
        return self.op("LESS", a, b, out=self.tensor((), "BOOL"))

    def slice(self, x, begin, size):
        """LiteRT insists on the shape that the file gives its result, unless that is marked as free."""
        record = self.tensors[x]
        return self.op(
            "SLICE",
            x,
            begin,
            size,
            out=self.tensor(record.shape, record.type, shape_signature=(-1,) * len(record.shape)),
        )

    def total(self, x):
        return self.op("SUM", x, self.constant(range(len(self.tensors[x].shape))), out=self.tensor())

    def handle(self, name):
        return self.many("VAR_HANDLE", [], [self.tensor((), "RESOURCE")], container="", shared_name=name)[0]

    def read(self, handle, shape=(), type="FLOAT32"):
        return self.op("READ_VARIABLE", handle, out=self.tensor(shape, type))

    def assign(self, handle, value):
        self.many("ASSIGN_VARIABLE", [handle, value], [])

    def start(self, **values):
        """Give variables their first values, in a subgraph that runs once."""
        first = self.program.subgraph()
        for name, value in values.items():
            first.assign(first.handle(name), first.op("NEG", first.constant(-value, value.dtype)))
        self.many("CALL_ONCE", [], [], init_subgraph_index=first.number)

    def taking(self, tensors):
        """Another subgraph, and its inputs, which are like these."""
        other = self.program.subgraph()
        return other, [other.input(self.tensors[tensor].shape, self.tensors[tensor].type) for tensor in tensors]

    def loop(self, values, holds, step):
        (condition, tested), (body, given) = self.taking(values), self.taking(values)
        condition.outputs, body.outputs = [holds(condition, *tested)], step(body, *given)
        numbers = {"cond_subgraph_index": condition.number, "body_subgraph_index": body.number}
        return self.many("WHILE", values, list(map(self.like, values)), **numbers)

    def branch(self, flag, values, then, otherwise):
        """Both give one tensor, which is like the first of the values."""
        numbers = {}
        for name, make in (("then", then), ("else", otherwise)):
            subgraph, given = self.taking(values)
            subgraph.outputs, numbers[f"{name}_subgraph_index"] = [make(subgraph, *given)], subgraph.number
        return self.op("IF", flag, *values, out=self.like(values[0]), **numbers)

    def composite(self, values, make):
        body, given = self.taking(values)
        body.outputs = [make(body, *given)]
        options = {"name": "test.part", "decomposition_subgraph_index": body.number, "composite_attributes": (0, 0, 0)}
        return self.op("STABLEHLO_COMPOSITE", *values, **options)

    def sign(self, key):
        inputs, outputs = ((f"x{i}", x) for i, x in enumerate(self.inputs)), enumerate(self.outputs)
        named = tuple((f"y{i}", y) for i, y in outputs)
        self.program.signatures.append(SignatureRecord(key, tuple(inputs), named, self.number))


WEIGHTS = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32) / 2


def ring_buffer(g):
    """Its variables are a scalar and a matrix, so neither has a batch axis."""
    g.start(ring=np.arange(12, dtype=np.float32).reshape(3, 4), count=np.array(5, np.int32))
    x, ring, count = g.input((1, 4)), g.handle("ring"), g.handle("count")
    joined = g.op("CONCATENATION", g.read(ring, (3, 4)), x, axis=0)
    g.assign(ring, g.slice(joined, g.constant([1, 0]), g.constant([3, 4])))
    g.assign(count, g.op("ADD", g.read(count, (), "INT32"), g.constant(1)))
    return g.op("SUM", joined, g.constant([0]), keep_dims=True), g.read(count, (), "INT32")


def branch_that_assigns(g):
    g.start(peak=np.zeros((1, 4), np.float32))
    x, peak = g.input((1, 4)), g.handle("peak")

    def remember(g, x, peak):
        g.assign(peak, x)
        return g.op("NEG", x)

    def recall(g, x, _):
        return g.op("ADD", x, g.read(g.handle("peak"), (1, 4)))

    return [g.branch(g.less(g.total(x), g.constant(0, np.float32)), [x, peak], remember, recall)]


def loop_until_large(g):
    """The number of turns depends on the input, and the weights pass through the loop."""

    def step(g, turns, x, weights):
        grown = g.op("ADD", g.op("ABS", g.op("FULLY_CONNECTED", x, weights, -1)), g.op("ABS", x))
        return g.op("ADD", turns, g.constant(1)), grown, weights

    values = [g.constant(0), g.input((1, 4)), g.constant(WEIGHTS, np.float32)]
    return g.loop(values, lambda g, _, x, __: g.less(g.total(x), g.constant(50, np.float32)), step)[:2]


def nested_loops_with_a_variable(g):
    """The inner one is short enough to be written out."""
    g.start(total=np.ones((1, 4), np.float32))

    def repeat(g, times, x, make):
        def step(g, turn, x):
            return g.op("ADD", turn, g.constant(1)), make(g, x)

        return g.loop([g.constant(0), x], lambda g, turn, _: g.less(turn, g.constant(times)), step)[1]

    def add(g, x):
        g.assign(g.handle("total"), g.op("ADD", g.read(g.handle("total"), (1, 4)), x))
        return g.op("TANH", x)

    y = repeat(g, 70, g.input((1, 4)), lambda g, x: repeat(g, 2, x, add))
    return y, g.read(g.handle("total"), (1, 4))


def list_of_steps(g):
    """As TensorFlow converts a GRU: each turn puts its result between two slices whose sizes depend on the turn."""

    def step(g, turn, results, hidden, xs):
        x = g.op("GATHER", xs, turn, out=g.tensor((1, 4)), axis=1)
        hidden = g.op("TANH", g.op("ADD", x, g.op("FULLY_CONNECTED", hidden, g.constant(WEIGHTS, np.float32), -1)))
        following, zero, rest = g.op("ADD", turn, g.constant(1)), g.constant(0), g.constant(-1)
        size = g.op("PACK", turn, rest, out=g.tensor((2,), "INT32"), values_count=2)
        begin = g.op("PACK", following, zero, out=g.tensor((2,), "INT32"), values_count=2)
        before, after = (
            g.slice(results, g.constant([0, 0]), size),
            g.slice(results, begin, g.constant([-1] * 2)),
        )
        return following, g.op("CONCATENATION", before, hidden, after, axis=0), hidden, xs

    zeros = [g.constant(np.zeros((rows, 4)), np.float32) for rows in (3, 1)]
    return g.loop([g.constant(0), *zeros, g.input((1, 3, 4))], lambda g, turn, *_: g.less(turn, g.constant(3)), step)[
        1:3
    ]


def growing_list(g):
    def step(g, turn, x):
        return g.op("ADD", turn, g.constant(1)), g.op("CONCATENATION", x, g.op("NEG", x), axis=1)

    return g.loop([g.constant(0), g.input((1, 4))], lambda g, turn, _: g.less(turn, g.constant(2)), step)[1:]


def composites(g):
    """The inner one's shape is a constant of the outermost graph."""

    def inner(g, x, shape):
        return g.op("RESHAPE", g.op("SOFTMAX", g.op("RESHAPE", x, shape), beta=1.0), g.constant([1, 4]))

    def outer(g, x, shape):
        return g.op("MUL", g.composite([x, shape], inner), x)

    return [g.composite([g.input((1, 4)), g.constant([2, 2])], outer)]


def known_branch(g):
    """Only the branch that is taken must have a fixed shape."""

    def twice(g, x):
        return g.op("CONCATENATION", x, x, axis=1)

    return [g.branch(g.less(g.constant(1), g.constant(0)), [g.input((1, 4))], lambda g, x: g.op("NEG", x), twice)]


PROGRAMS = (
    ring_buffer,
    branch_that_assigns,
    loop_until_large,
    nested_loops_with_a_variable,
    list_of_steps,
    growing_list,
    composites,
    known_branch,
)


def file_of(make):
    program = Program()
    program.main.outputs = make(program.main)
    return program.bytes
