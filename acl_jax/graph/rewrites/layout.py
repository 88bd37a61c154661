"""Keep images channels-last from one layer to the next.

An importer of a channels-first model wraps each layer in a pair of transposes. Here no transpose or reshape runs where
it stands: its result is a *view* of bytes that exist already. A node that does not care about the order of axes works
on those bytes as they are, so elements move only for one that does care, and finds them in another order.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from acl_jax.core.layout import NCHW, NHWC, moves_data, permutation
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import distinct_axes
from acl_jax.graph.editor import Editor
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.rewrites.constants import remove_dead_node
from acl_jax.graph.rewrites.driver import rewrite
from acl_jax.graph.rewrites.shapes import axes_of
from acl_jax.quant.rounding import ROUNDINGS

Order: TypeAlias = tuple[int, ...]  # stored = tensor.transpose(order)

_ON_IMAGES = (
    *("conv2d", "depthwise_conv2d", "conv2d_transpose", "pool2d"),
    *("resize_bilinear", "resize_nearest", "depth_to_space", "space_to_depth"),
)
_ON_ROWS = ("softmax", "log_softmax", "l2_normalize", "local_response_norm")
_REDUCTIONS = ("mean", "sum", "prod", "max", "min", "argmax", "argmin")
# The options that hold an item for each axis, and those that name axes.
_FOR_EACH_AXIS = {"pad": ("widths",), "slice": ("start", "stop", "step"), "tile": ("reps",)}
_ALONG_AXES = {"concatenate": "axis", "split": "axis", "cumsum": "axis", "flip": "axes"}


def without_transposes(graph: Graph) -> Graph:
    """The same function, whose inputs and outputs are marked NCHW if they are such images.

    A node keeps its name, and its result its name and index, but the result's axes may be in another order.
    """
    result, layouts = _Follower(graph).result(), _image_layouts(graph)
    tensors, images = dict(result.tensors), _image_operands(result)
    for old, new in zip(graph.inputs + graph.outputs, result.inputs + result.outputs, strict=True):
        if layouts.get(old) == NCHW and new not in images:
            tensors[new] = replace(tensors[new], layout=NCHW)
    return replace(result, tensors=tensors)


def with_channels_last_images(graph: Graph) -> Graph:
    """The graph with NHWC in place of NCHW images among its inputs and outputs; itself if it has none."""
    tensors, layouts, unused = dict(graph.tensors), _image_layouts(graph), count(max(graph.tensors, default=0) + 1)

    def converted(ends: tuple[int, ...], source: str, target: str) -> tuple[tuple[int, ...], list[Node]]:
        new_ends, nodes = list(ends), []
        for position, tensor in enumerate(ends[: len(ends) - len(graph.initial_state)]):
            info = graph.tensors[tensor]
            if info.ndim == 4 and (info.layout or layouts.get(tensor)) == NCHW:
                new_ends[position] = outer = next(unused)
                tensors[outer] = permuted(info, permutation(NCHW, NHWC))
                tensors[tensor] = replace(info, name=f"{info.name}/{NCHW}")
                operand, result = (outer, tensor) if source == NHWC else (tensor, outer)
                options = {"axes": permutation(source, target)}
                nodes.append(Node("transpose", f"to-{target}-{outer}", (operand,), (result,), options))
        return tuple(new_ends), nodes

    (inputs, first), (outputs, last) = converted(graph.inputs, NHWC, NCHW), converted(graph.outputs, NCHW, NHWC)
    if not first and not last:
        return graph
    nodes = (*first, *graph.nodes, *last)
    return _Follower(replace(graph, tensors=tensors, nodes=nodes, inputs=inputs, outputs=outputs)).result()


def permuted(info: TensorInfo, order: Order) -> TensorInfo:
    quant = info.quant
    if quant and quant.axis is not None:
        quant = quant.along(order.index(quant.axis % info.ndim))
    return TensorInfo([info.shape[axis] for axis in order], info.dtype, quant=quant, name=info.name)


def as_written(rank: int) -> Order:
    return tuple(range(rank))


def _image_operands(graph: Graph) -> set[int | None]:
    return {tensor for node in graph.nodes if node.kind in _ON_IMAGES for tensor in (node.inputs[0], node.outputs[0])}


def _image_layouts(graph: Graph) -> dict[int | None, str]:
    """What the axes of each tensor mean, as far as that spreads from the layers through nodes that keep axes apart."""
    links: dict[int | None, list[tuple[int | None, Sequence[int]]]] = defaultdict(list)
    for node in graph.nodes:
        keeps_axes = node.op.elementwise or node.kind in (*_ON_ROWS, *_REDUCTIONS, *_FOR_EACH_AXIS, *_ALONG_AXES)
        axes = axes_of(node) if node.kind == "transpose" else as_written(4) if keeps_axes else None
        for x, y in ((x, y) for x in node.inputs for y in node.outputs if x is not None and x not in graph.constants):
            if axes and graph.tensors[x].ndim == graph.tensors[y].ndim == 4:
                links[x].append((y, axes))
                links[y].append((x, np.argsort(axes).tolist()))
    layouts: dict[int | None, str] = {
        tensor: graph.tensors[tensor].layout or node.options.get("layout") or NHWC
        for node in graph.nodes
        for tensor in (node.inputs[0], node.outputs[0])
        if node.kind in _ON_IMAGES and tensor is not None
    }
    reached = list(layouts)
    for tensor in reached:
        for other, order in links[tensor]:
            if other not in layouts:
                layouts[other] = "".join(layouts[tensor][axis] for axis in order)
                reached.append(other)
    return layouts


class _View(NamedTuple):
    base: int  # It has the bytes of `tensor.transpose(order)`, in any shape.
    order: Order


class _Follower:
    """Makes the new graph node by node. `_graph` has the old descriptions, and `_tensors` the new."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._tensors, self._constants = graph, dict(graph.tensors), dict(graph.constants)
        self._producers = {tensor: node for node in graph.nodes for tensor in node.outputs}
        self._views = {t: _View(t, as_written(graph.tensors[t].ndim)) for t in (*graph.inputs, *graph.constants)}
        self._nodes: list[Node] = []
        self._moves: dict[tuple[object, ...], int] = {}
        self._unused = count(max(graph.tensors, default=0) + 1)

    def result(self) -> Graph:
        for node in self._graph.nodes:
            self._method(node)(node)
        outputs: list[int] = []
        for tensor in self._graph.outputs:
            outputs.append(self._output(tensor, taken=outputs))
        parts = {"tensors": self._tensors, "constants": self._constants, "nodes": tuple(self._nodes)}
        editor = Editor(replace(self._graph, outputs=tuple(outputs), **parts), ROUNDINGS["tflite"])  # type: ignore[arg-type]
        rewrite(editor, [remove_dead_node])
        return editor.graph()

    def _method(self, node: Node) -> Callable[[Node], None]:
        infos = [self._graph.tensors[tensor] for tensor in (*self._variables(node), *node.outputs)]
        is_plain = all(info.size and (info.quant is None or info.quant.axis is None) for info in infos)
        if not is_plain or not self._variables(node):
            return self._as_written
        if node.kind in ("transpose", "reshape") and infos[0].quant == infos[-1].quant:
            return self._transpose if node.kind == "transpose" else self._reshape
        if node.op.elementwise or (node.kind == "where" and not node.options.get("by_row")):
            return self._elementwise
        if node.kind in (*_FOR_EACH_AXIS, *_ALONG_AXES) and node.options.get("shape") is None:
            return self._along_axes
        if node.kind in _REDUCTIONS:
            return self._reduction
        if node.kind in _ON_ROWS:
            return self._on_rows
        return self._fully_connected if node.kind == "fully_connected" else self._as_written

    def _as_written(self, node: Node) -> None:
        self._add(node, [None if tensor is None else self._get(tensor) for tensor in node.inputs])

    def _transpose(self, node: Node) -> None:
        base, order = self._views[self._variables(node)[0]]
        self._views[node.outputs[0]] = _View(base, tuple(map(axes_of(node).index, order)))

    def _reshape(self, node: Node) -> None:
        """Axes that are merged must be stored side by side, but the groups of them may be in any order."""
        (x,), shape = self._variables(node), self._graph.tensors[node.outputs[0]].shape
        old_shape, stored = self._graph.tensors[x].shape, self._views[x].order
        groups = sorted(_groups(old_shape, shape), key=lambda group: stored.index(group[0][-1]))
        before = _with_unit_axes([axis for old, _ in groups for axis in old], len(old_shape))
        after = _with_unit_axes([axis for _, new in groups for axis in new], len(shape))
        self._views[node.outputs[0]] = _View(self._bytes(x, before), after)

    def _elementwise(self, node: Node) -> None:
        """It works in the shape of its operand's bytes if it can, which keeps it next to the layer that made them."""
        output, variables = self._graph.tensors[node.outputs[0]], self._variables(node)
        leader, order = self._leader(node)
        shape, base = permuted(output, order).shape, self._tensors[self._views[leader].base].shape

        def fits_the_base(tensor: int) -> bool:
            info = self._raised(tensor, order)
            long_axes = [axis for axis, size in enumerate(info.shape) if size > 1]
            is_row = len(long_axes) == 1 and math.prod(shape[long_axes[0] :]) == info.size and base[-1:] == (info.size,)
            has_one_scale = info.quant is None or info.quant.axis is None
            return has_one_scale and (info.size in (1, output.size) or is_row)

        tensors = [tensor for tensor in node.inputs if tensor is not None]
        infos = [self._raised(tensor, order) for tensor in tensors]
        if math.prod(base) == output.size and all(map(fits_the_base, tensors)):
            rows = [base if info.size == output.size else (*[1] * len(base), info.size)[1:] for info in infos]
            infos, shape = [replace(info, shape=row) for info, row in zip(infos, rows, strict=True)], base
        operands = []
        for tensor, info in zip(tensors, infos, strict=True):
            lacks = len(order) - self._graph.tensors[tensor].ndim
            own_order = tuple(axis - lacks for axis in order if axis >= lacks)
            is_scalar = lacks == len(order) and tensor not in variables
            operands.append(tensor if is_scalar else self._reshaped(self._bytes(tensor, own_order), info))
        self._add(node, operands, order)
        self._tensors[node.outputs[0]] = replace(self._tensors[node.outputs[0]], shape=shape)

    def _along_axes(self, node: Node) -> None:
        _, order = self._leader(node)
        options = dict(node.options)
        for name in _FOR_EACH_AXIS.get(node.kind, ()):
            if options.get(name) is not None:
                options[name] = tuple(options[name][axis] for axis in order)
        if name := _ALONG_AXES.get(node.kind, ""):
            options[name] = _stored_axes(options.get(name, 0), order)
        self._add(replace(node, options=options), [self._get(x, order) for x in node.inputs if x is not None], order)

    def _reduction(self, node: Node) -> None:
        (x, order), name = self._leader(node), "axes" if "axes" in node.options else "axis"
        reduced = distinct_axes(node.options[name], self._graph.tensors[x])
        kept = [axis for axis in order if node.options.get("keepdims") or axis not in reduced]
        options = {**node.options, name: _stored_axes(node.options[name], order)}
        self._add(replace(node, options=options), [self._get(x, order)], tuple(map(sorted(kept).index, kept)))

    def _on_rows(self, node: Node) -> None:
        x, stored = self._leader(node)
        order = tuple(sorted(stored, key=lambda axis: axis == len(stored) - 1))
        self._add(node, [self._get(x, order)], order)

    def _fully_connected(self, node: Node) -> None:
        """After a flattened image, the weights' columns are reordered instead of the image."""
        x, w, *bias = node.inputs
        flatten = self._producers.get(x) if x is not None else None
        if x is None or w not in self._constants or not flatten or flatten.kind != "reshape":
            return self._as_written(node)
        source = flatten.inputs[0]
        assert source is not None
        image, rows, (base, order) = self._graph.tensors[source], self._graph.tensors[x], self._views[source]
        inputs_axis = int("OI" in (node.options.get("weights_layout"), self._tensors[w].layout))
        keeps_rows = rows.shape == (*image.shape[:1], self._tensors[w].shape[inputs_axis]) and order[:1] == (0,)
        if not keeps_rows or image.quant != rows.quant or not moves_data(image.shape, order):
            return self._as_written(node)
        columns = np.arange(rows.shape[1]).reshape(1, *image.shape[1:]).transpose(order).ravel()
        weights = self._declare(self._tensors[w], self._constants[w].take(columns, inputs_axis))
        return self._add(node, [self._reshaped(base, rows), weights, *(b if b is None else self._get(b) for b in bias)])

    def _variables(self, node: Node) -> list[int]:
        return [tensor for tensor in node.inputs if tensor is not None and tensor not in self._graph.constants]

    def _leader(self, node: Node) -> tuple[int, Order]:
        """The largest operand, which should not have to move, and the order in which it is stored."""

        def weight(tensor: int) -> tuple[int, bool]:
            order = self._views[tensor].order
            return self._graph.tensors[tensor].size, order != as_written(len(order))

        leader = max(self._variables(node), key=weight)
        order = self._views[leader].order
        lacks = max(0, self._graph.tensors[node.outputs[0]].ndim - len(order))
        return leader, (*range(lacks), *(axis + lacks for axis in order))

    def _raised(self, tensor: int, order: Order) -> TensorInfo:
        """In an order of as many axes as it has once it is broadcast."""
        info = self._graph.tensors[tensor]
        quant, lacks = info.quant, len(order) - info.ndim
        if quant and quant.axis is not None:
            quant = quant.along(quant.axis % info.ndim + lacks)
        return permuted(TensorInfo((*[1] * lacks, *info.shape), info.dtype, quant=quant, name=info.name), order)

    def _get(self, tensor: int, order: Order | None = None) -> int:
        info = self._graph.tensors[tensor]
        if order is None:
            return self._reshaped(self._bytes(tensor, as_written(info.ndim)), info)
        return self._reshaped(self._bytes(tensor, order), permuted(info, order), any_layout=True)

    def _bytes(self, tensor: int, order: Order) -> int:
        """A tensor of any shape with the bytes of `tensor.transpose(order)`."""
        (base, known), info = self._views[tensor], self._graph.tensors[tensor]
        stored, axes = permuted(info, known), tuple(map(known.index, order))
        if not moves_data(stored.shape, axes):
            return base
        return self._move("transpose", self._reshaped(base, stored, any_layout=True), permuted(info, order), axes=axes)

    def _reshaped(self, tensor: int, info: TensorInfo, any_layout: bool = False) -> int:
        own = self._tensors[tensor]
        if own.shape == info.shape and (any_layout or info.layout != NCHW or own.layout == NCHW):
            return tensor
        return self._move("reshape", tensor, info, shape=info.shape)

    def _move(self, kind: str, tensor: int, info: TensorInfo, **options: tuple[int, ...]) -> int:
        key = kind, tensor, info.layout, *options.values()
        if key in self._moves:
            return self._moves[key]
        if tensor in self._constants:
            self._moves[key] = self._declare(info, getattr(self._constants[tensor], kind)(*options.values()))
            return self._moves[key]
        result = self._moves[key] = self._declare(info)
        self._tensors[result] = replace(info, name=(name := f"{info.name}/{kind}_{result}"))
        self._nodes.append(Node(kind, name, (tensor,), (result,), options))
        return result

    def _declare(self, info: TensorInfo, value: np.ndarray | None = None) -> int:
        tensor = next(self._unused)
        self._tensors[tensor] = info
        if value is not None:
            self._constants[tensor] = np.asarray(value, order="C")
        return tensor

    def _add(self, node: Node, operands: Sequence[int | None], order: Order | None = None) -> None:
        self._nodes.append(replace(node, inputs=tuple(operands)))
        for tensor in node.outputs:
            info = self._graph.tensors[tensor]
            self._tensors[tensor] = info if order is None else permuted(info, order)
            self._views[tensor] = _View(tensor, as_written(info.ndim) if order is None else order)

    def _output(self, tensor: int, taken: Sequence[int]) -> int:
        """A tensor as written, and with its name."""
        info, result = self._graph.tensors[tensor], self._get(tensor)
        if result == tensor:
            return tensor
        if result in (*taken, *self._graph.inputs, *self._graph.outputs):
            source, result = result, self._declare(info)
            self._nodes.append(Node("reshape", f"{info.name}/{result}", (source,), (result,), {"shape": info.shape}))
        self._tensors[tensor] = replace(self._tensors[tensor], name=f"{info.name}/stored")
        self._tensors[result] = replace(self._tensors[result], name=info.name)
        return result


def _stored_axes(axes: Any, order: Order) -> int | tuple[int, ...]:
    if np.ndim(axes):
        return tuple(sorted(order.index(axis % len(order)) for axis in axes))
    return order.index(axes % len(order))


def _groups(old: Sequence[int], new: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes of two shapes that hold the same elements, without axes of length 1."""
    ends: list[Mapping[int, int]] = [
        {axis: math.prod(shape[: axis + 1]) for axis, size in enumerate(shape) if size > 1} for shape in (old, new)
    ]
    shared = sorted(set(ends[0].values()) & set(ends[1].values()))

    def between(side: int, low: int, high: int) -> list[int]:
        return [axis for axis, end in ends[side].items() if low < end <= high]

    return [(between(0, *pair), between(1, *pair)) for pair in zip([1, *shared], shared, strict=False)]


def _with_unit_axes(long_axes: Sequence[int], rank: int) -> Order:
    """An axis of length 1 could be anywhere, so it stays after the axis that it follows as written."""
    order = list(long_axes)
    for axis in range(rank):
        if axis not in order:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return tuple(order)
