"""Scaled dot-product attention."""

from __future__ import annotations

import math

from nativert import ops
from nativert.frontends.pt2.aten.creation import eye, tril
from nativert.frontends.pt2.aten.promotion import operand
from nativert.frontends.pt2.aten.randomness import dropout
from nativert.frontends.pt2.aten.registry import aten
from nativert.ir.dtypes import BOOL, FLOAT64, DType, widened
from nativert.ir.graph import Array, Operand
from nativert.ir.sizes import Size


@aten("scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu")
def attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: Operand | None = None,
    enable_gqa: bool = False,
    *,
    dtype: DType,
) -> Array:
    query, key, value = (ops.cast(x, dtype) for x in (query, key, value))
    if enable_gqa or min(query.ndim, key.ndim) == 4:
        key, value = (_for_each_head(x, query.shape[-3]) for x in (key, value))
    if is_causal:
        seen = tril(ops.full([query.shape[-2], key.shape[-2]], True, BOOL))
        hidden = False if attn_mask is None or attn_mask.dtype == BOOL else -math.inf
        attn_mask = seen if attn_mask is None else ops.where(seen, attn_mask, hidden)
    factor = ops.rsqrt(operand(query.shape[-1], FLOAT64)) if scale is None else scale
    factor = operand(factor, widened(dtype))
    if not dropout_p:
        return ops.attention(query, key, value, attn_mask, factor, masked_rows_are_zero=True)
    # Attending to the identity matrix gives the weights themselves.
    identity = ops.cast(eye(key.shape[-2]), dtype)
    weights = ops.attention(query, key, identity, attn_mask, factor, masked_rows_are_zero=True)
    return ops.matmul(dropout(weights, dropout_p, True)[0], value)


def _for_each_head(x: Array, heads: Size) -> Array:
    """Grouped keys or values, repeated for the queries that share them."""
    count = heads // x.shape[-3]
    return ops.repeat_each(x, count, -3) if isinstance(count, int) and count > 1 else x
