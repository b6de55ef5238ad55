"""Quantising, dequantising, and products of quantised tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.onnx.registry import Declined, onnx_op
from nativert.frontends.onnx.tensors import dtype_of
from nativert.frontends.onnx.values import scalar
from nativert.frontends.onnx.windows import Ints, kernel_window
from nativert.ir import sizes
from nativert.ir.dtypes import FLOAT32, DType, is_native
from nativert.ir.graph import Array
from nativert.ir.tracing import describe, guard_equal
from nativert.ops import ggml, quantised, small_types
from nativert.ops.quantised import Quantised


def along(parameter: Array | None, x: Array, axis: int, block_size: int = 0) -> Array:
    """A scale or zero point of ``x``, shaped to broadcast to it. None is a zero."""
    if parameter is None:
        return ops.constant(0, x.dtype)
    if sizes.hint(parameter.size) == 1 and guard_equal(parameter.size, 1):
        return scalar(parameter)
    if block_size:
        axis = ops.one_axis(axis, x.ndim)
        return quantised.spread_blocks(parameter, block_size, axis, x.shape[axis])
    if parameter.ndim > 1:
        return parameter
    axis = ops.one_axis(axis, x.ndim)
    message = (
        f"{describe(parameter.shape)} parameters do not fit axis {axis} of {describe(x.shape)}"
    )
    ops.same_size(parameter.size, x.shape[axis], message)
    return ops.reshape(parameter, ops.with_length([1] * x.ndim, axis, parameter.size))


def operand(
    x: Array, scale: Array, zero: Array | None, axis: int = 1, block_size: int = 0
) -> Quantised:
    """A tensor with its parameters."""
    return Quantised(x, along(scale, x, axis, block_size), along(zero, x, axis, block_size))


def requantised(y: Array, scale: Array, zero: Array | None, dtype: DType) -> Array:
    """A result with one scale. ``dtype`` is its type if there is no zero point to say."""
    zero = ops.constant(0, dtype) if zero is None else scalar(zero)
    return quantised.quantise(y, ops.cast(scalar(scale), y.dtype), zero)


@onnx_op("QuantizeLinear", domain="com.microsoft")
@onnx_op("QuantizeLinear")
def quantize_linear(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    if zero is None:
        zero = ops.constant(0, dtype_of(output_dtype) if output_dtype else np.uint8)
    real = dtype_of(precision) if precision else x.dtype if x.dtype == scale.dtype else FLOAT32
    real = FLOAT32 if small_types.is_whole(real) else real
    q = operand(ops.cast(x, real), small_types.widen(scale, real), zero, axis, block_size)
    return quantised.quantise(q.values, q.scale, q.zero, saturate=bool(saturate))


@onnx_op("DequantizeLinear", domain="com.microsoft")
@onnx_op("DequantizeLinear")
def dequantize_linear(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    own = scale.dtype if is_native(scale.dtype) else FLOAT32
    dtype = dtype_of(output_dtype) if output_dtype else own
    return quantised.dequantise(operand(x, scale, zero, axis, block_size), dtype)


@onnx_op("DequantizePacked")
def dequantize_packed(x: Array, *, format: str, shape: Ints, output_dtype: int = 1) -> Array:
    if (layout := ggml.FORMATS.get(format.removeprefix("gguf:"))) is None:
        raise Declined(f"the format {format!r} is not translated")
    blocks = ops.reshape(x, (math.prod(shape) // layout.count, layout.size))
    return ops.cast(ops.reshape(layout.decode(blocks), shape), dtype_of(output_dtype))


@onnx_op("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Array) -> tuple[Array, Array, Array]:
    q = quantised.quantise_dynamically(x)
    return q.values, q.scale, q.zero


@onnx_op("MatMulInteger")
def matmul_integer(
    a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    return quantised.integer_matmul(a, along(a_zero, a, -2), b, along(b_zero, b, -1))


@onnx_op("QLinearMatMul")
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    scale: Array,
    zero: Array,
) -> Array:
    left, right = operand(a, a_scale, a_zero, -2), operand(b, b_scale, b_zero, -1)
    if is_native(a.dtype) and is_native(b.dtype):
        y = quantised.matmul(left, right)
    else:
        y = ops.matmul(quantised.dequantise(left), quantised.dequantise(right))
    return quantised.quantise(y, small_types.widen(along(scale, y, -2)), along(zero, y, -2))


@onnx_op("ConvInteger")
def conv_integer(
    x: Array,
    w: Array,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    *,
    group: int = 1,
    **sliding: Any,
) -> Array:
    window, zero = kernel_window(x, w, **sliding), scalar(along(x_zero, x, 1))
    return quantised.integer_convolve(x, zero, w, along(w_zero, w, 0), window, group)


@onnx_op("QLinearConv", domain="com.microsoft")
@onnx_op("QLinearConv")
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    scale: Array,
    zero: Array,
    bias: Array | None = None,
    *,
    channels_last: int = 0,
    group: int = 1,
    **sliding: Any,
) -> Array:
    channels = -1 if channels_last else 1
    image = Quantised(ops.move_axes(x, channels, 1), scalar(x_scale), scalar(x_zero))
    window = kernel_window(image.values, w, **sliding)
    y = quantised.convolve(image, operand(w, w_scale, w_zero, 0), window, group, bias)
    return ops.move_axes(requantised(y, scale, zero, x.dtype), 1, channels)
