"""The operators that run other subgraphs or use variables. Each function here makes the node of one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import numpy as np

from acl_jax.core.errors import UnsupportedError, require
from acl_jax.core.limits import MAX_OPERATORS, MAX_UNROLLED_TURNS
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.evaluation import as_function
from acl_jax.graph.ir import Graph, Node, Shape
from acl_jax.graph.opdef import Context
from acl_jax.tflite.records import OperatorRecord
from acl_jax.tflite.state import State
from acl_jax.tflite.tensors import Tensors

_FEW_TURNS, _FEW_NODES = 64, 1500


class Argument(NamedTuple):
    """What is known of a subgraph's input or output without running the model."""

    shape: Shape = ()
    value: np.ndarray | None = None
    variable: str | None = None  # That it is the handle of. Handles are resolved here, and are in no graph.


@dataclass
class Subgraph:
    """One that is being imported, or whose `graph` is done. `other` imports one that it uses."""

    tensors: Tensors
    state: State
    other: Callable[[int, Sequence[Argument]], "Subgraph"]
    passed_through: Callable[[int], set[int]]  # The positions at which a subgraph's output is its input.
    graph: Graph = field(init=False)

    def argument(self, tensor: int) -> Argument:
        if tensor in self.state.handles:
            return Argument(variable=self.state.handles[tensor])
        require(tensor in self.tensors.infos, f"tensor {tensor} must be an array, or the handle of a variable")
        return Argument(self.tensors.infos[tensor].shape, self.tensors.known_value(tensor))

    def results(self) -> list[Argument]:
        return list(map(self.argument, self.tensors.record.outputs))


def _handle(op: OperatorRecord, here: Subgraph) -> Node:
    _require_counts(op, 0, 1)
    parts = (op.options.get("container"), op.options.get("shared_name"))
    here.state.handles[op.outputs[0]] = "/".join(filter(None, parts)) or "variable"
    return _marker(here)


def _read(op: OperatorRecord, here: Subgraph) -> Node:
    _require_counts(op, 1, 1)
    value = here.state.read(here.state.named_by(op.inputs[0]), _info(here, op.outputs[0]))
    return Node("identity", "", (value,), op.outputs)


def _assign(op: OperatorRecord, here: Subgraph) -> Node:
    _require_counts(op, 2, 0)
    _info(here, op.inputs[1])
    here.state.assign(here.state.named_by(op.inputs[0]), here.state.present(op.inputs[1]))
    return _marker(here)


def _call_once(op: OperatorRecord, here: Subgraph) -> Node:
    """It runs now, and what it assigns is the initial state."""
    _require_counts(op, 0, 0)
    graph = here.other(op.options.get("init_subgraph_index", 0), ()).graph
    if graph.loops:
        raise UnsupportedError("CALL_ONCE with a loop")
    if graph.constants.keys() >= set(graph.state_outputs):
        values = [graph.constants[tensor] for tensor in graph.state_outputs]
    else:
        function = jax.jit(as_function(graph, Context())).lower(*graph.initial_state).compile()
        values = function(*graph.initial_state)[len(graph.own_outputs) :]
    for name, value in zip(_variables([graph]), values, strict=True):
        here.state.start(name, value)
    return _marker(here)


def _densify(op: OperatorRecord, here: Subgraph) -> Node:
    """Its input became dense when it was read."""
    _require_counts(op, 1, 1)
    require(op.inputs[0] in here.tensors.constants, "its input must be a constant")
    return Node("identity", "", op.inputs, op.outputs)


def _composite(op: OperatorRecord, here: Subgraph) -> Node:
    return _call(op, here, op.options.get("decomposition_subgraph_index", 0), op.inputs)


def _call(op: OperatorRecord, here: Subgraph, number: int, operands: Sequence[int]) -> Node:
    body = here.other(number, list(map(here.argument, operands)))
    return _running("composite", op, here, operands, body.results(), body=body.graph)


