"""The losses that models return beside their predictions."""

from __future__ import annotations

from nativert import ops
from nativert.frontends.pt2.aten.registry import WIDENED, aten
from nativert.ir.dtypes import DType, is_float, widened
from nativert.ir.graph import Array
from nativert.ops.losses import negative_log_likelihood

_REDUCTIONS = ("none", "mean", "sum")


def _reduced(loss: Array, reduction: int) -> Array:
    return loss if reduction == 0 else ops.mean(loss) if reduction == 1 else ops.sum(loss)


@aten("mse_loss", WIDENED)
def mse_loss(x: Array, target: Array, reduction: int = 1) -> Array:
    return _reduced(ops.power(x - target, 2), reduction)


@aten("l1_loss", WIDENED)
def l1_loss(x: Array, target: Array, reduction: int = 1) -> Array:
    return _reduced(ops.absolute(x - target), reduction)


@aten("huber_loss", WIDENED)
def huber_loss(x: Array, target: Array, reduction: int = 1, delta: float = 1) -> Array:
    gap = ops.absolute(x - target)
    return _reduced(ops.where(gap < delta, gap * gap / 2, (gap - delta / 2) * delta), reduction)


@aten("smooth_l1_loss", WIDENED)
def smooth_l1_loss(x: Array, target: Array, reduction: int = 1, beta: float = 1) -> Array:
    return huber_loss(x, target, reduction, beta) / beta if beta else l1_loss(x, target, reduction)


@aten("binary_cross_entropy_with_logits", WIDENED)
def binary_cross_entropy_with_logits(
    x: Array,
    target: Array,
    weight: Array | None = None,
    pos_weight: Array | None = None,
    reduction: int = 1,
) -> Array:
    positive = target if pos_weight is None else target * pos_weight
    loss = positive * ops.softplus(-x) + (1 - target) * ops.softplus(x)
    return _reduced(loss if weight is None else loss * weight, reduction)


@aten("nll_loss nll_loss_nd nll_loss2d")
def nll_loss(
    x: Array,
    target: Array,
    weight: Array | None = None,
    reduction: int = 1,
    ignore_index: int = -100,
) -> Array:
    if x.ndim == 1:
        x, target = ops.unsqueeze(x, 0), ops.reshape(target, [1])
    return negative_log_likelihood(
        x, target, weight, reduction=_REDUCTIONS[reduction], ignore_index=ignore_index
    )


@aten("cross_entropy_loss")
def cross_entropy_loss(
    x: Array,
    target: Array,
    weight: Array | None = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0,
    *,
    dtype: DType,
) -> Array:
    axis, wide = int(x.ndim > 1), widened(dtype)
    scores, classes = ops.log_softmax(ops.cast(x, wide), axis), x.shape[axis]
    weight = ops.full([classes], 1, wide) if weight is None else ops.cast(weight, wide)
    weighted = scores * ops.per_channel(weight, x.ndim)
    if is_float(target.dtype):  # probabilities
        shares = ops.cast(target, wide) * (1 - label_smoothing)
        shares = shares + ops.as_array(label_smoothing, wide) / classes
        return _reduced(-ops.sum(weighted * shares, axis), reduction)
    loss = nll_loss(scores, target, weight, reduction, ignore_index)
    if not label_smoothing:
        return loss
    counted = ops.not_equal(target, ignore_index)
    spread = ops.where(counted, -ops.mean(weighted, axis), 0)
    spread = ops.sum(spread) if reduction else spread
    if reduction == 1:
        spread /= ops.sum(ops.where(counted, ops.take(weight, ops.where(counted, target, 0)), 0))
    return loss * (1 - label_smoothing) + spread * label_smoothing
