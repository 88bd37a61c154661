"""The builder's methods for layers and other operations on images."""

from typing import Any

from acl_jax.core.activation import ActivationLike
from acl_jax.core.arguments import PairLike
from acl_jax.core.geometry import PaddingLike
from acl_jax.graph.builder.base import BuilderBase, Quant, Source, Value


class LayerMethods(BuilderBase):
    def conv2d(
        self, x: Source, w: Source, bias: Source | None = None, *, stride: PairLike = 1, padding: PaddingLike = "VALID",
        dilation: PairLike = 1, groups: int = 1, layout: str | None = None, weights_layout: str | None = None,
        activation: ActivationLike = None, method: str = "auto", precision: Any = None, out_quant: Quant = None,
        name: str | None = None,
    ) -> Value:  # fmt: skip
        """`acl.conv2d`: x [N, H, W, C] and w [KH, KW, C / groups, O] give [N, OH, OW, O]."""
        return self._add(
            "conv2d", (x, w, bias), name, out_quant, stride=stride, padding=padding, dilation=dilation, groups=groups,
            layout=layout, weights_layout=weights_layout, activation=activation, method=method, precision=precision,
        )  # fmt: skip

    def depthwise_conv2d(
        self, x: Source, w: Source, bias: Source | None = None, *, stride: PairLike = 1, padding: PaddingLike = "VALID",
        dilation: PairLike = 1, layout: str | None = None, weights_layout: str | None = None,
        activation: ActivationLike = None, method: str = "auto", precision: Any = None, out_quant: Quant = None,
        name: str | None = None,
    ) -> Value:  # fmt: skip
        """`acl.depthwise_conv2d`: x [N, H, W, C] and w [KH, KW, 1, C * M] give [N, OH, OW, C * M]."""
        return self._add(
            "depthwise_conv2d", (x, w, bias), name, out_quant, stride=stride, padding=padding, dilation=dilation,
            layout=layout, weights_layout=weights_layout, activation=activation, method=method, precision=precision,
        )  # fmt: skip

    def fully_connected(
        self, x: Source, w: Source, bias: Source | None = None, *, weights_layout: str = "IO",
        activation: ActivationLike = None, precision: Any = None, out_quant: Quant = None, name: str | None = None,
    ) -> Value:  # fmt: skip
        """`acl.fully_connected`: x [N, K] and w [K, O] give [N, O]."""
        return self._add(
            "fully_connected", (x, w, bias), name, out_quant, weights_layout=weights_layout, activation=activation,
            precision=precision,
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
