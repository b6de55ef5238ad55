"""Choosing among the boxes that a detector proposes."""

from __future__ import annotations

import math

from nativert import ops
from nativert.ir.dtypes import INT64
from nativert.ir.graph import Array


def _overlap(low: Array, high: Array, other_low: Array, other_high: Array) -> Array:
    """Intersection over union. It is NaN, which exceeds no threshold, for two empty boxes."""

    def area(sides: Array) -> Array:
        return ops.select(sides, -1, 0) * ops.select(sides, -1, 1)

    shared = area(ops.relu(ops.minimum(high, other_high) - ops.maximum(low, other_low)))
    return shared / (area(high - low) + area(other_high - other_low) - shared)


def non_max_suppression(
    low: Array, high: Array, scores: Array, limit: Array, overlap: Array, threshold: Array | None
) -> Array:
    """The ``[image, class, box]`` rows that greedy suppression keeps, best first in each class.

    The corners are ``[images, boxes, 2]`` and the scores ``[images, classes, boxes]``. A box needs
    a score above ``threshold``, and at most ``overlap`` with each of the ``limit`` that are kept.
    """
    is_candidate = ~ops.is_nan(scores) if threshold is None else scores > threshold
    counts = ops.sum(ops.cast(is_candidate, INT64), -1, keepdims=True)
    # Few boxes pass the threshold, so the loop looks at only the best of each class.
    most = ops.measure(ops.maximum(ops.max(counts), 0), scores.shape[-1])
    order = ops.argsort(ops.where(is_candidate, scores, -math.inf), descending=True, first=most)
    image, rank = ops.positions(order.shape, 0), ops.iota(most)
    low, high = ops.gather(low, [image, order]), ops.gather(high, [image, order])

    def keep_best(_: Array, taken: Array, alive: Array, kept: Array) -> list[Array]:
        first = ops.min(ops.where(alive, rank, most - 1), -1, keepdims=True)
        best = (ops.gather(corner, ops.along_axis(order, first, -1)) for corner in (low, high))
        left = alive & (rank > first) & ~(_overlap(low, high, *best) > overlap)
        kept = kept | (alive & ops.equal(rank, first))
        return [ops.any(left) & (taken + 1 < limit), taken + 1, left, kept]

    alive, kept = rank < counts, ops.full(order.shape, False, bool)
    *_, kept = ops.repeat(keep_best, [ops.any(alive) & (limit > 0), ops.constant(0), alive, kept])
    places = ops.nonzero(kept)
    return ops.stack([*places[:2], ops.gather(order, places)], 1)