def _if(op: OperatorRecord, here: Subgraph) -> Node:
    require(op.inputs, "input 0 is missing")
    flag, *arguments = map(here.argument, op.inputs)
    numbers = [op.options.get(f"{branch}_subgraph_index", 0) for branch in ("then", "else")]
    if flag.value is not None and flag.value.size == 1:
        return _call(op, here, numbers[not flag.value.item()], op.inputs[1:])
    then, otherwise = (here.other(number, arguments) for number in numbers)
    require(len(then.results()) == len(otherwise.results()), "its branches must give as many outputs as each other")
    if _forms(then.results()) != _forms(otherwise.results()):
        raise UnsupportedError("IF whose branches give different shapes")
    return _running("cond", op, here, op.inputs, then.results(), then=then.graph, otherwise=otherwise.graph)


def _while(op: OperatorRecord, here: Subgraph) -> Node:
    """A short loop is written out, so that it can be generated code. So must one be whose shapes change."""
    numbers = [op.options.get(f"{part}_subgraph_index", 0) for part in ("cond", "body")]
    start = list(map(here.argument, op.inputs))
    turns = _unrolled(here, start, *numbers, most_turns=_FEW_TURNS, most_nodes=_FEW_NODES)
    if not turns:
        try:
            return _loop(op, here, start, *numbers)
        except UnsupportedError:
            turns = _unrolled(here, start, *numbers, most_turns=MAX_UNROLLED_TURNS, most_nodes=MAX_OPERATORS)
            if not turns:
                raise
    return _running("composite", op, here, op.inputs, turns[-1].results(), body=_chained(turns))


def _loop(op: OperatorRecord, here: Subgraph, start: Sequence[Argument], test: int, step: int) -> Node:
    unchanged = here.passed_through(step)
    arguments = [each if at in unchanged else each._replace(value=None) for at, each in enumerate(start)]
    condition, body = here.other(test, arguments).graph, here.other(step, arguments)
    require(len(body.results()) == len(start), f"its body must give {len(start)} outputs, not {len(body.results())}")
    if _forms(body.results()) != _forms(start):
        raise UnsupportedError("WHILE whose shapes depend on the model's inputs or on too many turns")
    if condition.state_inputs != condition.state_outputs:
        raise UnsupportedError("WHILE whose condition assigns a variable")
    node = _running("while_loop", op, here, op.inputs, start, condition=condition, body=body.graph)
    condition = replace(node.options["condition"], outputs=condition.own_outputs)
    return replace(node, options={**node.options, "condition": condition})


def _unrolled(
    here: Subgraph, arguments: Sequence[Argument], test: int, step: int, *, most_turns: int, most_nodes: int
) -> list[Subgraph] | None:
    """The body for each turn, or None if they are too many, or their number depends on the inputs."""
    turns: list[Subgraph] = []
    while len(turns) <= most_turns and most_nodes >= 0:
        condition = here.other(test, arguments)
        flags = [result.value for result in condition.results()]
        if len(flags) != 1 or flags[0] is None or flags[0].size != 1 or condition.graph.initial_state:
            return None
        if not flags[0].item():
            return turns
        turns.append(here.other(step, arguments))
        arguments, most_nodes = turns[-1].results(), most_nodes - _count_nodes(turns[-1].graph)
    return None


def _count_nodes(graph: Graph) -> int:
    inner = (option for node in graph.nodes for option in node.options.values() if isinstance(option, Graph))
    return len(graph.nodes) + sum(map(_count_nodes, inner))


