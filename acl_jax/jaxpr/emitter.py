"""What the translations of primitives build their nodes with."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np

from acl_jax.graph.builder import GraphBuilder, Value
from acl_jax.jaxpr.terms import Axes, Operand, Term, origin, raised_shape, through

Built: TypeAlias = Value | np.ndarray
Translate: TypeAlias = Callable[["Emitter", Term], Built | Sequence[Built]]


class Separable(NamedTuple):
    """A mean or a resize, which JAX may do an axis at a time. `axes` are the result's, among those of `source`."""

    kind: str
    options: Mapping[str, object]
    source: Term
    sizes: Mapping[int, int]  # That it gives to axes of the source.
    axes: Axes


class Emitter:
    """A translation may look at the terms before its own, and build from further back. Unused nodes go later."""

    def __init__(self, readers: Counter[Term]) -> None:
        self.builder, self.readers, self.scope = GraphBuilder(), readers, ""
        self.values: dict[Term, Built] = {}
        self.separables: dict[Term, Separable] = {}
        self.affines: dict[Term, tuple[Term, np.ndarray, np.ndarray]] = {}  # (x, a, b), for a term that is a * x + b.
        self._reshaped: dict[Built, Value] = {}
        self._count = 0

    def __getitem__(self, x: Operand) -> Built:
        return self.values[x] if isinstance(x, Term) else np.asarray(x, held_type(x.dtype))

    def node(self, kind: str, /, *arguments: object, **options: object) -> Any:
        self._count += 1
        return getattr(self.builder, kind)(*arguments, **options, name=f"{self.scope}{kind}_{self._count - 1}")

    def unrepeated(self, x: Operand) -> Built:
        """An operand of an elementwise node, which broadcasts it itself."""
        if isinstance(x, Term):
            is_repeated = x.name == "broadcast_in_dim"
            return self.reshape(self[x.operands[0]], raised_shape(x.operands[0], x.params)) if is_repeated else self[x]
        for axis in range(x.ndim):
            first = x[(*[slice(None)] * axis, slice(1))]
            x = first if (x == first).all() else x
        return self[x.reshape(()) if x.size == 1 else x]

    def broadcast(self, x: Built, shape: Sequence[int]) -> Built:
        if isinstance(x, np.ndarray):
            return np.broadcast_to(x, shape)
        return self.reshape(x, shape) if x.info.size == math.prod(shape) else self.node("broadcast_to", x, shape)

    def reshape(self, x: Built, shape: Sequence[int]) -> Built:
        if isinstance(x, np.ndarray):
            return x.reshape(shape)
        source = self._reshaped.get(x, x)
        if tuple(shape) in (x.info.shape, source.info.shape):
            return x if x.info.shape == tuple(shape) else source
        result: Value = self.node("reshape", source, shape)
        self._reshaped[result] = source
        return result

    def rows(self, x: Built, length: int) -> Built:
        """A matrix. If it is one flattened image, that has a batch axis first, as the rewrites expect of an image."""
        source = x if isinstance(x, np.ndarray) else self._reshaped.get(x, x)
        shape = shape_of(source)
        if math.prod(shape) == length and len(shape) > 1 and shape[0] != 1:
            return self.node("reshape", self.node("reshape", source, (1, *shape)), (1, length))
        return self.reshape(x, (math.prod(shape) // length, length))

    def transpose(self, x: Built, order: Sequence[int]) -> Built:
        if list(order) == sorted(order):
            return x
        return x.transpose(order) if isinstance(x, np.ndarray) else self.node("transpose", x, list(map(int, order)))

    def arranged(self, x: Built, axes: Axes) -> Built:
        """With these of its axes, and new ones. Any that is left out has length 1."""
        shape, named = shape_of(x), [axis for axis in axes if axis is not None]
        order = iter(named)
        moved = self.transpose(x, [next(order) if axis in named else axis for axis in range(len(shape))])
        return self.reshape(moved, [1 if axis is None else shape[axis] for axis in axes])

    def on_images(self, x: Built, spatial: Sequence[int], layer: Callable[[Built], Value]) -> Built:
        """Apply a layer of NHWC images along one or two axes. The last of the other axes is its channels."""
        shape = shape_of(x)
        others = [axis for axis in range(len(shape)) if axis not in spatial]
        order, batch = [*others[:-1], *spatial, *others[-1:]], [shape[axis] for axis in others[:-1]]
        channels, size = [shape[axis] for axis in others[-1:]], [1, *(shape[axis] for axis in spatial)][-2:]
        y = layer(self.reshape(self.transpose(x, order), (math.prod(batch), *size, math.prod(channels))))
        new_size = y.info.shape[3 - len(spatial) : 3]
        return self.transpose(self.reshape(y, (*batch, *new_size, *channels)), np.argsort(order).tolist())

    def joined(self, term: Term, step: Separable, most_axes: int) -> Separable:
        """Record what a term is, as one step with the same kind of step before it, if there is one."""
        base, axes = origin(step.source)
        if (last := self.separables.get(base)) and (last.kind, last.options) == (step.kind, step.options):
            axes = through(last.axes, axes)
            sizes = {
                **last.sizes,
                **{moved: size for at, size in step.sizes.items() if (moved := axes[at]) is not None},
            }
            if len(sizes) == len(last.sizes) + len(step.sizes) <= most_axes:
                step = last._replace(sizes=sizes, axes=through(axes, step.axes))
        self.separables[term] = step
        return step


def shape_of(x: Built) -> tuple[int, ...]:
    return x.shape if isinstance(x, np.ndarray) else x.info.shape


def held_type(dtype: np.dtype) -> np.dtype:
    """Every float becomes float32, and nothing is wider than JAX has without x64."""
    if jnp.issubdtype(dtype, jnp.floating):
        return np.dtype(np.float32)
    return np.dtype({"int64": np.int32, "uint64": np.uint32, "complex128": np.complex64}.get(dtype.name, dtype))


def is_float(x: Operand) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))
