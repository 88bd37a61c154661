"""What `compare` reports."""

from dataclasses import dataclass

from acl_jax.core.display import html_table, html_text


@dataclass(frozen=True)
class LayerDifference:
    """How one layer differs, in the first of its `part`s that does: "input", "weights", "bias", "acc" or "output".

    `max_abs` is in stored units, or in real ones if the two sides store the tensor differently.
    """

    index: int
    kind: str
    part: str
    size: int
    mismatches: int
    max_abs: float
    first_position: tuple[int, ...] | None
    in_real_units: bool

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
    """

    layers: tuple[LayerDifference, ...]
    matching_roundings: tuple[str, ...] = ()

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
        if self.ok:
            return f"No difference in the {len(self.layers)} layers compared."
        differing = sum(layer.mismatches > 0 for layer in self.layers)
        lines = [f"{differing} of the {len(self.layers)} layers compared differ.", f"The first is {self.first}."]
        if self.matching_roundings:
            lines.append(f"It would match with the rounding {' or '.join(map(repr, self.matching_roundings))}.")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rows = [
            (d.index, d.kind, d.part, f"{d.mismatches:,} of {d.size:,}", _largest_error(d), d.first_position)
            for d in self.layers
            if d.mismatches
        ]
        header = ("layer", "kind", "part", "values that differ", "by up to", "first at")
        return html_table(repr(self), rows, header) if rows else html_text(repr(self))


def _largest_error(layer: LayerDifference) -> str:
    return f"{layer.max_abs:.6g}{' in real units' if layer.in_real_units else ''}"
