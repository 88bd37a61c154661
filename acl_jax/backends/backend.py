"""What a backend is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from acl_jax.codegen.host import host_target
from acl_jax.core.errors import ValidationError
from acl_jax.core.target import Target
from acl_jax.graph.editor import Substitution
from acl_jax.graph.ir import Graph, Node, computation_of
from acl_jax.graph.opdef import Computation
from acl_jax.graph.rewrites.driver import Rule
from acl_jax.quant.rounding import Rounding


@dataclass(frozen=True)
class Backend:
    name: str
    platform: str | None  # Whose fastest methods it uses; None for the simplest.
    rules: tuple[Rule, ...] = ()  # Its own rewrites, in order. Each is tried once on each of its nodes.
    fuse: Callable[[Graph, Rounding], Iterable[Substitution]] | None = None  # A last one, which sees the whole graph.
    objection: Callable[[Node, Graph, Rounding], str | None] | None = None  # For one that cannot run every node.

    def computation(self, node: Node, graph: Graph, rounding: Rounding, cpu: Target | None = None) -> Computation:
        """`cpu` is the target if its platform is a CPU; by default this process."""
        target = cpu if cpu and self.platform == "cpu" else host_target(self.platform) if self.platform else None
        return computation_of(node, graph, rounding, target)

    def why_not(self, node: Node, graph: Graph, rounding: Rounding) -> str | None:
        """The reason that it cannot run a node, or None if it can."""
        if node.options.get("method", "auto") != "auto":
            try:
                self.computation(node, graph, rounding)
            except ValidationError as error:
                return str(error)
        return self.objection(node, graph, rounding) if self.objection else None
