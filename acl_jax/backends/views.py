"""How a backend optimises: each of its stages answers for all of its nodes, as Arm NN's `OptimizationViews` do."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from acl_jax.graph.editor import Editor, Substitution
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.rewrites.driver import Rule
from acl_jax.quant.rounding import Rounding


@dataclass(frozen=True)
class Views:
    """What becomes of a backend's nodes. Each is in exactly one of these."""

    substitutions: Sequence[Substitution] = ()
    untouched: Sequence[Node] = ()
    deleted: Sequence[Node] = ()  # The readers of its output read its first input instead.
    failed: Mapping[Node, str] = field(default_factory=dict)  # With the reason. A later backend must take it.

    def check(self, nodes: Sequence[Node]) -> None:
        """Raise unless each of `nodes`, and no other, is accounted for once."""
        replaced = (node for substitution in self.substitutions for node in substitution.old)
        counts = Counter((*replaced, *self.untouched, *self.deleted, *self.failed))
        counts.subtract(nodes)
        if wrong := [node.name for node, surplus in counts.items() if surplus]:
            raise RuntimeError(f"a backend must account for each of its nodes once, and for no others; check {wrong}")


@dataclass(frozen=True)
class Stage:
    """One step of a backend's optimisation. `answer` is given the backend's nodes in running order."""

    name: str
    answer: Callable[[Editor, Sequence[Node]], Views]


def from_rule(rule: Rule) -> Stage:
    """Try a rule on each node. It fires where it takes only the backend's own nodes, and none of them twice."""

    def answer(editor: Editor, nodes: Sequence[Node]) -> Views:
        free, substitutions = set(nodes), []
        for node in nodes:
            substitution = rule(editor, node) if node in free else None
            if substitution and free.issuperset(substitution.old):
                substitutions.append(substitution)
                free.difference_update(substitution.old)
        return Views(substitutions, untouched=[node for node in nodes if node in free])

    return Stage(rule.__name__, answer)


def from_pass(transform: Callable[[Graph, Rounding], Graph]) -> Stage:
    """Run a function that gives the graph with some runs of nodes replaced, each by one node with the same outputs.

    It must return the other nodes themselves, not copies, and can add no tensors.
    """

    def answer(editor: Editor, nodes: Sequence[Node]) -> Views:
        graph = editor.graph()
        result = transform(graph, editor.rounding).nodes
        kept, places = set(result), {node: place for place, node in enumerate(graph.nodes)}
        substitutions = [
            Substitution(tuple(sorted(_replaced_by(editor, node, kept), key=places.__getitem__)), (node,))
            for node in result
            if node not in editor
        ]
        return Views(substitutions, untouched=[node for node in nodes if node in kept])

    return Stage(transform.__name__, answer)


def _replaced_by(editor: Editor, new: Node, kept: set[Node]) -> set[Node]:
    """The nodes that lay between the new node's inputs and its outputs."""
    replaced: set[Node] = set()
    pending: list[int | None] = list(new.outputs)
    while pending:
        producer = editor.producer(pending.pop())
        if producer and producer not in kept and producer not in replaced:
            replaced.add(producer)
            pending += [tensor for tensor in producer.inputs if tensor not in new.inputs]
    return replaced
