"""Linear quantisation, and products of quantised arrays in integer arithmetic.

Zero points are corrected for after multiplying, with sums of rows and columns that are computed
once where they belong to weights. The fastest instruction multiplies uint8 by int8, so values and
zero points of the other type move by 128.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from nativert import ops
from nativert.ir import primitives, sizes
from nativert.ir.dtypes import FLOAT32, INT32, DType
from nativert.ir.graph import Array, number
from nativert.ir.tracing import can_guard, guard, specialise
from nativert.ops import small_types
from nativert.ops.pooling import Window

_INT8, _UINT8 = np.dtype("int8"), np.dtype("uint8")


@dataclass(frozen=True)
class Quantised:
    """``(values - zero) * scale``. The last two are scalars, or broadcast to the values."""

    values: Array
    scale: Array
    zero: Array

    def varies_along(self, axis: int) -> bool:
        """Whether the scale or the zero point may change along an axis of the values."""
        axis = ops.one_axis(axis, self.values.ndim) - self.values.ndim
        return any(x.ndim >= -axis and x.shape[axis] != 1 for x in (self.scale, self.zero))

    def rearranged(self, function: Callable[[Array], Array]) -> Quantised:
        """Applies a change of axes to the values, and to the parameters that have axes."""

        def parameter(x: Array) -> Array:
            return function(ops.unsqueeze(x, range(self.values.ndim - x.ndim))) if x.ndim else x

        return Quantised(function(self.values), parameter(self.scale), parameter(self.zero))


_SOURCES: WeakKeyDictionary[Array, Quantised] = WeakKeyDictionary()


def _moved(x: Array, dtype: DType) -> Array:
    """An int8 or uint8 array at the same place in the range of ``dtype``, which is one of those."""
    if x.dtype == dtype:
        return x
    if dtype == _INT8:
        return primitives.bitcast(x ^ 128, dtype=dtype)
    # Undoing the line above means that between two layers only one of the forms is stored.
    if x.primitive == "bitcast" and x.operands[0].attributes.get("operation") == "bitwise_xor":
        source, bits = x.operands[0].operands
        if number(bits) == 128:
            return source
    return primitives.bitcast(x, dtype=dtype) ^ 128


def _factor(values: Array, zero: Array, dtype: DType) -> tuple[Array, Array]:
    """The values as ``dtype`` if they are 8-bit integers, and their zero point in int32."""
    if values.dtype not in (_INT8, _UINT8):
        return values, ops.cast(zero, INT32)
    shift = np.iinfo(dtype).min - np.iinfo(values.dtype).min
    return _moved(values, dtype), ops.cast(zero, INT32) + shift


def quantise(x: Array, scale: Array, zero: Array, *, saturate: bool = True) -> Array:
    """The nearest values of the zero point's type. ``saturate`` matters only to floats."""
    if zero.dtype == _INT8:
        return _moved(quantise(x, scale, _moved(zero, _UINT8)), _INT8)
    steps = ops.cast(x / scale, FLOAT32)
    if not small_types.is_whole(zero.dtype):
        shifted = steps if number(zero) == 0 else steps + small_types.widen(zero)
        return small_types.narrow_floats(shifted, zero.dtype, saturate=saturate)
    whole = ops.clip(ops.rint(steps) + small_types.widen(zero), *small_types.limits(zero.dtype))
    return small_types.narrow_integers(whole, zero.dtype)


def quantise_dynamically(x: Array) -> Quantised:
    """Spreads uint8 over the range of ``x``, stretched to include zero."""
    # By rows first, which fuses with the normalisation that usually comes before.
    rows = -1 if x.ndim else None
    low = ops.minimum(ops.min(ops.min(x, rows, keepdims=True)), 0)
    high = ops.maximum(ops.max(ops.max(x, rows, keepdims=True)), 0)
    scale = ops.where(ops.equal(low, high), 1, (high - low) / 255)
    zero = ops.cast(ops.rint(ops.clip(-low / scale, 0, 255)), np.uint8)
    return Quantised(quantise(x, scale, zero), scale, zero)


def dequantise(q: Quantised, dtype: DType = FLOAT32) -> Array:
    """The real numbers. `source_of` can find ``q`` again from them."""
    values, zero = q.values, q.zero
    if values.dtype == _INT8 and values.primitive == "bitcast":
        values, zero = _factor(values, zero, _UINT8)
    values = small_types.widen(values)
    centred = values if number(zero) == 0 else values - small_types.widen(zero)
    result = ops.cast(centred * small_types.widen(q.scale), dtype)
    if q.values.dtype.name in ("int8", "uint8") and dtype == FLOAT32:
        _SOURCES[result] = q
    return result


