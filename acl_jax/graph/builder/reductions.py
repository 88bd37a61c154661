"""The builder's methods for reductions and normalizations."""

import numpy as np
from jax.typing import DTypeLike

from acl_jax.core.arguments import Axes
from acl_jax.graph.builder.base import BuilderBase, Quant, Source, Value


class ReductionMethods(BuilderBase):
    def mean(
        self, x: Source, axes: Axes, *, keepdims: bool = False, out_quant: Quant = None, name: str | None = None
    ) -> Value:
        """The mean along `axes`."""
        return self._add("mean", (x,), name, out_quant, axes=axes, keepdims=keepdims)

    def sum(
        self, x: Source, axes: Axes, *, keepdims: bool = False, out_quant: Quant = None, name: str | None = None
    ) -> Value:
        """The sum along `axes`."""
        return self._add("sum", (x,), name, out_quant, axes=axes, keepdims=keepdims)

    def prod(
        self, x: Source, axes: Axes, *, keepdims: bool = False, out_quant: Quant = None, name: str | None = None
    ) -> Value:
        """The product along `axes`."""
        return self._add("prod", (x,), name, out_quant, axes=axes, keepdims=keepdims)

    def max(self, x: Source, axes: Axes, *, keepdims: bool = False, name: str | None = None) -> Value:
        """The largest value along `axes`."""
        return self._add("max", (x,), name, axes=axes, keepdims=keepdims)

    def min(self, x: Source, axes: Axes, *, keepdims: bool = False, name: str | None = None) -> Value:
        """The smallest value along `axes`."""
        return self._add("min", (x,), name, axes=axes, keepdims=keepdims)

    def argmax(self, x: Source, axis: int, *, dtype: DTypeLike = np.int32, name: str | None = None) -> Value:
        """The first index of the largest value along `axis`."""
        return self._add("argmax", (x,), name, axis=axis, dtype=dtype)

    def argmin(self, x: Source, axis: int, *, dtype: DTypeLike = np.int32, name: str | None = None) -> Value:
        """The first index of the smallest value along `axis`."""
        return self._add("argmin", (x,), name, axis=axis, dtype=dtype)

    def softmax(self, x: Source, *, beta: float = 1.0, out_quant: Quant = None, name: str | None = None) -> Value:
        """softmax(beta * x) along the last axis. An 8-bit result counts 256ths above the type's minimum."""
        return self._add("softmax", (x,), name, out_quant, beta=beta)

    def log_softmax(self, x: Source, *, name: str | None = None) -> Value:
        """log(softmax(x)) along the last axis. An 8-bit result counts 16ths below the type's maximum."""
        return self._add("log_softmax", (x,), name)

    def batch_norm(
        self, x: Source, mean: Source, variance: Source, gamma: Source, beta: Source, *, epsilon: float = 1e-3,
        name: str | None = None,
    ) -> Value:  # fmt: skip
        """(x - mean) / sqrt(variance + epsilon) * gamma + beta, for a float x and statistics of shape [C].

        The channels are the last axis, unless x has the layout NCHW.
        """
        return self._add("batch_norm", (x, mean, variance, gamma, beta), name, epsilon=epsilon)

    def l2_normalize(self, x: Source, *, name: str | None = None) -> Value:
        """Scale the last axis to length 1. An 8-bit result counts 128ths from the middle of the type's range."""
        return self._add("l2_normalize", (x,), name)

    def local_response_norm(
        self, x: Source, radius: int, *, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5,
        name: str | None = None,
    ) -> Value:  # fmt: skip
        """x / (bias + alpha * sum(x**2)) ** beta, summing over `radius` neighbours to each side along the last axis."""
        return self._add("local_response_norm", (x,), name, radius=radius, bias=bias, alpha=alpha, beta=beta)
