"""The fused attention that onnxruntime's optimisers write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nativert import ops
from nativert.frontends.onnx.operators.attention import after, by_head, rotary_embedding
from nativert.frontends.onnx.operators.quantisation import operand
from nativert.frontends.onnx.registry import Declined, onnx_op
from nativert.frontends.onnx.values import scalar
from nativert.ir import sizes
from nativert.ir.dtypes import FLOAT32, INT64
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ir.tracing import describe, guard, specialise
from nativert.ops import heads, quantised

_DOMAIN = "com.microsoft"


def _refuse(**features: object) -> None:
    for name, value in features.items():
        if isinstance(value, Array) or value:
            raise Declined(f"{name} is not translated")


def _padding_mask(mask: Array, batch: Size, queries: Size, keys: Size) -> Array:
    """What may be seen: from zeros and ones, or from each row's end and perhaps its start."""
    if mask.ndim == 4:
        fits = sizes.minimum(queries <= keys, keys <= mask.shape[2], keys <= mask.shape[3])
        ops.require(fits, f"the mask {describe(mask.shape)} does not cover the keys")
        return ops.narrow(ops.narrow(mask, 3, 0, keys), 2, keys - queries, queries) > 0
    if mask.ndim > 1:
        return ops.unsqueeze(mask, range(1, 5 - mask.ndim)) > 0
    limits = ops.reshape(ops.cast(mask, INT64), (mask.size, 1, 1, 1))
    seen = ops.iota(keys) < ops.slice_axis(limits, 0, 0, batch)
    if guard(sizes.equal(mask.size, 2 * batch)):
        seen = seen & (ops.iota(keys) >= ops.narrow(limits, 0, batch, batch))
    return seen


