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


def suppress_softly(
    boxes: jax.Array, scores: jax.Array, overlap: jax.Array, least: jax.Array, sigma: jax.Array | None, count: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Soft-NMS: (the indices of `count` boxes, their lowered scores, how many are real). The other places are zero.

    As in LiteRT, only its overlap with itself removes a box that is taken, so one without area is taken again.
    """
    low, high = jnp.minimum(boxes[:, :2], boxes[:, 2:]), jnp.maximum(boxes[:, :2], boxes[:, 2:])
    areas = _area(high - low)

    def take_best(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        left, kept, final, found = state
        best = lax.argmax(left, 0, np.int32)
        shared = _area(jnp.minimum(high, high[best]) - jnp.maximum(low, low[best]))
        share = jnp.where((areas > 0) & (areas[best] > 0), shared / (areas[best] + areas - shared), 0)
        lowered = left if sigma is None else left * jnp.exp(jnp.where(sigma > 0, -0.5 / sigma, 0) * share * share)
        stays = (share < overlap) & (lowered > least)
        return jnp.where(stays, lowered, -np.inf), kept.at[found].set(best), final.at[found].set(left[best]), found + 1

    def goes_on(state: tuple[jax.Array, ...]) -> jax.Array:
        left, _, _, found = state
        return (found < count) & (left.max() > -np.inf)

    empty = jnp.zeros(count, np.int32), jnp.zeros(count, np.float32), jnp.zeros((), np.int32)
    if not count:
        return empty
    start: tuple[jax.Array, ...] = (jnp.where(scores > least, scores, -np.inf), *empty)
    _, kept, final, found = lax.while_loop(goes_on, take_best, start)
    return kept, final, found


def _area(sides: jax.Array) -> jax.Array:
    """The `where` also keeps XLA from fusing the product into a sum."""
    return jnp.where((sides > 0).all(axis=1), sides[:, 0] * sides[:, 1], 0)
