"""Matrix products, normalisation and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from string import ascii_lowercase

import numpy as np

from nativert import ops
from nativert.frontends.pt2.aten.creation import eye, tril
from nativert.frontends.pt2.aten.promotion import operand
from nativert.frontends.pt2.aten.randomness import dropout
from nativert.frontends.pt2.aten.registry import PROMOTED, WIDENED, aten
from nativert.ir import primitives, sizes
from nativert.ir.dtypes import BOOL, FLOAT64, DType, widened
from nativert.ir.graph import Array, Operand
from nativert.ir.sizes import Size
from nativert.ir.tracing import located, specialise
from nativert_executor.errors import UnsupportedError

Triple = tuple[Array, Array, Array]


@aten("linear", PROMOTED)
def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    return ops.linear(x, weight, bias)


@aten("matmul linalg_matmul vdot", PROMOTED)
def matmul(x: Array, other: Array) -> Array:
    return ops.matmul(x, other)


@aten("mm.default bmm.default", PROMOTED)
def mm(x: Array, mat2: Array) -> Array:
    return ops.matmul(x, mat2)


@aten("_int_mm")
def int_mm(x: Array, mat2: Array, *, dtype: DType) -> Array:
    return ops.matmul(x, mat2, dtype)


@aten("_grouped_mm")
def grouped_mm(
    x: Array,
    mat2: Array,
    offs: Array | None = None,
    bias: None = None,
    out_dtype: DType | None = None,
) -> Array:
    """A mixture of experts: the rows up to each offset are multiplied by a matrix of their own."""
    if offs is None:
        return ops.matmul(x, mat2)
    if (x.ndim, mat2.ndim) != (2, 3):
        raise UnsupportedError(located("only rows can be grouped, against a stack of matrices"))
    ends = ops.concat([ops.full([1], 0, offs.dtype), offs], 0)
    counts = ops.slice_axis(ends, 0, 1, None) - ops.slice_axis(ends, 0, 0, -1)
    ops.check(ops.all(counts >= 0) & ops.all(offs <= x.shape[0]), "the offsets do not fit the rows")
    lengths = [ops.measure(ops.select(counts, 0, i)) for i in range(specialise(offs.size))]
    parts = [ops.narrow(x, 0, sizes.total(lengths[:i]), n) for i, n in enumerate(lengths)]
    joined = ops.concat([ops.matmul(y, ops.select(mat2, 0, i)) for i, y in enumerate(parts)], 0)
    shape = x.shape[0], mat2.shape[2]
    return primitives.pad(joined, operand(0, joined.dtype), before=(0, 0), shape=shape)


@aten("transformers::grouped_mm_fallback")
def grouped_mm_fallback(x: Array, weight: Array, offs: Array) -> Array:
    return grouped_mm(x, weight, offs)


@aten("mv", PROMOTED)
def mv(x: Array, vec: Array) -> Array:
    return ops.matmul(x, vec)


@aten("dot", PROMOTED)
def dot(x: Array, tensor: Array) -> Array:
    return ops.matmul(x, tensor)


@aten("outer ger", PROMOTED)
def outer(x: Array, vec2: Array) -> Array:
    return ops.unsqueeze(x, 1) * vec2


@aten("addmm.default addmm.out", PROMOTED)
def addmm(x: Array, mat1: Array, mat2: Array, beta: Operand = 1, alpha: Operand = 1) -> Array:
    product = ops.matmul(mat1, mat2) * alpha
    # With a beta of 0 even NaN in the first operand is ignored.
    return product if beta == 0 else product + x * beta


@aten("baddbmm.default", PROMOTED)
def baddbmm(x: Array, batch1: Array, batch2: Array, beta: Operand = 1, alpha: Operand = 1) -> Array:
    return addmm(x, batch1, batch2, beta, alpha)


@aten("addmv", PROMOTED)
def addmv(x: Array, mat: Array, vec: Array, beta: Operand = 1, alpha: Operand = 1) -> Array:
    return addmm(x, mat, vec, beta, alpha)


@aten("einsum", PROMOTED)
def einsum(equation: str, tensors: Sequence[Array], path: Sequence[int] | None = None) -> Array:
    return ops.einsum(equation, *tensors)


@aten("bilinear", PROMOTED)
def bilinear(input1: Array, input2: Array, weight: Array, bias: Array | None = None) -> Array:
    product = ops.einsum("...i,oij,...j->...o", input1, weight, input2)
    return product if bias is None else product + bias


@aten("_trilinear", PROMOTED)
def trilinear(
    i1: Array,
    i2: Array,
    i3: Array,
    expand1: list[int],
    expand2: list[int],
    expand3: list[int],
    sumdim: list[int],
    unroll_dim: int = 1,
) -> Array:
    letters = ascii_lowercase[: i1.ndim + len(expand1)]
    a, b, c, result = (
        "".join(letter for axis, letter in enumerate(letters) if axis not in absent)
        for absent in (expand1, expand2, expand3, sumdim)
    )
    return ops.einsum(f"{a},{b},{c}->{result}", i1, i2, i3)


@aten("tensordot", PROMOTED)
def tensordot(x: Array, other: Array, dims_self: list[int], dims_other: list[int]) -> Array:
    count, kept = len(dims_self), x.ndim - len(dims_self)
    a = ops.move_axes(x, dims_self, range(kept, x.ndim))
    b = ops.move_axes(other, dims_other, range(count))
    rows, columns = a.shape[:kept], b.shape[count:]
    shared = ops.broadcast_shapes(a.shape[kept:], b.shape[:count])
    a, b = ops.broadcast_to(a, rows + shared), ops.broadcast_to(b, shared + columns)
    depth = sizes.product(shared)
    a, b = ops.reshape(a, [*rows, depth]), ops.reshape(b, [depth, sizes.product(columns)])
    return ops.reshape(ops.matmul(a, b), rows + columns)


@aten("cross", WIDENED)
def cross(x: Array, other: Array, dim: int | None = None) -> Array:
    return linalg_cross(x, other, x.shape.index(3) if dim is None else dim)


@aten("linalg_cross", WIDENED)
def linalg_cross(x: Array, other: Array, dim: int = -1) -> Array:
    (a, b, c), (d, e, f) = (ops.split(y, [1, 1, 1], dim) for y in (x, other))
    return ops.concat([b * f - c * e, c * d - a * f, a * e - b * d], dim)


# Normalisation


def _affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _channelwise(x: Array, weight: Array | None, bias: Array | None) -> Array:
    weight, bias = (v if v is None else ops.per_channel(v, x.ndim) for v in (weight, bias))
    return _affine(x, weight, bias)


def _normalise(x: Array, axes: Sequence[int], eps: float) -> Triple:
    """The result, the mean and the reciprocal deviation. The last two are seldom used."""
    variance = ops.variance(x, axes, keepdims=True)
    return ops.layer_norm(x, axes, eps), ops.mean(x, axes, keepdims=True), ops.rsqrt(variance + eps)


@aten("layer_norm native_layer_norm", WIDENED)
def layer_norm(
    x: Array,
    normalized_shape: Sequence[Size],
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Triple:
    y, mean, scale = _normalise(x, range(-len(normalized_shape), 0), eps)
    return _affine(y, weight, bias), mean, scale


@aten("rms_norm", WIDENED)
def rms_norm(
    x: Array,
    normalized_shape: Sequence[Size],
    weight: Array | None = None,
    eps: float | None = None,
) -> Array:
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    return _affine(ops.rms_norm(x, range(-len(normalized_shape), 0), eps), weight, None)


@aten("group_norm", WIDENED)
def group_norm(
    x: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Triple:
    grouped = ops.reshape(x, [x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]])
    y, *statistics = _normalise(grouped, range(2, grouped.ndim), eps)
    mean, scale = (ops.reshape(s, grouped.shape[:2]) for s in statistics)
    return _channelwise(ops.reshape(y, x.shape), weight, bias), mean, scale


@aten("native_group_norm", WIDENED)
def native_group_norm(
    x: Array, weight: Array | None, bias: Array | None, group: int, eps: float, **lengths: Size
) -> Triple:
    return group_norm(x, group, weight, bias, eps)


def _running(old: Array | None, new: Array, momentum: float) -> Array | None:
    """Statistics that were taken for each sample are averaged over the batch."""
    return None if old is None else old * (1 - momentum) + ops.flatten(ops.mean(new, 0)) * momentum


def _channel_norm(
    x: Array,
    axes: Sequence[int] | None,
    weight: Array | None,
    bias: Array | None,
    running: tuple[Array | None, Array | None],
    momentum: float,
    eps: float,
) -> tuple[Array | None, ...]:
    """Normalises by the statistics over ``axes`` or, with None, by the running ones."""
    mean, variance = running
    if axes is None:
        assert mean is not None and variance is not None
        # Both vectors depend only on weights, so they are folded into the layer before.
        scale = _affine(ops.rsqrt(variance + eps), weight, None)
        nothing = ops.full([0], 0, x.dtype)
        shift = _affine(-mean, scale, bias)
        return _channelwise(x, scale, shift), nothing, nothing, mean, variance
    y, centre, scale = _normalise(x, axes, eps)
    unbiased = ops.variance(x, axes, keepdims=True, correction=1)
    updated = _running(mean, centre, momentum), _running(variance, unbiased, momentum)
    return _channelwise(y, weight, bias), ops.flatten(centre), ops.flatten(scale), *updated


_RUNNING = ("running_mean", "running_var")


@aten("_native_batch_norm_legit_no_training _native_batch_norm_legit_functional", WIDENED)
@aten("batch_norm native_batch_norm _native_batch_norm_legit", WIDENED, updates=_RUNNING)
def batch_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    momentum: float,
    eps: float,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    training: bool = False,
    cudnn_enabled: bool = True,
) -> tuple[Array | None, ...]:
    axes = [0, *range(2, x.ndim)] if training else None
    return _channel_norm(x, axes, weight, bias, (running_mean, running_var), momentum, eps)


@aten("instance_norm", WIDENED, updates=_RUNNING)
def instance_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    running_mean: Array | None,
    running_var: Array | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> tuple[Array | None, ...]:
    axes = range(2, x.ndim) if use_input_stats else None
    return _channel_norm(x, axes, weight, bias, (running_mean, running_var), momentum, eps)


@aten("_weight_norm _weight_norm_interface", WIDENED)
def weight_norm(v: Array, g: Array, dim: int = 0) -> tuple[Array, Array]:
    # A dim of -1 asks for one norm over the whole tensor.
    axes = [axis for axis in range(v.ndim) if dim == -1 or axis != dim % v.ndim]
    norm = ops.sqrt(ops.sum(v * v, axes, keepdims=True))
    return v * (g / norm), norm


# Attention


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