def source_of(x: Array) -> Quantised | None:
    """The 8-bit array that ``x`` is the dequantised form of, through transposes and reshapes."""
    if x in _SOURCES or x.primitive not in ("transpose", "reshape"):
        return _SOURCES.get(x)
    if (q := source_of(x.operands[0])) is None:
        return None
    if x.primitive == "transpose":
        return q.rearranged(lambda y: ops.transpose(y, x.attributes["order"]))
    is_uniform = q.scale.ndim == q.zero.ndim == 0
    return q.rearranged(lambda y: ops.reshape(y, x.shape)) if is_uniform else None


def integer_matmul(a: Array, a_zero: Array, b: Array, b_zero: Array) -> Array:
    """``(a - a_zero) @ (b - b_zero)`` in int32, with zero points by row and by column at most."""
    if b.ndim == 1:
        return ops.squeeze(integer_matmul(a, a_zero, ops.unsqueeze(b, 1), b_zero), -1)
    if a.ndim == 1:
        return ops.squeeze(integer_matmul(ops.unsqueeze(a, 0), a_zero, b, b_zero), -2)
    (a, a_zero), (b, b_zero) = _factor(a, a_zero, _UINT8), _factor(b, b_zero, _INT8)
    columns = ops.sum(ops.cast(b, INT32), -2, keepdims=True) - b_zero * b.shape[-2]
    rows = ops.sum(ops.cast(a, INT32), -1, keepdims=True)
    return ops.matmul(a, b, INT32) - a_zero * columns - b_zero * rows


def matmul(a: Quantised, b: Quantised, bias: Array | None = None) -> Array:
    """The product in float32. An int32 ``bias`` has the scale of the sums."""
    sums = integer_matmul(a.values, a.zero, b.values, b.zero)
    scale = ops.cast(a.scale, FLOAT32) * ops.cast(b.scale, FLOAT32)
    return ops.cast(sums if bias is None else sums + bias, FLOAT32) * scale


def integer_convolve(
    x: Array, x_zero: Array, weight: Array, weight_zero: Array, window: Window, groups: int
) -> Array:
    """Convolves in int32. ``x`` has one zero point; the weights may have one for each output."""
    x, x_zero = _factor(x, x_zero, _UINT8)
    weight, weight_zero = _factor(weight, weight_zero, _INT8)
    padded = ops.pad(x, window.padding, ops.cast(x_zero, x.dtype))

    def convolve(kernel: Array) -> Array:
        steps, gaps = window.strides, window.dilations
        return ops.convolve(
            padded, kernel, strides=steps, dilations=gaps, groups=groups, dtype=INT32
        )

    outputs, *taps = map(specialise, weight.shape)
    zeros = ops.per_channel(weight_zero, x.ndim)
    totals = ops.per_channel(ops.sum(ops.cast(weight, INT32), range(1, x.ndim)), x.ndim)
    sums = convolve(weight) - x_zero * (totals - zeros * math.prod(taps))
    if number(zeros) == 0:
        return sums
    covered = convolve(ops.full((groups, *taps), 1, np.int8))
    return sums - zeros * ops.repeat_each(covered, outputs // groups, 1)


def convolve(
    x: Quantised, weight: Quantised, window: Window, groups: int, bias: Array | None = None
) -> Array:
    """The convolution in float32. An int32 ``bias`` has the scale of the sums."""
    sums = integer_convolve(x.values, x.zero, weight.values, weight.zero, window, groups)
    sums = sums if bias is None else sums + ops.per_channel(bias, sums.ndim)
    return ops.cast(sums, FLOAT32) * ops.per_channel(x.scale * weight.scale, sums.ndim)


def matmul_of_dequantised(a: Array, b: Array) -> Array | None:
    """``a @ b`` by integer kernels, if both are dequantised in a way that allows it."""
    left, right = source_of(a), source_of(b)
    if left is None or right is None or min(a.ndim, b.ndim) < 2 or not _sums_fit(a.shape[-1]):
        return None
    return None if left.varies_along(-1) or right.varies_along(-2) else matmul(left, right)


def convolution_of_dequantised(
    x: Array, weight: Array, window: Window, groups: int
) -> Array | None:
    """The convolution by integer kernels, if both are dequantised in a way that allows it."""
    image, kernel = source_of(x), source_of(weight)
    if image is None or kernel is None or image.scale.ndim or image.zero.ndim:
        return None
    if any(map(kernel.varies_along, range(1, weight.ndim))):
        return None
    fits = _sums_fit(sizes.product(weight.shape[1:]))
    return convolve(image, kernel, window, groups) if fits else None


def _sums_fit(depth: sizes.Size) -> bool:
    """Whether int32 holds any sum of this many products. The floats it replaces cannot overflow."""
    fits = depth * 255 * 255 < 2**31
    return can_guard(fits) and guard(fits)


def spread_blocks(x: Array, block_size: int, axis: int, length: sizes.Size) -> Array:
    """Repeats each block's parameter for its elements. The last block may be short."""
    message = f"blocks of {block_size} do not fit axis {axis} of the scales or zero points"
    ops.same_size(x.shape[axis], sizes.ceil_divide(length, block_size), message)
    return ops.narrow(ops.repeat_each(x, block_size, axis), axis, 0, length)
