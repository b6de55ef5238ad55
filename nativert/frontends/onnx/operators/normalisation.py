"""Normalisation layers. Half-precision inputs are computed in float32."""

from __future__ import annotations

from nativert import ops
from nativert.frontends.onnx.registry import Declined, onnx_op
from nativert.frontends.onnx.tensors import dtype_of
from nativert.ir.dtypes import widened
from nativert.ir.graph import Array
from nativert.ir.tracing import describe
from nativert.ops.pooling import local_response_norm


def _wide(x: Array) -> Array:
    return ops.cast(x, widened(x.dtype))


def _from_axis(axis: int, x: Array) -> range:
    return range(ops.one_axis(axis, x.ndim), x.ndim)


def _channels(vector: Array, x: Array) -> Array:
    return ops.per_channel(ops.cast(vector, widened(x.dtype)), x.ndim)


@onnx_op("LayerNormalization")
def layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    output_count: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, ...]:
    axes, wide = _from_axis(axis, x), _wide(x)
    y = ops.layer_norm(wide, axes, epsilon) * ops.cast(scale, wide.dtype)
    y = ops.cast(y if bias is None else y + ops.cast(bias, wide.dtype), x.dtype)
    if output_count == 1:
        return (y,)
    statistics = ops.mean(wide, axes, True), ops.rsqrt(ops.variance(wide, axes, True) + epsilon)
    return y, *(ops.cast(statistic, dtype_of(stash_type)) for statistic in statistics)


@onnx_op("RMSNormalization")
def rms_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    return ops.cast(ops.rms_norm(x, _from_axis(axis, x), epsilon), scale.dtype) * scale


@onnx_op("BatchNormalization")
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    opset: int,
    output_count: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> tuple[Array, ...]:
    if opset < 14 and output_count > 1:
        raise Declined("its training form before opset 14 is not translated")
    wide, running = _wide(x), []
    if training_mode:
        axes = [axis for axis in range(x.ndim) if axis != 1]
        current = ops.mean(wide, axes), ops.variance(wide, axes)
        for old, new in zip((mean, variance), current, strict=True):
            running.append(old * momentum + ops.cast(new, old.dtype) * (1 - momentum))
        mean, variance = current
    scale, bias, mean, variance = (
        _channels(p, x) if spatial else ops.cast(p, wide.dtype)
        for p in (scale, bias, mean, variance)
    )
    factor = scale / ops.sqrt(variance + epsilon)
    return ops.cast(wide * factor + (bias - mean * factor), x.dtype), *running


@onnx_op("InstanceNormalization")
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    y = ops.layer_norm(_wide(x), _from_axis(2, x), epsilon)
    return ops.cast(y * _channels(scale, x) + _channels(bias, x), x.dtype)


@onnx_op("GroupNormalization")
def group_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    opset: int,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    ops.require(x.ndim >= 2, f"it needs a channel axis; got the shape {describe(x.shape)}")
    members = x.shape[1] // num_groups
    groups = ops.reshape(_wide(x), (x.shape[0], num_groups, members, *x.shape[2:]))
    y = ops.flatten(ops.layer_norm(groups, _from_axis(2, groups), epsilon), 1, 2)
    if opset < 21:  # one scale and bias for each group
        scale, bias = (ops.repeat_each(p, members, 0) for p in (scale, bias))
    return ops.cast(y * _channels(scale, x) + _channels(bias, x), x.dtype)


@onnx_op("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Array, *, axes: tuple[int, ...] = (0, 2, 3), epsilon: float = 1e-9
) -> Array:
    wide, over = _wide(x), axes or None
    deviation = ops.sqrt(ops.variance(wide, over, keepdims=True)) + epsilon
    return ops.cast((wide - ops.mean(wide, over, keepdims=True)) / deviation, x.dtype)


@onnx_op("LpNormalization")
def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    ops.require(p in (1, 2), f"p must be 1 or 2; got {p}")
    wide = _wide(x)
    total = ops.sum(ops.absolute(wide) if p == 1 else wide * wide, axis, keepdims=True)
    norm = total if p == 1 else ops.sqrt(total)
    return ops.cast(ops.where(ops.equal(norm, 0), 0, wide / norm), x.dtype)


@onnx_op("LRN")
def lrn(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    return local_response_norm(x, size, alpha, beta, bias)
