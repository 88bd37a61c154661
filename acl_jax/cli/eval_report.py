"""What `acl-jax eval` reports: the sum of what each process found, and that as text."""

from collections import Counter
from typing import Any, TypedDict

from acl_jax.cli.printing import note, print_table, say
from acl_jax.core.display import plain
from acl_jax.core.errors import ValidationError, require
from acl_jax.workflows.evaluation import Accuracy
from acl_jax.workflows.tally import NO_CLASS, Mistake, by_class, worst

_MOST_NAMES_SHOWN = 5
_LARGEST_TABLE = 24  # Classes. Of more, only the worst are printed.
_WORST_SHOWN = 10
_NAME_WIDTH = 40
LEFT_OUT = {  # Lists of a `Dataset`, and their titles.
    "ignored": "Ignored, as not samples of a class",
    "unlisted": "Not in the truth file, and not counted",
    "empty_classes": "Class folders without a sample",
}

Report = dict[str, Any]


class Share(TypedDict):
    """What one process found, in a form that JSON can carry to the others."""

    accuracy: dict[str, int]
    confusions: list[tuple[int, int, int]]  # True class, predicted class, count.
    mistakes: list[Mistake]
    agreement: dict[str, int]
    seconds: dict[str, float]
    devices: int
    unreadable: dict[str, str]
    recipe: str | None
    notes: list[str]
    checksum: int
    facts: dict[str, Any]  # What all have alike: entries of the report as they are.


def totals(shares: list[Share], most_mistakes: int) -> Report:
    require(len({share["checksum"] for share in shares}) == 1, "the processes did not all find the same samples")
    accuracy = sum((Accuracy(**share["accuracy"]) for share in shares), Accuracy())
    unreadable = sorted(pair for share in shares for pair in share["unreadable"].items())
    if not accuracy.count:
        raise ValidationError(f"none of the {len(unreadable):,} files can be read; the first: {unreadable[0][1]}")
    seconds = {part: max(share["seconds"][part] for share in shares) for part in shares[0]["seconds"]}
    confusions, agreement = Counter[tuple[int, int]](), Counter[str]()
    for share in shares:
        confusions.update({(true, predicted): count for true, predicted, count in share["confusions"]})
        agreement.update(share["agreement"])
    mistakes = worst([Mistake(*mistake) for share in shares for mistake in share["mistakes"]], most_mistakes)
    report = {
        **shares[0]["facts"],
        "recipe": next(filter(None, (share["recipe"] for share in shares)), None),
        "top1": accuracy.top1,
        "top5": accuracy.top5,
        **vars(accuracy),
        "seconds": seconds["overall"],
        "samples_per_second": {part: accuracy.count / spent for part, spent in seconds.items()},
        "processes": len(shares),
        "devices": sum(share["devices"] for share in shares),
        "unreadable": [{"file": name, "reason": reason} for name, reason in unreadable],
        "confusion": [{"true": t, "predicted": p, "count": count} for (t, p), count in sorted(confusions.items())],
        "mistakes": [{key: value for key, value in m._asdict().items() if key != "lead"} for m in mistakes],
    }
    report["per_class"] = [
        {"index": i, "name": report["names"].get(str(i)), "count": count, "top1_count": right, "top1": right / count}
        for i, (right, count) in by_class(confusions).items()
    ]
    if report["against"]:
        count = agreement["count"]
        require(count, f"{report['against']} can read none of the files that the first model can")
        rates = {"agreement": agreement["same"] / count, "top1": agreement["top1_count"] / count}
        report["against"] = {"model": report["against"], **rates, **agreement}
    return report


def confusions_in(report: Report) -> dict[tuple[int, int], int]:
    return {(cell["true"], cell["predicted"]): cell["count"] for cell in report["confusion"]}


def name_in(report: Report, index: int) -> str:
    return "NaN" if index == NO_CLASS else plain(report["names"].get(str(index)) or f"class {index}", _NAME_WIDTH)


def unreadable_share(report: Report) -> str:
    unreadable = len(report["unreadable"])
    return f"{unreadable:,} of the {unreadable + report['count']:,} files could not be read"


