"""Picking elements out of arrays, and putting elements in. Negative indices count from the end."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from nativert.ir import primitives, sizes
from nativert.ir.broadcasting import as_array, broadcast_to, same_size
from nativert.ir.dtypes import BOOL, INT64, is_integer
from nativert.ir.effects import measure, require
from nativert.ir.graph import Array, Operand, literal
from nativert.ir.sizes import Size
from nativert.ir.tracing import can_guard, describe, guard
from nativert.ops.pointwise import cast, where
from nativert.ops.shapes import (
    Axes,
    all_axes,
    broadcast_arrays,
    flatten,
    iota,
    move_axes,
    one_axis,
    positions,
    reshape,
    squeeze,
    with_length,
)


def narrow(x: Array, axis: int, start: Size, length: Size, step: int = 1) -> Array:
    """``length`` elements from ``start``. The caller has made sure that they exist."""
    axis = one_axis(axis, x.ndim)
    return primitives.slice_(
        x,
        starts=with_length([0] * x.ndim, axis, start),
        steps=tuple(step if other == axis else 1 for other in range(x.ndim)),
        shape=with_length(x.shape, axis, length),
    )


def _choose(condition: Size, if_true: Size, if_false: Size) -> Size:
    if can_guard(condition):
        return if_true if guard(condition) else if_false
    return sizes.select(condition, if_true, if_false)


def _clamp(value: Size, low: Size, high: Size) -> Size:
    # Where a guard can decide this, the sizes that follow stay simple enough to match each other.
    if can_guard(value, low, high):
        return _choose(value < low, low, _choose(value <= high, value, high))
    return sizes.minimum(sizes.maximum(value, low), high)


def slice_bounds(
    length: Size, start: Size | None, stop: Size | None, step: int
) -> tuple[Size, Size]:
    """The first index and the count that Python's ``start:stop:step`` picks from an axis."""
    require(step != 0, "a slice cannot have a step of 0")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def bound(index: Size | None, default: Size) -> Size:
        if index is None:
            return default
        if isinstance(index, int) and abs(index) >= sizes.LARGEST:
            return high if index > 0 else low
        return _clamp(_choose(index < 0, index + length, index), low, high)

    first, end = bound(start, low if step > 0 else high), bound(stop, high if step > 0 else low)
    span = end - first if step > 0 else first - end
    span = _choose(span < 0, 0, span) if can_guard(span) else sizes.maximum(span, 0)
    return first, sizes.ceil_divide(span, abs(step))


def slice_axis(x: Array, axis: int, start: Size | None, stop: Size | None, step: int = 1) -> Array:
    """Python's ``start:stop:step`` on one axis."""
    return narrow(x, axis, *slice_bounds(x.shape[one_axis(axis, x.ndim)], start, stop, step), step)


def position(shape: Sequence[Size], axis: int, index: Size) -> Size:
    """An index along an axis, checked and counted from the front."""
    length = shape[one_axis(axis, len(shape))]
    message = f"index {sizes.estimate(index)} is out of range for axis {axis} of {describe(shape)}"
    require(index < length, message)
    require(index >= -length, message)
    return _choose(index < 0, index + length, index)


def select(x: Array, axis: int, index: Size) -> Array:
    """One position of an axis, without the axis."""
    return squeeze(narrow(x, axis, position(x.shape, axis, index), 1), axis)


def flip(x: Array, axes: Axes = None) -> Array:
    for axis in all_axes(axes, x.ndim):
        x = narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


def split_bounds(
    shape: Sequence[Size], lengths: Sequence[Size], axis: int
) -> list[tuple[Size, Size]]:
    """The start and the length of each part, which together must fill the axis."""
    message = f"cannot split axis {axis} of {describe(shape)} into {describe(lengths)}"
    same_size(shape[one_axis(axis, len(shape))], sizes.total(lengths), message)
    for length in lengths:
        require(length >= 0, message)
    return list(zip(accumulate(lengths, initial=0), lengths, strict=False))


def split(x: Array, lengths: Sequence[Size], axis: int) -> list[Array]:
    return [narrow(x, axis, *part) for part in split_bounds(x.shape, lengths, axis)]


