"""Records to a `Graph`. Every node is checked by its kind on the way, so a model that loads also runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from acl_jax.core.errors import ModelError, UnsupportedError, ValidationError, require
from acl_jax.core.limits import MAX_NESTING, MAX_OPERATORS, MAX_TENSORS
from acl_jax.core.tensor_info import real_values
from acl_jax.graph.checks import INDEX_TYPES
from acl_jax.graph.footprint import check_window
from acl_jax.graph.ir import Graph, Node, Shape
from acl_jax.graph.kinds import OPS
from acl_jax.graph.opdef import Computation, Context
from acl_jax.ops.layer import EIGHT_BIT_TYPES
from acl_jax.tflite.mistakes import advice
from acl_jax.tflite.operators import OPERATORS
from acl_jax.tflite.operators.control import CONTROL, Argument, Subgraph
from acl_jax.tflite.operators.operator import Operator
from acl_jax.tflite.records import DTYPES, ModelRecord, OperatorRecord
from acl_jax.tflite.state import State, Variable, variable_names
from acl_jax.tflite.tensors import Budget, Tensors


def to_graph(record: ModelRecord, subgraph: int = 0, shapes: Sequence[Shape] | None = None) -> Graph:
    """The graph has the subgraph's tensor indices, and one node for each of its operators, in order.

    Its inputs have these `shapes`, or else the file's.
    """
    try:
        graph = _Importer(record).subgraph(subgraph, None if shapes is None else list(map(Argument, shapes))).graph
        require(graph.own_outputs or graph.initial_state, "the model has no outputs")
    except _RefusalError as refusal:
        listed = ", ".join(f"{what} (x{count})" for what, count in refusal.counts.items())
        raise UnsupportedError(f"unsupported {listed}{advice(listed)}") from None
    except ValidationError as error:
        raise ModelError(str(error)) from None
    return graph


class _RefusalError(UnsupportedError):
    """All that a subgraph has which cannot be run, for the subgraph that uses it to add to its own."""

    def __init__(self, counts: Counter[str]) -> None:
        self.counts = counts


class _Importer:
    """A subgraph is imported again for each use, since its shapes follow from those of its arguments."""

    def __init__(self, record: ModelRecord) -> None:
        self._subgraphs = [replace(subgraph, buffers=record.buffers) for subgraph in record.subgraphs]
        self._variable_names = variable_names(record)
        self._variables: dict[str, Variable] = {}
        self._budget, self._depth, self._operators, self._tensors = Budget(), 0, 0, 0

    def subgraph(self, number: int, arguments: Sequence[Argument] | None) -> Subgraph:
        record = self._record(number)
        self._operators += len(record.operators)
        self._tensors += len(record.inputs) + len(record.outputs) + 1
        require(self._depth < MAX_NESTING, f"subgraphs run each other more than {MAX_NESTING} deep")
        require(
            self._operators <= MAX_OPERATORS and self._tensors <= MAX_TENSORS,
            f"with its subgraphs written out, the model is past the limit of {MAX_OPERATORS:,} operators",
        )
        tensors = Tensors(record, self._budget)
        state = State(tensors, self._variables, self._variable_names[number])
        here, unsupported = Subgraph(tensors, state, self.subgraph, self._passed_through), Counter(_unsupported(record))
        self._depth += 1
        try:
            with _blamed_on(f"subgraph {number}" if number else None):
                _import(here, arguments, unsupported)
        except ModelError:
            # An operator that cannot run leaves its outputs in doubt, so later faults need not be the file's.
            if not unsupported:
                raise
        finally:
            self._depth -= 1
        if unsupported:
            raise _RefusalError(unsupported)
        return here

    def _record(self, number: int) -> ModelRecord:
        count = len(self._subgraphs)
        require(0 <= number < count, f"it refers to subgraph {number}, but the model has only {count}")
        return self._subgraphs[number]

    def _passed_through(self, number: int) -> set[int]:
        record = self._record(number)
        return {at for at, (x, y) in enumerate(zip(record.inputs, record.outputs, strict=False)) if x == y}


def _import(here: Subgraph, arguments: Sequence[Argument] | None, unsupported: Counter[str]) -> None:
    """Adds to `unsupported` what shows only once an operator's inputs are known."""
    tensors, state, record, nodes = here.tensors, here.state, here.tensors.record, []
    declared = set()
    for index in _used_tensors(record):
        try:
            with _blamed_on(f"tensor {index}"):
                if record.tensors[index].unpacked_type in DTYPES:
                    tensors.declare(index)
                if index in tensors.infos or record.tensors[index].type == "RESOURCE":
                    declared.add(index)
        except UnsupportedError as error:
            unsupported[str(error)] += 1
    if arguments is not None:
        _bind(here, arguments)

    for position, operator in enumerate(record.operators):
        if declared >= {*operator.inputs, *operator.outputs} - {-1} and not _objection(operator, record):
            try:
                with _blamed_on(f"operator {position} ({_name(operator)})"):
                    nodes.append(_node(f"{_name(operator).lower()}_{position}", operator, here))
            except _RefusalError as refusal:
                unsupported.update(refusal.counts)
            except UnsupportedError as error:
                unsupported[f"operator {error}"] += 1
        tensors.written.update(operator.outputs)

    inputs, outputs = (tuple(i for i in side if i not in state.handles) for side in (record.inputs, record.outputs))
    with _blamed_on("the model's inputs and outputs"):
        for index in (*inputs, *outputs):
            _require_array(here, index)
            state.present(index)
    graph = Graph(tensors.infos, tensors.constants, tuple(nodes), inputs, outputs, four_bit=frozenset(tensors.four_bit))
    here.graph = state.added_to(graph)