def show(report: Report, shares: list[Share]) -> None:
    for line in dict.fromkeys(line for share in shares for line in share["notes"]):
        note(line)
    rows = []
    for k in (1, 5):
        remarks = [f"{report[f'top{k}_count']:,} of {report['count']:,}"]
        remarks += [f"({unreadable_share(report)})"] if report["unreadable"] else []
        remarks += [f"(the model has only {report['classes']} classes)"] if report["classes"] <= k else []
        rows.append((f"Top-{k}", f"{report[f'top{k}']:.2%}", " ".join(remarks)))
    rows += [(part.title(), f"{rate:,.0f}", "samples/s") for part, rate in report["samples_per_second"].items()]
    rows += [(name.title(), str(report[name]), "") for name in ("devices", "processes")]
    print_table(None, rows, right=[1])
    if unreadable := report["unreadable"]:
        say(f"Unreadable, and not counted: {len(unreadable):,}", *(f"  {file['reason']}" for file in unreadable))
    for key, title in LEFT_OUT.items():
        if names := report[key]:
            say(f"{title}: {len(names):,} ({_first_few(names)})")
    for section in (_show_classes, _show_confusions, _show_mistakes, _show_agreement):
        section(report)


def _show_classes(report: Report) -> None:
    if pairs := [f"{name} = {index}" for name, index in report["class_map"].items()]:
        how = "by the labels" if report["classes_by_name"] else "in sorted order"
        say("", f"Class indices, {how}: {', '.join(pairs) if len(pairs) <= _LARGEST_TABLE else _first_few(pairs)}")
    classes = report["per_class"]
    say("")
    if len(classes) > _LARGEST_TABLE:
        say(f"The worst {_WORST_SHOWN} of {len(classes):,} classes; --json has them all")
        classes = sorted(classes, key=lambda entry: entry["top1"])[:_WORST_SHOWN]
    rows = [
        (c["index"], f"{c['top1']:.2%}", f"{c['top1_count']:,}", f"{c['count']:,}", plain(c["name"] or "", _NAME_WIDTH))
        for c in classes
    ]
    print_table(("class", "top-1", "right", "of", "name" * bool(report["names"])), rows, right=range(4))


def _show_confusions(report: Report) -> None:
    confusions = confusions_in(report)
    wrong = Counter({pair: count for pair, count in confusions.items() if pair[0] != pair[1]})
    columns = sorted({index for pair in confusions for index in pair})
    if len(columns) <= _LARGEST_TABLE:
        say("", "Confusion: a row for each true class, and a column for each predicted one")
        rows = [
            (
                true,
                *(confusions.get((true, predicted), ".") for predicted in columns),
                report["names"].get(str(true), ""),
            )
            for true in by_class(confusions)
        ]
        print_table(
            ("", *(str(index) if index != NO_CLASS else "NaN" for index in columns), ""),
            rows,
            right=range(len(columns) + 1),
        )
    elif wrong:
        say("", "Commonest confusions")
        commonest = wrong.most_common(_WORST_SHOWN)
        rows = [(f"{count:,}", name_in(report, true), name_in(report, other)) for (true, other), count in commonest]
        print_table(("samples", "true", "predicted"), rows, right=[0])


def _show_mistakes(report: Report) -> None:
    rows = [
        (
            m["file"],
            name_in(report, m["true"]),
            f"{m['true_score']:.4f}",
            name_in(report, m["predicted"]),
            f"{m['predicted_score']:.4f}",
        )
        for m in report["mistakes"]
    ]
    if rows:
        say("")
        print_table(("Worst mistakes", "true", "score", "predicted", "score"), rows, right=(2, 4))


def _show_agreement(report: Report) -> None:
    if other := report["against"]:
        say("", f"Against {other['model']}")
        rows = [
            ("Same class", f"{other['agreement']:.2%}", f"{other['same']:,} of {other['count']:,}"),
            ("Its top-1", f"{other['top1']:.2%}", f"{other['top1_count']:,} of {other['count']:,}"),
            ("Only it is right", f"{other['only_other_right']:,}", ""),
            ("Only it is wrong", f"{other['only_model_right']:,}", ""),
        ]
        print_table(None, rows, right=[1], indent=2)


def _first_few(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMES_SHOWN]) + ", ..." * (len(names) > _MOST_NAMES_SHOWN)
