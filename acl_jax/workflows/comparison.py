"""What `compare` reports."""

from dataclasses import dataclass, field
from itertools import groupby

from acl_jax.core.display import html_table, html_text, plain
from acl_jax.workflows.fidelity import Fidelity


@dataclass(frozen=True)
class LayerDifference:
    """How one layer differs, in the first of its `part`s that does: "input", "weights", "bias", "acc" or "output".

    `first_values` are ours and the other side's at `first_position`. They and `max_abs` are in stored units, or in real
    ones if the two sides store the tensor differently. `file` is the file that was compared, if there is one.
    """

    index: int
    kind: str
    part: str
    size: int
    mismatches: int
    max_abs: float
    first_position: tuple[int, ...] | None
    in_real_units: bool
    first_values: tuple[float, float] | None = None
    file: str | None = None

    def __str__(self) -> str:
        layer = f"layer {self.index} ({self.kind})"
        if not self.mismatches:
            return f"{layer}: no difference"
        return (
            f"{layer}: {self.mismatches:,} of {self.size:,} {self.part} values, by up to {_largest_error(self)}, "
            f"first at position {self.first_position}"
        )


@dataclass(frozen=True, repr=False)
class Comparison:
    """The `layers` that both sides have, in running order.

    `matching_roundings` are those that would have given the other side's values at the `first` difference.
    `not_compared` has the indices of the layers whose output the other side lacks, and `skipped` maps each file that
    was left out to the reason. If one side is a float model and the other a quantized one, they are bound to differ,
    and `fidelity` says by how much.
    """

    layers: tuple[LayerDifference, ...]
    matching_roundings: tuple[str, ...] = ()
    not_compared: tuple[int, ...] = ()
    skipped: dict[str, str] = field(default_factory=dict, hash=False)
    fidelity: Fidelity | None = None

    @property
    def first(self) -> LayerDifference | None:
        """The first layer that differs, if one does."""
        return next((layer for layer in self.layers if layer.mismatches), None)

    @property
    def ok(self) -> bool:
        """Whether no layer differs."""
        return self.first is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.fidelity:
            return repr(self.fidelity)
        lines = self._findings()
        if count := len(self.not_compared):
            lines.append(
                f"Not compared: the output of {count:,} layer{'s' * (count > 1)} ({_runs(self.not_compared)})."
            )
        for reason in dict.fromkeys(self.skipped.values()):
            files = (plain(file) for file, why in self.skipped.items() if why == reason)
            lines.append(f"Skipped ({reason}): {', '.join(files)}")
        return "\n".join(lines)

    def _findings(self) -> list[str]:
        if (first := self.first) is None:
            return [f"No difference in the {len(self.layers)} layers compared."]
        differing = sum(layer.mismatches > 0 for layer in self.layers)
        lines = [f"{differing} of the {len(self.layers)} layers compared differ.", f"The first is {first}."]
        if first.first_values:
            ours, theirs = (f"{value:.9g}" if isinstance(value, float) else value for value in first.first_values)
            lines.append(f"There this model has {ours}, and {plain(first.file or 'the other side')} has {theirs}.")
        if self.matching_roundings:
            lines.append(f"It would match with the rounding {' or '.join(map(repr, self.matching_roundings))}.")
        return lines

    def _repr_html_(self) -> str:
        rows = [
            (d.index, d.kind, d.part, f"{d.mismatches:,} of {d.size:,}", _largest_error(d), d.first_position)
            for d in self.layers
            if d.mismatches
        ]
        header = ("layer", "kind", "part", "values that differ", "by up to", "first at")
        return html_table(repr(self), rows, header) if rows and not self.fidelity else html_text(repr(self))


def _runs(indices: tuple[int, ...]) -> str:
    """As in "0, 2-5"."""
    runs = [[index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _largest_error(layer: LayerDifference) -> str:
    return f"{layer.max_abs:.6g}{' in real units' if layer.in_real_units else ''}"
