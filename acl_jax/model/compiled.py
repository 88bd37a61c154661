"""The static part of a `Model`: its graphs, and the executables that are made from them on demand."""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from acl_jax.backends.assignment import backend_names, compile_graph, optimize_graph
from acl_jax.graph.ir import Graph
from acl_jax.model import cpu, gpu
from acl_jax.model.activations import Activations
from acl_jax.model.program import Program, Weights
from acl_jax.model.staged import batch_sharding, run_staged
from acl_jax.quant.rounding import Rounding


class CompiledGraph:
    """It hashes by identity, so passing a model through `jit` costs nothing for its size."""

    def __init__(self, source: Graph, backends: tuple[str, ...], rounding: Rounding, *, optimize: bool) -> None:
        self.source, self.backends, self.rounding, self.optimize = source, backends, rounding, optimize
        self.optimization = optimize_graph(source, backends, rounding, optimize=optimize)
        self.program = Program(self.optimization.graph, rounding)
        self.inputs = tuple(source.tensors[tensor] for tensor in source.inputs)
        self.outputs = tuple(source.tensors[tensor] for tensor in source.outputs)
        self.leaves, self.structure = jax.tree.flatten(self.program.weights)
        # What the runners compile. The weights are constants in it, so a call passes only its inputs.
        self.function: Callable[..., Any] = partial(self.program.outputs, self.program.weights)
        tile = None if backends[0] == "gpu" else cpu.tile_size(self.program)
        self.staged = partial(run_staged, self.program, tile)

    def run(self, leaves: Sequence[Any], inputs: Sequence[Any]) -> tuple[Any, ...]:
        """Outside any trace the device's own runner does the work; it has options that a nested `jit` cannot."""
        if leaves is not self.leaves:
            return self._with_weights(batch_sharding(inputs), jax.tree.unflatten(self.structure, leaves), *inputs)
        if _is_tracing(inputs) or _is_in_other_hands() or any(map(_is_distributed, inputs)):
            return self._with_own_weights(batch_sharding(inputs), *inputs)
        return self._runner(inputs)

    def own_leaves(self, leaves: Sequence[Any]) -> Sequence[Any]:
        """`self.leaves` if these are the same arrays, which then stay constants of the executables."""
        return self.leaves if all(map(operator.is_, leaves, self.leaves)) else leaves

    @cached_property
    def _runner(self) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
        if jax.default_backend() == "cpu":
            return cpu.CpuRunner(self.program, self.function)
        if jax.default_backend() == "gpu":
            return gpu.GpuRunner(self.program, self.function)
        return lambda inputs: self._with_own_weights(None, *inputs)

    @cached_property
    def _with_weights(self) -> Callable[..., tuple[Any, ...]]:
        return jax.jit(self.staged, static_argnums=0)

    @cached_property
    def _with_own_weights(self) -> Callable[..., tuple[Any, ...]]:
        return jax.jit(lambda sharding, *inputs: self.staged(sharding, self.program.weights, *inputs), static_argnums=0)

    @cached_property
    def unoptimized(self) -> Program:
        """The program in which every tensor of the source exists. Any backend would give it the same integers."""
        return Program(compile_graph(self.source, backend_names(None), self.rounding, optimize=False), self.rounding)

    @cached_property
    def activations(self) -> Callable[..., Activations]:
        program: Program = self.unoptimized
        weights: Weights = program.weights
        return jax.jit(lambda *inputs: Activations(self.source, program.tensors(weights, *inputs)))


with jax.core.eval_context():
    _NOT_TRACING = get_opaque_trace_state()


def _is_tracing(inputs: Sequence[Any]) -> bool:
    """The inputs can be concrete under a trace, if the traced function closes over them."""
    return any(isinstance(x, jax.core.Tracer) for x in inputs) or get_opaque_trace_state() != _NOT_TRACING


def _is_in_other_hands() -> bool:
    """Whether the caller has said where or how JAX is to compute."""
    return not jax.sharding.get_abstract_mesh().empty or jax.config.jax_disable_jit  # type: ignore[attr-defined]


def _is_distributed(x: Any) -> bool:
    """Whether `x` was placed by its owner, who will expect the results in the same place."""
    return isinstance(x, jax.Array) and x.committed and x.devices() != {jax.local_devices()[0]}
