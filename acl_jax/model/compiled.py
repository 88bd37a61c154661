"""Compiling a module. The result is the static part of a `Model`, which makes its executables on demand."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import TypeVar

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from acl_jax.backends.assignment import Optimization, backend_names, optimize_graph
from acl_jax.codegen.host import host_target
from acl_jax.core.errors import require
from acl_jax.core.interruption import interruptible
from acl_jax.core.target import Target
from acl_jax.core.tensor import Array, Operand, settled
from acl_jax.graph.ir import Graph, Module, Shape
from acl_jax.model import cpu, gpu, sizes
from acl_jax.model.activations import running_order
from acl_jax.model.inputs import checked_inputs, claim_process, takes_any_batch
from acl_jax.model.layers import LayerRecord, accumulators, describe_layers
from acl_jax.model.program import Program
from acl_jax.model.staged import batch_sharding, run_staged
from acl_jax.model.state import State, checked_state, fresh_state
from acl_jax.quant.rounding import Rounding

_T = TypeVar("_T")
_MOST_SHORTCUTS = 64
_MOST_SIZES = 8  # That are kept compiled, for a model with free axes. Each has its own packed weights.


@dataclass(frozen=True)
class Settings:
    """What a module is compiled for: `Model`'s arguments, checked."""

    backends: tuple[str, ...]
    rounding: Rounding
    optimize: bool
    threads: int | None


def compile_graph(graph: Graph, settings: Settings) -> tuple[Program, Optimization]:
    """The one way from a graph to something that runs, with the record of what was done to it."""
    optimization = optimize_graph(graph, settings.backends, settings.rounding, optimize=settings.optimize)
    target = host_target(threads=settings.threads) if settings.threads else None
    return Program(optimization.graph, settings.rounding, target), optimization


def compile_as_written(graph: Graph, settings: Settings) -> Program:
    """The program in which every tensor of the graph exists. Any backend would give it the same integers."""
    program, _ = compile_graph(graph, replace(settings, backends=backend_names(None), optimize=False))
    return program


