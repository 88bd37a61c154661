"""What `acl-jax run` says about a sample: its best classes, or a summary of each output."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from acl_jax.cli.printing import note, print_table, say
from acl_jax.core.display import plain
from acl_jax.core.errors import require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.model.model import Model
from acl_jax.workflows.labels import Labels, packed_labels, read_labels
from acl_jax.workflows.predictions import best_classes, count_classes, is_class_map, real_row

_DEFAULT_TOP = 5
_MOST_VALUES_SHOWN = 8


class Answers:
    def __init__(self, model: Model, label_file: Path | None, top: int | None) -> None:
        self._outputs, self._top = model.outputs, top or _DEFAULT_TOP
        self._scores = _scores_output(model, asked=bool(label_file or top))
        classes = None if self._scores is None else count_classes(model, model.outputs[self._scores])
        self._labels: Labels = {}
        has_classes = classes or any(map(is_class_map, model.outputs))
        if label_file is not None:
            found = ", ".join(info.summary() for info in model.outputs)
            require(has_classes, f"--labels needs an output of class scores or indices, but the model gives {found}")
            self._labels = read_labels(label_file, classes)
        elif has_classes and (packed := packed_labels(model, classes)):
            note(f"Labels: {packed[0]}, packed in the model")
            self._labels = packed[1]

    def describe(self, path: Path, row: int, outputs: Sequence[np.ndarray]) -> dict[str, Any]:
        """One sample's entry in the report."""
        sample: dict[str, Any] = {"input": path, "row": row}
        if self._scores is not None:
            stored = outputs[self._scores]
            real = real_row(stored, self._outputs[self._scores])
            sample["top"] = [
                {**self._named(index), "score": real.flat[index], "value": stored.flat[index]}
                for index in best_classes(real, self._top)
            ]
        sample["outputs"] = [self._summary(*pair) for pair in zip(outputs, self._outputs, strict=True)]
        return sample

    def _named(self, index: int | np.integer) -> dict[str, Any]:
        return {"index": int(index), "label": self._labels.get(int(index))}

    def _summary(self, stored: np.ndarray, info: TensorInfo) -> dict[str, Any]:
        real = real_row(stored, info)
        summary: dict[str, Any] = {"name": info.name, "dtype": str(info.dtype), "shape": real.shape}
        if real.size:
            with np.errstate(invalid="ignore"):
                summary |= {"min": real.min(), "max": real.max(), "mean": real.mean(dtype=np.float64)}
        if real.size <= _MOST_VALUES_SHOWN:
            summary["values"] = real.flatten()
        if is_class_map(info):
            indices, counts = np.unique(stored, return_counts=True)
            commonest = best_classes(counts, self._top)
            summary["classes"] = [{**self._named(indices[i]), "share": counts[i] / stored.size} for i in commonest]
        return summary

    def show(self, samples: Sequence[dict[str, Any]]) -> None:
        batches = {sample["input"] for sample in samples if sample["row"]}
        for sample in samples:
            say(f"{sample['input']}[{sample['row']}]" if sample["input"] in batches else sample["input"])
            for position, output in enumerate(sample["outputs"]):
                if position == self._scores:
                    self._show_classes(sample["top"], self._outputs[position])
                else:
                    _show_summary(position, output)

    def _show_classes(self, best: Sequence[dict[str, Any]], info: TensorInfo) -> None:
        columns = ["class", "score", *(["stored"] if info.quant else []), *(["label"] if self._labels else [])]
        entries = [
            {"class": c["index"], "score": f"{c['score']:.4f}", "stored": c["value"], "label": c["label"] or ""}
            for c in best
        ]
        numbers = [position for position, column in enumerate(columns) if column != "label"]
        print_table(columns, ([entry[column] for column in columns] for entry in entries), right=numbers, indent=2)


def _scores_output(model: Model, *, asked: bool) -> int | None:
    """The output to rank. Unless classes were `asked` for, it must be the only one, and no copy of the input."""
    shapes = [info.shape for info in model.outputs]
    if not asked and (len(shapes) > 1 or (shapes == [info.shape for info in model.inputs])):
        return None
    return next((position for position, info in enumerate(model.outputs) if count_classes(model, info)), None)


def _show_summary(position: int, output: dict[str, Any]) -> None:
    if "values" in output:
        content = ", ".join(f"{value:.6g}" for value in output["values"])
    else:
        content = f"min {output['min']:.4g}, max {output['max']:.4g}, mean {output['mean']:.4g}"
    name = f" ({plain(output['name'], width=40)})" if output["name"] else ""
    say(f"  output_{position}{name}: {output['dtype']}{list(output['shape'])}, {content}")
    shares = [(f"{c['share']:.1%}", f"class {c['index']}", c["label"] or "") for c in output.get("classes", ())]
    print_table(None, shares, right=[0], indent=4)
