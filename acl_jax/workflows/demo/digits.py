"""Digits drawn from pen strokes, so that the demo needs neither a data set nor a font."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

SIZE = 32
_OVERSAMPLING = 3


def _arc(x: float, y: float, width: float, height: float, start: float, end: float) -> list[tuple[float, float]]:
    """Part of an ellipse. Angles are in degrees, clockwise from three o'clock."""
    return [
        (x + width * np.cos(angle), y + height * np.sin(angle)) for angle in np.radians(np.linspace(start, end, 14))
    ]


# Each digit is one stroke, in a box from -1 to 1 with y pointing down.
_STROKES = [
    _arc(0, 0, 0.6, 1, 0, 360),
    [(-0.35, -0.6), (0.1, -1), (0.1, 1)],
    [*_arc(0, -0.5, 0.55, 0.5, 190, 400), (-0.6, 1), (0.65, 1)],
    [*_arc(0, -0.53, 0.5, 0.47, 200, 450), *_arc(0, 0.47, 0.6, 0.53, 270, 520)],
    [(0.7, 0.4), (-0.7, 0.4), (0.3, -1), (0.3, 1)],
    [(0.55, -1), (-0.4, -1), *_arc(0, 0.38, 0.6, 0.62, 225, 510)],
    [*_arc(0.4, 0.4, 0.97, 1.4, 270, 180), *_arc(0, 0.42, 0.57, 0.58, 180, -180)],
    [(-0.6, -1), (0.6, -1), (-0.2, 1)],
    [*_arc(0, -0.54, 0.47, 0.46, 90, 450), *_arc(0, 0.46, 0.6, 0.54, -90, 270)],
    [*_arc(0, -0.45, 0.57, 0.55, 360, 0), *_arc(-0.4, -0.4, 0.97, 1.4, 0, 90)],
]


def draw_digits(count: int, seed: int = 0) -> tuple[NDArray[np.int8], NDArray[np.int64]]:
    """(images [count, 32, 32, 1], ready for the demo model; their labels, which run 0 to 9 and start again)."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % len(_STROKES)
    images = np.empty((count, SIZE, SIZE, 1), np.int8)
    for image, label in zip(images, labels.tolist(), strict=True):
        paper, ink = rng.uniform(0, 60), rng.uniform(160, 255)
        pixels = paper + (ink - paper) * _coverage(label, rng) + rng.normal(0, rng.uniform(0, 20), (SIZE, SIZE))
        image[..., 0] = pixels.clip(0, 255).round() - 128
    return images, labels


def _coverage(digit: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """How much of each pixel the pen covers, with a random slant, size, place and wobble."""
    points = np.array(_STROKES[digit])
    points = points + 0.1 * np.sin(points @ rng.normal(0, 1.5, (2, 2)) + rng.uniform(0, 2 * np.pi, 2))
    distortion = np.diag(rng.uniform(0.5, 0.75, 2)) + rng.uniform(-0.15, 0.15, (2, 2)) * [[0, 1], [1, 0]]
    side = SIZE * _OVERSAMPLING
    points = (points @ distortion + rng.uniform(-0.15, 0.15, 2) + 1) * side / 2
    canvas = Image.new("L", (side, side))
    ImageDraw.Draw(canvas).line(points.ravel().tolist(), fill=255, width=int(rng.integers(5, 12)), joint="curve")
    return np.asarray(canvas.reduce(_OVERSAMPLING)) / 255
