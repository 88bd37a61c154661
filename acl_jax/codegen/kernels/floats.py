"""Elementary functions of float32 vectors. They call no library, so they are the same in an object file."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from acl_jax.codegen.ir import Value

# The normal distribution has t * P(t) * exp(-x**2 / 2) beyond x, where t = 1 / (1 + x * 5 / 16). P is a minimax fit
# of the relative error, which is 2.2e-7 until the exponential underflows.
_TAIL_SERIES = (0.12466529, 0.12486066, 0.10992392, 0.10461759, -0.0031185055, 0.13890749, -0.13500015, 0.03514381)
_BITS_OF_ROOT_HALF = int(np.float32(0.5**0.5).view(np.int32))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The first coefficient is the constant."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = x.builder.generic("fmuladd", total, x, x.like(coefficient))
    return total


def _size(x: Value) -> Value:
    return x.builder.generic("fabs", x)


def exp(x: Value) -> Value:
    """For x <= 88 or NaN, to about an ulp. What would be subnormal is 0."""
    b, magic = x.builder, 1.5 * 2**23 + 127  # Adding it leaves the biased exponent of 2**n in the low bits.
    shifted = b.generic("fmuladd", x, x.like(1 / math.log(2)), x.like(magic))
    n, coarse = shifted - magic, round(math.log(2) * 2**12) / 2**12  # n * coarse is exact.
    rest = b.generic("fmuladd", n, x.like(coarse - math.log(2)), b.generic("fmuladd", n, x.like(-coarse), x))
    series = _polynomial(rest, [1 / math.factorial(power) for power in range(8)])
    return (x < -87.3).choose(x.like(0), series * (shifted.view(np.int32) << 23).view(np.float32))


def _exp_of_any(x: Value) -> Value:
    is_large = x > 88
    return exp(is_large.choose(x.at_most(89) - 1, x)) * is_large.choose(x.like(math.e), 1)


def _log(x: Value) -> Value:
    """x is 2**n * m, with m within a factor of root 2 from 1."""
    n = (x.view(np.int32) - _BITS_OF_ROOT_HALF) >> 23
    m = (x.view(np.int32) - (n << 23)).view(np.float32)
    ratio = (m - 1) / (m + 1)
    result = ratio * _polynomial(ratio * ratio, [2 / odd for odd in range(1, 11, 2)]) + n.astype(x.dtype) * math.log(2)
    small = (x < 0).choose(x.like(math.nan), -math.inf)
    return (x < 2.0**-126).choose(small, (x < math.inf).choose(result, x))


def logistic(x: Value) -> Value:
    small = exp(-_size(x))
    return (x < 0).choose(small, 1) / (small + 1)


def tanh(x: Value) -> Value:
    small, series = exp(_size(x) * -2), x * _polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    # Near zero, 1 - small would lose its digits.
    return (_size(x) < 0.25).choose(series, x.builder.generic("copysign", (-small + 1) / (small + 1), x))


def _elu(x: Value, scale: Value) -> Value:
    series = x * _polynomial(x, [1 / math.factorial(power) for power in range(1, 7)])
    return (x > 0).choose(x, (x > -0.25).choose(series, exp(x.at_most(0)) - 1) * scale)


def _gelu(x: Value) -> Value:
    t = x.like(1) / _polynomial(_size(x), [1, 5 / 16])
    tail = t * _polynomial(t, _TAIL_SERIES) * exp(x * x * -0.5)
    return x * (x < 0).choose(tail, -tail + 1)


def _gelu_tanh(x: Value) -> Value:
    slope = 2 * math.sqrt(2 / math.pi)
    return x * logistic(x * _polynomial(x * x, [slope, slope * 0.044715]))


def _parts(bits: Value) -> tuple[Value, Value]:
    """Of complex64 numbers, given as int64."""
    return bits.astype(np.int32).view(np.float32), (bits >> 32).astype(np.int32).view(np.float32)


def _magnitude(bits: Value) -> Value:
    real, imaginary = (part.astype(np.float64) for part in _parts(bits))
    return bits.builder.generic("sqrt", real * real + imaginary * imaginary)


OF_COMPLEX: dict[str, Callable[[Value], Value]] = {
    "complex_abs": _magnitude,
    "imag": lambda bits: _parts(bits)[1],
    "real": lambda bits: _parts(bits)[0],
}
# By the name of the operator or the activation, whose parameters follow x.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "abs": _size,
    "elu": _elu,
    "exp": _exp_of_any,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "hard_swish": lambda x: x * ((x + 3).clip(0, 6) * (1 / 6)),
    "leaky_relu": lambda x, slope: (x > 0).choose(x, x * slope),
    "linear": lambda x, slope, offset: x * slope + offset,
    "log": _log,
    "logistic": logistic,
    "neg": lambda x: x * -1,
    "rsqrt": lambda x: x.like(1) / x.builder.generic("sqrt", x),
    "sqrt": lambda x: x.builder.generic("sqrt", x),
    "square": lambda x: x * x,
    "tanh": lambda x, height, slope: tanh(x * slope) * height,
}
