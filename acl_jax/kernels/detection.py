"""The last step of a single-shot detector: decoding boxes, and keeping the best of those that overlap."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.primitives import wide


class Suppression(NamedTuple):
    """A box stays if it reaches `score`, and no better box overlaps it by more than `overlap` of their union."""

    score: float
    overlap: float


class Detections(NamedTuple):
    """Parallel arrays, best first."""

    boxes: jax.Array  # Indices.
    classes: jax.Array
    scores: jax.Array
    found: jax.Array  # Whether the place is filled.


def decode_boxes(encodings: jax.Array, anchors: jax.Array, scales: tuple[float, ...]) -> jax.Array:
    """[B, 4] corners (top, left, bottom, right), from offsets against anchors that are (y, x, height, width)."""

    @wide
    def centres_and_half_sizes(encodings: jax.Array, anchors: jax.Array) -> jax.Array:
        offsets, anchors = encodings.astype(np.float64) / np.array(scales), anchors.astype(np.float64)
        centres = offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]
        return jnp.stack([centres, 0.5 * jnp.exp(offsets[:, 2:]) * anchors[:, 2:]]).astype(np.float32)

    centres, half_sizes = centres_and_half_sizes(encodings, anchors)
    return jnp.concatenate([centres - half_sizes, centres + half_sizes], axis=1)


def detect_by_best_class(
    boxes: jax.Array, scores: jax.Array, rule: Suppression, count: int, classes_each: int
) -> Detections:
    """Suppress once, by each box's best score. Each of `count` boxes then has `classes_each` places."""
    kept, found = _suppress(boxes, scores.max(axis=1), rule, count)
    ranked = min(classes_each, scores.shape[1])
    best, classes = (jnp.pad(part, ((0, 0), (0, classes_each - ranked))) for part in lax.top_k(scores[kept], ranked))
    filled = found[:, None] & (np.arange(classes_each) < ranked)
    return Detections(jnp.repeat(kept, classes_each), classes.ravel(), best.ravel(), filled.ravel())


def detect_in_each_class(
    boxes: jax.Array, scores: jax.Array, rule: Suppression, count: int, per_class: int
) -> Detections:
    """Suppress within each class, then take the best `count` of all. Ties go to the lower class."""
    kept, found = jax.vmap(lambda column: _suppress(boxes, column, rule, per_class))(scores.T)
    candidates = jnp.where(found, jnp.take_along_axis(scores.T, kept, axis=1), -np.inf)
    best, places = lax.top_k(candidates.ravel(), min(count, candidates.size))
    return Detections(kept.ravel()[places], places // per_class, best, found.ravel()[places])


def _suppress(boxes: jax.Array, scores: jax.Array, rule: Suppression, count: int) -> tuple[jax.Array, jax.Array]:
    """(the indices of up to `count` boxes, whether each is real). Ties go to the lower index."""
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    indices = np.arange(len(boxes), dtype=np.int32)

    def take_best(alive: jax.Array, _: None) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        best = lax.argmax(jnp.where(alive, scores, -np.inf), 0, np.int32)
        sides = jnp.minimum(boxes[:, 2:], boxes[best, 2:]) - jnp.maximum(boxes[:, :2], boxes[best, :2])
        shared = jnp.maximum(sides[:, 0], 0) * jnp.maximum(sides[:, 1], 0)
        covered = (areas > 0) & (areas[best] > 0) & (shared / (areas[best] + areas - shared) > rule.overlap)
        return alive & ~covered & (indices != best), (best, alive.any())

    return lax.scan(take_best, scores >= rule.score, length=count)[1]
