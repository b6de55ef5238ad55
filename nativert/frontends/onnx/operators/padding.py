"""Padding and cropping."""

from __future__ import annotations

from nativert import ops
from nativert.frontends.onnx import sizing
from nativert.frontends.onnx.registry import onnx_op
from nativert.frontends.onnx.values import integers, scalar
from nativert.frontends.onnx.windows import Ints, paired
from nativert.ir.dtypes import INT64
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ops import padding


@onnx_op("Pad", since=11)
def pad(
    x: Array,
    pads: Array,
    value: Array | None = None,
    axes: Array | None = None,
    *,
    mode: str = "constant",
) -> Array:
    chosen = ops.all_axes(None if axes is None else integers(axes), x.ndim)
    amounts = sizing.elements(pads)
    message = f"{len(chosen)} axes need {2 * len(chosen)} pads; got {len(amounts)}"
    ops.require(len(amounts) == 2 * len(chosen), message)
    fill = 0 if value is None or value.size == 0 else scalar(value)
    widths: list[tuple[Size, Size]] = [(0, 0)] * x.ndim
    for axis, (low, high) in zip(chosen, paired(amounts), strict=True):
        if isinstance(low, Array) or isinstance(high, Array):
            x = padding.pad_by_data(x, axis, ops.as_array(low), ops.as_array(high), mode, fill)
        else:
            widths[axis] = low, high
    return ops.pad(x, widths, fill) if mode == "constant" else padding.extend(x, widths, mode)


@onnx_op("Pad", since=2)
def pad_by_attributes(x: Array, *, pads: Ints, mode: str = "constant", value: float = 0) -> Array:
    return pad(x, ops.constant(pads, INT64), ops.constant(value, x.dtype), mode=mode)


@onnx_op("CenterCropPad")
def center_crop_pad(x: Array, shape: Array, *, axes: Ints | None = None) -> Array:
    chosen, lengths = ops.all_axes(axes, x.ndim), ops.as_sizes(shape)
    ops.require(len(chosen) == len(lengths), f"the shape needs {len(chosen)} lengths")
    wanted = dict(zip(chosen, lengths, strict=True))
    return padding.crop_or_pad(x, [wanted.get(axis, n) for axis, n in enumerate(x.shape)])
