"""Arithmetic, logic and activations."""

import math
from collections.abc import Callable
from functools import reduce

import jax.numpy as jnp
import numpy as np

from acl_jax.core.activation import Activation, ActivationLike, as_activation
from acl_jax.core.errors import UnsupportedError, one_of
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.onnx.network import Value
from acl_jax.onnx.operators.operator import OPERATORS, Operator, translates
from acl_jax.onnx.reader import dtype_of

_KINDS = {
    **{name: name.lower() for name in ("Abs", "Add", "Ceil", "Cos", "Div", "Equal", "Erf", "Exp", "Floor", "Greater")},
    **{name: name.lower() for name in ("Less", "Log", "Mul", "Neg", "Round", "Sign", "Sin", "Sqrt", "Sub")},
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
}
_LOGICAL = {"And": "logical_and", "Or": "logical_or", "Not": "logical_not", "Xor": "not_equal"}


def activate(x: Value, function: ActivationLike) -> Value:
    return x.apply("activation", function=as_activation(function))


def clamp(x: Value, low: float, high: float) -> Value:
    low = min(low, high)
    if x.dtype != np.float32:
        limits = np.iinfo(x.dtype)
        return x.compute("maximum", max(low, limits.min)).compute("minimum", min(high, limits.max))
    named = {math.inf: "relu", 6: "relu6"}.get(high) if low == 0 else None
    return activate(x, named or Activation("lu_bounded_relu", high, low))


def hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    """PyTorch's is relu6(x + 3) / 6, of which a layer can take over all but the last step."""
    if np.allclose([alpha, beta], [1 / 6, 0.5], rtol=1e-7, atol=0):
        return activate(x + 3, "relu6") * (1 / 6)
    return clamp(x * alpha + beta, 0, 1)


def _elu(x: Value, *, alpha: float = 1.0) -> Value:
    return activate(x, Activation("elu", alpha))


def _leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return activate(x, Activation("leaky_relu", alpha))


def _thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return (x > alpha).where(x, 0)


# Recurrent layers name these too, and may leave out their parameters.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "Elu": _elu,
    "HardSigmoid": hard_sigmoid,
    "LeakyRelu": _leaky_relu,
    "Relu": lambda x: clamp(x, 0, math.inf),
    "Sigmoid": lambda x: activate(x, "logistic"),
    "Softplus": lambda x: activate(x, "soft_relu"),
    "Softsign": lambda x: x / (x.apply("abs") + 1),
    "Tanh": lambda x: activate(x, "tanh"),
    "ThresholdedRelu": _thresholded_relu,
}


def _computing(kind: str) -> Callable[..., Value]:
    return lambda op, x, *others: x.compute(kind, *others)


def _applying(kind: str) -> Callable[..., Value]:
    return lambda op, x, *others: x.apply(kind, *others)


