"""What an operator's translation is: a function `(op, *inputs, **attributes)` that gives its result, or a tuple.

An input that was left out is None. The attributes that the standard gives a default are always there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from acl_jax.onnx.network import Network, Value

Result: TypeAlias = Value | list[Value] | None  # A tensor, a sequence of them, or nothing.
Translation: TypeAlias = Callable[..., Result | tuple[Result, ...]]
_Function = TypeVar("_Function", bound=Translation)


@dataclass(frozen=True)
class Operator:
    net: Network
    version: int  # Of the opset.
    outputs: tuple[bool, ...]  # Whether the node names each.

    def wants(self, position: int) -> bool:
        return any(self.outputs[position : position + 1])


OPERATORS: dict[str, Translation] = {}


def translates(*names: str) -> Callable[[_Function], _Function]:
    """The name of an operator outside the standard starts with its domain."""

    def register(translation: _Function) -> _Function:
        OPERATORS.update(dict.fromkeys(names, translation))
        return translation

    return register
