"""What `acl-jax run` says about a sample: its best classes, what it found, or a summary of each output."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from acl_jax.cli.printing import note, print_table, say
from acl_jax.core.display import plain
from acl_jax.core.errors import require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.model.model import Model
from acl_jax.viz.photos import annotated, in_pixels
from acl_jax.workflows.findings import Boxes, Decoder, Finding, Keypoints, Mask
from acl_jax.workflows.images import centre
from acl_jax.workflows.labels import Labels, packed_labels, read_labels
from acl_jax.workflows.predictions import best_classes, count_classes, is_class_map, real_row

_DEFAULT_TOP = 5
_MOST_VALUES_SHOWN = 8
_BAR_WIDTH = 20
_EDGES = ("left", "top", "right", "bottom")

Sample = dict[str, Any]  # An entry of the report.


class Wishes(NamedTuple):
    """The options that say how to answer."""

    label_file: Path | None
    top: int | None
    threshold: float | None
    crop: float


class Answers:
    def __init__(self, model: Model, decoder: Decoder | None, wishes: Wishes) -> None:
        self._wishes, self._top = wishes, wishes.top or _DEFAULT_TOP
        is_ranking = decoder is None or decoder.kind == "classes"
        self._scores = _scores_output(model, asked=bool(wishes.label_file or wishes.top)) if is_ranking else None
        self._is_quantized = self._scores is not None and model.outputs[self._scores].quant is not None
        classes = None if self._scores is None else count_classes(model, model.outputs[self._scores])
        self._labels: Labels = {}
        has_classes = classes or any(map(is_class_map, model.outputs)) or (decoder and decoder.kind != "keypoints")
        classes = decoder.classes if decoder else classes
        if wishes.label_file is not None:
            found = ", ".join(info.summary() for info in model.outputs)
            require(has_classes, f"--labels needs an output of class scores or indices, but the model gives {found}")
            self._labels = read_labels(wishes.label_file, classes)
        elif has_classes and (packed := packed_labels(model, classes)):
            note(f"Labels: {packed[0]}, packed in the model")
            self._labels = packed[1]

    def describe(self, outputs: Sequence[np.ndarray], infos: Sequence[TensorInfo]) -> Sample:
        sample: Sample = {}
        if self._scores is not None:
            stored = outputs[self._scores]
            real = real_row(stored, infos[self._scores])
            sample["top"] = [
                {**self._named(index), "score": real.flat[index], "value": stored.flat[index]}
                for index in best_classes(real, self._top)
            ]
        sample["outputs"] = [self._summary(*pair) for pair in zip(outputs, infos, strict=True)]
        return sample

    def find(self, decoder: Decoder, outputs: Sequence[np.ndarray], infos: Sequence[TensorInfo]) -> Finding:
        threshold = decoder.threshold if self._wishes.threshold is None else self._wishes.threshold
        return decoder.decode([real_row(*pair) for pair in zip(outputs, infos, strict=True)], threshold)

    def draw(self, photo: Image.Image, finding: Finding) -> Image.Image:
        return annotated(photo, finding, self._labels, self._wishes.crop, self._top)

    def report(self, finding: Finding, photo_size: tuple[int, int] | None) -> Sample:
        """Positions are in the photo's pixels, or without one in fractions of the input."""
        seen = centre(photo_size, self._wishes.crop) if photo_size else (0, 0, 1, 1)
        units = {"units": "pixels" if photo_size else "fractions"}
        match finding:
            case Boxes(edges, classes, scores):
                boxes = [dict(zip(_EDGES, box, strict=True)) for box in in_pixels(edges, seen)]
                found = zip(classes, scores, boxes, strict=True)
                return {**units, "boxes": [{**self._named(i), "score": score, **box} for i, score, box in found]}
            case Keypoints(positions, scores, is_found):
                places = in_pixels(positions, seen)
                points = [
                    {"body": i, "point": k, "x": places[i, k, 0], "y": places[i, k, 1], "score": scores[i, k]}
                    for i, k in np.argwhere(is_found)
                ]
                return {**units, "keypoints": points}
            case Mask(classes, scores) if scores is not None:
                return {"classes": [share for share in self._shares(classes) if share["index"] >= 0]}
        return {}

    def _named(self, index: int | np.integer) -> dict[str, Any]:
        return {"index": int(index), "label": self._labels.get(int(index))}

    def _summary(self, stored: np.ndarray, info: TensorInfo) -> dict[str, Any]:
        real = real_row(stored, info)
        summary: dict[str, Any] = {"name": info.name, "dtype": str(info.dtype), "shape": real.shape}
        real = np.abs(real) if real.dtype.kind == "c" else real
        if real.size:
            with np.errstate(invalid="ignore"):
                summary |= {"min": real.min(), "max": real.max(), "mean": real.mean(dtype=np.float64)}
        if real.size <= _MOST_VALUES_SHOWN:
            summary["values"] = real.flatten()
        if is_class_map(info):
            summary["classes"] = self._shares(stored)
        return summary

    def _shares(self, classes: np.ndarray) -> list[dict[str, Any]]:
        indices, counts = np.unique(classes, return_counts=True)
        return [{**self._named(indices[i]), "share": counts[i] / classes.size} for i in best_classes(counts, self._top)]

    def show(self, samples: Sequence[Sample]) -> None:
        starts = np.cumsum([sample["row"] == 0 for sample in samples])
        for _, positions in groupby(range(len(samples)), starts.__getitem__):
            rows = [samples[position] for position in positions]
            if rows[-1].get("step"):
                say(rows[0]["input"])
                self._show_over_time(rows)
                continue
            for sample in rows:
                say(f"{sample['input']}[{sample['row']}]" if len(rows) > 1 else sample["input"])
                self._show_sample(sample)

    def _show_sample(self, sample: Sample) -> None:
        if "boxes" in sample:
            _show_boxes(sample["boxes"], 0 if sample["units"] == "pixels" else 3)
            return
        for position, output in enumerate(sample["outputs"]):
            if position == self._scores:
                self._show_classes(sample["top"])
            else:
                name = f" ({plain(output['name'], width=40)})" if output["name"] else ""
                say(f"  output_{position}{name}: {output['dtype']}{list(output['shape'])}, {_content(output)}")
                _show_shares(output.get("classes", ()))
        _show_shares(sample.get("classes", ()))
        if "keypoints" in sample:
            say(f"  {len(sample['keypoints']):,} keypoints reach the threshold; --json lists them")

    def _show_classes(self, best: Sequence[dict[str, Any]]) -> None:
        columns = ["class", "score", *["stored"] * self._is_quantized, *["label"] * bool(self._labels)]
        entries = [
            {"class": c["index"], "score": f"{c['score']:.4f}", "stored": c["value"], "label": c["label"] or ""}
            for c in best
        ]
        numbers = [position for position, column in enumerate(columns) if column != "label"]
        print_table(columns, ([entry[column] for column in columns] for entry in entries), right=numbers, indent=2)

    def _show_over_time(self, samples: Sequence[Sample]) -> None:
        """A line for each step: a column for each of a few classes, the best of many, or each output in brief."""
        when = "seconds" if "seconds" in samples[0] else "step"
        times = [f"{sample[when]:.2f}" if when == "seconds" else str(sample[when]) for sample in samples]
        outputs = samples[0]["outputs"]
        position = 0 if self._scores is None and len(outputs) == 1 else self._scores
        count = 0 if position is None else len(outputs[position].get("values", ()))
        if count == 1:
            scores = np.array([sample["outputs"][position]["values"][0] for sample in samples], float)
            are_shares = scores.min() >= 0 and scores.max() <= 1
            bars = ["#" * round(score * _BAR_WIDTH) if are_shares else "" for score in scores]
            print_table(
                [when, "score", ""], zip(times, map("{:.4f}".format, scores), bars, strict=True), right=(0, 1), indent=2
            )
            peak = best_classes(scores, 1)[0]
            say(
                f"  Highest: {scores[peak]:.4f} at {f'{times[peak]} s' if when == 'seconds' else f'step {times[peak]}'}"
            )
            return
        if self._scores is None:
            header, numbers = [f"output_{index}" for index in range(len(outputs))], 0
            cells = [[_content(output) for output in sample["outputs"]] for sample in samples]
        elif count:
            header, numbers = [self._labels.get(index) or f"class {index}" for index in range(count)], count
            cells = [[f"{score:.4f}" for score in sample["outputs"][position]["values"]] for sample in samples]
        else:
            header, numbers = ["class", "score", "label" * bool(self._labels)], 2
            best = (sample["top"][0] for sample in samples)
            cells = [[str(c["index"]), f"{c['score']:.4f}", c["label"] or ""] for c in best]
        rows = ([time, *row] for time, row in zip(times, cells, strict=True))
        print_table([when, *header], rows, right=range(numbers + 1), indent=2)


