"""A jaxpr as one flat list of terms: calls are written out, loops unrolled, and whatever needs no input is computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from acl_jax.core.errors import UnsupportedError, require
from acl_jax.core.limits import MAX_OPERATORS

Axes: TypeAlias = tuple[int | None, ...]  # For each axis of one array, the axis of another that it is; None if new.


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """A result of a primitive. `calls` leads from its equation out through the calls that it is in."""

    name: str
    operands: tuple["Operand", ...]
    params: dict[str, Any]
    shape: tuple[int, ...]
    dtype: np.dtype
    calls: tuple[core.JaxprEqn, ...] = ()
    position: int = 0  # Among the primitive's results.

    @property
    def ndim(self) -> int:
        return len(self.shape)


Operand: TypeAlias = Term | np.ndarray


class Flattener:
    def __init__(self) -> None:
        self.terms: list[Term] = []

    def inline(
        self, jaxpr: core.Jaxpr | core.ClosedJaxpr, operands: Sequence[Operand], calls: tuple[core.JaxprEqn, ...] = ()
    ) -> list[Operand]:
        values: dict[core.Var, Operand] = {}
        if isinstance(jaxpr, core.ClosedJaxpr):
            values.update(zip(jaxpr.jaxpr.constvars, map(_on_the_host, jaxpr.consts), strict=True))
            jaxpr = jaxpr.jaxpr
        values.update(zip(jaxpr.invars, operands, strict=True))

        def read(atom: core.Var | core.Literal) -> Operand:
            return np.asarray(atom.val, _type(atom).dtype) if isinstance(atom, core.Literal) else values[atom]

        for equation in jaxpr.eqns:
            if equation.outvars:  # The others only print or check.
                results = self._apply(equation, list(map(read, equation.invars)), (equation, *calls))
                values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _apply(
        self, equation: core.JaxprEqn, operands: list[Operand], calls: tuple[core.JaxprEqn, ...]
    ) -> list[Operand]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.inline(params[_CALLS[name]], operands, calls)
        if name == "cond" and not isinstance(operands[0], Term):
            return self.inline(params["branches"][int(operands[0])], operands[1:], calls)
        if name in _UNCHANGED:
            return operands
        if not any(isinstance(operand, Term) for operand in operands):
            return computed(equation, operands)
        if name in _REWRITTEN:
            params = params | _scan_counts(equation) if name == "scan" else params
            types = [jax.ShapeDtypeStruct(operand.shape, operand.dtype) for operand in operands]
            return self.inline(jax.make_jaxpr(partial(_REWRITTEN[name], **params))(*types), operands, calls)
        if len(self.terms) >= MAX_OPERATORS:
            raise UnsupportedError(f"with its loops unrolled, the function has more than {MAX_OPERATORS:,} operations")
        shared, results = tuple(operands), enumerate(map(_type, equation.outvars))
        new = [Term(name, shared, params, each.shape, each.dtype, calls, position) for position, each in results]
        self.terms += new
        return list(new)


def computed(equation: core.JaxprEqn, operands: Sequence[Any]) -> list[Operand]:
    """An equation's results for known operands. NumPy does the usual ones, as XLA would compile for each shape."""
    name, params, result = equation.primitive.name, equation.params, _type(equation.outvars[0])
    if operands and isinstance(operands[0], np.ndarray):
        if name in _IN_NUMPY and (name != "div" or result.dtype.kind == "f"):
            with np.errstate(all="ignore"):
                return [np.asarray(_IN_NUMPY[name](*operands), result.dtype)]
        if name in ("squeeze", "reshape") and (name == "squeeze" or params["dimensions"] is None):
            return [operands[0].reshape(result.shape)]
        if name == "broadcast_in_dim":
            return [np.broadcast_to(operands[0].reshape(raised_shape(operands[0], params)), result.shape)]
    with jax.ensure_compile_time_eval():
        results = equation.primitive.bind(*operands, **params)
    return list(map(_on_the_host, results if equation.primitive.multiple_results else [results]))


def raised_shape(operand: Operand, params: dict[str, Any]) -> list[int]:
    """The shape of what `broadcast_in_dim` gives, before anything is repeated."""
    sizes = dict(zip(params["broadcast_dimensions"], operand.shape, strict=True))
    return [sizes.get(axis, 1) for axis in range(len(params["shape"]))]


def _type(atom: core.Var | core.Literal) -> jax.core.ShapedArray:
    return cast(jax.core.ShapedArray, atom.aval)


def _on_the_host(value: Any) -> Any:
    require(
        not isinstance(value, jax.core.Tracer),
        "the function's weights are being traced; call from_jax outside jit, grad and vmap",
    )
    is_key = isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
    return value if is_key else np.asarray(value)


