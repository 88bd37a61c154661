"""Products of matrices. One by a constant is a fully connected layer."""

import math
import re
from functools import reduce

from acl_jax.core.errors import require
from acl_jax.onnx.network import Value
from acl_jax.onnx.operators.operator import Operator, translates
from acl_jax.onnx.operators.reductions import reduced


def dense(x: Value, w: Value, bias: Value | None = None) -> Value:
    """x [..., K] and w [O, K] give [..., O]."""
    require(x.shape[-1:] == w.shape[1:], f"{x.shape} cannot be multiplied by {w.shape[::-1]}")
    if w.array is None or x.array is not None or x.dtype.kind != "f" or not x.size:
        product = matmul(x, w.transpose(1, 0), as_layer=False)
        return product + bias if bias else product
    rows = x if x.ndim > 1 else x.reshape(1, -1)
    product = rows.apply("fully_connected", w, *[bias] * bool(bias), weights_layout="OI", keepdims=rows.ndim > 2)
    return product.reshape(*x.shape[:-1], w.shape[0])


def matmul(a: Value, b: Value, *, as_layer: bool = True) -> Value:
    """NumPy's."""
    require(a.ndim and b.ndim, "a scalar is no matrix")
    if b.ndim == 1:
        return matmul(a, b.reshape(-1, 1)).at(0, a.ndim - 1)
    if as_layer and b.ndim == 2:
        return dense(a, b.transpose(1, 0))
    if a.ndim == 1:
        return matmul(a.reshape(1, -1), b).at(0, b.ndim - 2)
    if a.dtype.kind == "f" and a.size and b.size:
        return a.apply("matmul", b)
    require(a.shape[-1] == b.shape[-2], f"{a.shape} cannot be multiplied by {b.shape}")
    products = a.reshape(*a.shape, 1) * b.reshape(*b.shape[:-2], 1, *b.shape[-2:])
    return reduced("sum", products, [-2]).at(0, products.ndim - 2)


@translates("MatMul")
def _matmul(op: Operator, a: Value, b: Value) -> Value:
    return matmul(a, b)


@translates("Gemm")
def gemm(
    op: Operator, a: Value, b: Value, c: Value | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Value:
    require(a.ndim and b.ndim == 2, f"A must have an axis and B two, got shapes {a.shape} and {b.shape}")
    x, w = a.moveaxis(-1, -2) if transA and a.ndim > 1 else a, b if transB else b.transpose(1, 0)
    c = c if c is None or beta == 1 else c * beta if beta else None
    if alpha == 1 and c and c.array is not None and c.shape[-1:] == (c.size,) == w.shape[:1]:
        return dense(x, w, c.reshape(c.size))
    product = dense(x, w) if alpha == 1 else dense(x, w) * alpha
    return product + c if c else product


@translates("Einsum")
def _einsum(op: Operator, *operands: Value, equation: str) -> Value:
    """The operands are multiplied from the left, two at a time. Digits stand for the axes of an ellipsis."""
    require(re.fullmatch(r"[a-zA-Z., ]*(->[a-zA-Z. ]*)?", equation), f"{equation!r} is no equation")
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [
        term.replace("...", "76543210"[8 - (x.ndim + 3 - len(term)) :])
        for term, x in zip(left.split(","), operands, strict=True)
    ]
    every = "".join(terms)
    rest = "".join(sorted(set(filter(str.isdigit, every)), reverse=True))
    once = "".join(sorted(letter for letter in every if letter.isalpha() and every.count(letter) == 1))
    result = right.replace("...", rest) if arrow else rest + once

    def join(first: tuple[Value, str], position: int) -> tuple[Value, str]:
        later = result + "".join(terms[position + 1 :])
        a, a_axes = _only(*first, later + terms[position])
        b, b_axes = _only(operands[position], terms[position], later + a_axes)
        shared = [letter for letter in a_axes if letter in b_axes]
        batch, inner = ([letter for letter in shared if (letter in later) == is_kept] for is_kept in (True, False))
        rows, columns = ([letter for letter in axes if letter not in shared] for axes in (a_axes, b_axes))
        product = matmul(_grouped(a, a_axes, batch, rows, inner), _grouped(b, b_axes, batch, inner, columns))
        sizes = dict(zip(a_axes + b_axes, a.shape + b.shape, strict=True))
        shape = (*product.shape[:-2], *(sizes[letter] for letter in rows + columns))
        return product.reshape(*shape), "".join(batch + rows + columns)

    x, axes = _only(*reduce(join, range(1, len(terms)), (operands[0], terms[0])), result)
    return x.transpose(*map(axes.index, result))


def _only(x: Value, axes: str, needed: str) -> tuple[Value, str]:
    """The diagonal of axes that share a letter, and the sum over those that are not needed."""
    require(len(axes) == x.ndim, f"the term {axes!r} does not fit the shape {x.shape}")
    for letter in axes:
        while axes.count(letter) > 1:
            first, second = axes.index(letter), axes.rindex(letter)
            size, pair = x.shape[first], x.moveaxis(second, -1).moveaxis(first, -1)
            x = pair.reshape(*pair.shape[:-2], size * size).sliced({x.ndim - 2: slice(0, None, size + 1)})
            axes = axes[:first] + axes[first + 1 : second] + axes[second + 1 :] + letter
    kept = [axis for axis, letter in enumerate(axes) if letter in needed]
    total = reduced("sum", x, set(range(x.ndim)) - set(kept))
    return total.reshape(*(x.shape[axis] for axis in kept)), "".join(axes[axis] for axis in kept)


def _grouped(x: Value, axes: str, batch: list[str], rows: list[str], columns: list[str]) -> Value:
    x = x.transpose(*map(axes.index, batch + rows + columns))
    middle = len(batch) + len(rows)
    return x.reshape(*x.shape[: len(batch)], math.prod(x.shape[len(batch) : middle]), math.prod(x.shape[middle:]))
