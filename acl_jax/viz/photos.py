"""`draw`: what a model finds in a photo, on that photo."""

import os
from collections.abc import Mapping, Sequence
from itertools import pairwise
from numbers import Real
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from acl_jax.core.errors import is_sequence, require
from acl_jax.model.model import Model, require_model
from acl_jax.viz.canvas import INK, WHITE, Canvas, Colour, colour_of
from acl_jax.workflows.decoding import decode_image
from acl_jax.workflows.findings import BODY_POINTS, Boxes, Finding, Keypoints, Mask, Ranking, Shades, find_decoder
from acl_jax.workflows.images import ImageReader, ImageRecipe, PerChannel, centre
from acl_jax.workflows.labels import Labels, packed_labels, read_labels
from acl_jax.workflows.predictions import best_classes, free_axes, predict, real_row

_MASK_OPACITY = 0.42
_SHADES = ((40, 20, 110), (215, 70, 100), (255, 240, 120))  # Lowest, middle, highest.
# COCO's points are the nose, and then the left and right eye, ear, shoulder, elbow, wrist, hip, knee and ankle.
_BONES = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (5, 11, 13, 15), (6, 12, 14, 16), (11, 12))


def draw(
    model: Model,
    path: str | os.PathLike[str],
    *,
    labels: Sequence[str] | Mapping[int, str] | str | os.PathLike[str] | None = None,
    threshold: float | None = None,
    kind: str | None = None,
    mean: PerChannel = None,
    std: PerChannel = None,
    crop: float = 1.0,
    resize: str = "bilinear",
) -> Image.Image:
    """Run a model on a photo, and return the photo at its own size with the results drawn on it. No matplotlib is used.

    Args:
        model: A detector that ends in its post-processing operator, a segmenter, a keypoint model or a classifier.
        path: An image file.
        labels: The classes' names, or a file of them. By default, those that are packed in the model.
        threshold: The least score that is drawn. By default 0.5, or 0.2 for keypoints.
        kind: "boxes", "mask", "keypoints" or "classes". By default, what the model's outputs look like.
        mean: With `std`, `crop` and `resize`, as for `acl.read_image`.

    >>> path = getfixture("tmp_path") / "red.png"
    >>> Image.new("RGB", (320, 200), "red").save(path)
    >>> g = acl.GraphBuilder()
    >>> reddest = acl.Model(g.build(g.argmax(g.input(acl.TensorInfo((1, 8, 8, 3), np.float32)), -1)))
    >>> acl.viz.draw(reddest, path, labels=["red", "green", "blue"]).size
    (320, 200)
    """
    require_model(model)
    require(isinstance(path, str | os.PathLike), f"path must be a file's path, got {type(path).__name__}")
    require(threshold is None or isinstance(threshold, Real), f"threshold must be a number, got {threshold!r}")
    takes_one = len(model.inputs) == 1 and model.inputs[0].shape[:1] == (1,)
    require(takes_one, f"draw needs a model that takes one image, got {model}")
    recipe = ImageRecipe(mean, std, crop, resize).with_metadata(model)
    model, rows = predict(model, [ImageReader(model.inputs[0], recipe, free_axes(model)[0])(path)])
    decoder = find_decoder(model, kind)
    real = [real_row(output[0], info) for output, info in zip(rows, model.outputs, strict=True)]
    finding = decoder.decode(real, decoder.threshold if threshold is None else threshold)
    return annotated(decode_image(path, "RGB"), finding, _names(model, labels, decoder.classes), crop)


def _names(model: Model, labels: object, classes: int | None) -> Labels:
    if labels is None:
        return (packed_labels(model, classes) or ("", {}))[1]
    if isinstance(labels, str | os.PathLike):
        return read_labels(labels, classes)
    if isinstance(labels, Mapping):
        return {index: str(name) for index, name in labels.items()}
    require(is_sequence(labels), f"labels must be a list of names or a file's path, got {type(labels).__name__}")
    names = dict(enumerate(map(str, np.asarray(labels, object))))
    require(classes in (None, len(names)), f"there are {len(names)} labels, but the model has {classes} classes")
    return names


