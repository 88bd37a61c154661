"""`acl-jax eval`: a classifier's accuracy and throughput over a folder."""

import time
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

import typer

from acl_jax.cli import cluster, options
from acl_jax.cli.printing import note, print_json, print_table, progress_bar, say
from acl_jax.core.errors import ValidationError, require
from acl_jax.core.limits import MIB

if TYPE_CHECKING:
    from acl_jax.model.model import Model
    from acl_jax.workflows.datasets import Dataset
    from acl_jax.workflows.evaluation import Scorer
    from acl_jax.workflows.images import ImageRecipe

_BATCH_BYTES_A_DEVICE = 16 * MIB
_MOST_SAMPLES_A_DEVICE = 256
_MOST_NAMES_SHOWN = 5
_LEFT_OUT = {  # Lists of a `Dataset`, and their titles.
    "ignored": "Ignored, as not samples of a class",
    "unlisted": "Not in the truth file, and not counted",
    "empty_classes": "Class folders without a sample",
}


class Share(TypedDict):
    """What one process found, in a form that JSON can carry to the others."""

    accuracy: dict[str, int]
    seconds: dict[str, float]
    devices: int
    rounding: str
    recipe: str | None
    unreadable: dict[str, str]
    classes: int
    left_out: dict[str, list[str]]
    checksum: int


def command(
    model_path: options.ModelPath,
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="One subfolder a class, in sorted order.", readable=False)
    ],
    truth: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Lines of `name index`, in place of subfolders.", readable=False),
    ] = None,
    label_offset: Annotated[
        int | None, typer.Option(metavar="N", help="Add N to every class index: 1 if class 0 is background.")
    ] = None,
    batch: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Samples at a time. Default: by the input's size.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if any sample cannot be read.")] = False,
    rounding: options.Rounding = None,
    backends: options.Backends = None,
    threads: options.Threads = None,
    mean: options.Mean = None,
    std: options.Std = None,
    crop: options.Crop = 1.0,
    resize: options.Resize = "bilinear",
    coordinator: cluster.Coordinator = None,
    processes: cluster.Processes = None,
    process_id: cluster.ProcessId = None,
    as_json: options.Json = False,
) -> None:
    """Measure top-1 and top-5 accuracy, and throughput.

    Files are streamed, and decoded while the model runs on all local devices. Unreadable ones are listed, and are
    not counted in the accuracy. To use several processes or hosts, start the same command in each, with
    --coordinator, --processes and its own --process-id; process 0 prints the totals.
    """
    import jax

    from acl_jax.workflows.datasets import find_samples
    from acl_jax.workflows.evaluation import Scorer
    from acl_jax.workflows.processes import on_every_process

    recipe = options.image_recipe(mean, std, crop, resize)

    def evaluate_share() -> Share:
        model = options.load_model(model_path, rounding, backends, threads)
        scorer = Scorer(model)
        dataset = find_samples(folder, truth, scorer.classes, label_offset)
        return _evaluate_share(model, scorer, dataset, recipe, batch)

    with cluster.joined(coordinator, processes, process_id):
        report = _totals(on_every_process(evaluate_share))
    if jax.process_index() == 0:
        (print_json if as_json else _show)({"model": model_path, **report})
    if strict and (unreadable := report["unreadable"]):
        raise ValidationError(
            f"{_unreadable_share(report)}, which --strict forbids; the first: {unreadable[0]['reason']}"
        )


