"""Runs rules over a graph. A rule looks at one node, and proposes a substitution or declines."""

from collections.abc import Callable, Sequence

from acl_jax.graph.editor import Editor, Substitution
from acl_jax.graph.ir import Node

Rule = Callable[[Editor, Node], Substitution | None]
Veto = Callable[[Substitution], bool]


def rewrite(editor: Editor, rules: Sequence[Rule], veto: Veto = lambda _: False) -> None:
    """Sweep from the last node to the first, trying the rules in order on each, until none fires."""
    recorded = None
    while recorded != len(editor.rewrites):
        recorded = len(editor.rewrites)
        pending = list(editor.nodes())
        while pending:
            node = pending.pop()
            if node in editor:
                new = _fire_first(editor, node, rules, veto)
                # Going back to what has changed, at once, folds a chain of any length in one sweep.
                readers = (editor.only_reader(tensor) for node in new for tensor in node.outputs)
                pending += [*filter(None, readers), *new]


def _fire_first(editor: Editor, node: Node, rules: Sequence[Rule], veto: Veto) -> tuple[Node, ...]:
    for rule in rules:
        substitution = rule(editor, node)
        if substitution and not veto(substitution):
            return editor.apply(rule.__name__, substitution)
    return ()
