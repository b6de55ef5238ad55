"""The fused normalisations, activations and products that onnxruntime's optimisers write."""

from __future__ import annotations

from typing import Any

from nativert import ops
from nativert.frontends.onnx import activations as named
from nativert.frontends.onnx.operators import activations, products
from nativert.frontends.onnx.registry import onnx_op
from nativert.ir.dtypes import FLOAT32, INT32, widened
from nativert.ir.graph import Array

_DOMAIN = "com.microsoft"


def _plus(x: Array, *others: Array | None) -> Array:
    return sum((other for other in others if other is not None), x)


def _normalised(
    x: Array,
    gamma: Array,
    beta: Array | None,
    epsilon: float,
    *,
    centred: bool = True,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """The result, the mean that was taken off, and the reciprocal of the deviation."""
    wide, axes = ops.cast(x, widened(x.dtype)), range(ops.one_axis(axis, x.ndim), x.ndim)
    mean = ops.mean(wide, axes, keepdims=True)
    wide = wide - mean if centred else wide
    y = ops.cast(ops.rms_norm(wide, axes, epsilon), gamma.dtype) * gamma
    spread = ops.rsqrt(ops.mean(wide * wide, axes, keepdims=True) + epsilon)
    mean = mean if centred else ops.full(mean.shape, 0, FLOAT32)
    return _plus(y, beta), ops.cast(mean, FLOAT32), ops.cast(spread, FLOAT32)


@onnx_op("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Array, gamma: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Array, ...]:
    return _normalised(x, gamma, None, epsilon, centred=False, axis=axis)[::2]


@onnx_op("SkipLayerNormalization", domain=_DOMAIN)
def skip_layer_normalization(
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Array, ...]:
    total = _plus(x, bias, skip)
    return *_normalised(total, gamma, beta, epsilon), total


@onnx_op("SkipSimplifiedLayerNormalization", domain=_DOMAIN)
def skip_simplified_layer_normalization(
    x: Array, skip: Array, gamma: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    total = _plus(x, bias, skip)
    return *_normalised(total, gamma, None, epsilon, centred=False), total


@onnx_op("EmbedLayerNormalization", domain=_DOMAIN)
def embed_layer_normalization(
    words: Array,
    segments: Array | None,
    word_table: Array,
    position_table: Array,
    segment_table: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None = None,
    positions: Array | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Array, Array, Array]:
    positions = ops.iota(words.shape[1]) if positions is None else positions
    total = ops.take(word_table, words) + ops.take(position_table, positions)
    if segments is not None and segment_table is not None:
        total = total + ops.take(segment_table, segments)
    is_word = ops.full(words.shape, False, bool) if mask is None else ops.equal(mask, 1)
    return _normalised(total, gamma, beta, epsilon)[0], ops.sum(ops.cast(is_word, INT32), 1), total


@onnx_op("Gelu", "BiasGelu", "FastGelu", domain=_DOMAIN)
def gelu(x: Array, bias: Array | None = None, *, op_type: str) -> Array:
    return activations.gelu(_plus(x, bias), approximate="tanh" if op_type == "FastGelu" else "none")


@onnx_op("QuickGelu", domain=_DOMAIN)
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    wide = ops.cast(x, widened(x.dtype))
    return ops.cast(wide * ops.sigmoid(wide * alpha), x.dtype)


@onnx_op("FusedMatMul", "TransposeMatMul", domain=_DOMAIN)
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def arranged(x: Array, batch_is_inside: int, is_transposed: int) -> Array:
        x = ops.move_axes(x, 0, -2) if batch_is_inside else x
        return ops.swap_axes(x, -1, -2) if is_transposed and x.ndim > 1 else x

    return (
        products.matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB)) * alpha
    )


@onnx_op("FusedGemm", domain=_DOMAIN)
def fused_gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **options: Any,
) -> Array:
    second = activation_gamma if activation_beta is None else activation_beta
    function = named.activation(activation, activation_alpha, second)
    return function(products.gemm(a, b, c, opset=13, **options))


@onnx_op("FusedConv", domain=_DOMAIN)
def fused_conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    **options: Any,
) -> Array:
    y = _plus(products.conv(x, weight, bias, **options), residual)
    return named.activation(activation, *activation_params)(y) if activation else y
