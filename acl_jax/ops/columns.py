"""`im2col` and `col2im` as public functions."""

import math
from typing import Any

import jax

from acl_jax.core import layout as layouts
from acl_jax.core.errors import PairLike, int_pair, one_of, require
from acl_jax.core.geometry import Geometry, PaddingLike
from acl_jax.core.tensor import Operand, Tensor, as_argument, elements, info_of
from acl_jax.kernels import im2col as kernels
from acl_jax.ops.layer import image_info

_im2col = jax.jit(kernels.im2col, static_argnums=(1, 2, 3))
_col2im = jax.jit(kernels.col2im, static_argnums=(1, 2))


def im2col(
    x: Operand,
    kernel: PairLike,
    *,
    stride: PairLike = 1,
    padding: PaddingLike = "VALID",
    dilation: PairLike = 1,
    layout: str | None = None,
) -> Any:
    """Turn x [N, H, W, C] into [N, OH*OW, KH*KW*C]: a row for each output pixel, holding what its kernel covers.

    Columns run over (KH, KW, C) for NHWC and over (C, KH, KW) for NCHW. A tap outside the image holds the zero point
    of `x`. The result is a `Tensor` if `x` is one.

    >>> im2col(np.arange(6, dtype=np.uint8).reshape(1, 2, 3, 1), 2).tolist()
    [[[0, 1, 3, 4], [1, 2, 4, 5]]]
    """
    info, x_layout = image_info(x, layout)
    _, height, width, _ = layouts.convert_shape(info.shape, x_layout, layouts.NHWC)
    geometry = Geometry.of(
        (height, width), int_pair("kernel", kernel), stride=stride, dilation=dilation, padding=padding
    )
    matrix = _im2col(elements(as_argument(x)), geometry, x_layout, info.zero_point)
    return Tensor(matrix, quant=info.quant) if isinstance(x, Tensor) else matrix


def col2im(columns: Operand, output_size: PairLike, *, layout: str | None = None) -> Any:
    """Turn a convolution's matrix product [N, OH*OW, O] into the image [N, OH, OW, O], or [N, O, OH, OW] for NCHW.

    As in ACL this only moves elements: it is not the adjoint of `im2col`. The result is a `Tensor` if `columns` is one.

    >>> col2im(np.zeros((1, 6, 4), np.int32), (2, 3), layout="NCHW").shape
    (1, 4, 2, 3)
    """
    info, size = info_of("columns", columns), int_pair("output_size", output_size)
    layout = one_of("layout", layouts.NHWC if layout is None else layout, layouts.ACTIVATION_LAYOUTS)
    require(
        info.ndim == 3 and info.shape[1] == math.prod(size),
        f"columns must have shape (N, {math.prod(size)}, O) for output_size={size}, got {info.shape}",
    )
    quant = info.quant
    if quant and quant.axis is not None:
        require(quant.axis % 3 == 2, f"the scales of columns must run along its last axis, got axis {quant.axis}")
        quant = quant.along(layouts.axis(layout, "C"))
    image = _col2im(elements(as_argument(columns)), size, layout)
    return Tensor(image, layout, quant) if isinstance(columns, Tensor) else image
