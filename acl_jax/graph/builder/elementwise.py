"""The builder's methods for operations on each element, or along some axes."""

from collections.abc import Sequence

import numpy as np
from jax.typing import DTypeLike

from acl_jax.core.activation import ActivationLike
from acl_jax.graph.builder.base import BuilderBase, Quant, Source, Value


class ElementwiseMethods(BuilderBase):
    def activation(
        self, x: Source, function: ActivationLike, *, out_quant: Quant = None, name: str | None = None
    ) -> Value:
        """Apply an `acl.Activation`, or the one with this name, to each element."""
        return self._add("activation", (x,), name, out_quant, function=function)

    def softmax(self, x: Source, *, beta: float = 1.0, out_quant: Quant = None, name: str | None = None) -> Value:
        """softmax(beta * x) along the last axis. A quantized result has the scale 1/256."""
        return self._add("softmax", (x,), name, out_quant, beta=beta)

    def add(
        self,
        a: Source,
        b: Source,
        *,
        activation: ActivationLike = None,
        out_quant: Quant = None,
        name: str | None = None,
    ) -> Value:
        """a + b, with NumPy's broadcasting."""
        return self._add("add", (a, b), name, out_quant, activation=activation)

    def quantize(self, x: Source, dtype: DTypeLike = np.int8, *, out_quant: Quant, name: str | None = None) -> Value:
        """Floats, or integers with another quantization, as int8 or uint8."""
        return self._add("quantize", (x,), name, out_quant, dtype=dtype)

    def dequantize(self, x: Source, *, name: str | None = None) -> Value:
        """Quantized integers, or float16, as float32."""
        return self._add("dequantize", (x,), name)

    def mean(
        self, x: Source, axes: int | Sequence[int], *, keepdims: bool = False, out_quant: Quant = None,
        name: str | None = None,
    ) -> Value:  # fmt: skip
        """The mean along `axes`."""
        return self._add("mean", (x,), name, out_quant, axes=axes, keepdims=keepdims)

    def argmax(self, x: Source, axis: int, *, dtype: DTypeLike = np.int32, name: str | None = None) -> Value:
        """The first index of the largest value along `axis`."""
        return self._add("argmax", (x,), name, axis=axis, dtype=dtype)
