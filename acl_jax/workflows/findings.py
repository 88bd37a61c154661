"""What an image model's outputs show in its picture: boxes, a mask, keypoints or classes.

Which of them is decided by the operators that end the model and by the shapes of its outputs. Positions are fractions
of the input's width and height.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from acl_jax.core.activation import as_activation
from acl_jax.core.errors import ValidationError, one_of
from acl_jax.core.tensor_info import TensorInfo, is_real
from acl_jax.graph.ir import Graph, Node
from acl_jax.model.model import Model
from acl_jax.workflows.images import image_layout
from acl_jax.workflows.labels import Labels, is_background
from acl_jax.workflows.predictions import best_classes, count_classes, free_axes

# Operators that change how values are stored or laid out, but not what they mean.
_RESTATING = {"reshape", "transpose", "quantize", "dequantize", "cast", "resize_bilinear", "resize_nearest"}
_COARSEST_MASK = 8  # Input pixels to a cell. A coarser grid of scores is more often a detector's, or features.
BODY_POINTS = 17  # COCO's.
_MANY_POINTS = range(16, 513)
_BODY_WITH_BOX = 3 * BODY_POINTS + 5


class Boxes(NamedTuple):
    edges: np.ndarray  # [N, 4]: left, top, right, bottom.
    classes: np.ndarray
    scores: np.ndarray


class Mask(NamedTuple):
    classes: np.ndarray  # [H, W]; -1 where there is none.
    scores: np.ndarray | None  # [H, W, classes], if the model gives them.
    has_one_class: bool = False

    def is_clear(self, index: int, labels: Labels) -> bool:
        """Whether an index is the background. Class 0 is, unless it has another name or is the only class."""
        return index < 0 or (index == 0 and not self.has_one_class and is_background(labels.get(0, "")))


class Shades(NamedTuple):
    """One real number for each pixel, such as its depth."""

    values: np.ndarray


class Keypoints(NamedTuple):
    positions: np.ndarray  # [bodies, points, 2]: x, y.
    scores: np.ndarray  # [bodies, points]
    found: np.ndarray  # Where they reach the threshold.


class Ranking(NamedTuple):
    scores: np.ndarray


Finding = Boxes | Mask | Shades | Keypoints | Ranking


class Decoder(NamedTuple):
    """`decode` takes one sample's real outputs, in the model's shapes, and the least score that counts."""

    kind: str
    decode: Callable[[Sequence[np.ndarray], float], Finding]
    classes: int | None = None  # How many labels fit, where that is known.
    threshold: float = 0.5


def find_decoder(model: Model, kind: str | None = None) -> Decoder:
    """For the `kind` of finding that is asked for, or else the one that the outputs look like."""
    if kind is not None:
        one_of("kind", kind, KINDS)
    for name, find in KINDS.items():
        if kind in (None, name) and (decoder := find(model, kind == name)):
            return decoder
    outputs = ", ".join(info.summary() for info in model.outputs[:6]) + ", ..." * (len(model.outputs) > 6)
    raise ValidationError(
        f"cannot draw the outputs {outputs}{f' as {kind}' if kind else ''}: {_what_is_missing(model)}"
    )


def box_decoder(model: Model, is_asked: bool = False) -> Decoder | None:
    """Converters put the operator's four results in any order, so each is traced back to it."""
    graph = model.compiled.source
    sources = [_source(graph, tensor) for tensor in graph.own_outputs]
    node = next((node for node, _ in sources if node and node.kind == "detection_postprocess"), None)
    tensors = [tensor for _, tensor in sources]
    if node is None or not set(node.outputs[:3]) <= set(tensors):
        return None
    positions = [tensors.index(tensor) for tensor in node.outputs[:3]]

    def decode(outputs: Sequence[np.ndarray], threshold: float) -> Boxes:
        corners, classes, scores = (outputs[position].ravel() for position in positions)
        edges = corners.reshape(-1, 4)[:, [1, 0, 3, 2]]
        # Places that the operator did not fill are all zeros.
        kept = [i for i in best_classes(scores, len(scores)) if scores[i] >= threshold and edges[i].any()]
        kept = [i for i in kept if np.isfinite(edges[i]).all()]
        return Boxes(edges[kept], np.rint(classes[kept]).astype(int), scores[kept])

    return Decoder("boxes", decode, node.options["num_classes"])


