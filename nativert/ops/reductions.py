"""Reducing, scanning and sorting along axes. NaN propagates, and sorts as the greatest value."""

from __future__ import annotations

from nativert.ir import primitives, sizes
from nativert.ir.dtypes import BOOL, INT32, INT64, is_float, widened
from nativert.ir.effects import require
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ir.tracing import describe
from nativert.ops.indexing import take_along_axis
from nativert.ops.pointwise import cast, equal, exp, is_finite, is_nan, log, where
from nativert.ops.shapes import Axes, all_axes, move_axes, one_axis, positions, squeeze


def reduce(operation: str, x: Array, axes: Axes = None, keepdims: bool = False) -> Array:
    """By add, multiply, maximum or minimum. No elements give the operation's identity."""
    chosen = all_axes(axes, x.ndim)
    result = primitives.reduce(cast(x, widened(x.dtype)), operation=operation, axes=chosen)
    return cast(result if keepdims else squeeze(result, chosen), x.dtype)


def sum(x: Array, axes: Axes = None, keepdims: bool = False) -> Array:
    return reduce("add", x, axes, keepdims)


def prod(x: Array, axes: Axes = None, keepdims: bool = False) -> Array:
    return reduce("multiply", x, axes, keepdims)


def max(x: Array, axes: Axes = None, keepdims: bool = False) -> Array:
    return reduce("maximum", x, axes, keepdims)


def min(x: Array, axes: Axes = None, keepdims: bool = False) -> Array:
    return reduce("minimum", x, axes, keepdims)


def any(x: Array, axes: Axes = None, keepdims: bool = False) -> Array:
    return max(cast(x, BOOL), axes, keepdims)


def all(x: Array, axes: Axes = None, keepdims: bool = False) -> Array:
    return min(cast(x, BOOL), axes, keepdims)


def count(x: Array, axes: Axes) -> Size:
    """How many elements a reduction over these axes combines."""
    return sizes.product(x.shape[axis] for axis in all_axes(axes, x.ndim))


def mean(x: Array, axes: Axes = None, keepdims: bool = False) -> Array:
    """For floats."""
    return cast(sum(cast(x, widened(x.dtype)), axes, keepdims) / count(x, axes), x.dtype)


def variance(x: Array, axes: Axes = None, keepdims: bool = False, correction: int = 0) -> Array:
    wide = cast(x, widened(x.dtype))
    centred = wide - mean(wide, axes, keepdims=True)
    freedom = sizes.maximum(count(x, axes) - correction, 0)
    return cast(sum(centred * centred, axes, keepdims) / freedom, x.dtype)


def log_sum_exp(x: Array, axes: Axes = None, keepdims: bool = False) -> Array:
    peak = max(x, axes, keepdims=True)
    peak = where(is_finite(peak), peak, 0)
    result = log(sum(exp(x - peak), axes, keepdims=True)) + peak
    return result if keepdims else squeeze(result, all_axes(axes, x.ndim))


def arg_extreme(
    operation: str, x: Array, axis: int, keepdims: bool = False, *, last: bool = False
) -> Array:
    """Where the maximum or minimum is: its first place, or its last. A NaN counts as it."""
    axis = one_axis(axis, x.ndim)
    length = x.shape[axis]
    require(length >= 1, f"axis {axis} of {describe(x.shape)} is empty, so it has no {operation}")
    found = equal(x, reduce(operation, x, axis, keepdims=True))
    found = found | is_nan(x) if is_float(x.dtype) else found
    places = cast(positions(x.shape, axis), INT32 if sizes.known(length < 2**31) else INT64)
    candidates = where(found, places, 0 if last else length)
    return cast((max if last else min)(candidates, axis, keepdims), INT64)


def argmax(x: Array, axis: int, keepdims: bool = False) -> Array:
    return arg_extreme("maximum", x, axis, keepdims)


def argmin(x: Array, axis: int, keepdims: bool = False) -> Array:
    return arg_extreme("minimum", x, axis, keepdims)


def scan(operation: str, x: Array, axis: int) -> Array:
    """The running add, multiply, maximum or minimum, each element included in its own."""
    wide = cast(x, widened(x.dtype))
    return cast(primitives.scan(wide, operation=operation, axis=one_axis(axis, x.ndim)), x.dtype)


def argsort(
    x: Array, axis: int = -1, *, descending: bool = False, first: Size | None = None
) -> Array:
    """The positions of a stable sort, or only its ``first`` ones."""
    rows = move_axes(cast(x, widened(x.dtype)), axis, -1)
    kept = rows.shape[-1] if first is None else first
    message = f"cannot take {describe([kept])} elements from axis {axis} of {describe(x.shape)}"
    require(kept >= 0, message)
    require(kept <= rows.shape[-1], message)
    return move_axes(primitives.argsort(rows, descending=descending, count=kept), -1, axis)


def sort(x: Array, axis: int = -1, *, descending: bool = False) -> Array:
    """-0 is less than 0. Take the elements at `argsort` to keep those two in their order."""
    rows = move_axes(x, axis, -1)
    return move_axes(primitives.sort(rows, descending=descending, count=rows.shape[-1]), -1, axis)


def top_k(x: Array, k: Size, axis: int = -1, *, largest: bool = True) -> tuple[Array, Array]:
    """The values and their positions, best first. Of equal values the earlier comes first."""
    order = argsort(x, axis, descending=largest, first=k)
    return take_along_axis(x, order, axis), order
