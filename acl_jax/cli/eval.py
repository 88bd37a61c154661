"""`acl-jax eval`: a classifier's accuracy and throughput over a folder."""

import time
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from acl_jax.cli import cluster, options
from acl_jax.cli.printing import note, print_json, progress_bar
from acl_jax.core.errors import ValidationError, require
from acl_jax.core.limits import MIB

if TYPE_CHECKING:
    from acl_jax.cli.eval_report import Share
    from acl_jax.model.model import Model
    from acl_jax.workflows.audio.reader import AudioRecipe
    from acl_jax.workflows.datasets import Dataset
    from acl_jax.workflows.images import ImageRecipe
    from acl_jax.workflows.labels import Labels
    from acl_jax.workflows.streaming import BatchStream
    from acl_jax.workflows.tally import Tally

BELOW_THE_MINIMUM = 4
_BATCH_BYTES_A_DEVICE = 16 * MIB
_MOST_SAMPLES_A_DEVICE = 256


def command(
    model_path: options.ModelPath,
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER", help="One subfolder a class: named as its label, or in sorted order.", readable=False
        ),
    ],
    truth: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Each file's class, by index or name, in place of subfolders.", readable=False
        ),
    ] = None,
    labels: options.Labels = None,
    label_offset: Annotated[
        int | None, typer.Option(metavar="N", help="Add N to every class index: 1 if class 0 is background.")
    ] = None,
    batch: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Samples at a time. Default: by the input's size.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if any sample cannot be read.")] = False,
    min_top1: Annotated[
        float | None, typer.Option("--min-top1", metavar="FRACTION", help="Exit with 4 if top-1 is below this.")
    ] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Also run this model, and count agreements.", readable=False)
    ] = None,
    mistakes: Annotated[int, typer.Option(metavar="N", min=0, help="How many of the worst mistakes to list.")] = 5,
    draw: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Draw the confusion matrix.")] = None,
    signature: options.Signature = None,
    rounding: options.Rounding = None,
    backends: options.Backends = None,
    threads: options.Threads = None,
    mean: options.Mean = None,
    std: options.Std = None,
    crop: options.Crop = 1.0,
    resize: options.Resize = "bilinear",
    features: options.Features = None,
    rate: options.Rate = None,
    frame_step: options.FrameStep = None,
    coordinator: cluster.Coordinator = None,
    processes: cluster.Processes = None,
    process_id: cluster.ProcessId = None,
    as_json: options.Json = False,
) -> None:
    """Measure a classifier's accuracy, class by class, and its throughput.

    Files are streamed, and decoded while the model runs on all local devices. Unreadable ones are listed, and are
    not counted in the accuracy. To use several processes or hosts, start the same command in each, with
    --coordinator, --processes and its own --process-id; process 0 prints the totals.
    """
    import jax

    from acl_jax.cli import eval_report
    from acl_jax.cli.pictures import picture_file
    from acl_jax.viz.confusion import confusion_picture
    from acl_jax.workflows.processes import on_every_process

    if min_top1 is not None and not 0 <= min_top1 <= 1:
        raise typer.BadParameter(f"--min-top1 is a fraction from 0 to 1, such as 0.9 for 90%, got {min_top1:g}")
    if draw:
        options.refuse_to_overwrite(draw, [model_path, against, truth, labels])
    recipes = options.image_recipe(mean, std, crop, resize), options.audio_recipe(features, rate, frame_step)
    job = _Job(folder, truth, labels, label_offset, recipes, batch, mistakes, draw)

    def evaluate_share() -> "Share":
        model = options.load_model(model_path, rounding, backends, threads, signature)
        return _share(job, model, options.load_model(against, None, backends, threads) if against else None, against)

    with ExitStack() as stack:
        with cluster.joined(coordinator, processes, process_id):
            save = stack.enter_context(picture_file(draw)) if draw and jax.process_index() == 0 else None
            shares = on_every_process(evaluate_share)
        report = eval_report.totals(shares, mistakes)
        if save:
            save(confusion_picture(eval_report.confusions_in(report), lambda i: eval_report.name_in(report, i)))
    if jax.process_index() == 0:
        if as_json:
            print_json({"model": model_path, **report})
        else:
            eval_report.show(report, shares)
    if strict and (unreadable := report["unreadable"]):
        raise ValidationError(
            f"{eval_report.unreadable_share(report)}, which --strict forbids; the first: {unreadable[0]['reason']}"
        )
    if min_top1 is not None and report["top1"] < min_top1:
        note(f"Top-1 is {report['top1']:.6g}, which is below --min-top1 {min_top1:g}.")
        raise typer.Exit(BELOW_THE_MINIMUM)