def _keypoint_decoder(model: Model, is_asked: bool) -> Decoder | None:
    sizes = [_sizes(info) if is_real(info) else [] for info in model.outputs]
    first, size = sizes[0], _input_size(model)
    # MoveNet's form: y, x and a score for each point of a body, or of several that each have a box besides.
    is_body = len(first) == 2 and first[1] == 3 and (is_asked or first[0] in _MANY_POINTS)
    if len(sizes) == 1 and (is_body or (len(first) == 2 and first[1] == _BODY_WITH_BOX)):
        return Decoder("keypoints", partial(_listed_points, is_body), threshold=0.2)
    # MediaPipe's: x, y and depth in pixels, perhaps with two scores, and an output that says if the thing is there.
    flags = [position for position, info in enumerate(model.outputs) if info.size == 1 and is_real(info)]
    width = next((width for width in (5, 3) if len(first) == 1 and first[0] % width == 0), None)
    if width and (is_asked or (flags and first[0] // width in _MANY_POINTS and ending(model, 0) != "softmax")):
        flag = (flags[0], ending(model, flags[0]) == "logistic") if flags else None
        return Decoder("keypoints", partial(_landmarks, width, size, flag), threshold=0.2)
    maps = {position: found for position in range(len(sizes)) if (found := _map(model, position))}
    for position, heat in maps.items():
        offsets = next((other for other in maps.values() if other.shape == (*heat.shape[:2], 2 * heat.shape[2])), None)
        is_alone = len(sizes) == 1 and heat.stride > 1 and heat.shape[2] == BODY_POINTS
        if is_asked or (offsets and heat.shape[2] in _MANY_POINTS) or (is_alone and ending(model, 0) != "softmax"):
            is_logit = offsets is not None and ending(model, position) != "logistic"
            return Decoder("keypoints", partial(_peaks, heat, offsets, is_logit, size), threshold=0.2)
    return None


def _listed_points(is_one_body: bool, outputs: Sequence[np.ndarray], threshold: float) -> Keypoints:
    rows = outputs[0].reshape(1, -1) if is_one_body else outputs[0].reshape(-1, _BODY_WITH_BOX)[:, : 3 * BODY_POINTS]
    points = rows.reshape(len(rows), -1, 3)
    return _keypoints(points[..., 1::-1], points[..., 2], threshold)


def _landmarks(
    width: int, size: tuple[int, int], flag: tuple[int, bool] | None, outputs: Sequence[np.ndarray], threshold: float
) -> Keypoints:
    points = outputs[0].reshape(1, -1, width)
    scores = _logistic(points[..., 3]) if width == 5 else np.ones(points.shape[:2])
    if flag:
        value = outputs[flag[0]].ravel()
        scores = scores * (value if flag[1] else _logistic(value))
    return _keypoints(points[..., :2] / size, scores, threshold)


def _peaks(
    heat: "_Map",
    offsets: "_Map | None",
    is_logit: bool,
    size: tuple[int, int],
    outputs: Sequence[np.ndarray],
    threshold: float,
) -> Keypoints:
    """The highest cell of each point's map. PoseNet adds offsets in pixels, every y and then every x."""
    height, width, count = heat.shape
    cells, points = heat.read(outputs).reshape(-1, count), np.arange(count)
    best = cells.argmax(axis=0)
    places, scores = np.column_stack(np.divmod(best, width)[::-1]), cells[best, points]
    positions = (places + 0.5) / (width, height)
    if offsets:
        moves = offsets.read(outputs).reshape(-1, 2, count)[best, ::-1, points]
        positions = (places * (np.subtract(size, 1) / (width - 1, height - 1)) + moves) / size
    return _keypoints(positions[None], (_logistic(scores) if is_logit else scores)[None], threshold)


def _keypoints(positions: np.ndarray, scores: np.ndarray, threshold: float) -> Keypoints:
    return Keypoints(positions, scores, (scores >= threshold) & np.isfinite(positions).all(axis=-1))


def _mask_decoder(model: Model, is_asked: bool) -> Decoder | None:
    maps = [found for position in range(len(model.outputs)) if (found := _map(model, position))]
    indexed = [found for found in maps if not is_real(model.outputs[found.position]) and found.shape[2] == 1]
    if indexed:
        return Decoder("mask", lambda outputs, _: Mask(indexed[0].read(outputs)[..., 0].astype(np.int64), None))
    if not maps:
        return None
    scores = max(maps, key=lambda found: found.shape[0])
    last, channels = ending(model, scores.position), scores.shape[2]
    # Heads of several sizes are a detector's, and a larger output is a picture.
    is_alone = len(maps) == len(model.outputs) and len({found.shape for found in maps}) == 1
    if not (is_asked or (is_alone and (last == "softmax" or 1 <= scores.stride <= _COARSEST_MASK))):
        return None

    def decode(outputs: Sequence[np.ndarray], threshold: float) -> Mask | Shades:
        values = scores.read(outputs).astype(np.float32)
        if channels > 1:
            return Mask(values.argmax(axis=-1), values)
        if last != "logistic" and not is_asked:
            return Shades(values[..., 0])
        # The one channel is class 0, and what falls short of the threshold is no class.
        values = np.dstack([values if last == "logistic" else _logistic(values), np.full_like(values, threshold)])
        return Mask(-values.argmax(axis=-1), values, has_one_class=True)

    return Decoder("mask", decode, channels)


def _class_decoder(model: Model, is_asked: bool) -> Decoder | None:
    for position, info in enumerate(model.outputs if is_asked or len(model.outputs) == 1 else ()):
        if classes := count_classes(model, info) or (info.size == 1 and is_real(info)):
            return Decoder("classes", lambda outputs, _, at=position: Ranking(outputs[at].ravel()), int(classes))  # type: ignore[misc]
    return None


KINDS = {"boxes": box_decoder, "keypoints": _keypoint_decoder, "mask": _mask_decoder, "classes": _class_decoder}


def _what_is_missing(model: Model) -> str:
    shapes = [_sizes(info) for info in model.outputs]
    maps = [found for position in range(len(shapes)) if (found := _map(model, position))]
    cure = (
        "Export the model with its TFLite_Detection_PostProcess operator, add GraphBuilder's detection_postprocess to "
        "it, or save the outputs with --out and decode them yourself"
    )
    if len(maps) > 1 and len(maps) == len(shapes):
        grids = ", ".join(dict.fromkeys(f"{found.shape[1]}x{found.shape[0]}" for found in maps))
        raw = f"they look like a detector's raw heads, on grids of {grids}"
    elif anchors := [max(shape) for shape in shapes if len(shape) == 2 and min(shape) >= 4 and max(shape) >= 100]:
        raw = f"they look like a detector's raw values for {sum(set(anchors)):,} anchors"
    else:
        return (
            "they are not boxes from a post-processing operator, a mask, keypoints or class scores, so they need "
            "decoding that is not in the file. If they are one of those, name it with --draw-as; --out saves them"
        )
    return f"{raw}, and need decoding: the anchors and non-maximum suppression are not in the file.\n{cure}"


class _Map(NamedTuple):
    """An output with values for each cell of a grid over the picture."""

    position: int
    shape: tuple[int, int, int]  # Height, width, channels.
    has_channels_first: bool
    stride: float

    def read(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        height, width, channels = self.shape
        values = outputs[self.position]
        return (
            values.reshape(channels, height, width).transpose(1, 2, 0)
            if self.has_channels_first
            else values.reshape(self.shape)
        )


def _map(model: Model, position: int) -> _Map | None:
    """Its height and width are the two axes that have the input's proportions, give or take a cell."""
    shape, (width, height) = model.outputs[position].shape, _input_size(model)
    if len(shape) not in (3, 4) or shape[0] != 1:
        return None
    last, first = (*shape[1:], 1)[:3], (*shape[-2:], shape[1] if len(shape) == 4 else 1)
    readings = [(last, False), (first, True)]
    for (rows, columns, channels), is_first in readings[:: -1 if _layout(model) == "NCHW" else 1]:
        if min(rows, columns) > 1 and channels and abs(rows * width - columns * height) < max(width, height):
            return _Map(position, (rows, columns, channels), is_first, height / rows)
    return None


def _layout(model: Model) -> str:
    return image_layout(model.inputs[0], free_axes(model)[0])


def _input_size(model: Model) -> tuple[int, int]:
    sizes = dict(zip(_layout(model), model.inputs[0].shape, strict=True))
    return sizes["W"], sizes["H"]


def _sizes(info: TensorInfo) -> list[int]:
    return [size for size in info.shape if size != 1]


def ending(model: Model, position: int) -> str | None:
    """The operator, or the activation, that gives an output its meaning."""
    graph = model.compiled.source
    node, _ = _source(graph, graph.outputs[position])
    if node is None:
        return None
    return as_activation(node.options["function"]).name if node.kind == "activation" else node.kind


def _source(graph: Graph, tensor: int) -> tuple[Node | None, int]:
    for node in reversed(graph.nodes):
        if tensor in node.outputs:
            if node.kind not in _RESTATING or node.inputs[0] is None:
                return node, tensor
            tensor = node.inputs[0]
    return None, tensor


def _logistic(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)