class CompiledModule:
    """It hashes by identity, so passing a model through `jit` costs nothing for its size."""

    def __init__(self, module: Module, settings: Settings) -> None:
        claim_process()
        self.module, self.settings = module, settings
        self.source = source = module.main  # As it was written.
        self.program, self.optimization = compile_graph(source, settings)
        self.inputs = tuple(source.tensors[tensor] for tensor in source.own_inputs)
        self.outputs = tuple(source.tensors[tensor] for tensor in source.own_outputs)
        self.leaves, self.structure = jax.tree.flatten(self.program.weights)
        self.staged = self._staged(self.program)
        self._shortcuts: dict[tuple[object, ...], cpu.Runner] = {}
        self._sized = lru_cache(_MOST_SIZES)(self.resized)

    def __reduce__(self) -> tuple[type, tuple[Module, Settings]]:
        """Executables and generated code belong to a process, so a copy is compiled anew."""
        return CompiledModule, (self.module, self.settings)

    def __deepcopy__(self, memo: dict[int, object]) -> "CompiledModule":
        return self

    def with_graph(self, graph: Graph) -> "CompiledModule":
        """Another graph for the same inputs, with the same settings and file."""
        return CompiledModule(replace(self.module, main=graph, reshaped=None), self.settings)

    def resized(self, shapes: tuple[Shape, ...]) -> "CompiledModule":
        return CompiledModule(sizes.reshaped(self.module, shapes), self.settings)

    def fitting(self, given: Sequence[object]) -> "CompiledModule":
        """The one for the sizes that these inputs have along the free axes. Other faults are left for the checks."""
        if not any(self.module.free_axes):
            return self
        shapes = tuple(tuple(getattr(x, "shape", ())) for x in given)
        sample = sizes.sample_shapes(self.module, shapes)
        if sample is None:
            return self
        fitted = self if sample == tuple(info.shape for info in self.inputs) else self._sized(sample)
        is_several = sample != shapes and isinstance(shapes[0][0], int) and shapes[0][0] > 1
        return self._sized(shapes) if is_several and fitted._mixes_samples else fitted

    @cached_property
    def _mixes_samples(self) -> bool:
        return sizes.mixes_samples(self.module, self.program)

    def arguments(self, given: Sequence[object], state: State | None) -> list[Array]:
        """All the graph's inputs, checked. Without a state, a stateful model starts afresh."""
        inputs = checked_inputs(given, self.inputs)
        if state is None and not self.source.initial_state:
            return inputs
        streams = inputs[0].shape[0] if takes_any_batch(self.inputs) else 1
        return inputs + (
            fresh_state(self.source, streams) if state is None else checked_state(self.source, state, streams)
        )

    def run(
        self, leaves: Sequence[Array], given: Sequence[Operand], state: State | None = None
    ) -> tuple[jax.Array, ...]:
        """All the graph's outputs. Outside any trace the device's runner does the work, with options of its own."""
        claim_process()
        # Checking the inputs would take as long as a small model, so NumPy arrays of known types go straight on.
        types = tuple([(x.shape, x.dtype) if type(x) is np.ndarray else None for x in given])
        if leaves is self.leaves and state is None and (shortcut := self._shortcuts.get(types)):
            return shortcut(given)  # type: ignore[arg-type]
        if (fitted := self.fitting(given)) is not self:
            self.require_own(leaves)
            return fitted.run(fitted.leaves, given, state)
        inputs = self.arguments(given, state)
        if leaves is not self.leaves:
            results = self._with_weights(batch_sharding(inputs), jax.tree.unflatten(self.structure, leaves), *inputs)
        elif _is_tracing(inputs) or _is_in_other_hands() or any(map(_is_distributed, inputs)):
            results = self._with_own_weights(batch_sharding(inputs), *inputs)
        else:
            is_as_given = all(types) and len(inputs) == len(given) and all(map(operator.is_, inputs, given))
            if is_as_given and isinstance(self.runner, cpu.GeneratedRunner) and len(self._shortcuts) < _MOST_SHORTCUTS:
                self._shortcuts[types] = self.runner.for_samples(self.program.count_samples(inputs))
            return self.runner(inputs)
        return settled(results, inputs)

    def require_own(self, leaves: Sequence[Array]) -> None:
        require(
            leaves is self.leaves,
            "the model's leaves are traced or were changed, so it cannot be rebuilt; resize or cut it beforehand",
        )

    def own_leaves(self, leaves: Sequence[Array]) -> Sequence[Array]:
        """`self.leaves` if these are the same arrays, which then stay constants of the executables."""
        return self.leaves if all(map(operator.is_, leaves, self.leaves)) else leaves

    def standalone(self, leaves: Sequence[Array], *, portable: bool) -> Callable[..., tuple[Array, ...]]:
        """A function of the batch's sharding and the inputs. A `portable` one is for JAX's own code alone."""
        if not (portable and leaves is self.leaves):
            return lambda sharding, *inputs: self.staged(sharding, jax.tree.unflatten(self.structure, leaves), *inputs)
        program = Program(self.program.graph, self.settings.rounding, Target("cpu"))
        return lambda sharding, *inputs: self._staged(program)(sharding, program.weights, *inputs)

    @cached_property
    def runner(self) -> cpu.Runner:
        if jax.default_backend() == "cpu":
            return self._stoppable(cpu.cpu_runner(self.program))
        on_gpu = jax.default_backend() == "gpu"
        run = gpu.GpuRunner(self.program) if on_gpu else lambda inputs: self._with_own_weights(None, *inputs)
        return self._stoppable(lambda inputs: settled(run(inputs), inputs))

    def _stoppable(self, run: Callable[[Sequence[Array]], _T]) -> Callable[[Sequence[Array]], _T]:
        return interruptible(run) if self.source.loops else run

    def _staged(self, program: Program) -> Callable[..., tuple[Array, ...]]:
        return partial(run_staged, program, None if self.settings.backends[0] == "gpu" else cpu.tile_size(program))

    @cached_property
    def _with_weights(self) -> Callable[..., tuple[jax.Array, ...]]:
        return jax.jit(self.staged, static_argnums=0)

    @cached_property
    def _with_own_weights(self) -> Callable[..., tuple[jax.Array, ...]]:
        return jax.jit(self.standalone(self.leaves, portable=False), static_argnums=0)

    @cached_property
    def unoptimized(self) -> Program:
        return compile_as_written(self.source, self.settings)

    def tensors(self, inputs: Sequence[Array]) -> dict[int, jax.Array]:
        """The value of each of the graph's inputs, and of each node's outputs."""
        return (self._traced_tensors if _is_tracing(inputs) else self._tensors)(inputs)

    def layers(self, inputs: Sequence[Array]) -> tuple[LayerRecord, ...]:
        values = self.tensors(inputs)
        return describe_layers(self.unoptimized, values, self.accumulators(values))

    @cached_property
    def _traced_tensors(self) -> Callable[[Sequence[Array]], dict[int, jax.Array]]:
        return jax.jit(partial(_computed_tensors, self.unoptimized))

    @cached_property
    def _tensors(self) -> Callable[[Sequence[Array]], dict[int, jax.Array]]:
        return self._stoppable(jax.jit(partial(_computed_tensors, self.unoptimized)))

    @cached_property
    def accumulators(self) -> Callable[..., dict[int, Array]]:
        return jax.jit(partial(accumulators, self.unoptimized))


def _computed_tensors(program: Program, inputs: Sequence[Array]) -> dict[int, Array]:
    values = program.tensors(program.weights, *inputs)
    return {tensor: values[tensor] for tensor in running_order(program.graph)}


with jax.core.eval_context():
    _NOT_TRACING = get_opaque_trace_state()


def _is_tracing(inputs: Sequence[Array]) -> bool:
    """The inputs can be concrete under a trace, if the traced function closes over them."""
    return any(isinstance(x, jax.core.Tracer) for x in inputs) or get_opaque_trace_state() != _NOT_TRACING


def _is_in_other_hands() -> bool:
    """Whether the caller has said where or how JAX is to compute."""
    return not jax.sharding.get_abstract_mesh().empty or jax.config.jax_disable_jit  # type: ignore[attr-defined]


def _is_distributed(x: Array) -> bool:
    """Whether `x` was placed by its owner, who will expect the results in the same place."""
    return isinstance(x, jax.Array) and x.committed and x.devices() != {jax.local_devices()[0]}
