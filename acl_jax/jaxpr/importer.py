"""A traced function to a `Graph`."""

import re
import sysconfig
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from acl_jax.core.errors import UnsupportedError, ValidationError, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.builder import Value
from acl_jax.graph.ir import Graph
from acl_jax.graph.rewrites.imported import tidy
from acl_jax.jaxpr import arithmetic, layers, shapes
from acl_jax.jaxpr.emitter import Built, Emitter, Translate, held_type
from acl_jax.jaxpr.terms import Flattener, Operand, Term

TRANSLATIONS: dict[str, Translate] = {
    "acl_convolution": layers.convolution,
    "conv_general_dilated": layers.convolution,
    "dot_general": layers.product,
    "reduce_window_max": layers.window,
    "reduce_window_sum": layers.window,
    **arithmetic.TRANSLATIONS,
    **shapes.TRANSLATIONS,
}

_FRAMEWORKS = (Path(jax.__file__).parent, Path(__file__).parents[1])
_LIBRARIES = tuple(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))


def to_graph(function: Callable[..., object], examples: Sequence[object]) -> Graph:
    """Its inputs and outputs are the leaves of the function's arguments and result, in JAX's order."""
    types = jax.tree.map(_type_of, tuple(examples))
    require(jax.tree.leaves(types), "from_jax needs an example of at least one input")
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*types)
    require(jaxpr.out_avals, "the function returns no array")
    inputs, flattener = [Term("input", (), {}, each.shape, each.dtype) for each in jaxpr.in_avals], Flattener()
    outputs = flattener.inline(jaxpr, inputs)

    emitter = Emitter(_readers(flattener.terms, outputs))
    for term, name in zip(inputs, _names("input", types[0] if len(types) == 1 else types), strict=True):
        emitter.values[term] = emitter.builder.input(TensorInfo(term.shape, held_type(term.dtype), name=name))
    _translate(emitter, [term for term in flattener.terms if emitter.readers[term]])
    built = [emitter[output] for output in outputs]
    graph = tidy(emitter.builder.build(*(x if isinstance(x, Value) else emitter.builder.constant(x) for x in built)))
    names = dict(zip(graph.outputs, _names("output", results), strict=True))
    named = {i: replace(graph.tensors[i], name=name) for i, name in names.items() if i not in graph.inputs}
    return replace(graph, tensors={**graph.tensors, **named})


def _type_of(example: object) -> jax.ShapeDtypeStruct:
    shape, dtype = getattr(example, "shape", None), getattr(example, "dtype", None)
    if shape is None or not isinstance(dtype, np.dtype) or dtype.kind not in "biufcV":
        raise ValidationError(
            f"each example input must be an array of numbers, or a shape and a type; got a {type(example).__name__}. "
            "Pass anything else to the function yourself, as in from_jax(lambda x: fn(x, train=False), x)"
        )
    return jax.ShapeDtypeStruct(shape, held_type(dtype))


def _names(role: str, tree: object) -> list[str]:
    """Such as "output", "output_1", or for an item of a dictionary its key."""
    paths = (jax.tree_util.keystr(path, simple=True, separator="_") for path, _ in jax.tree.leaves_with_path(tree))
    return [f"{role}_{path}" if path[:1].isdigit() else path or role for path in paths]


def _readers(terms: Sequence[Term], outputs: Sequence[Operand]) -> Counter[Term]:
    """How often each term is used on the way to an output."""
    readers = Counter(output for output in outputs if isinstance(output, Term))
    for term in reversed(terms):
        if readers[term]:
            readers.update(operand for operand in term.operands if isinstance(operand, Term))
    return readers


def _translate(emitter: Emitter, terms: Sequence[Term]) -> None:
    """Raises one `UnsupportedError` for all that cannot be translated."""
    problems: Counter[str] = Counter()
    results: dict[int, Built | Sequence[Built]] = {}  # By their operands, which a primitive's several results share.
    for term in terms:
        emitter.scope = _scope(term)
        try:
            require(term.name in TRANSLATIONS, "")
            if id(term.operands) not in results:
                results[id(term.operands)] = TRANSLATIONS[term.name](emitter, term)
            result = results[id(term.operands)]
            emitter.values[term] = result[term.position] if isinstance(result, Sequence) else result
        except ValidationError as error:
            problems[f"primitive {term.name} at {_line(term)}{f': {error}' if str(error) else ''}"] += 1
            if isinstance(term.dtype, np.dtype):  # So that later terms can be judged too.
                emitter.values[term] = emitter.builder.input(TensorInfo(term.shape, held_type(term.dtype)))
            else:
                break
    if problems:
        raise UnsupportedError("unsupported " + "; ".join(problems))


def _scope(term: Term) -> str:
    """The modules that a term is in, where its library tells JAX, without the transformations around them."""
    parts = (part for equation in reversed(term.calls) for part in str(equation.source_info.name_stack).split("/"))
    return "".join(f"{name}/" for part in parts if (name := re.sub(r"\w+\(|\)", "", part)))


def _line(term: Term) -> str:
    """The innermost line that is the user's own, or failing that a library's other than JAX."""
    tracebacks: list[Any] = [equation.source_info.traceback for equation in term.calls]
    frames = [frame for traceback in tracebacks if traceback for frame in traceback.frames]
    for others in (_FRAMEWORKS + _LIBRARIES, _FRAMEWORKS):
        for frame in frames:
            if not any(map(Path(frame.file_name).is_relative_to, others)):
                return f"{frame.file_name}:{frame.line_num}"
    return "an unknown line"
