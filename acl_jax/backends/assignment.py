"""From a graph as it was written to the graph that runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax

from acl_jax.backends import BACKENDS
from acl_jax.backends.backend import Backend
from acl_jax.core.errors import UnsupportedError, is_sequence, one_of, require
from acl_jax.graph.editor import Editor, Rewrite, Substitution
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.rewrites import simplify
from acl_jax.quant.rounding import Rounding


@dataclass(frozen=True)
class Refusal:
    backend: str
    node: Node
    reason: str


@dataclass(frozen=True)
class Optimization:
    """The graph before and after, and what happened in between, in order."""

    source: Graph
    graph: Graph
    rewrites: tuple[Rewrite, ...]
    refusals: tuple[Refusal, ...]

    def successors(self) -> dict[Node, Node | None]:
        """For each node of the source, in order, the node that now does its work; None if it needs no work."""
        by_name: dict[str, Node | None] = {node.name: node for node in self.graph.nodes}
        for rewrite in reversed(self.rewrites):
            kept = {node.name for node in rewrite.new}
            heir = by_name[rewrite.new[-1].name] if rewrite.new else None
            by_name.update({node.name: heir for node in rewrite.old if node.name not in kept})
        return {node: by_name[node.name] for node in self.source.nodes}


def backend_names(backends: Sequence[str] | str | None) -> tuple[str, ...]:
    """The order of preference. By default it is the backend that matches the device, then "reference"."""
    if backends is None:
        return ("gpu" if jax.default_backend() == "gpu" else "cpu", "reference")
    names = (backends,) if isinstance(backends, str) else backends
    require(is_sequence(names) and len(names), f"backends must be one or more of {list(BACKENDS)}, got {backends!r}")
    return tuple(dict.fromkeys(one_of("backends", name, BACKENDS) for name in names))


def optimize_graph(graph: Graph, backends: Sequence[str], rounding: Rounding, *, optimize: bool) -> Optimization:
    """The generic rewrites, then a backend for each node, then each backend's own. Only assignment is not optional."""
    editor = Editor(graph, rounding)
    assigner = _Assigner(editor, [BACKENDS[name] for name in backends])
    if optimize:
        simplify(editor, assigner.loses_a_backend)
    assigner.assign()
    for backend in assigner.backends if optimize else ():
        _specialize(editor, backend)
    return Optimization(graph, editor.graph(), tuple(editor.rewrites), tuple(assigner.refusals))


def _specialize(editor: Editor, backend: Backend) -> None:
    """Apply a backend's rewrites, where they take only its own nodes and give nodes that it accepts."""

    def offer(rule: str, substitution: Substitution) -> None:
        is_own = all(node.backend == backend.name for node in substitution.old)
        if is_own and not any(backend.why_not(node, editor.scope, editor.rounding) for node in substitution.new):
            editor.apply(rule, substitution, backend.name)

    for rule in backend.rules:
        for node in editor.nodes():
            if node.backend == backend.name and node in editor and (substitution := rule(editor, node)):
                offer(rule.__name__, substitution)
    if backend.fuse and any(node.backend == backend.name for node in editor.nodes()):
        for substitution in backend.fuse(editor.graph(), editor.rounding):
            offer(backend.fuse.__name__, substitution)


class _Assigner:
    """A backend's rank is its place in the order of preference."""

    def __init__(self, editor: Editor, backends: Sequence[Backend]) -> None:
        self.editor, self.backends = editor, backends
        self.refusals: list[Refusal] = []

    def loses_a_backend(self, substitution: Substitution) -> bool:
        """Whether a new node would need a later backend than the old ones did, or find none."""
        new_rank = max((len(self._refusals_of(node)) for node in substitution.new), default=0)
        return new_rank > 0 and new_rank > max(len(self._refusals_of(node)) for node in substitution.old)

    def assign(self) -> None:
        """Give each node to the first backend that accepts it."""
        stranded = set()
        for node in self.editor.nodes():
            refusals = self._refusals_of(node)
            self.refusals += refusals
            rank = len(refusals)
            if rank < len(self.backends):
                self.editor.update(node, replace(node, backend=self.backends[rank].name))
            else:
                stranded.add(node.name)
        if stranded:
            raise UnsupportedError(self._complaint(stranded))

    def _refusals_of(self, node: Node) -> list[Refusal]:
        """One from each backend until one accepts."""
        refusals = []
        for backend in self.backends:
            reason = backend.why_not(node, self.editor.scope, self.editor.rounding)
            if reason is None:
                break
            refusals.append(Refusal(backend.name, node, reason))
        return refusals

    def _complaint(self, stranded: set[str]) -> str:
        names = [backend.name for backend in self.backends]
        reasons = "".join(
            f"\n  {refusal.backend} refuses {refusal.node.name} ({refusal.node.kind}): {refusal.reason}"
            for refusal in self.refusals
            if refusal.node.name in stranded
        )
        advice = "" if "reference" in names else "\nAdd 'reference' to backends to run what the others refuse."
        return f"none of the backends {names} can run {len(stranded)} of the nodes:{reasons}{advice}"
