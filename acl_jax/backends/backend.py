"""What a backend is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from acl_jax.backends.views import Stage
from acl_jax.codegen.host import host_target
from acl_jax.core.errors import ValidationError
from acl_jax.core.host import Target
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.kernel import Kernel
from acl_jax.graph.kinds import Kind, kernel_of
from acl_jax.quant.rounding import Rounding


@dataclass(frozen=True)
class Backend:
    name: str
    platform: str | None  # Whose fastest methods it uses; None for the plainest.
    kinds: Mapping[str, Kind] = field(default_factory=dict)  # Its fused kinds, and its own code for common ones.
    stages: tuple[Stage, ...] = ()  # Its own optimisation, in order.
    objection: Callable[[Node, Graph, Rounding], str | None] | None = None  # For one that cannot run every node.

    def kernel(self, node: Node, graph: Graph, rounding: Rounding, cpu: Target | None = None) -> Kernel:
        """`cpu` is the target if its platform is a CPU; by default this process."""
        target = cpu if cpu and self.platform == "cpu" else host_target(self.platform) if self.platform else None
        return kernel_of(node, graph, rounding, target, self.kinds.get(node.kind))

    def why_not(self, node: Node, graph: Graph, rounding: Rounding) -> str | None:
        """The reason that it cannot run a node, or None if it can."""
        if node.options.get("method", "auto") != "auto":
            try:
                self.kernel(node, graph, rounding)
            except ValidationError as error:
                return str(error)
        return self.objection(node, graph, rounding) if self.objection else None