def _evaluate_share(
    model: "Model", scorer: "Scorer", dataset: "Dataset", recipe: "ImageRecipe", batch: int | None
) -> Share:
    """The counts and times of this process, which takes every n-th sample."""
    import jax

    from acl_jax.workflows.inputs import InputReader
    from acl_jax.workflows.streaming import BatchStream, one_sample

    is_first = jax.process_index() == 0
    if is_first:
        _note_order(dataset.class_folders)
    samples = dataset.samples[jax.process_index() :: jax.process_count()]
    size = scorer.fixed_batch or min(batch or _default_batch(model, len(scorer.devices)), max(len(samples), 1))
    read = InputReader(one_sample(model.inputs), recipe)
    with progress_bar("Evaluating", len(samples), visible=is_first) as advance:
        if samples:
            scorer.compile(size)
        stream = BatchStream(dataset.folder, samples, read, size, advance)
        start = time.perf_counter()
        accuracy = scorer.score(stream)
    return {
        "accuracy": vars(accuracy),
        "seconds": {"decode": stream.seconds, "model": scorer.seconds, "overall": time.perf_counter() - start},
        "devices": len(scorer.devices),
        "rounding": model.rounding,
        "recipe": stream.recipe,
        "unreadable": stream.unreadable,
        "classes": scorer.classes,
        "left_out": {name: getattr(dataset, name) if is_first else [] for name in _LEFT_OUT},
        "checksum": zlib.crc32(ascii(dataset.samples).encode()),
    }


def _default_batch(model: "Model", devices: int) -> int:
    sample_bytes = sum(info.size * info.dtype.itemsize for info in model.inputs)
    fits = min(max(_BATCH_BYTES_A_DEVICE // max(sample_bytes, 1), 1), _MOST_SAMPLES_A_DEVICE)
    return devices << (fits.bit_length() - 1)


def _note_order(names: list[str]) -> None:
    if all(name.isdecimal() for name in names) and names != sorted(names, key=int):
        note(
            f"Note: class folders are sorted as text ({', '.join(names[:4])}, ...), as Keras and torchvision do. "
            "If their names are the class indices, pad them with zeros or use --truth."
        )


def _totals(shares: list[Share]) -> dict[str, Any]:
    from acl_jax.workflows.evaluation import Accuracy

    require(len({share["checksum"] for share in shares}) == 1, "the processes did not all find the same samples")
    accuracy = sum((Accuracy(**share["accuracy"]) for share in shares), Accuracy())
    unreadable = sorted(pair for share in shares for pair in share["unreadable"].items())
    if not accuracy.count:
        raise ValidationError(f"none of the {len(unreadable):,} files can be read; the first: {unreadable[0][1]}")
    seconds = {part: max(share["seconds"][part] for share in shares) for part in shares[0]["seconds"]}
    return {
        "rounding": shares[0]["rounding"],
        "recipe": next(filter(None, (share["recipe"] for share in shares)), None),
        "classes": shares[0]["classes"],
        "top1": accuracy.top1,
        "top5": accuracy.top5,
        **vars(accuracy),
        "seconds": seconds["overall"],
        "samples_per_second": {part: accuracy.count / spent for part, spent in seconds.items()},
        "processes": len(shares),
        "devices": sum(share["devices"] for share in shares),
        "unreadable": [{"file": name, "reason": reason} for name, reason in unreadable],
        **shares[0]["left_out"],
    }


def _show(report: dict[str, Any]) -> None:
    if report["recipe"]:
        note(f"Image recipe: {report['recipe']}")
    rows = []
    for k in (1, 5):
        remarks = [f"{report[f'top{k}_count']:,} of {report['count']:,}"]
        remarks += [f"({_unreadable_share(report)})"] if report["unreadable"] else []
        remarks += [f"(the model has only {report['classes']} classes)"] if report["classes"] <= k else []
        rows.append((f"Top-{k}", f"{report[f'top{k}']:.2%}", " ".join(remarks)))
    rows += [(part.title(), f"{rate:,.0f}", "samples/s") for part, rate in report["samples_per_second"].items()]
    rows += [(name.title(), str(report[name]), "") for name in ("devices", "processes")]
    print_table(None, rows, right=[1])
    if unreadable := report["unreadable"]:
        say(f"Unreadable, and not counted: {len(unreadable):,}", *(f"  {file['reason']}" for file in unreadable))
    for key, title in _LEFT_OUT.items():
        if names := report[key]:
            shown = ", ".join(names[:_MOST_NAMES_SHOWN]) + ", ..." * (len(names) > _MOST_NAMES_SHOWN)
            say(f"{title}: {len(names):,} ({shown})")


def _unreadable_share(report: dict[str, Any]) -> str:
    unreadable = len(report["unreadable"])
    return f"{unreadable:,} of the {unreadable + report['count']:,} files could not be read"
