"""A file's variables while it is imported. Each value that one takes becomes a tensor, so the graph stays pure."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from acl_jax.core.errors import UnsupportedError, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Graph
from acl_jax.tflite.records import ModelRecord
from acl_jax.tflite.tensors import Tensors


class Variable(NamedTuple):
    info: TensorInfo
    initial: np.ndarray


class State:
    """Of one subgraph. A *resource* variable is reached through a handle; a variable *tensor* is updated in place."""

    def __init__(self, tensors: Tensors, variables: dict[str, Variable], names: dict[int, str]) -> None:
        """`variables` are those of the whole file that have been met, and `names` those of the variable tensors."""
        self.variables, self.names = variables, names
        self.handles: dict[int, str] = {}
        self._tensors = tensors
        self._before: dict[str, int] = {}
        self._now: dict[str, int] = {}

    def named_by(self, handle: int) -> str:
        if handle in self._tensors.constants and self._tensors.infos[handle].size == 1:  # The older form: a number.
            return f"resource {self._tensors.constants[handle].item()}"
        require(handle in self.handles, f"tensor {handle} must be the handle of a variable")
        return self.handles[handle]

    def read(self, name: str, like: TensorInfo | None = None) -> int:
        """The tensor that has the variable's present value. One that is new is `like` this, and starts at zero."""
        if name not in self.variables:
            assert like is not None
            zero = like.zero_point if like.dtype == np.int8 and like.quant and like.quant.axis is None else 0
            self.variables[name] = Variable(
                replace(like, name=name), np.broadcast_to(like.dtype.type(zero), like.shape)
            )
        if name not in self._now:
            self._before[name] = self._now[name] = self._tensors.add(self.variables[name].info)
            self._tensors.written.add(self._now[name])
        return self._now[name]

    def start(self, name: str, value: ArrayLike) -> None:
        """Give a variable its initial value."""
        info = self.variables[name].info
        require(np.shape(value) == info.shape, f"the variable {name!r} cannot start with the shape {np.shape(value)}")
        self.variables[name] = Variable(info, np.asarray(value, info.dtype))

    def assign(self, name: str, tensor: int) -> None:
        new = self._tensors.infos[tensor]
        old = self._tensors.infos[self.read(name, new)]
        require(old.dtype == new.dtype, f"the variable {name!r} is {old.dtype}, but is given {new.dtype}")
        if old.shape != new.shape:
            raise UnsupportedError(f"that changes the shape of the variable {name!r}")
        self._now[name] = tensor

    def present(self, tensor: int) -> int:
        """For a variable tensor, where its value is by now; any other tensor is itself."""
        return self.read(self.names[tensor], self._tensors.infos[tensor]) if tensor in self.names else tensor

    def added_to(self, graph: Graph) -> Graph:
        """As in LiteRT after a call, a variable tensor's own index has its last value."""
        last = {self._now[name]: tensor for tensor, name in self.names.items() if name in self._now}
        graph = replace(
            graph,
            tensors={**graph.tensors, **{tensor: graph.tensors[version] for version, tensor in last.items()}},
            nodes=tuple(node.renumbered(last) for node in graph.nodes) if last else graph.nodes,
        )
        before, after = ([last.get(tensor, tensor) for tensor in side.values()] for side in (self._before, self._now))
        initial = tuple(self.variables[name].initial for name in self._before)
        return replace(graph, inputs=(*graph.inputs, *before), outputs=(*graph.outputs, *after), initial_state=initial)


def variable_names(record: ModelRecord) -> list[dict[int, str]]:
    """For each subgraph, names for its variable tensors that no other has."""
    found = [
        {i: tensor.name for i, tensor in enumerate(subgraph.tensors) if tensor.is_variable and i not in subgraph.inputs}
        for subgraph in record.subgraphs
    ]
    counts = Counter(name for names in found for name in names.values())
    return [
        {i: name if name and counts[name] == 1 else f"{name or 'state'}_{number}_{i}" for i, name in names.items()}
        for number, names in enumerate(found)
    ]
