"""The operators that onnxruntime's quantisers write."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nativert import ops
from nativert.frontends.onnx.operators import activations, microsoft_layers, pooling, recurrent
from nativert.frontends.onnx.operators.quantisation import operand, requantised
from nativert.frontends.onnx.registry import Declined, onnx_op
from nativert.ir.graph import Array
from nativert.ir.tracing import specialise
from nativert.ops import quantised, small_types
from nativert.ops.quantised import Quantised

_DOMAIN = "com.microsoft"


def _real(x: Array, scale: Array, zero: Array | None) -> Array:
    return quantised.dequantise(operand(x, scale, zero))


def _product(a: Quantised, b: Quantised, bias: Array | None) -> Array:
    y = ops.cast(quantised.matmul(a, b), b.scale.dtype)
    return y if bias is None else y + bias


@onnx_op("MatMulIntegerToFloat", domain=_DOMAIN)
def matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Array:
    # The optimiser cannot tell the two scales apart, so one for each column may come first.
    if a_scale.ndim == 1 and b_scale.size == 1:
        a_scale, b_scale = b_scale, a_scale
    return _product(operand(a, a_scale, a_zero, -2), operand(b, b_scale, b_zero, -1), bias)


@onnx_op("DynamicQuantizeMatMul", domain=_DOMAIN)
def dynamic_quantize_matmul(
    a: Array, b: Array, scale: Array, zero: Array | None = None, bias: Array | None = None
) -> Array:
    return _product(quantised.quantise_dynamically(a), operand(b, scale, zero, -1), bias)


@onnx_op("QGemm", domain=_DOMAIN)
def quantised_gemm(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    bias: Array | None = None,
    scale: Array | None = None,
    zero: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    left = operand(ops.swap_axes(a, 0, transA), a_scale, a_zero, 0)
    y = quantised.matmul(left, operand(ops.swap_axes(b, 0, transB), b_scale, b_zero), bias) * alpha
    return y if scale is None else requantised(y, scale, zero, a.dtype)


@onnx_op("MatMulNBits", domain=_DOMAIN)
def matmul_n_bits(
    a: Array,
    b: Array,
    scales: Array,
    zeros: Array | None = None,
    groups: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Array:
    if weight_prepacked:
        raise Declined("its weights are packed for a GPU")
    scales = ops.reshape(scales, (N, -1))
    if zeros is None:
        zeros = ops.full(scales.shape, 2 ** (bits - 1), b.dtype)
    elif zeros.dtype == b.dtype:
        zeros = small_types.unpack_bits(ops.reshape(zeros, (N, -1)), bits)
    zeros = ops.slice_axis(ops.reshape(zeros, (N, -1)), 1, 0, scales.shape[1])
    values = ops.slice_axis(small_types.unpack_bits(ops.reshape(b, (N, -1)), bits), 1, 0, K)
    if groups is None:
        weight = operand(values, scales, zeros, 1, block_size)
    else:
        weight = Quantised(
            values, *(ops.take(x, ops.slice_axis(groups, 0, 0, K), 1) for x in (scales, zeros))
        )
    return ops.linear(a, quantised.dequantise(weight, a.dtype), bias)


@onnx_op("GatherBlockQuantized", domain=_DOMAIN)
def gather_block_quantized(
    table: Array,
    indices: Array,
    scales: Array,
    zeros: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    axis = ops.one_axis(gather_axis, table.ndim)
    if table.dtype.name == "uint8":
        table = small_types.unpack_bits(table, bits)
        if zeros is None:
            zeros = ops.constant(2 ** (bits - 1), table.dtype)
        else:
            zeros = ops.slice_axis(small_types.unpack_bits(zeros, bits), -1, 0, scales.shape[-1])
    q = operand(
        table, scales, zeros, quantize_axis, block_size or specialise(table.shape[quantize_axis])
    )
    length = table.shape[axis]
    exists = (indices >= -length) & (indices < length)
    rows = ops.where(exists, indices, 0)
    # Only the rows that are picked are dequantised.
    picked = q.rearranged(lambda x: ops.take(ops.broadcast_to(x, table.shape), rows, axis))
    exists = ops.reshape(exists, (*indices.shape, *[1] * (table.ndim - axis - 1)))
    return ops.where(exists, quantised.dequantise(picked, scales.dtype), 0)


@onnx_op("QEmbedLayerNormalization", domain=_DOMAIN)
def quantised_embed_layer_normalization(
    words: Array, segments: Array | None, *inputs: Any, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    ops.require(len(inputs) == 16, f"it needs 18 inputs; got {len(inputs) + 2}")
    parts = zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)
    tables: list[Any] = [None if part[0] is None else _real(*part) for part in parts]
    arguments = [*tables, inputs[5]]
    return microsoft_layers.embed_layer_normalization(words, segments, *arguments, epsilon=epsilon)


@onnx_op("DynamicQuantizeLSTM", domain=_DOMAIN)
def dynamic_quantize_lstm(
    x: Array, w: Array, r: Array, *inputs: Any, **options: Any
) -> tuple[Array, ...]:
    """The weights are dequantised once; the activations keep their full precision."""
    ops.require(len(inputs) == 9, f"it needs 12 inputs; got {len(inputs) + 3}")

    def weight(values: Array, *parameters: Array) -> Array:
        scale, zero = (ops.reshape(p, (values.shape[0], -1, 1)) for p in parameters)
        return quantised.dequantise(Quantised(ops.swap_axes(values, 1, 2), scale, zero))

    return recurrent.lstm(
        x, weight(w, *inputs[5:7]), weight(r, *inputs[7:]), *inputs[:5], **options
    )


@onnx_op("QLinearAdd", "QLinearMul", domain=_DOMAIN)
def qlinear_binary(
    a: Array,
    a_scale: Array,
    a_zero: Array | None,
    b: Array,
    b_scale: Array,
    b_zero: Array | None,
    scale: Array,
    zero: Array | None = None,
    *,
    op_type: str,
) -> Array:
    left, right = _real(a, a_scale, a_zero), _real(b, b_scale, b_zero)
    return requantised(
        left + right if op_type == "QLinearAdd" else left * right, scale, zero, a.dtype
    )


def _softmax(x: Array, *, opset: int, axis: int = -1) -> Array:
    return ops.softmax(x, axis if opset >= 13 else range(ops.one_axis(axis, x.ndim), x.ndim))


_UNARY: dict[str, Callable[..., Array]] = {
    "QLinearAveragePool": pooling.average_pool,
    "QLinearGlobalAveragePool": pooling.global_average_pool,
    "QLinearLeakyRelu": activations.leaky_relu,
    "QLinearSigmoid": activations.sigmoid,
    "QLinearSoftmax": _softmax,
}


@onnx_op(*_UNARY, domain=_DOMAIN)
def qlinear_unary(
    x: Array,
    x_scale: Array,
    x_zero: Array | None,
    scale: Array,
    zero: Array | None = None,
    *,
    op_type: str,
    channels_last: int = 0,
    **options: Any,
) -> Array:
    real = _real(ops.move_axes(x, -1, 1) if channels_last else x, x_scale, x_zero)
    y = requantised(_UNARY[op_type](real, **options), scale, zero, x.dtype)
    return ops.move_axes(y, 1, -1) if channels_last else y


@onnx_op("QLinearConcat", domain=_DOMAIN)
def qlinear_concat(scale: Array, zero: Array, *inputs: Array, axis: int) -> Array:
    ops.require(len(inputs) % 3 == 0, "each tensor needs a scale and a zero point")
    parts = map(_real, inputs[::3], inputs[1::3], inputs[2::3])
    return ops.concat([requantised(part, scale, zero, zero.dtype) for part in parts], axis)


@onnx_op("QLinearWhere", domain=_DOMAIN)
def qlinear_where(condition: Array, *inputs: Array) -> Array:
    ops.require(len(inputs) == 8, f"it needs 9 inputs; got {len(inputs) + 1}")
    chosen = ops.where(condition, _real(*inputs[:3]), _real(*inputs[3:6]))
    return requantised(chosen, inputs[6], inputs[7], inputs[0].dtype)
