"""A compiled graph with arrays of its own, which it reads and overwrites in place, as an interpreter does."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from acl_jax.model.compiled import CompiledModule
from acl_jax.model.cpu import GeneratedRunner
from acl_jax.model.state import state_names


class Allocation:
    """`arrays` has the inputs and the outputs by tensor index, and `run()` takes one step."""

    def __init__(self, compiled: CompiledModule, variables: dict[str, np.ndarray], *, keeps_all: bool) -> None:
        """`variables` may be shared with other graphs; any that it lacks are added."""
        self.compiled, self.graph = compiled, compiled.source
        graph = compiled.source
        names = zip(state_names(graph), graph.initial_state, strict=True)
        self._state = [variables.setdefault(name, np.array(value)) for name, value in names]
        kept = [tensor for node in graph.nodes for tensor in node.outputs] if keeps_all else []
        self.arrays = {
            tensor: np.zeros(graph.tensors[tensor].shape, graph.tensors[tensor].dtype)
            for tensor in (*graph.own_inputs, *graph.own_outputs, *kept)
        }
        self._inputs = [*(self.arrays[tensor] for tensor in graph.own_inputs), *self._state]
        self._outputs = [*(self.arrays[tensor] for tensor in graph.own_outputs), *self._state]
        self._keeps_all = keeps_all

    @cached_property
    def run(self) -> Callable[[], object]:
        if self._keeps_all:
            return self._run_keeping_all
        if isinstance(runner := self.compiled.runner, GeneratedRunner):
            return runner.in_place(self._inputs, self._outputs)
        return lambda: list(map(np.copyto, self._outputs, [np.array(y) for y in runner(self._inputs)]))

    def all_tensors(self) -> dict[int, np.ndarray]:
        """For the inputs and the state as they are now."""
        return {tensor: np.array(value) for tensor, value in self.compiled.tensors(self._inputs).items()}

    def _run_keeping_all(self) -> None:
        values = {**self.graph.constants, **self.all_tensors()}
        for tensor, array in (*self.arrays.items(), *zip(self.graph.state_outputs, self._state, strict=True)):
            array[...] = values[tensor]
