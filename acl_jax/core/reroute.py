"""Put our convolution primitive in the place of `lax`'s, throughout a traced function."""

from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive, jaxprs_in_params

# A jitted function keeps its jaxpr between calls. So must its rewritten form, or each call would compile it again.
# None stands for a jaxpr without a change, which would otherwise keep its own key alive.
_rewritten: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()


def swap_convolutions(closed: ClosedJaxpr, primitive: Primitive, lowering: Any) -> ClosedJaxpr:
    """`closed` with `primitive` for each convolution that `lowering` wants, at any depth."""

    def equation(eqn: JaxprEqn) -> JaxprEqn:
        if eqn.primitive is lax.conv_general_dilated_p and lowering.wants(*types_of(eqn), eqn.params):
            return eqn.replace(primitive=primitive, params=eqn.params | {"lowering": lowering})
        if _is_kernel(eqn):
            return eqn
        params = {name: parameter(value) for name, value in eqn.params.items()}
        return eqn if _same(params.values(), eqn.params.values()) else eqn.replace(params=params)

    def parameter(value: Any) -> Any:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            return _remembered(rewrite, value, lowering)
        if type(value) in (tuple, list):
            items = type(value)(map(parameter, value))
            return value if _same(items, value) else items
        return value

    def rewrite(program: Any) -> Any:
        if not isinstance(program, Jaxpr):
            inner = parameter(program.jaxpr)
            return None if inner is program.jaxpr else program.replace(jaxpr=inner)
        eqns = list(map(equation, program.eqns))
        return None if _same(eqns, program.eqns) else program.replace(eqns=eqns)

    return parameter(closed)


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """The equations that `swap_convolutions` sees, in order."""
    for eqn in jaxpr.eqns:
        yield eqn
        if not _is_kernel(eqn):
            for inner in jaxprs_in_params(eqn.params):
                yield from equations(inner)


def types_of(eqn: JaxprEqn) -> list[Any]:
    """Of the operands, then of the results."""
    return [var.aval for var in (*eqn.invars, *eqn.outvars)]


def _remembered(rewrite: Callable[[Any], Any], program: Any, lowering: Any) -> Any:
    known = _rewritten.setdefault(program, {})
    if lowering not in known:
        known[lowering] = rewrite(program)
    return program if known[lowering] is None else known[lowering]


def _is_kernel(eqn: JaxprEqn) -> bool:
    """A Pallas kernel is lowered by a compiler that does not know our primitive."""
    return eqn.primitive.name == "pallas_call"


def _same(first: Any, second: Any) -> bool:
    return all(a is b for a, b in zip(first, second, strict=True))
