"""`acl-jax demo`: the main job on a bundled model, offline."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from acl_jax.cli import options
from acl_jax.cli.printing import note, print_json, print_table, say

if TYPE_CHECKING:
    import numpy as np

_SAMPLES = 64
_SHOWN = slice(2, 6)
_SHADES = " .+#"


def command(as_json: options.Json = False) -> None:
    """See it work on a small bundled model, offline.

    It reads newly drawn digits with an int8 MobileNet, and times that beside the same network on lax.
    """
    import jax
    import numpy as np

    from acl_jax.workflows.demo import MODEL_PATH, load_demo
    from acl_jax.workflows.demo.rivals import time_beside_lax

    note("Compiling the bundled model, and the same network on lax...")
    model, images, labels = load_demo(_SAMPLES)
    scores = model.outputs[0].dequantize(np.asarray(model(images)))
    report = {
        "model": MODEL_PATH,
        "bytes": MODEL_PATH.stat().st_size,
        "device": jax.local_devices()[0].device_kind,
        "samples": _SAMPLES,
        "correct": int((scores.argmax(-1) == labels).sum()),
        "predictions": [
            {"label": label, "predicted": row.argmax(), "score": row.max()}
            for label, row in zip(labels[_SHOWN], scores[_SHOWN], strict=True)
        ],
        "layers": [
            {"kind": node.kind, "shape": model.graph.tensors[node.outputs[0]].shape, "method": method}
            for node, method in zip(model.graph.nodes, model.compiled.program.methods, strict=True)
        ],
        "timings": time_beside_lax(model, images),
    }
    if as_json:
        print_json(report)
    else:
        _show(report, images[_SHOWN])


def _show(report: dict[str, Any], images: "np.ndarray") -> None:
    say(f"An int8 MobileNet of {report['bytes'] / 1000:.0f} kB reads digits that were drawn just now:", "")
    answers = [f"{each['predicted']} ({each['score']:.1%})".center(16) for each in report["predictions"]]
    sketches = [row for row in zip(*map(_sketch, images), strict=True) if "".join(row).strip()]
    print_table(None, [*sketches, answers], indent=2)
    say("", f"It gets {report['correct']} of {report['samples']} right. Its layers:", "")
    rows = [
        (index, layer["kind"], "x".join(map(str, layer["shape"][1:])), layer["method"] or "")
        for index, layer in enumerate(report["layers"])
    ]
    print_table(("#", "Layer", "Output", "Method"), rows, right=(0,), indent=2)
    say("", f"All {report['samples']} digits, on this machine ({report['device']}):", "")
    print_table(None, _timing_rows(report["timings"]), right=(1, 2), indent=2)
    say("", "Now run a model of your own:", "")
    say("  acl-jax run model.tflite photo.jpg", "  acl-jax inspect model.tflite", "  acl-jax --help")


def _timing_rows(timings: Sequence[dict[str, Any]]) -> list[tuple[str, ...]]:
    ours = timings[0]["seconds"]
    return [
        (
            timing["name"],
            f"{timing['seconds'] * 1000:.2f} ms",
            f"{timing['seconds'] / ours:.1f}x",
            ("the same bits" if timing["exact"] else "approximate") if position else "",
        )
        for position, timing in enumerate(timings)
    ]


def _sketch(image: "np.ndarray") -> list[str]:
    """A 32x32 image as 8 lines of 16 characters."""
    cells = image.reshape(8, 4, 16, 2).mean((1, 3))
    levels = (cells - cells.min()) / (cells.max() - cells.min() + 1) * len(_SHADES)
    return ["".join(_SHADES[int(level)] for level in row) for row in levels]
