"""The forms of LSTMs, RNNs and SVDF."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from acl_jax.backends.cpu.form import Form, Site
from acl_jax.codegen.kernels.cells import can_activate
from acl_jax.codegen.kernels.elementwise import Operand
from acl_jax.codegen.kernels.moves import Axis, copy
from acl_jax.codegen.kernels.recurrent import recur
from acl_jax.codegen.kernels.svdf import svdf
from acl_jax.codegen.schedule import Address, Planner
from acl_jax.graph.kinds.recurrent import Pass, RecurrentComputation
from acl_jax.graph.kinds.svdf import SvdfComputation


def _recurrent(site: Site) -> Form | None:
    computation = site.computation
    assert isinstance(computation, RecurrentComputation)
    passes, activations = computation.passes, computation.activations
    if not all(_is_generated(site, each) for each in passes):
        return None

    def describe(plan: Planner, operands: Sequence[Operand], *outputs: Operand) -> None:
        given = [_for_each_sample(plan, operand) for operand in operands[:activations]]
        sequences = outputs[: len(outputs) - sum(len(each.state) for each in passes)]
        weights, state = iter(operands[activations:]), iter(outputs[len(sequences) :])
        for direction, each in enumerate(passes):
            y = sequences[direction % len(sequences)]
            skipped = passes[0].layer.outputs * y.dtype.itemsize if direction >= len(sequences) else 0
            places = {role: given[at] for role, at in each.positions.items() if at < activations}
            places |= {role: next(weights).address for role, _ in each.layer.weights}
            places |= {f"last {role}": next(state).address for role in each.state}
            recur(plan, each.layer, places | {"y": y.address + skipped}, y.shape[-1])

    return Form(describe)


def _is_generated(site: Site, each: Pass) -> bool:
    layer = each.layer
    if not layer.integer:
        return can_activate(layer.activation)
    if layer.dtype == np.int16:  # The kernel sums in 32 bits.
        matrices = (site.graph.constants.get(site.node.inputs[each.positions[role]] or 0) for role in ("w", "r"))
        return all(w is not None and np.abs(w.astype(np.int32)).sum(-1).max() < 2**16 for w in matrices)
    return len(layer.shape("peephole")) < 3


def _svdf(site: Site) -> Form | None:
    assert isinstance(site.computation, SvdfComputation)
    layer = site.computation.svdf

    def describe(plan: Planner, operands: Sequence[Operand], *outputs: Operand) -> None:
        given = [_for_each_sample(plan, operand) for operand in operands[:2]]
        svdf(plan, layer, [*given, *(operand.address for operand in (*operands[2:], *outputs))])

    return Form(describe) if layer.time or can_activate(layer.activation) else None


def _for_each_sample(plan: Planner, operand: Operand) -> Address:
    """One that all the samples share, such as a constant state to start from, is repeated."""
    if operand.shape[0] == plan.samples:
        return operand.address
    size = math.prod(operand.shape) * operand.dtype.itemsize
    repeated = plan.tensor(size)
    copy(plan, operand.address, repeated, [Axis(plan.samples, 0, size)], size)
    return repeated


FORMS: dict[str, Callable[[Site], Form | None]] = {
    **dict.fromkeys(("bidirectional", "lstm", "rnn"), _recurrent),
    "svdf": _svdf,
}
