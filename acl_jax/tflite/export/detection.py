"""The post-processing of single-shot detectors, which is a custom operator."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from acl_jax.core.tensor_info import TensorInfo
from acl_jax.tflite.export.draft import Stored
from acl_jax.tflite.export.site import Site


def detection_postprocess(
    site: Site,
    *,
    score_threshold: float,
    iou_threshold: float,
    scales: Sequence[float] = (10.0, 10.0, 5.0, 5.0),
    use_regular_nms: bool = False,
    **counts: int,
) -> list[Stored]:
    draft = site.draft
    operands = [site.operand(position) for position in range(3)]
    inputs = [
        draft.emit("DEQUANTIZE", [x], TensorInfo(x.info.shape, np.float32)) if x.info.quant else x for x in operands
    ]
    counts = {"max_classes_per_detection": 1, "detections_per_class": 100} | counts
    options = {
        "nms_score_threshold": float(score_threshold),
        "nms_iou_threshold": float(iou_threshold),
        "use_regular_nms": bool(use_regular_nms),
        **{f"{letter}_scale": float(scale) for letter, scale in zip("yxhw", scales, strict=True)},
        **{name: int(count) for name, count in counts.items()},
    }
    results = draft.emit_many("CUSTOM", inputs, site.outputs)
    draft.operators[-1] = replace(
        draft.operators[-1],
        custom_code="TFLite_Detection_PostProcess",
        custom_options=bytes(flexbuffers.Dumps(options)),
    )
    return results
