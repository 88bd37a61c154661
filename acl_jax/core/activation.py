"""Activation functions, by ACL's names."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from acl_jax.core.errors import ValidationError, one_of, require


@dataclass(frozen=True)
class _Function:
    apply: Callable[[Any, Any, Any], Any]  # (x, a, b)
    parameters: dict[str, float | None] = field(default_factory=dict)  # With their defaults; None if required.


def _clamp(x: Any, low: float, high: float) -> Any:
    """Like `jax.nn.relu6`, this has slope 0 at its corners, and it lets NaN through."""
    return jnp.where(x <= low, low, jnp.where(x >= high, high, x))


_FUNCTIONS = {
    "identity": _Function(lambda x, a, b: x),
    "relu": _Function(lambda x, a, b: jax.nn.relu(x)),
    "relu6": _Function(lambda x, a, b: jax.nn.relu6(x)),
    "bounded_relu": _Function(lambda x, a, b: _clamp(x, 0, a), {"a": None}),
    "lu_bounded_relu": _Function(lambda x, a, b: _clamp(x, b, a), {"a": None, "b": None}),
    "leaky_relu": _Function(lambda x, a, b: jnp.where(x > 0, x, a * x), {"a": None}),
    "soft_relu": _Function(lambda x, a, b: jax.nn.softplus(x)),
    "elu": _Function(lambda x, a, b: jax.nn.elu(x, a), {"a": 1.0}),
    "gelu": _Function(lambda x, a, b: jax.nn.gelu(x, approximate=False)),
    "gelu_tanh": _Function(lambda x, a, b: jax.nn.gelu(x, approximate=True)),
    "swish": _Function(lambda x, a, b: x * jax.nn.sigmoid(a * x), {"a": 1.0}),
    "hard_swish": _Function(lambda x, a, b: jax.nn.hard_swish(x)),
    "logistic": _Function(lambda x, a, b: jax.nn.sigmoid(x)),
    "tanh": _Function(lambda x, a, b: a * jnp.tanh(b * x), {"a": 1.0, "b": 1.0}),
    "linear": _Function(lambda x, a, b: a * x + b, {"a": None, "b": None}),
    "abs": _Function(lambda x, a, b: jnp.abs(x)),
    "square": _Function(lambda x, a, b: x * x),
    "sqrt": _Function(lambda x, a, b: jnp.sqrt(x)),
}


@dataclass(frozen=True)
class Activation:
    """An activation function with its parameters. Calling it applies it to a float array of any shape.

    For "bounded_relu" and "lu_bounded_relu", `a` is the upper bound and `b` the lower. "tanh" is a*tanh(b*x), and
    "linear" a*x + b. "tanh", "swish" and "elu" default to 1; the others that have parameters require them.

    >>> Activation("lu_bounded_relu", a=1, b=-1)(jnp.array([-3.0, 0.5, 3.0])).tolist()
    [-1.0, 0.5, 1.0]
    """

    name: str
    a: float | None = None
    b: float | None = None

    def __post_init__(self) -> None:
        parameters = _FUNCTIONS[one_of("activation", self.name, _FUNCTIONS)].parameters
        for key in ("a", "b"):
            given = getattr(self, key)
            value = parameters.get(key) if given is None else given
            if key in parameters and (not isinstance(value, Real) or math.isnan(value)):
                raise ValidationError(f"activation {self.name!r} needs a number as {key}, got {given!r}")
            # ACL's descriptors carry both parameters whatever the function, so unused ones are dropped.
            object.__setattr__(self, key, float(value) if key in parameters and value is not None else None)
        if bounds := self.bounds:
            require(bounds[0] <= bounds[1], f"{self.name}'s upper bound a={self.a} must not be below {bounds[0]}")

    @property
    def bounds(self) -> tuple[float, float] | None:
        """(low, high) if this function only clamps, which an integer output stage does for free."""
        clamps: dict[str, Any] = {
            "identity": (-math.inf, math.inf),
            "relu": (0.0, math.inf),
            "relu6": (0.0, 6.0),
            "bounded_relu": (0.0, self.a),
            "lu_bounded_relu": (self.b, self.a),
        }
        return clamps.get(self.name)

    def __call__(self, x: Any) -> Any:
        return _FUNCTIONS[self.name].apply(x, self.a, self.b)


ActivationLike: TypeAlias = Activation | str | None

IDENTITY = Activation("identity")


def as_activation(activation: object) -> Activation:
    if activation is None:
        return IDENTITY
    return (
        activation if isinstance(activation, Activation) else Activation(one_of("activation", activation, _FUNCTIONS))
    )
