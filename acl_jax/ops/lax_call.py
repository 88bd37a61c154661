"""A call of `lax`'s convolution, read as one of our layers."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.errors import Pair
from acl_jax.core.geometry import Geometry, Span
from acl_jax.core.layout import NCHW, NHWC
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.transposed import TransposedConvolution
from acl_jax.ops.weights import weighted_fields


@dataclass(frozen=True, kw_only=True)
class LaxCall:
    """The types of the operands and the result, and `lax`'s arguments as its primitive holds them."""

    lhs: Any
    rhs: Any
    out: Any
    window_strides: tuple[int, ...]
    padding: tuple[Pair, ...]
    lhs_dilation: tuple[int, ...]
    rhs_dilation: tuple[int, ...]
    dimension_numbers: lax.ConvDimensionNumbers
    feature_group_count: int
    batch_group_count: int
    precision: Any

    @classmethod
    def of(cls, lhs: Any, rhs: Any, out: Any, params: dict[str, Any]) -> Self:
        known = {field.name: params[field.name] for field in fields(cls) if field.name in params}
        return cls(lhs=lhs, rhs=rhs, out=out, **known)

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return self.lhs.ndim - 2

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of lhs as (batch, features, ...), rhs as (outputs, inputs, ...) and the result as (batch, features, ...)."""
        types = (self.lhs, self.rhs, self.out)
        return [tuple(t.shape[axis] for axis in spec) for t, spec in zip(types, self.dimension_numbers, strict=True)]

    @property
    def is_upsampled(self) -> bool:
        return any(step != 1 for step in self.lhs_dilation)

    @property
    def crops(self) -> bool:
        """Whether negative padding cuts off the start of an axis."""
        return any(_is_negative(before) for before, _ in self.padding)

    @property
    def may_crop(self) -> bool:
        """Whether it crops, or its input's gradient does, since a whole window lies in the padding."""
        axes = zip(self.shapes[1][2:], self.rhs_dilation, self.padding, strict=False)
        return self.crops or any(_is_negative((taps - 1) * step - before) for taps, step, (before, _) in axes)

    @property
    def is_depthwise_gradient(self) -> bool:
        """Whether it has the form of a depthwise layer's weight gradient, where the channels serve as the batch."""
        return self.batch_group_count > 1 and self.batch_group_count == self.shapes[0][0]

    @property
    def is_weights_gradient(self) -> bool:
        """Whether it has the form of any layer's weight gradient: few outputs, each summed over many pixels."""
        return self.feature_group_count == 1 and math.prod(self.shapes[2][2:]) < math.prod(self.shapes[1][2:])

    @property
    def spans(self) -> list[Span]:
        """Along each spatial axis of lhs, once its zeros are inserted."""
        sizes = [(size - 1) * step + 1 for size, step in zip(self.shapes[0][2:], self.lhs_dilation, strict=True)]
        axes = zip(sizes, self.shapes[1][2:], self.window_strides, self.rhs_dilation, self.padding, strict=True)
        return [
            Span(int(size), int(taps), int(stride), int(dilation), before, after)
            for size, taps, stride, dilation, (before, after) in axes
        ]

    @property
    def geometry(self) -> Geometry:
        """Of a 2-D call; a 1-D one is a single row."""
        rows, cols = [Span(1, 1), *self.spans][-2:]
        pairs = [(getattr(rows, name), getattr(cols, name)) for name in ("size", "kernel", "stride", "dilation")]
        size, kernel, stride, dilation = pairs
        return Geometry(size, kernel, stride, dilation, ((rows.before, rows.after), (cols.before, cols.after)))

    @property
    def upsampling(self) -> Pair:
        rows, cols = map(int, (1, *self.lhs_dilation)[-2:])
        return rows, cols

    @property
    def own_layout(self) -> str | None:
        """The layout that lhs and the result share, if it is one of ours. Spatial axes may be in any order."""
        lhs_spec, _, out_spec = self.dimension_numbers
        for layout in layouts.ACTIVATION_LAYOUTS:
            letters = layout if self.rank == 2 else layout.replace("H", "")
            if lhs_spec[:2] == out_spec[:2] == (layouts.axis(letters, "N"), layouts.axis(letters, "C")):
                return layout
        return None

    def as_layer(self, dtype: np.dtype) -> Convolution | TransposedConvolution:
        """A 1-D or 2-D call without batch groups, on operands of `dtype`. Its padding may be negative."""
        layout = self.own_layout or NHWC
        x, w, out = ((*shape[:2], *(1,) * (2 - self.rank), *shape[2:]) for shape in self.shapes)
        kernel = TensorInfo(layouts.convert_shape(w, "OIHW", "HWIO"), dtype)
        shared = weighted_fields(
            TensorInfo(layouts.convert_shape(x, NCHW, layout), dtype), kernel, None, weights_layout="HWIO",
            output_shape=layouts.convert_shape(out, NCHW, layout), output_layout=layout, activation=None,
            precision=self.precision, out_quant=None, rounding="tflite",
        )  # fmt: skip
        shared |= {"layout": layout, "geometry": self.geometry, "groups": int(self.feature_group_count)}
        if not self.is_upsampled:
            return Convolution(name="conv2d", **shared)
        return TransposedConvolution(
            name="conv2d_transpose", upsampling=self.upsampling, kernel=kernel, is_adjoint=False, **shared
        )

    def padded(self, lhs: Any) -> tuple[Any, Self]:
        """lhs with its zeros inserted and its padding applied, and the call that is left to do on it."""
        widths = [(0, 0, 0)] * lhs.ndim
        for axis, sides, step in zip(self.dimension_numbers.lhs_spec[2:], self.padding, self.lhs_dilation, strict=True):
            widths[axis] = (*sides, step - 1)
        lhs = lax.pad(lhs, np.zeros((), lhs.dtype), widths)
        return lhs, replace(self, lhs=lhs, padding=((0, 0),) * self.rank, lhs_dilation=(1,) * self.rank)

    def images(self, lhs: Any, rhs: Any, layout: str, weights_layout: str) -> tuple[Any, Any]:
        """The operands of a 1-D or 2-D call, with four axes each in these layouts."""
        lhs, rhs = (array.transpose(spec) for array, spec in zip((lhs, rhs), self.dimension_numbers, strict=False))
        if self.rank == 1:
            lhs, rhs = (jnp.expand_dims(array, layouts.axis(NCHW, "H")) for array in (lhs, rhs))
        return layouts.convert(lhs, NCHW, layout), layouts.convert(rhs, "OIHW", weights_layout)

    def result(self, array: Any) -> Any:
        """The result as `lax` gives it, from its elements in the order (batch, features, ...)."""
        return array.reshape(self.shapes[2]).transpose(np.argsort(self.dimension_numbers.out_spec))


def _is_negative(size: Any) -> bool:
    return not jax.export.is_symbolic_dim(size) and size < 0
