"""Non-maximum suppression, hard or soft, as LiteRT's NON_MAX_SUPPRESSION operators do it.

The scores of a quantized detector are often equal, and LiteRT then takes whichever box its priority queue gives. So the
queue is kept here too: a binary heap of box numbers, which moves them as GCC's C++ library does.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap


class _Search(NamedTuple):
    heap: jax.Array
    waiting: jax.Array  # How much of the heap is in use.
    scores: jax.Array  # As lowered so far.
    compared: jax.Array  # For each box, how many of those that are kept it has been held against.
    kept: jax.Array
    kept_scores: jax.Array
    found: jax.Array


def suppress(count: int, *arrays: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """(the numbers of `count` boxes, their scores, how many are real); the other places are zero.

    The arrays are the boxes, their scores, the overlap that removes a box, the score that it must pass, and sigma.
    """
    # Run side by side, the samples' loops would copy their whole state at each step.
    return sequential_vmap(partial(_suppress, count))(*lax.stop_gradient(tuple(map(jnp.asarray, arrays))))


def _suppress(
    count: int, boxes: jax.Array, scores: jax.Array, overlap: jax.Array, least: jax.Array, sigma: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    zero, places = jnp.zeros((), np.int32), jnp.arange(count, dtype=np.int32)
    if not count:
        return places, places.astype(np.float32), zero
    low, high = jnp.minimum(boxes[:, :2], boxes[:, 2:]), jnp.maximum(boxes[:, :2], boxes[:, 2:])
    areas, decay = _area(high - low), jnp.where(sigma > 0, -0.5 / sigma, 0)
    total = (scores > least).sum(dtype=np.int32)
    candidates = jnp.flatnonzero(scores > least, size=len(scores)).astype(np.int32)
    heap = lax.fori_loop(zero, total, lambda at, heap: _risen(heap, at, heap[at], scores), candidates)

    def judge_the_best(search: _Search) -> _Search:
        heap, waiting, scores, compared, kept, kept_scores, found = search
        box, waiting = heap[0], waiting - 1
        heap = _risen(*_emptied(heap, waiting, scores), heap[waiting], scores)
        shared = _area(jnp.minimum(high[kept], high[box]) - jnp.maximum(low[kept], low[box]))
        share = jnp.where(shared > 0, shared / (areas[box] + areas[kept] - shared), 0)
        is_new = (places >= compared[box]) & (places < found)
        score = scores[box] * jnp.exp(decay * share * share).prod(where=is_new)
        stays = ~(share >= overlap).any(where=is_new) & (score > least)
        is_kept = stays & (score == scores[box])
        is_next, scores = is_kept & (places == found), scores.at[box].set(score)
        # A box that is kept goes back too, until it meets itself. One without area never does, and is kept again.
        heap = _risen(heap, jnp.where(stays, waiting, -1), box, scores)
        kept, kept_scores = jnp.where(is_next, box, kept), jnp.where(is_next, score, kept_scores)
        return _Search(heap, waiting + stays, scores, compared.at[box].set(found), kept, kept_scores, found + is_kept)

    def goes_on(search: _Search) -> jax.Array:
        return (search.found < jnp.minimum(count, total)) & (search.waiting > 0)

    start = _Search(heap, total, scores, jnp.zeros_like(heap), 0 * places, jnp.zeros(count, np.float32), zero)
    end = lax.while_loop(goes_on, judge_the_best, start)
    return end.kept, end.kept_scores, end.found


def _risen(heap: jax.Array, hole: jax.Array, box: jax.Array, scores: jax.Array) -> jax.Array:
    """The heap with a box put at `hole`, and moved up past every lower score. A hole of -1 changes nothing."""
    path = _path_to_the_root(heap, hole)
    above = heap[path[1:]]
    sinks = (path[1:] >= 0) & (scores[above] < scores[box])
    changed = jnp.where(jnp.append(True, sinks[:-1]), path[:-1], -1)
    return heap.at[changed].set(jnp.where(sinks, above, box), mode="drop", wrap_negative_indices=False)


def _emptied(heap: jax.Array, size: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
    """(the heap without its root, the leaf that is left empty). The better child moves up; of equals, the right one."""

    def descend(hole: jax.Array) -> jax.Array:
        left, right = 2 * hole + 1, 2 * hole + 2
        return jnp.where((right == size) | (scores[heap[right]] < scores[heap[left]]), left, right)

    leaf = lax.while_loop(lambda hole: 2 * hole + 1 < size, descend, jnp.zeros_like(size))
    path = _path_to_the_root(heap, leaf)
    return heap.at[path[1:]].set(heap[path[:-1]], mode="drop", wrap_negative_indices=False), leaf


def _path_to_the_root(heap: jax.Array, place: jax.Array) -> jax.Array:
    """The place, its parent and so on, and then -1 at least once."""
    return ((place + 1) >> np.arange(len(heap).bit_length() + 1, dtype=np.int32)) - 1


def _area(sides: jax.Array) -> jax.Array:
    """The `where` also keeps XLA from fusing the product into a sum."""
    return jnp.where((sides > 0).all(axis=1), sides[:, 0] * sides[:, 1], 0)
