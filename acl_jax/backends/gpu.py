"""The "gpu" backend's own rewrite: layers that one kernel can run become one node."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import replace

import jax
import numpy as np

from acl_jax.codegen.host import host_target
from acl_jax.core.layout import NHWC
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.editor import Substitution
from acl_jax.graph.ir import Graph, Node, computation_of
from acl_jax.graph.opdef import Computation, Context, op
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import WeightedLayer
from acl_jax.ops.methods.native_gpu import Fusion, FusionWeights
from acl_jax.quant.plane import Plane
from acl_jax.quant.rounding import Rounding

# Beyond these, a pointwise layer is faster as a kernel of its own, which shares its weights among more pixels.
_MOST_EXPANDED_INPUTS = 192
_MOST_PROJECTED_OUTPUTS = 320


def whole_layer(node: Node, graph: Graph, computation: Computation) -> WeightedLayer | None:
    """The node's layer, if a generated kernel runs all of it."""
    if not node.op.weighted or not computation.plan or computation.plan.method not in ("native", "mosaic"):
        return None
    layer, x, output = computation.layer, graph.input_infos(node)[0], graph.tensors[node.outputs[0]]
    if not x or (x.shape, output.shape) != (layer.x.shape, layer.output.shape):
        return None  # A fully connected node that reshapes around its layer.
    return layer if layer.output.quant and layer.activation.bounds and layer.x.ndim > 1 else None


@op(backend="gpu")
def fused_layers(context: Context, *operands: TensorInfo | None, fusion: Fusion) -> Computation:
    """The operands are x, the other tensor if there is a residual, and then w and bias of each layer."""
    output = context.output(fusion.layers[-1].output)

    def run(*arguments: jax.Array | FusionWeights) -> jax.Array:
        *activations, weights = arguments
        return fusion(activations, weights)  # type: ignore[arg-type]

    return Computation((output,), run, fusion.pack, activations=2 if fusion.residual else 1, batched=True)


def fuse_layers(graph: Graph, rounding: Rounding) -> Iterator[Substitution]:
    """Join a depthwise layer with the pointwise layers around it, and any layer with an add that follows it."""
    finder = _Finder(graph, rounding)
    taken: set[Node] = set()
    for node in graph.nodes:
        if node in taken or node not in finder.layers:
            continue
        members, fused = finder.fuse_from(node, taken)
        if len(members) > 1:
            taken.update(members)
            yield Substitution(tuple(members), (fused,))


class _Finder:
    def __init__(self, graph: Graph, rounding: Rounding) -> None:
        self.graph, self.rounding, self.target = graph, rounding, host_target("gpu")
        self.own_nodes = [node for node in graph.nodes if node.backend == "gpu"]
        computations = {
            node: computation_of(node, graph, rounding, self.target) for node in self.own_nodes if node.op.weighted
        }
        self.layers = {
            node: layer
            for node, computation in computations.items()
            if (layer := whole_layer(node, graph, computation))
        }
        self.readers: dict[int | None, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for tensor in node.inputs:
                self.readers[tensor].append(node)

    def fuse_from(self, first: Node, taken: Container[Node]) -> tuple[list[Node], Node]:
        """The nodes that can join `first`, in running order, and the node that stands for them all."""
        members = self._block_from(first)
        layers = [self.layers[node] for node in members]
        parameters = [tensor for node in members for tensor in (*node.inputs, None)[1:3]]
        activations, residual = [first.inputs[0]], None
        add = self._only_reader(members[-1])
        if add and add not in taken and (residual := self._residual(add, members[-1])):
            activations += [tensor for tensor in add.inputs if tensor not in members[-1].outputs]
            members.append(add)
        if flip := self._flip_before(first):
            activations[0], members = flip.inputs[0], [flip, *members]
            source = self.graph.input_infos(flip)[0]
            assert source
            layers[0] = replace(layers[0], x=replace(layers[0].x, dtype=source.dtype, quant=source.quant))
        options = {"fusion": Fusion(self.target, tuple(layers), residual)}
        return members, Node(
            "fused_layers", first.name, (*activations, *parameters), members[-1].outputs, options, "gpu"
        )

    def _only_reader(self, node: Node) -> Node | None:
        """The node that reads this one's output, if nothing else needs it."""
        readers = self.readers[node.outputs[0]]
        is_private = len(readers) == 1 and node.outputs[0] not in self.graph.outputs
        return readers[0] if is_private and readers[0].backend == "gpu" else None

    def _block_from(self, first: Node) -> list[Node]:
        run = [first]
        while len(run) < 3 and (reader := self._only_reader(run[-1])) in self.layers:
            if reader is None or reader.inputs[0] not in run[-1].outputs:
                break
            run.append(reader)
        while len(run) > 1 and not _is_block(Fusion(self.target, tuple(self.layers[node] for node in run))):
            run.pop()
        return run

    def _residual(self, add: Node, source: Node) -> Plane | None:
        if add.kind != "add" or any(tensor in self.graph.constants for tensor in add.inputs):
            return None
        order = 1 if add.inputs[0] in source.outputs else -1
        own, other = self.graph.input_infos(add)[::order]
        result = self.graph.tensors[add.outputs[0]]
        if not (own and other and own.quant and other.quant and result.quant and own.shape == other.shape):
            return None
        run = computation_of(add, self.graph, self.rounding).run
        slopes = own.quant.scale / result.quant.scale, other.quant.scale / result.quant.scale
        return Plane.fit(lambda *pair: run(*pair[::order]), slopes, own.dtype)

    def _flip_before(self, node: Node) -> Node | None:
        """A conversion between int8 and uint8 that changes no real value. The kernels read either type."""
        for flip in self.own_nodes:
            if flip.kind == "quantize" and node.inputs[0] in flip.outputs and self._only_reader(flip) is node:
                before, after = self.graph.input_infos(flip)[0], self.graph.tensors[flip.outputs[0]]
                if before and before.quant and after.quant and before.dtype.itemsize == 1:
                    shift = np.iinfo(after.dtype).min - np.iinfo(before.dtype).min
                    if (after.quant.scale, after.zero_point) == (before.quant.scale, before.zero_point + shift):
                        return flip
        return None


def _is_block(fusion: Fusion) -> bool:
    """Whether these are an expansion, a depthwise layer and a projection, or two of them, and worth joining."""
    convolutions = [layer for layer in fusion.layers if isinstance(layer, Convolution) and layer.layout == NHWC]
    if len(convolutions) < len(fusion.layers):
        return False
    roles = [_role(layer, is_first=index == 0) for index, layer in enumerate(convolutions)]
    shapes = (["expand", "depthwise", "project"], ["expand", "depthwise"], ["depthwise", "project"])
    return roles in shapes and fusion.chain.fits()


def _role(layer: Convolution, *, is_first: bool) -> str | None:
    if layer.groups > 1:
        return "depthwise" if is_first or layer.output_channels == layer.input_channels else None
    if layer.is_pointwise and is_first:
        return "expand" if layer.input_channels <= min(layer.output_channels, _MOST_EXPANDED_INPUTS) else None
    return "project" if layer.is_pointwise and layer.output_channels <= _MOST_PROJECTED_OUTPUTS else None