def _attend(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    bias: Array | None,
    *,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> heads.Attended:
    queries, keys = q.shape[2], k.shape[2]
    if mask is not None:
        seen = _padding_mask(mask, q.shape[0], queries, keys)
        mask = ops.where(seen, 0, ops.constant(mask_filter_value, FLOAT32))
    causal = heads.band(queries, keys, keys - queries, None, 0) if unidirectional else None
    return heads.attend(q, k, v, mask, bias, causal, scale=scale or None)


def _self_attention(
    projected: Array,
    mask: Array | None,
    past: Array | None,
    bias: Array | None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    **options: Any,
) -> tuple[Array, ...]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    parts = ops.split(projected, qkv_hidden_sizes or [projected.shape[-1] // 3] * 3, -1)
    q, k, v = (heads.split_heads(part, num_heads) for part in parts)
    if past is not None:
        k, v = after(ops.select(past, 0, 0), k), after(ops.select(past, 0, 1), v)
    output = heads.merge_heads(_attend(q, k, v, mask, bias, **options).output)
    return (output, ops.stack([k, v])) if k.shape == v.shape else (output,)


@onnx_op("Attention", domain=_DOMAIN)
def attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    past_length: Array | None = None,
    **options: Any,
) -> tuple[Array, ...]:
    projected = ops.linear(x, ops.transpose(weights), bias)
    return _self_attention(projected, mask, past, attention_bias, **options)


@onnx_op("QAttention", domain=_DOMAIN)
def quantised_attention(
    x: Array,
    weights: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask: Array | None = None,
    x_zero: Array | None = None,
    weight_zero: Array | None = None,
    past: Array | None = None,
    **options: Any,
) -> tuple[Array, ...]:
    left, right = operand(x, x_scale, x_zero), operand(weights, weight_scale, weight_zero, -1)
    projected = ops.cast(quantised.matmul(left, right), bias.dtype) + bias
    return _self_attention(projected, mask, past, None, **options)


@onnx_op("MultiHeadAttention", domain=_DOMAIN)
def multi_head_attention(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_length: Array | None = None,
    cache_indirection: Array | None = None,
    *,
    num_heads: int,
    **options: Any,
) -> tuple[Array, ...]:
    _refuse(past_sequence_length=past_length, cache_indirection=cache_indirection)
    parts = []
    for x in (query, key, value):
        if x is not None and x.ndim == 5:
            parts += [ops.flatten(ops.select(x, 3, i), 2) for i in range(specialise(x.shape[3]))]
        elif x is not None:
            parts.append(x)
    ops.require(len(parts) == 3, "it needs a query, a key and a value")
    if bias is not None:
        width = parts[0].shape[-1]
        shares = ops.split(bias, [width, width, bias.size - 2 * width], 0)
        # Keys and values that are split into heads come from a cache, with the bias added.
        parts = [x + share if x.ndim == 3 else x for x, share in zip(parts, shares, strict=True)]
    q, k, v = (by_head(x, num_heads) for x in parts)
    k, v = after(past_key, k), after(past_value, v)
    result = _attend(q, k, v, mask, attention_bias, **options)
    return heads.merge_heads(result.output), k, v, ops.cast(result.stages[2], query.dtype)


def _cache(past: Array | None, new: Array, starts: Array, capacity: Size) -> Array:
    """``new`` written after each row's first ``starts`` places of ``past``, and then zeros."""
    place = ops.iota(capacity) - ops.unsqueeze(starts, 1)
    index = [ops.positions(place.shape, 0), ops.clip(place, 0, new.shape[2] - 1)]
    fresh = ops.swap_axes(ops.gather(ops.swap_axes(new, 1, 2), index), 1, 2)
    old = 0 if past is None else ops.pad(past, [(0, capacity - past.shape[2]), (0, 0)])
    place = ops.unsqueeze(place, (1, 3))
    return ops.where(place < 0, old, ops.where(place < new.shape[2], fresh, 0))


@onnx_op("GroupQueryAttention", domain=_DOMAIN)
def group_query_attention(
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    last_places: Array,
    total_length: Array,
    cos: Array | None = None,
    sin: Array | None = None,
    positions: Array | None = None,
    bias: Array | None = None,
    sink: Array | None = None,
    *others: Array | None,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> tuple[Array, ...]:
    if any(x is not None for x in others):
        raise Declined("quantised caches, normalised heads and padded chunks are not translated")
    if key is None or value is None:
        packed = heads.split_heads(query, num_heads + 2 * kv_num_heads)
        q, k, v = ops.split(packed, [num_heads, kv_num_heads, kv_num_heads], 1)
    else:
        q, k, v = map(heads.split_heads, (query, key, value), (num_heads, *[kv_num_heads] * 2))
    count, (total,) = q.shape[2], ops.as_sizes(total_length)
    ends = ops.cast(ops.flatten(last_places), INT64) + 1
    is_prompt = ops.constant(sizes.equal(total, count), bool)
    starts = ops.where(is_prompt, 0, ends - count)
    ops.check(ops.all((starts >= 0) & (ends <= total)), "seqlens_k does not fit the total length")
    if do_rotary:
        if cos is None or sin is None:
            raise Declined("it rotates without cos_cache and sin_cache")
        places = ops.unsqueeze(starts, 1) + ops.iota(count)
        if positions is not None:
            places = ops.where(
                is_prompt, places + ops.select(ops.flatten(positions), 0, 0), positions
            )
        cos, sin = (ops.unsqueeze(ops.take(table, places), 1) for table in (cos, sin))
        q, k = (heads.rotate(x, cos, sin, interleaved=bool(rotary_interleaved)) for x in (q, k))
    capacity = total if past_key is None else sizes.maximum(total, past_key.shape[2])
    k, v = _cache(past_key, k, starts, capacity), _cache(past_value, v, starts, capacity)
    before = local_window_size - 1 if local_window_size > 0 else None
    near = heads.band(count, total, ops.unsqueeze(starts, (1, 2, 3)), before, 0 if causal else None)
    filled = ops.iota(total) < ops.unsqueeze(ends, (1, 2, 3))
    result = heads.attend(
        q,
        ops.narrow(k, 2, 0, total),
        ops.narrow(v, 2, 0, total),
        None if bias is None else ops.slice_axis(bias, 3, 0, total),
        near & filled,
        scale=scale or None,
        softcap=softcap,
        sink=ops.constant(0.0) if sink is None and smooth_softmax == 1 else sink,
    )
    _refuse(qk_output=qk_output)
    return heads.merge_heads(result.output), k, v


@onnx_op("RotaryEmbedding", domain=_DOMAIN)
def rotary_embedding_from_caches(
    x: Array,
    positions: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    _refuse(scale=scale != 1)
    if positions.ndim < 2:
        positions = ops.unsqueeze(ops.iota(x.shape[-2]) + scalar(positions), 0)
    if x.ndim == 3 and not rotary_embedding_dim:
        num_heads = specialise(x.shape[2] // (2 * cos.shape[1]))
    return rotary_embedding(
        x,
        cos,
        sin,
        positions,
        interleaved=interleaved,
        num_heads=num_heads,
        rotary_embedding_dim=rotary_embedding_dim,
    )
