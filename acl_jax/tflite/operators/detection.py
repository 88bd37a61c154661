"""The translation of TFLite_Detection_PostProcess, a custom operator whose options are a FlexBuffer."""

import struct

from flatbuffers import flexbuffers

from acl_jax.core.errors import ValidationError
from acl_jax.tflite.operators.operator import Operator, Translation

_COUNTS = {"num_classes": 0, "max_detections": 0, "max_classes_per_detection": 0, "detections_per_class": 100}
_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")


def detection_postprocess(op: Operator) -> Translation:
    try:
        options = _options(flexbuffers.GetRoot(op.record.custom_options).AsMap)
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError, struct.error):
        raise ValidationError("its options are damaged: they must be a FlexBuffer map of numbers") from None
    return op.node(**options)


def _options(table: flexbuffers.Map) -> dict[str, object]:
    def number(key: str, default: float = 0) -> float:
        """Only scalars are read, as a damaged container could claim any length or hold itself."""
        try:
            entry = table[key]
        except KeyError:
            return default
        if not (entry.IsNumeric or entry.IsBool):
            raise TypeError(key)
        return entry.Value

    return {
        **{key: int(number(key, default)) for key, default in _COUNTS.items()},
        "score_threshold": float(number("nms_score_threshold")),
        "iou_threshold": float(number("nms_iou_threshold")),
        "scales": tuple(float(number(key)) for key in _SCALES),
        "use_regular_nms": bool(number("use_regular_nms")),
    }
