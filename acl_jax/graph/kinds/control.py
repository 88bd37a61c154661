"""Operators that run other graphs, and those that only stand for something in a file."""

import jax
import jax.numpy as jnp
from jax import lax

from acl_jax.core.errors import require
from acl_jax.core.interruption import repeat_while
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.costs import multiply_accumulates
from acl_jax.graph.evaluation import as_function
from acl_jax.graph.ir import Graph
from acl_jax.graph.opdef import Computation, Context, Scales, op


@op(internal=True, runs_in_numpy=True, scales=Scales.KEPT)
def identity(context: Context, x: TensorInfo) -> Computation:
    """x itself, as when a variable is read."""
    return Computation((context.output(x),), lambda array: array, batched=True)


@op(internal=True, runs_in_numpy=True)
def marker(context: Context, nothing: TensorInfo) -> Computation:
    """Holds the place of a file's operator that computes no tensor, so that the others keep their numbers."""
    return Computation((nothing,), lambda array: array)


@op(internal=True, several_outputs=True)
def composite(context: Context, *operands: TensorInfo, body: Graph) -> Computation:
    """The outputs of another graph."""
    _require_alike("the body's inputs", _infos(body, body.inputs), operands)
    return Computation(_infos(body, body.outputs), as_function(body, context), multiply_accumulates=_products(body))


@op(internal=True, several_outputs=True)
def cond(context: Context, *operands: TensorInfo, then: Graph, otherwise: Graph) -> Computation:
    """One of two graphs, of the operands after the first, which chooses."""
    _require_flag(operands[:1])
    outputs = _infos(then, then.outputs)
    for branch in (then, otherwise):
        _require_alike("a branch's inputs", _infos(branch, branch.inputs), operands[1:])
        _require_alike("a branch's outputs", _infos(branch, branch.outputs), outputs)

    def run(flag: jax.Array, *arrays: jax.Array) -> tuple[jax.Array, ...]:
        return lax.cond(jnp.reshape(flag, ()), as_function(then, context), as_function(otherwise, context), *arrays)

    return Computation(outputs, run, multiply_accumulates=max(_products(then), _products(otherwise)))


@op(internal=True, several_outputs=True)
def while_loop(context: Context, *operands: TensorInfo, condition: Graph, body: Graph) -> Computation:
    """The operands, after `body` has replaced them for as long as `condition` held. Its cost counts one turn."""
    _require_flag(_infos(condition, condition.outputs))
    _require_alike("the condition's inputs", _infos(condition, condition.inputs), operands)
    _require_alike("the body's inputs", _infos(body, body.inputs), operands)
    _require_alike("the body's outputs", _infos(body, body.outputs), operands)
    products = _products(body)
    work = products + sum(body.tensors[tensor].size for node in body.nodes for tensor in node.outputs)

    def run(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        holds, step = as_function(condition, context), as_function(body, context)
        return repeat_while(lambda carry: holds(*carry)[0].reshape(()), lambda carry: step(*carry), arrays, work)

    return Computation(operands, run, multiply_accumulates=products)


def _infos(graph: Graph, tensors: tuple[int, ...]) -> tuple[TensorInfo, ...]:
    return tuple(graph.tensors[tensor] for tensor in tensors)


def _products(graph: Graph) -> int:
    return sum(multiply_accumulates(node, graph) for node in graph.nodes)


def _require_alike(what: str, found: tuple[TensorInfo, ...], wanted: tuple[TensorInfo, ...]) -> None:
    ours, theirs = ([f"{info.dtype}{list(info.shape)}" for info in infos] for infos in (found, wanted))
    require(ours == theirs, f"{what} must be {', '.join(theirs) or 'none'}, got {', '.join(ours) or 'none'}")


def _require_flag(infos: tuple[TensorInfo, ...]) -> None:
    is_flag = len(infos) == 1 and infos[0].dtype == bool and infos[0].size == 1
    require(is_flag, f"the condition must be one bool, got {', '.join(info.summary() for info in infos) or 'nothing'}")
