"""Joining, splitting, repeating and padding."""

from __future__ import annotations

from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.numpy import conversion
from nativert.frontends.numpy.conversion import common, read
from nativert.frontends.numpy.functions.table import implements
from nativert.frontends.numpy.functions.views import at_least
from nativert.frontends.numpy.recording import refuse
from nativert.frontends.numpy.symbolic import call
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir import sizes
from nativert.ir.dtypes import BOOL, INT64, DType
from nativert.ir.graph import Array
from nativert.ir.sizes import Shape, Size
from nativert.ops import Axes
from nativert.ops.sets import searchsorted


@implements(np.concatenate)
def _concatenate(arrays: list[Array], axis: int | None = 0, *, dtype: DType | None = None) -> Array:
    if not arrays:
        raise ValueError("need at least one array to concatenate")
    parts = common(*arrays) if dtype is None else [ops.cast(x, dtype) for x in arrays]
    return ops.concat([ops.flatten(x) for x in parts] if axis is None else parts, axis or 0)


@implements(np.stack)
def _stack(arrays: list[Array], axis: int = 0, *, dtype: DType | None = None) -> Array:
    return _concatenate([ops.unsqueeze(x, axis) for x in arrays], axis, dtype=dtype)


def _stack_along(axis: int, rank: int, tup: list[Array], *, dtype: DType | None = None) -> Array:
    parts = [at_least(rank, Tensor.new(x)).read() for x in tup]
    return _concatenate(parts, min(axis, parts[0].ndim - 1), dtype=dtype)


implements(np.vstack)(partial(_stack_along, 0, 2))
implements(np.hstack)(partial(_stack_along, 1, 1))
implements(np.dstack)(partial(_stack_along, 2, 3))


@implements(np.column_stack)
def _column_stack(tup: list[Array]) -> Array:
    return _concatenate([ops.reshape(x, (x.size, 1)) if x.ndim < 2 else x for x in tup], 1)


@implements(np.append)
def _append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return _concatenate([arr, values], axis)


@implements(np.array_split)
def _array_split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if conversion.is_sequence(indices_or_sections):
        edges = [None, *indices_or_sections, None]
    else:
        count = int(indices_or_sections)
        each, extra = divmod(ary.shape[axis], count)
        edges = [0, *accumulate(each + (i < extra) for i in range(count))]
    before = (slice(None),) * ops.one_axis(axis, ary.ndim)
    return [ary[(*before, slice(*ends))] for ends in pairwise(edges)]


@implements(np.split)
def _split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if not conversion.is_sequence(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    return _array_split(ary, indices_or_sections, axis)


@implements(np.hsplit)
def _hsplit(ary: Tensor, indices_or_sections: Any) -> list[Tensor]:
    return _split(ary, indices_or_sections, min(1, ary.ndim - 1))


implements(np.vsplit)(partial(_split, axis=0))
implements(np.dsplit)(partial(_split, axis=2))


@implements(np.unstack)
def _unstack(x: Tensor, *, axis: int = 0) -> tuple[Any, ...]:
    return tuple(call(np.moveaxis, x, axis, 0))


@implements(np.tile)
def _tile(A: Array, reps: Shape) -> Array:
    rank = max(A.ndim, len(reps))
    return ops.tile(
        ops.reshape(A, (1,) * (rank - A.ndim) + A.shape), (1,) * (rank - len(reps)) + reps
    )


@implements(np.repeat)
def _repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    a, axis = (ops.flatten(a), 0) if axis is None else (a, ops.one_axis(axis, a.ndim))
    if not conversion.is_sequence(repeats):
        count = conversion.size(repeats)
        ops.require(count >= 0, "repeats may not be negative")
        return ops.repeat_each(a, count, axis)
    counts = ops.broadcast_to(read(repeats, INT64), [a.shape[axis]])
    ops.check(ops.all(counts >= 0), "repeats may not be negative")
    places = ops.iota(ops.as_sizes(ops.sum(counts))[0])
    return ops.take(a, searchsorted(ops.scan("add", counts, 0), places, right=True), axis)


@implements(np.roll)
def _roll(a: Array, shift: Any, axis: Axes = None) -> Array:
    if axis is None:
        return ops.reshape(_roll(ops.flatten(a), shift, (0,)), a.shape)
    shifts = list(shift) if conversion.is_sequence(shift) else [shift]
    axes = conversion.axes(axis)
    for i in range(max(len(shifts), len(axes))):
        by, along = shifts[i % len(shifts)], axes[i % len(axes)]
        length = a.shape[ops.one_axis(along, a.ndim)]
        if isinstance(by, Tensor):
            a = ops.take(a, (ops.iota(length) - read(by, INT64)) % length, along)
        elif length != 0:
            cut = -conversion.size(by) % length
            parts = [ops.narrow(a, along, cut, length - cut), ops.narrow(a, along, 0, cut)]
            a = ops.with_shape(ops.concat(parts, along), a.shape)
    return a


@implements(np.delete)
def _delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    arr, axis = (ops.flatten(arr), 0) if axis is None else (arr, axis)
    kept = Tensor.new(ops.full([arr.shape[axis]], True, BOOL))
    kept[obj] = False
    return ops.take(arr, ops.flat_nonzero(kept.read()), axis)


def _pairs(value: Any, rank: int) -> list[tuple[Any, Any]]:
    """A number, a pair, or a pair for each axis, as a pair for each axis."""
    rows = list(value) if conversion.is_sequence(value) else [value]
    rows = [list(row) for row in rows] if conversion.is_sequence(rows[0]) else [rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError(f"np.pad needs one pair, or one for each of {rank} axes")
    return [(row[0], row[-1]) for row in rows] * (rank // len(rows))


def _source(mode: str, place: Array, length: Size) -> Array:
    """The element that padding repeats at a place, counted from the array's first."""
    if mode == "edge":
        return ops.clip(place, 0, length - 1)
    if mode == "wrap":
        return place % length
    if mode not in ("reflect", "symmetric"):
        refuse(f"np.pad with the mode {mode!r} cannot be compiled")
    period = sizes.maximum(2 * length - 2, 1) if mode == "reflect" else 2 * length
    place %= period
    return ops.minimum(place, period - (mode == "symmetric") - place)


@implements(np.pad)
def _pad(
    array: Array, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0
) -> Array:
    widths = [conversion.shape(pair) for pair in _pairs(pad_width, array.ndim)]
    for width in (width for pair in widths for width in pair):
        ops.require(width >= 0, "a padding's width cannot be negative")
    if mode == "constant" and not conversion.is_sequence(constant_values):
        return ops.pad(array, [(a, b) for a, b in widths], read(constant_values, array.dtype))
    fills = _pairs(constant_values, array.ndim)
    for axis, (before, after) in enumerate(widths):
        length, later = array.shape[axis], [(0, 0)] * (array.ndim - axis - 1)
        if mode == "constant":
            for pair, fill in zip([(before, 0), (0, after)], fills[axis], strict=True):
                array = ops.pad(array, [pair, *later], read(fill, array.dtype))
        elif (before, after) != (0, 0):
            places = ops.iota(before + length + after) - before
            array = ops.take(array, _source(mode, places, length), axis)
    return array
