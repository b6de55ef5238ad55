"""Losses, which exported models keep for scoring."""

from __future__ import annotations

from nativert import ops
from nativert.ir.dtypes import INT64, widened
from nativert.ir.graph import Array


def negative_log_likelihood(
    log_probabilities: Array,
    target: Array,
    weight: Array | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int | None = None,
) -> Array:
    """Of ``[n, classes, ...]`` at the classes ``[n, ...]``. A mean divides by the total weight."""
    ops.require(reduction in ("none", "sum", "mean"), f"the reduction {reduction!r} is unknown")
    wide, target = widened(log_probabilities.dtype), ops.cast(target, INT64)
    counts = ops.full(target.shape, True, bool)
    if ignore_index is not None:
        counts = ops.not_equal(target, ignore_index)
    classes = ops.where(counts, target, 0)
    picked = ops.squeeze(ops.take_along_axis(log_probabilities, ops.unsqueeze(classes, 1), 1), 1)
    shares = ops.cast(counts, wide)
    if weight is not None:
        shares = ops.where(counts, ops.cast(ops.take(weight, classes), wide), 0)
    loss = ops.where(counts, -ops.cast(picked, wide) * shares, 0)
    if reduction != "none":
        loss = ops.sum(loss) / (ops.sum(shares) if reduction == "mean" else 1)
    return ops.cast(loss, log_probabilities.dtype)
