"""A run of consecutive nodes as one schedule of GPU kernels."""

from collections.abc import Collection, Mapping, Sequence
from itertools import count, islice

import jax
import jax.numpy as jnp

from acl_jax.backends.gpu_forms import Form
from acl_jax.codegen.gpu.function import Function, Step
from acl_jax.codegen.gpu.kernels.layer import Array
from acl_jax.graph.ir import Graph
from acl_jax.graph.opdef import Computation
from acl_jax.ops.methods.native_gpu import FusionWeights


class GpuSegment:
    """It is used as a `Segment` is. `forms` has the nodes by their position."""

    platform = "one_gpu"

    def __init__(
        self, graph: Graph, computations: Sequence[Computation], forms: Mapping[int, Form],
        packed: Mapping[int, FusionWeights], *, wanted: Collection[int],
    ) -> None:  # fmt: skip
        self.positions = list(forms)
        self._forms = forms
        self._packed = {position: packed[position] for position in forms if position in packed}
        self._results = [graph.nodes[position].outputs[0] for position in forms]
        activations = {
            position: graph.nodes[position].inputs[: computations[position].activations] for position in forms
        }
        self._reads = {position: [t for t in tensors if t is not None] for position, tensors in activations.items()}
        read = dict.fromkeys(tensor for tensors in self._reads.values() for tensor in tensors)
        self.inputs = [tensor for tensor in read if tensor not in self._results]
        self.outputs = [tensor for tensor in self._results if tensor in wanted]

    def weights(self, values: Mapping[int, Array], packed: Mapping[int, FusionWeights]) -> list[Array]:
        return jax.tree.leaves({position: packed[position] for position in self._packed})

    def split_weights(self, weights: Sequence[Array]) -> tuple[dict[int, Array], dict[int, FusionWeights]]:
        """The inverse of `weights`."""
        return {}, jax.tree.unflatten(jax.tree.structure(self._packed), weights)

    def function(self, inputs: Sequence[jax.Array], weights: Sequence[jax.Array]) -> list[jax.Array]:
        _, packed = self.split_weights(weights)
        own = [packed[at].for_kernel if at in packed else form.tables for at, form in self._forms.items()]
        first_result = len(inputs) + sum(map(len, own))
        numbers = {tensor: n for n, tensor in [*enumerate(self.inputs), *enumerate(self._results, first_result)]}
        weight_numbers = count(len(inputs))
        steps = [
            Step(form.kernel, (*(numbers[tensor] for tensor in self._reads[at]), *islice(weight_numbers, len(arrays))))
            for (at, form), arrays in zip(self._forms.items(), own, strict=True)
        ]
        sample_bytes = max(form.sample_bytes for form in self._forms.values())
        function = Function(steps, [numbers[tensor] for tensor in self.outputs], sample_bytes)
        return function(inputs, [jnp.asarray(array) for arrays in own for array in arrays])