def update_slice(x: Array, value: Array, starts: Sequence[Size], steps: Sequence[int]) -> Array:
    """``x`` with ``value``, of the same rank, in place of the elements that it covers."""
    for axis, (start, step) in enumerate(zip(starts, steps, strict=True)):
        if step < 0:
            start += (value.shape[axis] - 1) * step
            value, starts = flip(value, axis), with_length(starts, axis, start)
    if all(abs(step) == 1 for step in steps):
        if value.shape == x.shape:
            return value
        place = {"before": tuple(starts), "shape": x.shape}
        covered = primitives.pad(
            broadcast_to(as_array(True), value.shape), as_array(False), **place
        )
        return where(covered, primitives.pad(value, as_array(0, x.dtype), **place), x)
    indices = [positions(value.shape, i) * abs(steps[i]) + starts[i] for i in range(x.ndim)]
    return scatter(x, indices, value)


def _indices(x: Array, indices: Sequence[Array]) -> list[Array]:
    require(0 < len(indices) <= x.ndim, f"{len(indices)} indices do not fit {describe(x.shape)}")
    for index in indices:
        require(is_integer(index.dtype), f"indices must be integers; got {index.dtype}")
    return broadcast_arrays(*indices)


def gather(x: Array, indices: Sequence[Array]) -> Array:
    """NumPy's ``x[i, j, ...]`` for integer arrays, which broadcast together."""
    return primitives.gather(x, *_indices(x, indices))


def take(x: Array, indices: Array, axis: int = 0) -> Array:
    axis = one_axis(axis, x.ndim)
    known, length = literal(indices), x.shape[axis]
    if known is not None and known.size == 1 and is_integer(indices.dtype):
        index = known.item()
        if can_guard(index, length) and guard(index < length) and guard(index >= -length):
            picked = select(x, axis, index)
            return reshape(picked, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    picked = gather(move_axes(x, axis, 0), [indices])
    return move_axes(picked, range(indices.ndim), range(axis, axis + indices.ndim))


def diagonal(x: Array, offset: int = 0, first: int = 0, second: int = 1) -> Array:
    """NumPy's: the two axes are dropped, and their diagonal becomes the last."""
    x = move_axes(x, (first, second), (0, 1))
    row, column = max(-offset, 0), max(offset, 0)
    along = iota(sizes.maximum(sizes.minimum(x.shape[0] - row, x.shape[1] - column), 0))
    return move_axes(gather(x, [along + row, along + column]), 0, -1)


def along_axis(x: Array, indices: Array, axis: int) -> list[Array]:
    """The indices, for `gather` or `scatter`, that keep each element's place on the other axes."""
    axis = one_axis(axis, x.ndim)
    require(indices.ndim == x.ndim, f"indices {describe(indices.shape)} must have {x.ndim} axes")
    return [
        indices if other == axis else positions(indices.shape, other) for other in range(x.ndim)
    ]


def take_along_axis(x: Array, indices: Array, axis: int) -> Array:
    """The result has the shape of ``indices``."""
    return gather(x, along_axis(x, indices, axis))


def scatter(
    x: Array, indices: Sequence[Array], updates: Operand, operation: str | None = None
) -> Array:
    """``x`` after ``x[i, j, ...] = updates``, where the last update of an element wins.

    With ``operation`` (add, multiply, maximum or minimum) each update is combined with the element.
    """
    indices = _indices(x, indices)
    values = broadcast_to(as_array(updates, x.dtype), indices[0].shape + x.shape[len(indices) :])
    return primitives.scatter(x, values, *indices, operation=operation)


def flat_nonzero(x: Array) -> Array:
    """The flat positions of the elements that are not zero. Their count ends a segment."""
    mask = flatten(cast(x, BOOL))
    ones = primitives.reduce(cast(mask, INT64), operation="add", axes=(0,))
    count = measure(reshape(ones, ()), mask.size)
    return primitives.argsort(mask, descending=True, count=count)


def nonzero(x: Array) -> list[Array]:
    """For each axis, the positions of the elements that are not zero."""
    flat, result = flat_nonzero(x), []
    for length in x.shape[:0:-1]:
        result.append(flat % length)
        flat = flat // length
    return [flat, *reversed(result)]
