"""A model as an object file for a device: the schedule of a call from Python, with one sample and one thread."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from acl_jax.backends.assignment import optimize_graph
from acl_jax.codegen.arena import lifetimes
from acl_jax.codegen.devices import Device
from acl_jax.codegen.kernels.moves import Axis, copy
from acl_jax.codegen.objects import ObjectFile, link
from acl_jax.codegen.schedule import Address, Buffer, Memory, Planner
from acl_jax.core.errors import UnsupportedError
from acl_jax.core.target import Target
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Node
from acl_jax.model.compiled import CompiledModule
from acl_jax.model.program import Program

_MOST_NAMES = 4  # Of the nodes of one kind, in a refusal.


@dataclass(frozen=True)
class DeviceModel:
    name: str
    device: Device
    rounding: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    object: ObjectFile
    fullest_layer: str | None  # Where the arena holds the most; None if it holds only state.


def device_program(compiled: CompiledModule, device: Device) -> Program:
    rounding = compiled.settings.rounding
    graph = optimize_graph(compiled.source, ("cpu", "reference"), rounding, optimize=True).graph
    return Program(graph, rounding, Target("cpu", device.isa.name))


def refused_nodes(program: Program) -> dict[Node, str]:
    """Those that have no generated kernels, each with its kind and types, since other types may have them."""
    graph = program.graph

    def case(node: Node) -> str:
        types = ", ".join(dict.fromkeys(str(info.dtype) for info in graph.input_infos(node) if info))
        return f"{node.kind} of {types}" if types else node.kind

    return {node: case(node) for position, node in enumerate(graph.nodes) if position not in program.forms}


def compile_for_device(compiled: CompiledModule, device: Device, name: str) -> DeviceModel:
    program = device_program(compiled, device)
    graph = program.graph
    if refused := refused_nodes(program):
        raise UnsupportedError(_refusal(refused, device))
    for node, computation in zip(graph.nodes, program.computations, strict=True):
        spans = geometry.spans if (geometry := getattr(computation.layer, "geometry", None)) else ()
        if any(span.padded + span.stride > np.iinfo(device.isa.word).max // 16 for span in spans):
            raise UnsupportedError(f"the window of {node.name} reaches too far for the addresses of {device.name}")
    inputs, outputs = (
        [Address(Buffer(Memory.ARGUMENT, size_of(info))) for info in infos]
        for infos in (compiled.inputs, compiled.outputs)
    )
    state = [Address(Buffer(Memory.ARGUMENT, size_of(graph.tensors[tensor]))) for tensor in graph.state_inputs]
    run, reset = (Planner(device.isa, 1, 1, saves_memory=True) for _ in range(2))
    _plan_run(run, program, inputs, outputs, state)
    for address, initial in zip(state, graph.initial_state, strict=True):
        _plan_reset(reset, address, initial)
    code = link(
        name, device, run=run, reset=reset, arguments=[at.buffer for at in (*inputs, *outputs)],
        state=[at.buffer for at in state],
    )  # fmt: skip
    fullest = None if code.fullest_label is None or not graph.nodes else graph.nodes[code.fullest_label].name
    return DeviceModel(name, device, program.rounding.name, compiled.inputs, compiled.outputs, code, fullest)


def size_of(info: TensorInfo) -> int:
    return info.size * info.dtype.itemsize


def _plan_run(
    plan: Planner, program: Program, inputs: Sequence[Address], outputs: Sequence[Address], state: Sequence[Address]
) -> None:
    graph, weights = program.graph, program.weights
    places = dict(zip(graph.inputs, (*inputs, *state), strict=True))
    places |= {tensor: plan.constant(value) for tensor, value in weights["constants"].items()}
    new_state = [plan.tensor(at.buffer.size) for at in state]
    ends = list(zip(graph.outputs, (*outputs, *new_state), strict=True))
    positions = set()  # They are computed as int32.
    for segment in program.segments:
        positions = {tensor for tensor in segment.outputs if graph.tensors[tensor].dtype == np.int64}
        places |= {tensor: address for tensor, address in ends if tensor in segment.outputs}
        places |= {tensor: plan.tensor(4 * graph.tensors[tensor].size) for tensor in positions}
        constants = [plan.constant(array) for array in segment.weights(weights["constants"], weights["packed"])]
        segment.describe(plan, [places[t] for t in segment.inputs], constants, [places[t] for t in segment.outputs])
    for tensor, address in ends:
        if tensor in positions:
            count = graph.tensors[tensor].size
            copy(plan, places[tensor], address, [Axis(count, 4, 8)], 4)
            copy(plan, plan.constant(np.zeros(1, np.int32)), address + 4, [Axis(count, 0, 8)], 4)
        elif places[tensor] != address:
            copy(plan, places[tensor], address, [Axis(address.buffer.size, 1, 1)], 1)
    for old, new in zip(state, new_state, strict=True):
        _keep(plan, old, new)


def _keep(plan: Planner, old: Address, new: Address) -> None:
    """Make the new state the old. If the old has been read before the new is written, that needs no copy."""
    life = lifetimes(plan).get(new.buffer)
    if life and any(old.buffer in phase.buffers for phase in plan.phases[life.first :]):
        copy(plan, new, old, [Axis(old.buffer.size, 1, 1)], 1)
    else:
        plan.replace(new.buffer, old.buffer)


def _plan_reset(plan: Planner, state: Address, initial: np.ndarray) -> None:
    values = initial.ravel()
    is_uniform = values.tobytes() == values[:1].tobytes() * values.size
    source = plan.constant(values[:1] if is_uniform else values)
    copy(plan, source, state, [Axis(values.size, values.itemsize * (not is_uniform), values.itemsize)], values.itemsize)


def _refusal(refused: Mapping[Node, str], device: Device) -> str:
    names: dict[str, list[str]] = {}
    for node, case in refused.items():
        names.setdefault(case, []).append(node.name)
    lines = (
        f"\n  {case}: {', '.join(some[:_MOST_NAMES])}"
        + f" and {len(some) - _MOST_NAMES} more" * (len(some) > _MOST_NAMES)
        for case, some in names.items()
    )
    return f"cannot compile for {device.name}: these operators have no generated kernels:{''.join(lines)}"