def _calling(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda op, x, *, alpha=None, beta=None: function(x, **_given(alpha=alpha, beta=beta))


def _given(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}


def _joining(kind: str) -> Callable[..., Value]:
    return lambda op, *parts: reduce(lambda a, b: a.compute(kind, b), parts)


def _fast_gelu(op: Operator, x: Value, bias: Value | None = None) -> Value:
    return activate(x + bias if bias else x, "gelu_tanh")


OPERATORS |= {name: _computing(kind) for name, kind in _KINDS.items()}
OPERATORS |= {name: _applying(kind) for name, kind in _LOGICAL.items()}
OPERATORS |= {name: _calling(function) for name, function in FUNCTIONS.items()}
OPERATORS |= {
    "Atan": lambda op, x: x.apply("atan2", np.ones(x.shape)),
    "Celu": lambda op, x, *, alpha: (x > 0).where(x, ((x / alpha).apply("exp") - 1) * alpha),
    "HardSwish": lambda op, x: activate(x, "hard_swish"),
    "IsNaN": lambda op, x: x.apply("not_equal", x),
    "Max": _joining("maximum"),
    "Mean": lambda op, *parts: reduce(Value.__add__, parts) / len(parts),
    "Min": _joining("minimum"),
    "Mish": lambda op, x: x * activate(activate(x, "soft_relu"), "tanh"),
    "Reciprocal": lambda op, x: 1 / x,
    "Selu": lambda op, x, *, alpha, gamma: _elu(x, alpha=alpha) * gamma,
    "Sum": _joining("add"),
    "Swish": lambda op, x, *, alpha: x * activate(x if alpha == 1 else x * alpha, "logistic"),
    "Tan": lambda op, x: x.apply("sin") / x.apply("cos"),
    "Where": lambda op, condition, a, b: condition.where(a, b),
    "com.microsoft.BiasGelu": lambda op, x, bias: activate(x + bias, "gelu"),
    "com.microsoft.FastGelu": _fast_gelu,
}


@translates("Gelu", "com.microsoft.Gelu")
def _gelu(op: Operator, x: Value, *, approximate: str = "none") -> Value:
    return activate(x, "gelu" if one_of("approximate", approximate, ("none", "tanh")) == "none" else "gelu_tanh")


@translates("PRelu")
def _prelu(op: Operator, x: Value, slope: Value) -> Value:
    return x.apply("prelu", slope) if x.dtype == np.float32 else (x < 0).where(x * slope, x)


@translates("Clip")
def _clip(
    op: Operator, x: Value, low: Value | None = None, high: Value | None = None, *, min: float = -math.inf,
    max: float = math.inf,
) -> Value:  # fmt: skip
    if all(bound is None or bound.array is not None for bound in (low, high)):
        return clamp(x, low.known("").item() if low else min, high.known("").item() if high else max)
    x = low.compute("maximum", x) if low else x
    return high.compute("minimum", x) if high else x


@translates("Pow")
def _pow(op: Operator, x: Value, exponent: Value) -> Value:
    """Products can be quantized, and have generated kernels."""
    known = exponent.array.item() if exponent.array is not None and exponent.size == 1 else None
    if known in (1, 2, 3) and exponent.ndim <= x.ndim:
        return reduce(Value.__mul__, [x] * int(known))
    if exponent.dtype == np.float32:
        return x.astype(np.float32).apply("power", exponent).astype(x.dtype)
    return x.compute("power", exponent.astype(x.dtype))


@translates("Mod")
def _mod(op: Operator, a: Value, b: Value, *, fmod: int) -> Value:
    """With `fmod` the result has the sign of a, and otherwise that of b."""
    if not fmod:
        return a.compute("floor_mod", b)
    if a.dtype != np.float32:
        return a - a / b * b
    return a.apply("abs").apply("floor_mod", b.apply("abs")) * a.apply("sign")


@translates("IsInf")
def _is_inf(op: Operator, x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    below = x.apply("equal", -math.inf if detect_negative else math.nan)
    return below.apply("logical_or", x.apply("equal", math.inf if detect_positive else math.nan))


@translates("Cast")
def _cast(op: Operator, x: Value, *, to: int, saturate: int = 1, round_mode: str = "") -> Value:
    dtype = dtype_of(to)
    if not jnp.issubdtype(dtype, jnp.floating):
        return x.astype(dtype)
    if dtype.itemsize >= 4:
        return x.astype(np.float32)
    if x.array is not None:
        return op.net.constant(x.array.astype(dtype))
    return op.net.add("cast", [x], [TensorInfo(x.shape, dtype)], {"dtype": dtype})[0].astype(np.float32)


@translates("CastLike")
def _cast_like(op: Operator, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "") -> Value:
    return x.astype(like.dtype)


@translates("Identity")
def _identity(op: Operator, x: Value) -> Value:
    return x


@translates("Dropout")
def _dropout(
    op: Operator, x: Value, rate: Value | None = None, training: Value | None = None, *, ratio: float = 0, seed: int = 0
) -> tuple[Value, Value]:
    is_training = training and training.known("its mode").any() and (rate is None or rate.known("its ratio").any())
    require_inference(not is_training)
    return x, op.net.constant(np.broadcast_to(True, x.shape))


def require_inference(holds: object) -> None:
    if not holds:
        raise UnsupportedError("in training mode; call model.eval() before exporting")