class _Entry(NamedTuple):
    """A line of a legend."""

    name: str
    figure: str = ""
    colour: Colour | None = None
    bar: float = 0  # The share of its width that is filled.


def annotated(photo: Image.Image, finding: Finding, labels: Labels, crop: float = 1.0, top: int = 5) -> Image.Image:
    """A copy of an RGB photo. The model saw its central `crop`, stretched to the input's size."""
    canvas = Canvas(photo.copy(), max(round((photo.width * photo.height) ** 0.5 / 28), 10))
    canvas.image.info = {}
    seen = centre(photo.size, crop)
    match finding:
        case Boxes():
            legend = _draw_boxes(canvas, seen, finding, labels)
        case Mask():
            legend = _draw_mask(canvas, seen, finding, labels)
        case Shades():
            legend = _draw_shades(canvas, seen, finding)
        case Keypoints():
            legend = _draw_keypoints(canvas, seen, finding)
        case Ranking(scores):
            are_shares = scores.min() >= 0 and scores.max() <= 1
            legend = [
                _Entry(_name(labels, index), f"{scores[index]:.2f}", bar=float(scores[index]) if are_shares else 0)
                for index in best_classes(scores, top).tolist()
            ]
    if crop < 1:
        canvas.pen.rectangle((*seen[:2], seen[2] - 1, seen[3] - 1), outline=(*WHITE, 160), width=canvas.gap // 3 + 1)
    _draw_legend(canvas, legend)
    return canvas.image


Region = tuple[int, int, int, int]


def in_pixels(fractions: np.ndarray, seen: Region) -> np.ndarray:
    """From pairs of x and y in the model's input to the photo's."""
    pairs = fractions.reshape(-1, 2) * (seen[2] - seen[0], seen[3] - seen[1]) + seen[:2]
    return pairs.reshape(fractions.shape)


def _draw_boxes(canvas: Canvas, seen: Region, boxes: Boxes, labels: Labels) -> list[_Entry]:
    corners = np.sort(in_pixels(boxes.edges, seen).reshape(-1, 2, 2), axis=1).clip(0, np.subtract(canvas.image.size, 1))
    found = list(zip(corners.reshape(-1, 4).round().tolist(), boxes.classes.tolist(), boxes.scores, strict=True))[::-1]
    for edges, index, _ in found:
        canvas.pen.rectangle(edges, outline=colour_of(index), width=max(canvas.text_size // 6, 2))
    for (left, top, _, _), index, score in found:  # After all the lines, and the best last, so that nothing hides it.
        text = f"{canvas.shortened(_name(labels, index), canvas.image.width / 2)} {score:.2f}"
        width, height = canvas.width_of(text) + 2 * canvas.gap, canvas.line_height
        x, y = max(min(left, canvas.image.width - width), 0), top - height if top >= height else top
        canvas.pen.rectangle((x, y, x + width, y + height), colour_of(index))
        canvas.write(x + canvas.gap, y + height / 2, text)
    return [] if found else [_Entry("nothing found")]


def _draw_mask(canvas: Canvas, seen: Region, mask: Mask, labels: Labels) -> list[_Entry]:
    """Each class's scores are enlarged, and the best taken again, so that edges are not steps."""
    size = (seen[2] - seen[0], seen[3] - seen[1])
    present, counts = np.unique(mask.classes, return_counts=True)
    best, winners = np.full(size[::-1], -np.inf, np.float32), np.zeros(size[::-1], np.int32)
    for place, index in enumerate(present):
        scores = _enlarged(mask.classes == index if mask.scores is None else mask.scores[..., index], size)
        winners[scores > best] = place
        np.fmax(best, scores, out=best)
    colours = [None if mask.is_clear(index, labels) else colour_of(index) for index in present.tolist()]
    tints = np.array([(*colour, 255 * _MASK_OPACITY) if colour else (0,) * 4 for colour in colours], np.uint8)
    rgba, thickness = tints[winners], max(canvas.text_size // 8, 1)
    for grid, alpha in ((winners, rgba[..., 3]), (winners.T, rgba[..., 3].T)):  # Outlines are opaque.
        changes = grid[thickness:] != grid[:-thickness]
        for side in (alpha[thickness:], alpha[:-thickness]):
            side[changes & (side > 0)] = 255
    layer = Image.fromarray(rgba)
    canvas.image.paste(layer, seen, layer)
    return [
        _Entry(_name(labels, int(present[place])), f"{counts[place] / counts.sum():.1%}", colours[place])
        for place in best_classes(counts, len(counts))
        if colours[place]
    ] or [_Entry("nothing found")]


def _draw_shades(canvas: Canvas, seen: Region, shades: Shades) -> list[_Entry]:
    values = np.nan_to_num(shades.values, posinf=0, neginf=0)
    low, high = values.min(), values.max()
    levels = _enlarged((values - low) / (high - low or 1) * 255, (seen[2] - seen[0], seen[3] - seen[1]))
    layer = ImageOps.colorize(Image.fromarray(levels.astype(np.uint8)), _SHADES[0], _SHADES[2], _SHADES[1])
    canvas.image.paste(Image.blend(canvas.image.crop(seen), layer, 0.75), seen)
    return [_Entry("highest", f"{high:.3g}", _SHADES[2]), _Entry("lowest", f"{low:.3g}", _SHADES[0])]


def _draw_keypoints(canvas: Canvas, seen: Region, keypoints: Keypoints) -> list[_Entry]:
    count = keypoints.found.shape[1]
    radius = max(canvas.text_size / (4 if count < 100 else 12), 1)
    for body, (places, found) in enumerate(
        zip(in_pixels(keypoints.positions.clip(-1, 2), seen), keypoints.found, strict=True)
    ):
        for chain in _BONES if count == BODY_POINTS else ():
            for ends in map(list, pairwise(chain)):
                if found[ends].all():
                    canvas.pen.line(places[ends].ravel().tolist(), (*WHITE, 220), max(round(radius * 0.8), 1))
        for place in places[found].tolist():
            canvas.pen.circle(place, radius, colour_of(body), INK if radius >= 3 else None)
    return [] if keypoints.found.any() else [_Entry("nothing found")]


def _draw_legend(canvas: Canvas, entries: Sequence[_Entry]) -> None:
    """In the lower left corner, in at most half the photo's height."""
    gap, height = canvas.gap, canvas.line_height
    entries = entries[: canvas.image.height // 2 // height]
    if not entries:
        return
    swatch = (canvas.text_size + gap) * any(entry.colour for entry in entries)
    others = swatch + max(canvas.width_of(entry.figure) for entry in entries) + 6 * gap
    names = [canvas.shortened(entry.name, 0.8 * canvas.image.width - others) for entry in entries]
    left, top = 2 * gap, canvas.image.height - 3 * gap - height * len(entries)
    right = left + others + max(map(canvas.width_of, names))
    canvas.pen.rounded_rectangle((left, top - gap, right, canvas.image.height - 2 * gap), gap, (*INK, 215))
    for line, (name, entry) in enumerate(zip(names, entries, strict=True)):
        x, y, half = left + 1.5 * gap, top + (line + 0.5) * height, canvas.text_size / 2
        if entry.bar > 0:
            end = left + gap + entry.bar * (right - left - 2 * gap)
            canvas.pen.rectangle((left + gap, y - 0.45 * height, end, y + 0.45 * height), (70, 150, 230, 170))
        if entry.colour:
            canvas.pen.rectangle((x, y - 0.8 * half, x + 1.6 * half, y + 0.8 * half), entry.colour)
        canvas.write(x + swatch, y, name, WHITE)
        canvas.write(right - 1.5 * gap, y, entry.figure, WHITE, "rm")


def _enlarged(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))


def _name(labels: Labels, index: int) -> str:
    return labels.get(index) or f"class {index}"
