"""Matrix products and convolution."""

from __future__ import annotations

from typing import Any

from nativert import ops
from nativert.frontends.onnx.registry import onnx_op
from nativert.frontends.onnx.windows import window_of
from nativert.ir.dtypes import FLOAT64, is_float, widened
from nativert.ir.graph import Array
from nativert.ir.tracing import describe, specialise


@onnx_op("MatMul")
def matmul(a: Array, b: Array) -> Array:
    return ops.matmul(a, b)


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
    y = ops.matmul(a, ops.transpose(b) if transB else b, widened(a.dtype))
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
    sliding["kernel_shape"] = tuple(map(specialise, weight.shape[2:]))
    window = window_of(x, **sliding)
    return ops.convolve(
        x,
        weight,
        bias,
        strides=window.strides,
        padding=window.padding,
        dilations=window.dilations,
        groups=group,
    )
