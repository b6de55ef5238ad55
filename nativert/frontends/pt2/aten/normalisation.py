"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nativert import ops
from nativert.frontends.pt2.aten.registry import WIDENED, aten
from nativert.ir.graph import Array
from nativert.ir.sizes import Size

Triple = tuple[Array, Array, Array]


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
