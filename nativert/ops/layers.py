"""Softmax, normalisation and attention. Half-precision inputs are computed in float32."""

from __future__ import annotations

import math

from nativert.ir.broadcasting import as_array
from nativert.ir.dtypes import BOOL, widened
from nativert.ir.graph import Array, Operand
from nativert.ops import reductions
from nativert.ops.pointwise import cast, equal, exp, log1p, rsqrt, where
from nativert.ops.products import matmul
from nativert.ops.shapes import Axes, swap_axes


def softmax(x: Array, axes: Axes = -1, *, masked_rows_are_zero: bool = False) -> Array:
    """A row of nothing but -inf gives NaN, or zeros if asked."""
    wide = cast(x, widened(x.dtype))
    peak = reductions.max(wide, axes, keepdims=True)
    if masked_rows_are_zero:
        peak = where(equal(peak, -math.inf), 0, peak)
    powers = exp(wide - peak)
    total = reductions.sum(powers, axes, keepdims=True)
    if masked_rows_are_zero:
        total = where(equal(total, 0), 1, total)
    return cast(powers * (1 / total), x.dtype)


def log_softmax(x: Array, axes: Axes = -1) -> Array:
    wide = cast(x, widened(x.dtype))
    shifted = wide - reductions.max(wide, axes, keepdims=True)
    # The peak's own 1 stays out of the sum, where it would round away a confident row's loss.
    is_peak = equal(shifted, 0)
    rest = reductions.sum(where(is_peak, 0, exp(shifted)), axes, keepdims=True)
    ties = reductions.sum(cast(is_peak, wide.dtype), axes, keepdims=True) - 1
    return cast(shifted - log1p(rest + ties), x.dtype)


def rms_norm(x: Array, axes: Axes, epsilon: float) -> Array:
    wide = cast(x, widened(x.dtype))
    return cast(wide * rsqrt(reductions.mean(wide * wide, axes, keepdims=True) + epsilon), x.dtype)


def layer_norm(x: Array, axes: Axes, epsilon: float) -> Array:
    """Zero mean and unit variance over the axes; scale and bias are the caller's."""
    wide = cast(x, widened(x.dtype))
    return cast(rms_norm(wide - reductions.mean(wide, axes, keepdims=True), axes, epsilon), x.dtype)


def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    scale: Operand,
    *,
    masked_rows_are_zero: bool = False,
) -> Array:
    """Over ``[..., positions, features]``. A bool mask says what may be seen; others are added."""
    wide = widened(query.dtype)
    scores = matmul(query, swap_axes(key, -1, -2), wide) * scale
    if mask is not None:
        bias = where(mask, as_array(0, wide), -math.inf) if mask.dtype == BOOL else mask
        scores = scores + cast(bias, wide)
    weights = softmax(scores, masked_rows_are_zero=masked_rows_are_zero)
    return cast(matmul(weights, value, wide), value.dtype)
