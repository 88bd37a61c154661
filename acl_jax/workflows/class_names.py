"""From the names that a dataset gives its classes to a model's class indices."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from acl_jax.core.errors import ValidationError, require
from acl_jax.workflows.labels import Labels


def class_indices(
    names: Sequence[str], labels: Labels, classes: int, offset: int | None, found: str
) -> tuple[dict[str, int], bool]:
    """Each name's index, and whether the labels gave it. If not, or with an `offset`, they count up in their order.

    `found` says where the names are, as in "photos has 3 class folders".
    """
    matches = _matches(names, labels) if offset is None else {}
    if len(matches) == len(names) and all(len(indices) == 1 for indices in matches.values()):
        return {name: matches[name][0] for name in names}, True
    in_order = {name: index for index, name in enumerate(names, start=offset or 0)}
    if matches and (len(names) != classes or any(in_order[name] not in indices for name, indices in matches.items())):
        name = next(name for name in names if len(matches.get(name, ())) != 1)
        fault = f"is the label of classes {matches[name]}" if name in matches else "is not among the labels"
        raise ValidationError(
            f"{found}, and {name!r} {fault}; rename it, or number them in sorted order with --label-offset"
        )
    cure = f"no --label-offset can fit them; the last is {names[-1]!r}"
    if len(names) <= classes:
        cure = f"give the first one's class index, 0 to {classes - len(names)}, as --label-offset"
        cure += " (1 if class 0 is background)" * (len(names) == classes - 1) + ", or their names in --labels"
    fits = len(names) == classes if offset is None else True
    require(fits and 0 <= (offset or 0) <= classes - len(names), f"{found} and the model has {classes} classes; {cure}")
    return in_order, False


def _matches(names: Sequence[str], labels: Labels) -> dict[str, list[int]]:
    """A name fits a label as it is written, or else one but for case and spacing, or else one of its synonyms."""
    exact, whole, synonyms = (defaultdict[str, list[int]](list) for _ in range(3))
    for index, label in labels.items():
        exact[label].append(index)
        whole[_key(label)].append(index)
        for synonym in set(map(_key, label.split(","))):
            synonyms[synonym].append(index)
    found = {name: exact[name] or whole[_key(name)] or synonyms[_key(name)] for name in names}
    return {name: indices for name, indices in found.items() if indices}


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
