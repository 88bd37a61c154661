"""The builder's methods for functions of each element. Two operands broadcast as they do in NumPy."""

import numpy as np
from jax.typing import DTypeLike

from acl_jax.core.activation import ActivationLike
from acl_jax.graph.builder.base import BuilderBase, Quant, Source, Value


class ElementwiseMethods(BuilderBase):
    def activation(
        self, x: Source, function: ActivationLike, *, out_quant: Quant = None, name: str | None = None
    ) -> Value:
        """Apply an `acl.Activation`, or the one with this name."""
        return self._add("activation", (x,), name, out_quant, function=function)

    def abs(self, x: Source, *, out_quant: Quant = None, name: str | None = None) -> Value:
        """The absolute value."""
        return self._add("abs", (x,), name, out_quant)

    def neg(self, x: Source, *, out_quant: Quant = None, name: str | None = None) -> Value:
        """-x."""
        return self._add("neg", (x,), name, out_quant)

    def ceil(self, x: Source, *, out_quant: Quant = None, name: str | None = None) -> Value:
        """Round up to a whole number."""
        return self._add("ceil", (x,), name, out_quant)

    def exp(self, x: Source, *, out_quant: Quant = None, name: str | None = None) -> Value:
        """e to the power of x."""
        return self._add("exp", (x,), name, out_quant)

    def log(self, x: Source, *, out_quant: Quant = None, name: str | None = None) -> Value:
        """The natural logarithm."""
        return self._add("log", (x,), name, out_quant)

    def sin(self, x: Source, *, out_quant: Quant = None, name: str | None = None) -> Value:
        """The sine, of radians."""
        return self._add("sin", (x,), name, out_quant)

    def sqrt(self, x: Source, *, out_quant: Quant = None, name: str | None = None) -> Value:
        """The square root."""
        return self._add("sqrt", (x,), name, out_quant)

    def rsqrt(self, x: Source, *, out_quant: Quant = None, name: str | None = None) -> Value:
        """1 / sqrt(x)."""
        return self._add("rsqrt", (x,), name, out_quant)

    def square(self, x: Source, *, out_quant: Quant = None, name: str | None = None) -> Value:
        """x * x."""
        return self._add("square", (x,), name, out_quant)

    def add(
        self, a: Source, b: Source, *, activation: ActivationLike = None, out_quant: Quant = None,
        name: str | None = None,
    ) -> Value:  # fmt: skip
        """activation(a + b)."""
        return self._add("add", (a, b), name, out_quant, activation=activation)

    def sub(
        self, a: Source, b: Source, *, activation: ActivationLike = None, out_quant: Quant = None,
        name: str | None = None,
    ) -> Value:  # fmt: skip
        """activation(a - b)."""
        return self._add("sub", (a, b), name, out_quant, activation=activation)

    def mul(
        self, a: Source, b: Source, *, activation: ActivationLike = None, out_quant: Quant = None,
        name: str | None = None,
    ) -> Value:  # fmt: skip
        """activation(a * b)."""
        return self._add("mul", (a, b), name, out_quant, activation=activation)

    def div(
        self, a: Source, b: Source, *, activation: ActivationLike = None, out_quant: Quant = None,
        name: str | None = None,
    ) -> Value:  # fmt: skip
        """activation(a / b). int32 and int64 round towards zero."""
        return self._add("div", (a, b), name, out_quant, activation=activation)

    def squared_difference(self, a: Source, b: Source, *, out_quant: Quant = None, name: str | None = None) -> Value:
        """(a - b) ** 2."""
        return self._add("squared_difference", (a, b), name, out_quant)

    def prelu(self, x: Source, slope: Source, *, out_quant: Quant = None, name: str | None = None) -> Value:
        """x where it is not negative, and elsewhere x * slope."""
        return self._add("prelu", (x, slope), name, out_quant)

    def maximum(self, a: Source, b: Source, *, name: str | None = None) -> Value:
        """The larger stored value."""
        return self._add("maximum", (a, b), name)

    def minimum(self, a: Source, b: Source, *, name: str | None = None) -> Value:
        """The smaller stored value."""
        return self._add("minimum", (a, b), name)

    def floor_div(self, a: Source, b: Source, *, name: str | None = None) -> Value:
        """a // b, of stored values."""
        return self._add("floor_div", (a, b), name)

    def power(self, a: Source, b: Source, *, name: str | None = None) -> Value:
        """a ** b, for floats, int32 and int64."""
        return self._add("power", (a, b), name)

    def equal(self, a: Source, b: Source, *, name: str | None = None) -> Value:
        """a == b, as booleans."""
        return self._add("equal", (a, b), name)

    def not_equal(self, a: Source, b: Source, *, name: str | None = None) -> Value:
        """a != b, as booleans."""
        return self._add("not_equal", (a, b), name)

    def greater(self, a: Source, b: Source, *, name: str | None = None) -> Value:
        """a > b, as booleans."""
        return self._add("greater", (a, b), name)

    def greater_equal(self, a: Source, b: Source, *, name: str | None = None) -> Value:
        """a >= b, as booleans."""
        return self._add("greater_equal", (a, b), name)

    def less(self, a: Source, b: Source, *, name: str | None = None) -> Value:
        """a < b, as booleans."""
        return self._add("less", (a, b), name)

    def less_equal(self, a: Source, b: Source, *, name: str | None = None) -> Value:
        """a <= b, as booleans."""
        return self._add("less_equal", (a, b), name)

    def logical_not(self, x: Source, *, name: str | None = None) -> Value:
        """The opposite of each boolean."""
        return self._add("logical_not", (x,), name)

    def where(self, condition: Source, a: Source, b: Source, *, by_row: bool = False, name: str | None = None) -> Value:
        """a's stored values where the condition holds, else b's. With `by_row`, a 1-D condition runs along axis 0."""
        return self._add("where", (condition, a, b), name, by_row=by_row)

    def quantize(self, x: Source, dtype: DTypeLike = np.int8, *, out_quant: Quant, name: str | None = None) -> Value:
        """Floats, or integers with another quantization, as int8 or uint8."""
        return self._add("quantize", (x,), name, out_quant, dtype=dtype)

    def dequantize(self, x: Source, *, name: str | None = None) -> Value:
        """Quantized integers, or float16, as float32."""
        return self._add("dequantize", (x,), name)

    def cast(self, x: Source, dtype: DTypeLike, *, out_quant: Quant = None, name: str | None = None) -> Value:
        """Stored values in another type, whatever their quantization. Floats round towards zero."""
        return self._add("cast", (x,), name, out_quant, dtype=dtype)
