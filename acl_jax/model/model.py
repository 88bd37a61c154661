"""`Model`: a graph that can be called."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import export

from acl_jax.backends.assignment import backend_names
from acl_jax.core.display import html_table
from acl_jax.core.errors import flag, integer, require
from acl_jax.core.tensor import Array, Operand, settled
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Graph, Module, Signature
from acl_jax.graph.surgery import Layers, ending_at, outputs_of
from acl_jax.model.activations import Activations
from acl_jax.model.compiled import CompiledModule, Settings
from acl_jax.model.inputs import Example, checked_examples, takes_any_batch
from acl_jax.model.layers import LayerRecord
from acl_jax.model.staged import batch_sharding
from acl_jax.model.state import State, fresh_state, state_names
from acl_jax.model.trainable import Trainable, trainable
from acl_jax.quant.rounding import as_rounding

# A model that is made of another's graph keeps that one's labels and packed files.
_files: WeakKeyDictionary[Graph, bytes] = WeakKeyDictionary()


@jax.tree_util.register_pytree_node_class
class Model:
    """A network as one compiled program. It is a pytree whose leaves are its packed weights.

    `backends` is an order of preference, by default the one that matches the device and then "reference". With the
    same `rounding`, integer results are the same on every backend and device, optimised or not.
    `threads` is how many may share a call on a CPU; by default, the cores that the process may use.

    >>> g = acl.GraphBuilder()
    >>> x = g.input(acl.TensorInfo((1, 4, 4, 3), np.float32))
    >>> model = acl.Model(g.build(g.pool2d(x, "max", 2)), backends=["neon", "reference"])
    >>> model
    Model(float32[1, 4, 4, 3] -> float32[1, 2, 2, 3]; 1 node, rounding='acl')
    >>> model(np.ones((5, 4, 4, 3), np.float32)).shape
    (5, 2, 2, 3)
    """

    def __init__(
        self,
        graph: Graph | Module,
        *,
        rounding: str | None = None,
        backends: Sequence[str] | None = None,
        optimize: bool = True,
        threads: int | None = None,
    ) -> None:
        require(
            isinstance(graph, Graph | Module),
            f"graph must come from GraphBuilder.build, got {type(graph).__name__}; for a file use acl.load",
        )
        names = backend_names(backends)
        mode = as_rounding(("acl" if names[0] == "neon" else "tflite") if rounding is None else rounding)
        threads = None if threads is None else integer("threads", threads, minimum=1)
        settings = Settings(names, mode, flag("optimize", optimize), threads)
        # Internal: the rest of acl_jax finds the module as it was written here, and its programs.
        module = graph if isinstance(graph, Module) else Module(graph, _files.get(graph, b""))
        self.compiled = CompiledModule(module, settings)
        self._leaves: Sequence[Array] = self.compiled.leaves

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The descriptions of the inputs, in the file's order."""
        return self.compiled.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The descriptions of the outputs, in the file's order."""
        return self.compiled.outputs

    @property
    def graph(self) -> Graph:
        """The graph that runs: optimised, and with a backend for each node."""
        _files[self.compiled.program.graph] = self.compiled.module.file
        return self.compiled.program.graph

    @property
    def rounding(self) -> str:
        """Whose bits the model gives."""
        return self.compiled.settings.rounding.name

    @property
    def backends(self) -> tuple[str, ...]:
        """The backends, in order of preference."""
        return self.compiled.settings.backends

    @property
    def signatures(self) -> Mapping[str, Signature]:
        """The file's entry points. Each has `inputs` and `outputs`, which map its names to positions in the model's."""
        return MappingProxyType(self.compiled.module.signatures)

    def __call__(self, *inputs: Operand) -> Any:
        """An array, or a tuple of them if the model has several outputs. A stateful model starts afresh.

        If the file's batch is 1 the inputs may have any batch size, and the samples' results are joined along axis 0.
        An axis that the file marks as free may have any size.
        """
        return _unwrapped(self.compiled.run(self._leaves, inputs)[: len(self.compiled.outputs)])

    def initial_state(self, batch: int = 1) -> State:
        """The variables of `batch` independent streams before their first step, by name; () if there are none."""
        graph, batch = self.compiled.source, integer("batch", batch, minimum=1)
        require(
            batch == 1 or takes_any_batch(self.inputs) or not graph.initial_state,
            "the inputs' first axes are not all 1, so the model takes no batch; use jax.vmap(model.step) for several",
        )
        return dict(zip(state_names(graph), map(jnp.asarray, fresh_state(graph, batch)), strict=True)) or ()

    def step(self, state: State, *inputs: Operand | Sequence[Operand] | None) -> tuple[State, Any]:
        """(the next state, the outputs). It is pure, so `jax.lax.scan(model.step, state, xs)` runs a stream.

        Several inputs may come as one tuple, as they do from `scan`.
        """
        require(state is not None, "state must come from model.initial_state() or model.step(), got None")
        given: Any = inputs
        if len(inputs) == 1 and (inputs[0] is None or isinstance(inputs[0], tuple | list)):
            given = inputs[0] or ()
        results, count = self.compiled.run(self._leaves, given, state), len(self.outputs)
        changed = dict(zip(state_names(self.compiled.source), results[count:], strict=True))
        return {**state, **changed} if state else state, _unwrapped(results[:count])

    def resize(self, *shapes: Sequence[int]) -> "Model":
        """The same network for inputs of these shapes, one for each, as with LiteRT's `resize_tensor_input`.

        >>> g = acl.GraphBuilder()
        >>> model = acl.Model(g.build(g.pool2d(g.input(acl.TensorInfo((1, 4, 4, 3), np.float32)), "max", 2)))
        >>> model.resize((1, 8, 6, 3)).outputs[0].shape
        (1, 4, 3, 3)
        """
        require(len(shapes) == len(self.inputs), f"resize takes {len(self.inputs)} shapes, got {len(shapes)}")
        self.compiled.require_own(self._leaves)
        return model_of(self.compiled.resized(tuple(TensorInfo(shape, np.int8).shape for shape in shapes)))

    def cut(self, layer: int | str) -> "Model":
        """The model that ends at a layer: its `index` in `layers`, its name, or the name of its output.

        >>> g = acl.GraphBuilder()
        >>> features = g.pool2d(g.input(acl.TensorInfo((1, 4, 4, 3), np.float32)), "max", 2, name="features")
        >>> acl.Model(g.build(g.softmax(features))).cut("features")
        Model(float32[1, 4, 4, 3] -> float32[1, 2, 2, 3]; 1 node, rounding='tflite')
        """
        self.compiled.require_own(self._leaves)
        compiled = self.compiled
        graph = ending_at(compiled.source, outputs_of(compiled.source, layer))
        return model_of(CompiledModule(Module(graph, free_axes=compiled.module.free_axes), compiled.settings))

    def activations(self, *inputs: Operand, state: State | None = None) -> Mapping[Any, jax.Array]:
        """The value of every input and every operator's output, in running order, by tensor index or by name."""
        compiled = self.compiled.fitting(inputs)
        arrays = compiled.arguments(inputs, state)
        return settled(Activations(compiled.source, compiled.tensors(arrays)), arrays)

    def layers(self, *inputs: Operand, state: State | None = None) -> tuple[LayerRecord, ...]:
        """A record for each operator, in running order: `index`, `kind`, `inputs` and `output`.

        Those that have them also give `weights`, `bias`, `accumulator`, `multiplier`, `shift` and `clamp`.

        >>> g, half = acl.GraphBuilder(), acl.Quantization(0.5)
        >>> x = g.input(acl.TensorInfo((1, 2), np.int8, quant=half))
        >>> y = g.fully_connected(x, acl.Tensor(np.int8([[3], [4]]), quant=half), out_quant=half)
        >>> (layer,) = acl.Model(g.build(y)).layers(np.int8([[10, 1]]))
        >>> layer.accumulator.item(), layer.multiplier.item() * 2.0 ** (layer.shift.item() - 31), layer.output.item()
        (34, 0.5, 17)
        """
        compiled = self.compiled.fitting(inputs)
        arrays = compiled.arguments(inputs, state)
        return settled(compiled.layers(arrays), arrays)

    def trainable(self, logits: bool = False, *, layers: Layers | None = None) -> Trainable:
        """The weights and biases as a callable pytree of float32, whose `freeze()` gives a `Model` again.

        Calling it gives the real values of the exact outputs; with `logits`, of those before a final softmax.
        With `layers`, each an index, a name or a kind, the others are frozen and cost no gradient.

        >>> g, half = acl.GraphBuilder(), acl.Quantization(0.5)
        >>> x = g.input(acl.TensorInfo((1, 2), np.int8, quant=half))
        >>> y = g.fully_connected(x, acl.Tensor(np.int8([[3], [4]]), quant=half), out_quant=half)
        >>> params = acl.Model(g.build(y)).trainable()
        >>> jax.grad(lambda params: params(np.int8([[10, 1]])).sum())(params).weights[0].tolist()
        [[5.0], [0.5]]
        """
        return trainable(self.compiled, model_of, logits=flag("logits", logits), layers=layers)

    def lower(self, *inputs: Example) -> jax.stages.Lowered:
        """The program for inputs like these arrays or `jax.ShapeDtypeStruct`s; by default, like the file's."""
        function, examples = self._standalone(inputs, portable=False)
        return function.lower(*examples)

    def export(self, *inputs: Example, platforms: Sequence[str] | None = None) -> export.Exported:
        """`lower`, as an object that can be serialized, and run where there is JAX but not acl_jax."""
        function, examples = self._standalone(inputs, portable=True)
        return export.export(function, platforms=platforms)(*examples)

    def _written_graph(self) -> Graph:
        """For `GraphBuilder.call`."""
        self.compiled.require_own(self._leaves)
        return self.compiled.source

    def _standalone(self, inputs: Sequence[Example], *, portable: bool) -> tuple[jax.stages.Wrapped, list[Example]]:
        if (fitted := self.compiled.fitting(inputs)) is not self.compiled:
            self.compiled.require_own(self._leaves)
            return model_of(fitted)._standalone(inputs, portable=portable)
        checked = checked_examples(inputs or self.inputs, self.inputs)
        examples = [
            jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) if isinstance(x, TensorInfo) else x
            for x in checked
        ]
        sharding, function = batch_sharding(examples), self.compiled.standalone(self._leaves, portable=portable)

        def afresh(*arrays: Array) -> Array | tuple[Array, ...]:
            state = fresh_state(self.compiled.source, self.compiled.program.count_samples(arrays))
            return _unwrapped(function(sharding, *arrays, *state)[: len(self.outputs)])

        return jax.jit(afresh), examples

    def __getstate__(self) -> tuple[CompiledModule, Sequence[Array] | None]:
        """Its own packed weights are left out, since another machine may pack them differently."""
        return self.compiled, None if self._leaves is self.compiled.leaves else self._leaves

    def __setstate__(self, state: tuple[CompiledModule, Sequence[Array] | None]) -> None:
        self.compiled, leaves = state
        self._leaves = self.compiled.leaves if leaves is None else leaves

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(info.summary() for info in infos) for infos in (self.inputs, self.outputs))
        nodes = "1 node" if len(self.graph.nodes) == 1 else f"{len(self.graph.nodes)} nodes"
        return f"Model({inputs} -> {outputs}; {nodes}, rounding={self.rounding!r})"

    def _repr_html_(self) -> str:
        graph = self.graph
        rows = [(n.kind, graph.tensors[n.outputs[0]].summary(), n.backend, n.name) for n in graph.nodes]
        return html_table(repr(self), rows, ("kind", "output", "backend", "name"))

    def tree_flatten(self) -> tuple[Sequence[Array], CompiledModule]:
        return self._leaves, self.compiled

    @classmethod
    def tree_unflatten(cls, compiled: CompiledModule, leaves: Sequence[Array]) -> "Model":
        model = object.__new__(cls)
        model.compiled, model._leaves = compiled, compiled.own_leaves(leaves)
        return model


def model_of(compiled: CompiledModule) -> Model:
    return Model.tree_unflatten(compiled, compiled.leaves)


def require_model(model: object) -> None:
    require(isinstance(model, Model), f"model must be an acl.Model, got {type(model).__name__}")


def _unwrapped(outputs: tuple[Array, ...]) -> Array | tuple[Array, ...]:
    return outputs[0] if len(outputs) == 1 else outputs
