"""`validate` and `configure`: ACL's stages before a run, on descriptions alone."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from acl_jax.core.errors import ValidationError
from acl_jax.core.tensor import Tensor
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.ops import functions
from acl_jax.ops.convolution import describe_conv2d, describe_depthwise_conv2d
from acl_jax.ops.dense import describe_fully_connected
from acl_jax.ops.layer import Layer
from acl_jax.ops.plan import Plan, target_of
from acl_jax.ops.pooling import describe_pool2d
from acl_jax.ops.transposed import describe_conv2d_transpose

_DESCRIBERS: dict[Callable[..., Any], Callable[..., Layer]] = {
    functions.conv2d: describe_conv2d,
    functions.depthwise_conv2d: describe_depthwise_conv2d,
    functions.conv2d_transpose: describe_conv2d_transpose,
    functions.fully_connected: describe_fully_connected,
    functions.pool2d: describe_pool2d,
}
_signature = cache(inspect.signature)


@dataclass(frozen=True)
class Status:
    """The answer of `validate`: true, or false with a `reason`.

    >>> bool(Status()), bool(Status("x is too small"))
    (True, False)
    """

    reason: str | None = None

    def __bool__(self) -> bool:
        return self.reason is None


def configure(function: Callable[..., Any], /, *args: Any, platform: str | None = None, **kwargs: Any) -> Plan:
    """Plan the call `function(*args, **kwargs)` for "cpu", "gpu" or "tpu"; by default for JAX's platform.

    Operands may be arrays, `Tensor`s or `TensorInfo`s. It raises `ValidationError` exactly when `validate` says no.

    >>> x, w = acl.TensorInfo((1, 8, 8, 4), np.float32), acl.TensorInfo((3, 3, 1, 4), np.float32)
    >>> [configure(acl.depthwise_conv2d, x, w, platform=name).method for name in ("cpu", "gpu")]
    ['native', 'xla']
    """
    layer, method = describe(function, *args, **kwargs)
    x = args[0] if args else kwargs["x"]
    return replace(Plan.of(layer, method, target_of(platform)), takes_tensor=_stands_for_tensor(x))


def describe(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Layer, object]:
    """The layer of the call `function(*args, **kwargs)`, and the method that it asks for."""
    if not any(function is known for known in _DESCRIBERS):
        names = ", ".join(f"acl.{known.__name__}" for known in _DESCRIBERS)
        raise ValidationError(f"the layer must be one of {names}, got {function!r}")
    try:
        bound = _signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise ValidationError(f"{function.__name__}: {error}") from None
    bound.apply_defaults()
    method = bound.arguments.pop("method", "auto")
    return _DESCRIBERS[function](**bound.arguments), method


def validate(function: Callable[..., Any], /, *args: Any, platform: str | None = None, **kwargs: Any) -> Status:
    """Whether `function(*args, **kwargs)` would run. It never raises and computes nothing.

    >>> validate(acl.pool2d, acl.TensorInfo((1, 8, 8, 3), np.int8), "max", 2, stride=0).reason
    'stride must be an integer of at least 1 or a pair of them, got 0'
    """
    try:
        configure(function, *args, platform=platform, **kwargs)
    except ValidationError as error:
        return Status(str(error))
    return Status()


def _stands_for_tensor(x: object) -> bool:
    return isinstance(x, Tensor) or (isinstance(x, TensorInfo) and bool(x.quant or x.memory_padding))
