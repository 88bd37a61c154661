"""A graph as it was written, beside the graph that runs."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from acl_jax.backends.assignment import Optimization
from acl_jax.core.display import plain
from acl_jax.graph.ir import Graph, Node
from acl_jax.model.model import Model
from acl_jax.viz import page
from acl_jax.viz.grid import checked_position, visible
from acl_jax.viz.page import CHARACTER, FAINT_INK, NO_MARGINS, NORMAL, Page, Panel, write

_COLOURS = {"cpu": page.BLUE, "gpu": page.GREEN, "neon": page.ORANGE, "reference": page.PURPLE}
_MOST_GROUPS, _MOST_MEMBERS, _LONGEST_LABEL = 100, 12, 44
_ROW, _GAP, _GUTTER = 0.27, 0.07, 0.5


class _Group(NamedTuple):
    """The nodes of the source whose work one node now does. Either side may have none."""

    before: list[Node]
    after: Node | None


class _Box(NamedTuple):
    top: float
    bottom: float
    label: str
    colour: str


def describe(model: Model, *, at: int | Sequence[int] | None = None) -> Page:
    record = model.compiled.optimization
    source, graph = record.source, record.graph
    (focus,) = checked_position(at, (len(source.nodes),))
    place = {node: index for index, node in enumerate(source.nodes)}
    groups, causes = _groups(record, place), _causes(record)
    landmarks = [index for index, group in enumerate(groups) if focus in map(place.get, group.before)]

    before: dict[Node, _Box] = {}
    after: dict[Node, _Box] = {}
    remarks: dict[float, str] = {}
    top = 0.35
    for index in visible(range(len(groups)), landmarks, _MOST_GROUPS):
        if index is None:
            remarks[top + _ROW / 2] = "⋮  nodes left out; choose others with at="
            top += _ROW
            continue
        members, heir = groups[index]
        first = top
        for member in visible(range(len(members)), limit=_MOST_MEMBERS) or [None]:
            if member is not None:
                node = members[member]
                before[node] = _Box(top, top + _ROW - _GAP, _label(place[node], node), page.GREY)
            top += _ROW
        if heir:
            label = f"{heir.kind} on {heir.backend}: {graph.tensors[heir.outputs[0]].summary()}"
            after[heir] = _Box(first, top - _GAP, plain(label, _LONGEST_LABEL + 12), _COLOURS[str(heir.backend)])
        names = [node.name for node in (*members, heir) if node]
        reasons = dict.fromkeys(cause for name in names for cause in causes[name])
        remarks[(first + top - _GAP) / 2] = "\n".join(_in_lines(list(reasons), max(1, len(members))))

    counts = Counter(str(node.backend) for node in graph.nodes)
    return Page(
        f"Nodes before optimisation: {len(source.nodes):,}; after: {len(graph.nodes):,}",
        [f"Backends {', '.join(model.backends)}; rounding {model.rounding}. Data flows down."],
        _columns({"as written": (source, before), "as it runs": (graph, after)}, remarks, top + _GAP),
        {f"{backend}: {count:,}": _COLOURS[backend] for backend, count in counts.items()},
    )


def _groups(record: Optimization, place: Mapping[Node, int]) -> list[_Group]:
    """In running order. A node that was removed keeps its place among those of the source."""
    members = defaultdict(list)
    for node, heir in record.successors().items():
        members[heir].append(node)
    removed, groups = deque(members[None]), []
    for heir in record.graph.nodes:
        while removed and members[heir] and place[removed[0]] < place[members[heir][-1]]:
            groups.append(_Group([removed.popleft()], None))
        groups.append(_Group(members[heir], heir))
    return groups + [_Group([node], None) for node in removed]


def _causes(record: Optimization) -> defaultdict[str, list[str]]:
    """The rules and refusals that each node met, by its name."""
    causes = defaultdict(list)
    for rewrite in record.rewrites:
        for node in (*rewrite.old, *rewrite.new):
            causes[node.name].append(rewrite.rule)
    for refusal in record.refusals:
        causes[refusal.node.name].append(f"refused by {refusal.backend}")
    return causes


def _in_lines(reasons: list[str], count: int) -> list[str]:
    return reasons if len(reasons) <= count else [*reasons[: count - 1], ", ".join(reasons[count - 1 :])]


def _label(index: int, node: Node) -> str:
    """A name can hold any character; those that the font lacks are escaped."""
    font = get_font(findfont(FontProperties()))
    name = plain(node.name, _LONGEST_LABEL)
    name = "".join(letter if font.get_char_index(ord(letter)) else ascii(letter)[1:-1] for letter in name)
    start = f"{index}  {node.kind}: "
    return start + plain(name, max(8, _LONGEST_LABEL - len(start)))


def _columns(
    columns: Mapping[str, tuple[Graph, dict[Node, _Box]]], remarks: Mapping[float, str], height: float
) -> Panel:
    widths = [CHARACTER * max([16, *(len(box.label) for box in boxes.values())]) for _, boxes in columns.values()]
    longest = max((len(line) for remark in remarks.values() for line in remark.splitlines()), default=0)
    total = sum(widths) + 2 * _GUTTER + 0.15 + CHARACTER * longest

    def draw(axes: Axes) -> None:
        right = 0.0
        for (heading, (graph, boxes)), width in zip(columns.items(), widths, strict=True):
            left, right = right + _GUTTER, right + _GUTTER + width
            write(axes, left, 0.17, heading, ha="left", size=NORMAL, weight="bold")
            corners = [[(left, b.top), (right, b.top), (right, b.bottom), (left, b.bottom)] for b in boxes.values()]
            axes.add_collection(PolyCollection(corners, fc=[box.colour for box in boxes.values()], lw=0))
            for box in boxes.values():
                write(axes, left + 0.07, (box.top + box.bottom) / 2, box.label, ha="left")
            _connect(axes, graph, boxes, left)
        for middle, remark in remarks.items():
            if remark:
                write(axes, right + 0.15, middle, remark, ha="left", color=FAINT_INK)
        axes.set(xlim=(0, total), ylim=(height, 0))
        axes.set_axis_off()

    return Panel(draw, total, height, NO_MARGINS)


def _connect(axes: Axes, graph: Graph, boxes: Mapping[Node, _Box], left: float) -> None:
    """A line from each node to its readers: straight down to a neighbour, and otherwise a bow on the left."""
    writers: dict[int | None, _Box] = {tensor: box for node, box in boxes.items() for tensor in node.outputs}
    paths = []
    for node, end in boxes.items():
        for start in {writers[tensor] for tensor in node.inputs if tensor in writers}:
            if 0 < end.top - start.bottom < _ROW:
                paths.append(Path([(left + 0.3, start.bottom), (left + 0.3, end.top)]))
                continue
            leaves, arrives = start.bottom - _GAP, end.top + _GAP
            bow = left - min(_GUTTER, 0.12 + abs(arrives - leaves) / 5)
            points = [(left, leaves), (bow, leaves), (bow, arrives), (left, arrives)]
            paths.append(Path(points, [Path.MOVETO, *[Path.CURVE4] * 3]))
    axes.add_artist(PathPatch(Path.make_compound_path(*paths), fill=False, color=page.INK, lw=1))