def _bind(here: Subgraph, arguments: Sequence[Argument]) -> None:
    inputs = here.tensors.record.inputs
    require(len(arguments) == len(inputs), f"it takes {len(inputs)} inputs, but is given {len(arguments)}")
    for index, argument in zip(inputs, arguments, strict=True):
        if argument.variable:
            here.state.handles[index] = argument.variable
        elif index in here.tensors.infos:
            here.tensors.bind(index, argument.shape, argument.value)


def _require_array(here: Subgraph, index: int) -> None:
    require(index in here.tensors.infos and index not in here.state.handles, f"tensor {index} must be an array")
    here.tensors.require_written(index)


def _node(name: str, record: OperatorRecord, here: Subgraph) -> Node:
    tensors = here.tensors
    if record.code in CONTROL:
        for index in tensors.infos.keys() & record.inputs:
            tensors.require_written(index)
        node = replace(CONTROL[record.code](record, here), name=name)
        for index in node.outputs:
            require(index in tensors.infos, f"tensor {index} must be an array")
        computation = _computation(node, tensors)
    else:
        node, computation = _translated(name, Operator(record, OPERATORS[_name(record)], tensors), here)
    tensors.write(node, computation)
    return node


def _translated(name: str, op: Operator, here: Subgraph) -> tuple[Node, Computation]:
    """An operator that updates variable tensors gives their new values after its own outputs."""
    record, tensors, state = op.record, op.tensors, here.state
    require(record.outputs, "it has no output")
    for index in record.inputs:
        if index != -1:
            _require_array(here, index)
    require(tensors.infos.keys() >= set(record.outputs), "its outputs must be arrays")
    try:
        translation = (op.entry.translate or Operator.node)(op)
        inputs, options = translation.inputs, translation.options
        present = tuple(None if index is None else state.present(index) for index in inputs)
        node = Node(getattr(translation, "kind", None) or op.entry.kind, name, present, record.outputs, options)
        computation = _computation(node, tensors)
        updated = [index for index in inputs if index in state.names]
        extra = len(computation.outputs) - len(record.outputs)
        op.require_outputs(len(computation.outputs) - (extra if extra == len(updated) else 0))
    except ValidationError as error:
        if oddity := _oddity(op):
            raise UnsupportedError(f"{_name(record)} on {oddity} ({error})") from None
        raise
    op.require_no_more_inputs()
    check_window(node, computation, [None if index is None else tensors.infos[index] for index in present])
    outputs = [*record.outputs, *updated[:extra]]
    for at, (index, result) in enumerate(zip(outputs, computation.outputs, strict=True)):
        if index in state.names:
            state.present(index)
            outputs[at] = tensors.add(replace(tensors.infos[index], shape=result.shape))
            if record.code == "DEQUANTIZE" and record.inputs[0] in tensors.constants:
                # LiteRT does this only once, and float16 LSTMs rely on that for their first state.
                state.start(state.names[index], real_values(tensors.constants[record.inputs[0]], op.info(0)))
            else:
                state.assign(state.names[index], outputs[at])
    return replace(node, outputs=tuple(outputs)), computation


