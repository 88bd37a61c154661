"""What a backend is."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.kernel import Kernel
from acl_jax.graph.kinds import Kind, kernel_of
from acl_jax.quant.rounding import Rounding


@dataclass(frozen=True)
class Backend:
    name: str
    platform: str | None  # Whose fastest methods it uses; None for the plainest.
    kinds: Mapping[str, Kind] = field(default_factory=dict)  # Fused kinds that its own rewrites make.

    def kernel(self, node: Node, graph: Graph, rounding: Rounding) -> Kernel:
        return kernel_of(node, graph, rounding, self.platform, self.kinds.get(node.kind))