def _chained(turns: Sequence[Subgraph]) -> Graph:
    """A graph that runs these, each on the outputs of the one before."""
    graphs = [turn.graph for turn in turns]
    names, variables = _variables(graphs), turns[0].state.variables
    bodies = [_taking(graph, {name: variables[name].info for name in names}) for graph in graphs]
    infos = [bodies[0].tensors[tensor] for tensor in bodies[0].inputs]
    first = values = tuple(range(len(infos)))
    nodes = []
    for number, body in enumerate(bodies):
        results = tuple(range(len(infos), len(infos) + len(body.outputs)))
        infos += [body.tensors[tensor] for tensor in body.outputs]
        nodes.append(Node("composite", f"turn_{number}", values, results, {"body": body}))
        values = results
    return Graph(dict(enumerate(infos)), {}, tuple(nodes), first, values, tuple(variables[n].initial for n in names))


def _running(
    kind: str, op: OperatorRecord, here: Subgraph, operands: Sequence[int], results: Sequence[Argument], **graphs: Graph
) -> Node:
    """The node that runs these graphs. The variables that they use pass through it, after its own tensors."""
    state = here.state
    require(len(results) == len(op.outputs), f"it gives {len(results)} outputs, not {len(op.outputs)}")
    state.handles |= {tensor: each.variable for tensor, each in zip(op.outputs, results, strict=True) if each.variable}
    infos = {name: state.variables[name].info for name in _variables(list(graphs.values()))}
    inputs = [state.present(tensor) for tensor in operands if tensor not in state.handles]
    inputs += map(state.read, infos)
    outputs = [tensor for tensor in op.outputs if tensor not in state.handles]
    for name, info in infos.items():
        outputs.append(here.tensors.add(info))
        state.assign(name, outputs[-1])
    options = {role: _taking(graph, infos) for role, graph in graphs.items()}
    return Node(kind, "", tuple(inputs), tuple(outputs), options) if outputs else _marker(here)


def _variables(graphs: Sequence[Graph]) -> list[str]:
    return list(dict.fromkeys(graph.tensors[tensor].name or "" for graph in graphs for tensor in graph.state_inputs))


def _taking(graph: Graph, variables: dict[str, TensorInfo]) -> Graph:
    """With these variables as ordinary inputs and outputs, after its own. Those that it does not use pass through."""
    tensors = dict(graph.tensors)
    ends = dict(zip(_variables([graph]), zip(graph.state_inputs, graph.state_outputs, strict=True), strict=True))
    for name in variables.keys() - ends.keys():
        tensors[new := max(tensors, default=0) + 1] = variables[name]
        ends[name] = new, new
    inputs = (*graph.own_inputs, *(ends[name][0] for name in variables))
    outputs = (*graph.own_outputs, *(ends[name][1] for name in variables))
    return replace(graph, tensors=tensors, inputs=inputs, outputs=outputs, initial_state=())


def _forms(arguments: Sequence[Argument]) -> list[tuple[Shape, str | None]]:
    return [(each.shape, each.variable) for each in arguments]


def _marker(here: Subgraph) -> Node:
    nothing = TensorInfo((0,), np.int32)
    return Node("marker", "", (here.tensors.add(nothing, np.zeros(0, np.int32)),), (here.tensors.add(nothing),))


def _info(here: Subgraph, tensor: int) -> TensorInfo:
    require(tensor in here.tensors.infos, f"tensor {tensor} must be an array")
    return here.tensors.infos[tensor]


def _require_counts(op: OperatorRecord, inputs: int, outputs: int) -> None:
    found = len(op.inputs), len(op.outputs)
    require(found == (inputs, outputs), f"it has {inputs} inputs and {outputs} outputs, not {found[0]} and {found[1]}")


CONTROL: dict[str, Callable[[OperatorRecord, Subgraph], Node]] = {
    "ASSIGN_VARIABLE": _assign,
    "CALL_ONCE": _call_once,
    "DENSIFY": _densify,
    "IF": _if,
    "READ_VARIABLE": _read,
    "STABLEHLO_COMPOSITE": _composite,
    "STABLEHLO_WHILE": _while,
    "VAR_HANDLE": _handle,
    "WHILE": _while,
}
