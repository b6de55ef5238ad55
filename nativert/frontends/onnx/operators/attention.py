"""Attention and rotary embedding. The rarer forms of attention come from onnx's function bodies."""

from __future__ import annotations

import math

from nativert import ops
from nativert.frontends.onnx.registry import onnx_op
from nativert.ir import sizes
from nativert.ir.dtypes import BOOL
from nativert.ir.graph import Array, Operand
from nativert.ops import heads


def by_head(x: Array, count: int) -> Array:
    """``x`` with an axis of heads, which it may have already."""
    return x if x.ndim == 4 else heads.split_heads(x, count)


def after(past: Array | None, new: Array) -> Array:
    """A cache of keys or values, with the new ones appended."""
    return new if past is None else ops.concat([past, new], 2)


@onnx_op("Attention", since=23)
def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    lengths: Array | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> tuple[Array, ...]:
    ops.require(qk_matmul_output_mode in range(4), "qk_matmul_output_mode must be from 0 to 3")
    q = by_head(query, q_num_heads)
    k, v = (
        after(past_key, by_head(key, kv_num_heads)),
        after(past_value, by_head(value, kv_num_heads)),
    )
    queries, keys = q.shape[2], k.shape[2]
    if mask is not None:
        missing = sizes.maximum(keys - mask.shape[-1], 0)
        mask = ops.pad(mask, [(0, missing)], False if mask.dtype == BOOL else -math.inf)
    offset: Operand = 0 if past_key is None else past_key.shape[2]
    filled = None
    if lengths is not None:
        lengths = ops.reshape(lengths, (-1, 1, 1, 1))
        filled, offset = ops.iota(keys) < lengths, lengths - queries
    before, ahead = (None if n < 0 else n for n in (left_window_size, right_window_size))
    near = heads.band(queries, keys, offset, before, 0 if is_causal else ahead)
    result = heads.attend(q, k, v, mask, near, filled, scale=scale, softcap=softcap)
    output = result.output if query.ndim == 4 else heads.merge_heads(result.output)
    return output, k, v, ops.cast(result.stages[qk_matmul_output_mode], query.dtype)


@onnx_op("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    y = by_head(x, num_heads)
    half = (rotary_embedding_dim or y.shape[-1]) // 2
    ops.same_size(cos.shape[-1], half, "the caches need one angle for each pair that is rotated")
    if positions is not None:
        cos, sin = ops.take(cos, positions), ops.take(sin, positions)
    y = heads.rotate(y, ops.unsqueeze(cos, 1), ops.unsqueeze(sin, 1), interleaved=bool(interleaved))
    return y if x.ndim == 4 else heads.merge_heads(y)
