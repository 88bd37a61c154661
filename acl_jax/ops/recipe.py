"""What a method is made of. `ops/methods/` has one file for each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp

from acl_jax.core.host import Target
from acl_jax.core.memory_padding import PaddingSize
from acl_jax.core.tensor import Tensor, elements
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.core.window import Window


@dataclass
class Run:
    """What a step can read. `x` and `out` have at least the memory padding that the recipe asked for."""

    x: Tensor
    packed: Any
    out: Tensor
    results: dict[str, Any] = field(default_factory=dict)

    @property
    def last(self) -> Any:
        """The result of the step before."""
        return next(reversed(self.results.values()))


class Step(NamedTuple):
    """The last step of a recipe gives the output: an array, or `run.out` with the output written into it."""

    name: str
    compute: Callable[[Run], Any]


@dataclass(frozen=True)
class Recipe:
    """How one method runs one layer.

    `pack` takes w and bias, as NumPy or JAX arrays, and gives the steps' `run.packed`. A prepared layer packs once, so
    the result must not depend on the batch size or on memory padding.
    """

    steps: tuple[Step, ...]
    pack: Callable[[Any, Any], Any] = lambda w, bias: None
    memory_padding: Mapping[str, PaddingSize] = field(default_factory=dict)  # Needed by "x", "w" and "out".
    window: Window | None = None  # By default, each element of the output.
    scratch_bytes: int = 0  # Temporaries inside a step, which no step's result shows.

    def run(self, x: Tensor, packed: Any, out: Tensor) -> Run:
        run = Run(x, packed, out)
        for step in self.steps:
            run.results[step.name] = step.compute(run)
        return run

    def on_array(self, x: Any, packed: Any, output: TensorInfo) -> Any:
        """The output's elements, for a recipe that needs no memory padding."""
        return elements(self.run(Tensor(x), packed, Tensor(jnp.zeros(output.shape, output.dtype))).last)


@dataclass(frozen=True)
class Method:
    """`why_not(layer, target)` is None if the method can run the layer, and otherwise says why it cannot."""

    recipe: Callable[[Any, Target], Recipe]
    why_not: Callable[[Any, Target], str | None] = lambda layer, target: None