class _Job(NamedTuple):
    folder: Path
    truth: Path | None
    label_file: Path | None
    label_offset: int | None
    recipes: "tuple[ImageRecipe, AudioRecipe]"
    batch: int | None
    most_mistakes: int
    draw: Path | None


class _Pass(NamedTuple):
    """One model's run over this process's samples."""

    tally: "Tally"
    stream: "BatchStream"
    seconds: dict[str, float]
    devices: int


def _share(job: _Job, model: "Model", other: "Model | None", other_path: Path | None) -> "Share":
    import jax

    from acl_jax.cli.eval_report import LEFT_OUT
    from acl_jax.workflows.datasets import find_samples
    from acl_jax.workflows.labels import packed_labels, read_labels
    from acl_jax.workflows.tally import count_scored_classes

    classes, notes = count_scored_classes(model), []
    theirs = count_scored_classes(other) if other else classes
    require(theirs == classes, f"the model has {classes} classes, and {other_path} has {theirs}")
    labels: Labels = read_labels(job.label_file, classes) if job.label_file else {}
    if not labels and (packed := packed_labels(model, classes)):
        labels, notes = packed[1], [f"Labels: {packed[0]}, packed in the model"]
    dataset = find_samples(job.folder, job.truth, classes, job.label_offset, labels)
    if job.draw and job.draw.exists():
        options.refuse_to_overwrite(job.draw, (job.folder / sample.name for sample in dataset.samples))
    if jax.process_index() == 0 and not dataset.is_by_name:
        _note_order(list(dataset.class_map))
    first, second = _run(job, model, dataset), other and _run(job, other, dataset)
    notes += filter(None, [first.stream.recipe_note])
    if second and second.stream.recipe_note not in (None, first.stream.recipe_note):
        notes.append(f"For {other_path}: {second.stream.recipe_note}")
    names = {index: name for name, index in dataset.class_map.items()} | dict(labels)
    facts = {
        "rounding": model.rounding,
        "classes": classes,
        "names": {str(index): names[index] for index in sorted(names)},
        "class_map": dataset.class_map,
        "classes_by_name": dataset.is_by_name,
        "against": other_path and str(other_path),
        **{name: getattr(dataset, name) for name in LEFT_OUT},
    }
    return {
        "accuracy": vars(first.tally.accuracy),
        "confusions": [(*pair, count) for pair, count in first.tally.confusions().items()],
        "mistakes": first.tally.mistakes,
        "agreement": first.tally.agreement(second.tally) if second else {},
        "seconds": first.seconds,
        "devices": first.devices,
        "unreadable": first.stream.unreadable,
        "recipe": first.stream.recipe,
        "notes": notes,
        "checksum": zlib.crc32(ascii(dataset.samples).encode()),
        "facts": facts if jax.process_index() == 0 else {},
    }


def _run(job: _Job, model: "Model", dataset: "Dataset") -> _Pass:
    """This process takes every n-th sample."""
    import jax

    from acl_jax.workflows.evaluation import Scorer
    from acl_jax.workflows.streaming import BatchStream, sample_reader
    from acl_jax.workflows.tally import FileScorer, Tally, goes_in_batches, scored_batches

    samples = dataset.samples[jax.process_index() :: jax.process_count()]
    scorer = Scorer(model) if goes_in_batches(model, dataset) else FileScorer(model)
    size = devices = 1
    tally = Tally(job.most_mistakes)
    with progress_bar("Evaluating", len(samples), visible=jax.process_index() == 0) as advance:
        if isinstance(scorer, Scorer):
            devices = len(scorer.devices)
            size = scorer.fixed_batch or min(job.batch or _default_batch(model, devices), max(len(samples), 1))
            if samples:
                scorer.compile(size)
        read = sample_reader(model, *job.recipes, in_batches=isinstance(scorer, Scorer))
        stream = BatchStream(dataset.folder, samples, read, size, advance)
        start = time.perf_counter()
        for scored in scored_batches(model, scorer, stream) if isinstance(scorer, Scorer) else scorer.scored(stream):
            tally.add(*scored)
    seconds = {"decode": stream.seconds, "model": scorer.seconds, "overall": time.perf_counter() - start}
    return _Pass(tally, stream, seconds, devices)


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
