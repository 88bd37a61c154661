"""The post-processing of single-shot detectors."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.core.errors import flag, integer, is_sequence, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import finite, require_addressable, require_real
from acl_jax.graph.opdef import Computation, Context, op
from acl_jax.kernels import detection
from acl_jax.kernels.suppression import suppress


@op(several_outputs=True)
def detection_postprocess(
    context: Context,
    encodings: TensorInfo,
    scores: TensorInfo,
    anchors: TensorInfo,
    *,
    num_classes: int,
    max_detections: int,
    score_threshold: float,
    iou_threshold: float,
    scales: Sequence[float] = (10.0, 10.0, 5.0, 5.0),
    max_classes_per_detection: int = 1,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> Computation:
    """From encodings [1, B, 4 or more], scores [1, B, classes] and anchors [B, 4] to boxes, classes, scores, count.

    The scores may have a background class in front. `scales` divide the encodings' y, x, height and width. The results
    are float32, best first, with zeros in the places that are not filled.
    """
    classes, count = (
        integer("num_classes", num_classes, minimum=1),
        integer("max_detections", max_detections, minimum=1),
    )
    _check_inputs(encodings, scores, anchors, classes)
    classes_each = integer("max_classes_per_detection", max_classes_per_detection, minimum=1)
    is_regular = flag("use_regular_nms", use_regular_nms)
    per_class = integer("detections_per_class", detections_per_class, minimum=int(is_regular))
    rule = detection.Suppression(finite("score_threshold", score_threshold), finite("iou_threshold", iou_threshold))
    require(0 < rule.overlap <= 1, f"iou_threshold must be above 0 and at most 1, got {iou_threshold}")
    require(is_sequence(scales, 4), f"scales must be four numbers, for y, x, height and width; got {scales!r}")
    divisors = tuple(float(np.float32(finite("scales", scale))) for scale in scales)
    places, rounds = count * classes_each, min(count, anchors.shape[0])
    require_addressable((1, places, 4))

    def run(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        offsets, confidences, priors = (
            info.dequantize(array) if info.quant else array.astype(np.float32)
            for info, array in zip((encodings, scores, anchors), arrays, strict=True)
        )
        boxes, confidences = detection.decode_boxes(offsets[0, :, :4], priors, divisors), confidences[0, :, -classes:]
        if is_regular:
            best = detection.detect_in_each_class(boxes, confidences, rule, count, min(per_class, rounds))
        else:
            best = detection.detect_by_best_class(boxes, confidences, rule, rounds, classes_each)
        table = jnp.column_stack([boxes[best.boxes], best.classes.astype(np.float32), best.scores])
        table = jnp.pad(jnp.where(best.found[:, None], table, 0), ((0, places - len(table)), (0, 0)))[None]
        found = best.found if is_regular else best.found[::classes_each]
        return table[..., :4], table[..., 4], table[..., 5], found.sum(dtype=np.float32, keepdims=True)

    return Computation(
        tuple(TensorInfo(shape, np.float32) for shape in ((1, places, 4), (1, places), (1, places), (1,))), run
    )


def _check_inputs(encodings: TensorInfo, scores: TensorInfo, anchors: TensorInfo, classes: int) -> None:
    for name, info in {"encodings": encodings, "scores": scores, "anchors": anchors}.items():
        require_real(name, info)
    require(anchors.size and anchors.shape[1:] == (4,), f"anchors must have shape (boxes, 4), got {anchors.shape}")
    boxes = anchors.shape[0]
    require(
        encodings.shape[:-1] == (1, boxes) and encodings.shape[-1] >= 4,
        f"encodings must have shape (1, {boxes}, 4 or more), got {encodings.shape}",
    )
    require(
        scores.shape in ((1, boxes, classes), (1, boxes, classes + 1)),
        f"scores must have shape (1, {boxes}, {classes}), or one more class for the background; got {scores.shape}",
    )


@op(several_outputs=True)
def non_max_suppression(
    context: Context, boxes: TensorInfo, scores: TensorInfo, iou_threshold: TensorInfo, score_threshold: TensorInfo,
    sigma: TensorInfo | None = None, *, max_size: int,
) -> Computation:  # fmt: skip
    """The indices of up to `max_size` boxes [B, 4], best first and then zeros, and how many there are.

    A box stays if its score is above `score_threshold`, and no better box overlaps it by `iou_threshold` of their
    union. With `sigma`, lesser overlaps lower its score too, and the final scores come between the two results.
    """
    operands = {"boxes": boxes, "scores": scores, "iou_threshold": iou_threshold, "score_threshold": score_threshold}
    shapes = {"boxes": (scores.size, 4), "scores": (scores.size,)}
    for name, info in (operands | {"sigma": sigma or iou_threshold}).items():
        expected = TensorInfo(shapes.get(name, ()), np.float32).summary()
        require(info.summary() == expected, f"{name} must be {expected}, got {info.summary()}")
    require(scores.size, "there must be at least one box")
    places = context.output(scores, (integer("max_size", max_size, minimum=0),))

    def run(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        kept, final, count = suppress(places.size, *arrays[:4], arrays[4] if sigma else jnp.float32(0))
        return (kept, final, count) if sigma else (kept, count)

    return Computation((TensorInfo(places.shape, np.int32), *[places] * bool(sigma), TensorInfo((), np.int32)), run)