def _scores_output(model: Model, *, asked: bool) -> int | None:
    """The output to rank. Unless classes were `asked` for, it must be the only one, and no copy of the input."""
    shapes = [info.shape for info in model.outputs]
    if not asked and (len(shapes) > 1 or (shapes == [info.shape for info in model.inputs])):
        return None
    return next((position for position, info in enumerate(model.outputs) if count_classes(model, info)), None)


def _content(output: dict[str, Any]) -> str:
    if "values" in output:
        return ", ".join(f"{value:.6g}" for value in output["values"])
    return f"min {output['min']:.4g}, max {output['max']:.4g}, mean {output['mean']:.4g}"


def _show_shares(classes: Sequence[dict[str, Any]]) -> None:
    print_table(
        None, [(f"{c['share']:.1%}", f"class {c['index']}", c["label"] or "") for c in classes], right=[0], indent=4
    )


def _show_boxes(boxes: Sequence[dict[str, Any]], digits: int) -> None:
    if not boxes:
        say("  No box reaches the threshold.")
        return
    rows = [
        [box["index"], f"{box['score']:.4f}", *(f"{box[edge]:z.{digits}f}" for edge in _EDGES), box["label"] or ""]
        for box in boxes
    ]
    header = ["class", "score", *_EDGES, "label" * any(box["label"] for box in boxes)]
    print_table(header, rows, right=range(6), indent=2)
