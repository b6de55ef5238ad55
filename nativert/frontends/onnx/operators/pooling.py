"""Pooling, and the operators that undo a sliding window."""

from __future__ import annotations

from typing import Any

from nativert import ops
from nativert.frontends.onnx.registry import onnx_op
from nativert.frontends.onnx.values import integers
from nativert.frontends.onnx.windows import Ints, padding_rule, paired, window_of
from nativert.ir import sizes
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ir.tracing import describe, specialise
from nativert.ops import pooling, transposed
from nativert.ops.pooling import Window


@onnx_op("MaxPool")
def max_pool(
    x: Array, *, output_count: int, storage_order: int = 0, **sliding: Any
) -> Array | tuple[Array, Array]:
    window = window_of(x, **sliding)
    if output_count == 1:
        return pooling.max_pool(x, window)
    places, space = pooling.max_pool_indices(x, window), x.shape[2:]
    if storage_order:
        steps = zip(
            sizes.strides_of(space), space, sizes.strides_of(space[::-1])[::-1], strict=True
        )
        terms = [places // row % length * column for row, length, column in steps]
        places = sum(terms[1:], terms[0])
    planes = ops.reshape(ops.iota(x.shape[0] * x.shape[1]), (*x.shape[:2], *[1] * len(space)))
    return pooling.max_pool(x, window), planes * sizes.product(space) + places


@onnx_op("AveragePool")
def average_pool(x: Array, *, count_include_pad: int = 0, **sliding: Any) -> Array:
    return pooling.average_pool(x, window_of(x, **sliding), count_padding=bool(count_include_pad))


@onnx_op("LpPool")
def lp_pool(x: Array, *, p: float = 2, **sliding: Any) -> Array:
    return pooling.lp_pool(x, window_of(x, **sliding), p)


@onnx_op("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return ops.mean(x, range(2, x.ndim), keepdims=True)


@onnx_op("GlobalMaxPool")
def global_max_pool(x: Array) -> Array:
    return ops.max(x, range(2, x.ndim), keepdims=True)


@onnx_op("GlobalLpPool")
def global_lp_pool(x: Array, *, p: float = 2) -> Array:
    return pooling.norm(x, p, lambda powers: ops.sum(powers, range(2, x.ndim), keepdims=True))


@onnx_op("MaxUnpool")
def max_unpool(x: Array, indices: Array, shape: Array | None = None, **sliding: Any) -> Array:
    window = window_of(x, **sliding)
    lengths = [*x.shape[:2], *transposed.spread_lengths(x, window)]
    return pooling.max_unpool(x, indices, lengths if shape is None else ops.as_sizes(shape))


@onnx_op("ConvTranspose")
def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    taps = tuple(map(specialise, weight.shape[2:]))
    message = f"weights of {describe(weight.shape)} do not fit {describe(x.shape)}"
    ops.require(kernel_shape in ((), taps) and x.ndim == weight.ndim, message)
    window, extras = Window(taps, strides, (), dilations), output_padding or (0,) * len(taps)
    padding: list[tuple[Size, Size]] = paired(pads) if padding_rule(auto_pad) == "NOTSET" else []
    if output_shape or auto_pad.startswith("SAME"):
        padding = []
        for axis, full in enumerate(transposed.spread_lengths(x, window), -len(taps)):
            wanted = output_shape[axis] if output_shape else x.shape[axis] * window.strides[axis]
            excess = full + extras[axis] - wanted
            cut = sizes.maximum(excess, 0)
            low = cut // 2 if auto_pad == "SAME_UPPER" else cut - cut // 2
            padding.append((low, excess - low))
    return transposed.convolve_transposed(
        x,
        weight,
        bias,
        strides=strides,
        padding=padding,
        output_padding=extras,
        dilations=dilations,
        groups=group,
    )


@onnx_op("Col2Im")
def col2im(
    x: Array,
    image: Array,
    block: Array,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    window = Window(integers(block), strides, paired(pads), dilations)
    return transposed.fold_columns(x, ops.as_sizes(image), window)
