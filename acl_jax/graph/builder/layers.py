"""The builder's methods for layers, products and other operations on images."""

from collections.abc import Sequence

from jax import lax

from acl_jax.core.activation import ActivationLike
from acl_jax.core.arguments import PairLike
from acl_jax.core.geometry import PaddingLike
from acl_jax.graph.builder.base import BuilderBase, Quant, Source, Value


class LayerMethods(BuilderBase):
    def conv2d(
        self, x: Source, w: Source, bias: Source | None = None, *, stride: PairLike = 1, padding: PaddingLike = "VALID",
        dilation: PairLike = 1, groups: int = 1, layout: str | None = None, weights_layout: str | None = None,
        activation: ActivationLike = None, method: str = "auto", precision: lax.PrecisionLike = None,
        out_quant: Quant = None, name: str | None = None,
    ) -> Value:  # fmt: skip
        """`acl.conv2d`: x [N, H, W, C] and w [KH, KW, C / groups, O] give [N, OH, OW, O]."""
        return self._add(
            "conv2d", (x, w, bias), name, out_quant, stride=stride, padding=padding, dilation=dilation, groups=groups,
            layout=layout, weights_layout=weights_layout, activation=activation, method=method, precision=precision,
        )  # fmt: skip

    def depthwise_conv2d(
        self, x: Source, w: Source, bias: Source | None = None, *, stride: PairLike = 1, padding: PaddingLike = "VALID",
        dilation: PairLike = 1, layout: str | None = None, weights_layout: str | None = None,
        activation: ActivationLike = None, method: str = "auto", precision: lax.PrecisionLike = None,
        out_quant: Quant = None, name: str | None = None,
    ) -> Value:  # fmt: skip
        """`acl.depthwise_conv2d`: x [N, H, W, C] and w [KH, KW, 1, C * M] give [N, OH, OW, C * M]."""
        return self._add(
            "depthwise_conv2d", (x, w, bias), name, out_quant, stride=stride, padding=padding, dilation=dilation,
            layout=layout, weights_layout=weights_layout, activation=activation, method=method, precision=precision,
        )  # fmt: skip

    def conv2d_transpose(
        self, x: Source, w: Source, bias: Source | None = None, *, stride: PairLike = 1, padding: PaddingLike = "VALID",
        dilation: PairLike = 1, groups: int = 1, output_size: PairLike | None = None, layout: str | None = None,
        weights_layout: str | None = None, activation: ActivationLike = None, method: str = "auto",
        precision: lax.PrecisionLike = None, out_quant: Quant = None, name: str | None = None,
    ) -> Value:  # fmt: skip
        """`acl.conv2d_transpose`, the adjoint of `conv2d` with the same w, stride and padding."""
        return self._add(
            "conv2d_transpose", (x, w, bias), name, out_quant, stride=stride, padding=padding, dilation=dilation,
            groups=groups, output_size=output_size, layout=layout, weights_layout=weights_layout, activation=activation,
            method=method, precision=precision,
        )  # fmt: skip

    def conv3d(
        self, x: Source, w: Source, bias: Source | None = None, *, stride: int | Sequence[int] = 1,
        padding: str = "VALID", dilation: int | Sequence[int] = 1, activation: ActivationLike = None,
        name: str | None = None,
    ) -> Value:  # fmt: skip
        """Convolve floats: x [N, D, H, W, C] and w [KD, KH, KW, C, O] give [N, OD, OH, OW, O]."""
        return self._add(
            "conv3d", (x, w, bias), name, stride=stride, padding=padding, dilation=dilation, activation=activation
        )

    def matmul(
        self, a: Source, b: Source, *, transpose_a: bool = False, transpose_b: bool = False, accumulators: bool = False,
        out_quant: Quant = None, name: str | None = None,
    ) -> Value:  # fmt: skip
        """a [..., M, K] and b [..., K, N] give [..., M, N].

        With `accumulators`, int8 operands give int32 sums of their stored values: as in LiteRT, zero points stay in.
        """
        return self._add(
            "matmul", (a, b), name, out_quant, transpose_a=transpose_a, transpose_b=transpose_b,
            accumulators=accumulators,
        )  # fmt: skip

    def fully_connected(
        self, x: Source, w: Source, bias: Source | None = None, *, weights_layout: str = "IO", keepdims: bool = False,
        activation: ActivationLike = None, precision: lax.PrecisionLike = None, out_quant: Quant = None,
        name: str | None = None,
    ) -> Value:  # fmt: skip
        """`acl.fully_connected`: x [N, K] and w [K, O] give [N, O]. With `keepdims`, x [..., K] gives [..., O]."""
        return self._add(
            "fully_connected", (x, w, bias), name, out_quant, weights_layout=weights_layout, activation=activation,
            precision=precision, keepdims=keepdims,
        )  # fmt: skip

    def pool2d(
        self, x: Source, kind: str, size: PairLike, *, stride: PairLike | None = None, padding: PaddingLike = "VALID",
        ceil_mode: bool = False, exclude_padding: bool = True, layout: str | None = None,
        activation: ActivationLike = None, out_quant: Quant = None, name: str | None = None,
    ) -> Value:  # fmt: skip
        """`acl.pool2d`: x [N, H, W, C] gives [N, OH, OW, C]. `activation` may be one of the ReLUs."""
        return self._add(
            "pool2d", (x,), name, out_quant, kind=kind, size=size, stride=stride, padding=padding, ceil_mode=ceil_mode,
            exclude_padding=exclude_padding, layout=layout, activation=activation,
        )  # fmt: skip

    def resize_bilinear(
        self, x: Source, size: PairLike, *, align_corners: bool = False, half_pixel_centers: bool = False,
        name: str | None = None,
    ) -> Value:  # fmt: skip
        """Interpolate x [N, H, W, C] to [N, *size, C]."""
        return self._add(
            "resize_bilinear", (x,), name, size=size, align_corners=align_corners, half_pixel_centers=half_pixel_centers
        )

    def resize_nearest(
        self, x: Source, size: PairLike, *, align_corners: bool = False, half_pixel_centers: bool = False,
        name: str | None = None,
    ) -> Value:  # fmt: skip
        """Take the nearest pixels of x [N, H, W, C], giving [N, *size, C]."""
        return self._add(
            "resize_nearest", (x,), name, size=size, align_corners=align_corners, half_pixel_centers=half_pixel_centers
        )

    def detection_postprocess(
        self, encodings: Source, scores: Source, anchors: Source, *, num_classes: int, max_detections: int,
        score_threshold: float, iou_threshold: float, scales: Sequence[float] = (10.0, 10.0, 5.0, 5.0),
        max_classes_per_detection: int = 1, detections_per_class: int = 100, use_regular_nms: bool = False,
        name: str | None = None,
    ) -> tuple[Value, ...]:  # fmt: skip
        """From encodings [1, B, 4], scores [1, B, classes] and anchors [B, 4] to (boxes, classes, scores, count).

        This is `TFLite_Detection_PostProcess`. `scales` divide the encodings' y, x, height and width.
        """
        return self._add_many(
            "detection_postprocess", (encodings, scores, anchors), name, num_classes=num_classes,
            max_detections=max_detections, score_threshold=score_threshold, iou_threshold=iou_threshold, scales=scales,
            max_classes_per_detection=max_classes_per_detection, detections_per_class=detections_per_class,
            use_regular_nms=use_regular_nms,
        )  # fmt: skip
