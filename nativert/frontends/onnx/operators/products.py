"""Matrix products and convolution."""

from __future__ import annotations

from typing import Any

from nativert import ops
from nativert.frontends.onnx.registry import onnx_op
from nativert.frontends.onnx.windows import kernel_window
from nativert.ir.dtypes import FLOAT64, DType, is_float, widened
from nativert.ir.graph import Array
from nativert.ir.tracing import describe
from nativert.ops import quantised


def _product(a: Array, b: Array, dtype: DType | None) -> Array:
    exact = quantised.matmul_of_dequantised(a, b)
    return ops.matmul(a, b, dtype) if exact is None else exact


@onnx_op("MatMul")
def matmul(a: Array, b: Array) -> Array:
    return _product(a, b, None)


@onnx_op("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    opset: int,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    message = f"it cannot multiply {describe(a.shape)} by {describe(b.shape)}"
    ops.require(b.ndim == 2 and (a.ndim == 2 or opset >= 29), message)
    a = ops.swap_axes(a, -1, -2) if transA and a.ndim > 1 else a
    y = _product(a, ops.transpose(b) if transB else b, widened(a.dtype))
    if not is_float(y.dtype) and not (alpha.is_integer() and beta.is_integer()):
        y = ops.cast(y, FLOAT64)
    y *= alpha
    if c is not None and beta:
        y += ops.broadcast_to(ops.cast(c, y.dtype) * beta, y.shape)
    return ops.cast(y, a.dtype)


@onnx_op("Einsum")
def einsum(*operands: Array, equation: str) -> Array:
    return ops.einsum(equation, *operands)


@onnx_op("Conv")
def conv(
    x: Array, weight: Array, bias: Array | None = None, *, group: int = 1, **sliding: Any
) -> Array:
    window = kernel_window(x, weight, **sliding)
    if (y := quantised.convolution_of_dequantised(x, weight, window, group)) is not None:
        return y if bias is None else y + ops.per_channel(bias, y.ndim)
    return ops.convolve(
        x,
        weight,
        bias,
        strides=window.strides,
        padding=window.padding,
        dilations=window.dilations,
        groups=group,
    )
