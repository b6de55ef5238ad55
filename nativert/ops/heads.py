"""Attention with many heads, over ``[batch, heads, positions, features]``, and rotary positions."""

from __future__ import annotations

import math
from dataclasses import dataclass

from nativert import ops
from nativert.ir import sizes
from nativert.ir.dtypes import BOOL, widened
from nativert.ir.graph import Array, Operand
from nativert.ir.sizes import Size
from nativert.ir.tracing import describe, specialise


def split_heads(x: Array, heads: int) -> Array:
    """From ``[batch, positions, heads * features]``."""
    ops.require(x.ndim == 3 and heads > 0, f"cannot split {describe(x.shape)} into {heads} heads")
    return ops.swap_axes(ops.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 1, 2)


def merge_heads(x: Array) -> Array:
    """To ``[batch, positions, heads * features]``."""
    return ops.flatten(ops.swap_axes(x, 1, 2), 2)


def rotate(x: Array, cos: Array, sin: Array, *, interleaved: bool = False) -> Array:
    """Turns pairs of the first features, one for each angle: neighbours, or a half apart."""
    half, width = cos.shape[-1], x.shape[-1]
    ops.require(
        2 * half <= width, f"{describe([half])} angles are too many for {describe(x.shape)}"
    )
    wide, axis = widened(x.dtype), -1 if interleaved else -2
    pairs = ops.cast(ops.narrow(x, -1, 0, 2 * half), wide)
    pairs = ops.reshape(pairs, (*x.shape[:-1], *((half, 2) if interleaved else (2, half))))
    cos, sin = (ops.unsqueeze(ops.cast(table, wide), axis) for table in (cos, sin))
    signs = ops.constant([-1, 1] if interleaved else [[-1], [1]], wide)
    turned = ops.flatten(pairs * cos + ops.flip(pairs, axis) * (sin * signs), -2)
    return ops.concat(
        [ops.cast(turned, x.dtype), ops.narrow(x, -1, 2 * half, width - 2 * half)], -1
    )


def band(
    queries: Size, keys: Size, offset: Operand, before: int | None, after: int | None
) -> Array:
    """Which keys lie within so many places of each query, whose own place is ``offset`` further."""
    lead = ops.iota(keys) - (ops.unsqueeze(ops.iota(queries), 1) + offset)
    seen = ops.constant(True) if before is None else lead >= -before
    return seen if after is None else seen & (lead <= after)


@dataclass(frozen=True)
class Attended:
    """The result of attention, and its stages: raw, capped and masked scores, then weights."""

    output: Array
    stages: tuple[Array, Array, Array, Array]


def attend(
    query: Array,
    key: Array,
    value: Array,
    *masks: Array | None,
    scale: float | None = None,
    softcap: float = 0.0,
    sink: Array | None = None,
) -> Attended:
    """Attention in which neighbouring heads of the query may share a head of keys and values.

    A bool mask says what may be seen, others are added, and a row that sees nothing gives zeros.
    ``sink`` is each head's score for one more key, whose value is zero.
    """
    (batch, heads, length, width), shared = query.shape, key.shape[1]
    message = f"the heads of {describe(query.shape)} cannot share those of {describe(key.shape)}"
    ops.require(sizes.equal(heads % shared, 0), message)
    wide = widened(query.dtype)

    def product(a: Array, b: Array) -> Array:
        # The heads that share keys are more rows of one product, so no key is copied.
        rows = ops.reshape(a, (batch, shared, heads // shared * length, a.shape[-1]))
        return ops.reshape(ops.matmul(rows, b, wide), (batch, heads, length, b.shape[-1]))

    factor = specialise(width) ** -0.5 if scale is None else scale
    raw = product(query, ops.swap_axes(key, -1, -2)) * factor
    masked = capped = ops.tanh(raw / softcap) * softcap if softcap > 0 else raw
    for mask in masks:
        if mask is not None and mask.dtype == BOOL:
            masked = ops.where(mask, masked, -math.inf)
        elif mask is not None:
            masked = masked + ops.cast(mask, wide)
    weights = ops.softmax(masked, masked_rows_are_zero=True)
    output = product(weights, value)
    if sink is not None:
        excess = ops.log_sum_exp(masked, -1, True) - ops.reshape(ops.cast(sink, wide), (-1, 1, 1))
        output, weights = output * ops.sigmoid(excess), weights * ops.sigmoid(excess)
    return Attended(ops.cast(output, query.dtype), (raw, capped, masked, weights))