def origin(x: Term) -> tuple[Term, Axes]:
    """The term of which x has the same elements, with its axes reordered and axes of length 1 added or dropped."""
    axes: Axes = tuple(range(x.ndim))
    while (step := _as_view(x)) is not None and isinstance(x.operands[0], Term):
        x, axes = x.operands[0], through(step, axes)
    return x, axes


def through(inner: Axes, outer: Axes) -> Axes:
    return tuple(None if axis is None else inner[axis] for axis in outer)


def _as_view(x: Term) -> Axes | None:
    if x.name == "transpose":
        return tuple(x.params["permutation"])
    if x.name not in ("broadcast_in_dim", "squeeze", "reshape") or (x.name == "reshape" and x.params["dimensions"]):
        return None
    before, after = ([axis for axis, size in enumerate(each.shape) if size != 1] for each in (x.operands[0], x))
    if [x.operands[0].shape[axis] for axis in before] != [x.shape[axis] for axis in after]:
        return None
    return tuple(map(dict(zip(after, before, strict=True)).get, range(x.ndim)))


def number(x: Operand) -> float | None:
    """The one value of a constant that has no other."""
    return None if isinstance(x, Term) or not x.size or (x != x.flat[0]).any() else x.flat[0].item()


def _scan_counts(equation: core.JaxprEqn) -> dict[str, int]:
    """From the shapes, as the parameters differ between JAX's releases. What is scanned has one more axis outside."""
    body = equation.params["jaxpr"]
    fixed, carried = (
        sum(_type(atom).ndim == inner.ndim for atom, inner in zip(atoms, inners, strict=True))
        for atoms, inners in ((equation.invars, body.in_avals), (equation.outvars, body.out_avals))
    )
    return {"num_consts": fixed - carried, "num_carry": carried}


def _unrolled(
    *operands: jax.Array,
    jaxpr: core.ClosedJaxpr,
    length: int,
    reverse: bool,
    num_consts: int,
    num_carry: int,
    **_: object,
) -> list[jax.Array]:
    if length * len(jaxpr.eqns) > MAX_OPERATORS or not length:
        raise UnsupportedError(f"a scan of {length:,} steps, which cannot be unrolled")
    shared, carry = operands[:num_consts], list(operands[num_consts:][:num_carry])
    body, order = jax.jit(core.jaxpr_as_fun(jaxpr)), slice(None, None, -1 if reverse else 1)
    steps: list[list[jax.Array]] = []
    for step in range(length)[order]:
        results = body(*shared, *carry, *(x[step] for x in operands[num_consts + num_carry :]))
        carry = results[:num_carry]
        steps.append(results[num_carry:])
    return [*carry, *(jnp.stack(parts) for parts in zip(*steps[order], strict=True))]


def _every_branch(
    index: jax.Array, *operands: jax.Array, branches: Sequence[core.ClosedJaxpr], **_: object
) -> list[Any]:
    results = [core.jaxpr_as_fun(branch)(*operands) for branch in branches]
    return [lax.select_n(index, *choices) for choices in zip(*results, strict=True)]


def _whole_power(x: jax.Array, *, y: int) -> jax.Array:
    if y <= 1:
        return x if y == 1 else jnp.ones_like(x) if y == 0 else 1 / _whole_power(x, y=-y)
    even = lax.square(_whole_power(x, y=y // 2))
    return even * x if y % 2 else even


_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "abs": np.abs, "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "max": np.maximum,
    "ne": np.not_equal, "gt": np.greater, "ge": np.greater_equal, "lt": np.less, "le": np.less_equal,
    "and": np.bitwise_and, "select_n": lambda which, *choices: np.choose(which, choices),
}  # fmt: skip

# The primitives that call a function, with the parameter that holds it.
_CALLS = {
    **dict.fromkeys(("jit", "remat2", "checkpoint"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
    "custom_vmap_call": "call",
}
_UNCHANGED = ("copy", "device_put", "name", "optimization_barrier", "reshard", "sharding_constraint", "stop_gradient")

# The primitives that no node has, in terms of others.
_REWRITTEN: dict[str, Callable[..., Any]] = {
    "acl_by_platform": lambda *operands, functions, **_: dict(functions)["default"](*operands),
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "cond": _every_branch,
    "cosh": lambda x, **_: (jnp.exp(x) + jnp.exp(-x)) / 2,
    "erfc": lambda x, **_: 1 - lax.erf(x),
    "exp2": lambda x, **_: jnp.exp(x * np.log(2).item()),
    "integer_pow": _whole_power,
    "is_finite": lambda x: jnp.abs(x) < np.inf,
    "scan": _unrolled,
    "tan": lambda x, **_: jnp.sin(x) / jnp.cos(x),
}