def _computation(node: Node, tensors: Tensors) -> Computation:
    infos = [None if index is None else tensors.infos[index] for index in node.inputs]
    computation = node.op(Context(tensors.infos[node.outputs[0]].quant), *infos, **node.options)
    for index, result in zip(node.outputs, computation.outputs, strict=False):
        declared = tensors.infos[index].dtype
        require(declared == result.dtype, f"it gives {result.dtype}, but tensor {index} is {declared}")
    return computation


def _oddity(op: Operator) -> str | None:
    """What LiteRT lets an operator have but few kinds take. With it, a refusal does not mean that the file is bad."""
    inputs, outputs = ([op.tensors.infos[i] for i in side if i != -1] for side in (op.record.inputs, op.record.outputs))
    if any(info.size == 0 for info in inputs + outputs if info.dtype not in INDEX_TYPES or info.ndim > 1):
        return "an empty tensor"
    eight_bit = [info for info in inputs + outputs if info.dtype in EIGHT_BIT_TYPES]
    if len({info.dtype for info in eight_bit}) > 1:
        return "both int8 and uint8"
    if any(info.quant is None for info in eight_bit):
        return "8-bit values without a scale"
    if any(info.dtype == np.int16 and (info.quant is None or info.dtype != op.output_type) for info in inputs):
        return "int16 values without a scale, or with a result of another type"
    weights = op.record.inputs[1:2] if OPS[op.entry.kind].weighted else ()
    others = [op.tensors.infos[i] for i in op.record.inputs if i not in (-1, *weights)] + outputs
    if any(info.quant and info.quant.axis is not None for info in others):
        return "values with a scale for each channel"
    return None


@contextmanager
def _blamed_on(culprit: str | None) -> Iterator[None]:
    try:
        yield
    except UnsupportedError:
        raise
    except (ValidationError, ModelError) as error:
        raise ModelError(f"{culprit}: {error}" if culprit else str(error)) from None


def _name(operator: OperatorRecord) -> str:
    return operator.custom_code if operator.code == "CUSTOM" and operator.custom_code else operator.code


def _used_tensors(record: ModelRecord) -> list[int]:
    by_operators = (index for operator in record.operators for index in operator.inputs + operator.outputs)
    return sorted({*record.inputs, *record.outputs, *by_operators} - {-1})


def _unsupported(record: ModelRecord) -> Iterator[str]:
    """The operators and types that cannot be run."""
    yield from filter(None, (_objection(operator, record) for operator in record.operators))
    types = (record.tensors[index].unpacked_type for index in _used_tensors(record))
    yield from (f"tensor type {name}" for name in types if name not in (*DTYPES, "RESOURCE"))


def _objection(operator: OperatorRecord, record: ModelRecord) -> str | None:
    name = _name(operator)
    if operator.code in CONTROL:
        return None
    # A custom operator may have taken the name of a builtin, which are all in upper case.
    if name not in OPERATORS or (operator.code == "CUSTOM" and name.isupper()):
        return f"{'custom ' if operator.code == 'CUSTOM' else ''}operator {name}"
    entry = OPERATORS[name]
    for index in operator.inputs[entry.typed_input :][:1]:
        if index != -1 and record.tensors[index].unpacked_type not in entry.types:
            return f"operator {name} on {record.tensors[index].type}"
    return None
