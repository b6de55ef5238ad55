"""Joining, splitting, repeating and padding."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.numpy import conversion
from nativert.frontends.numpy.conversion import common, read
from nativert.frontends.numpy.functions.table import implements
from nativert.frontends.numpy.functions.views import at_least
from nativert.frontends.numpy.layouts import UNKNOWN
from nativert.frontends.numpy.recording import refuse
from nativert.frontends.numpy.symbolic import call
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir import sizes
from nativert.ir.dtypes import BOOL, INT64, DType
from nativert.ir.graph import Array
from nativert.ir.sizes import Shape
from nativert.ops import Axes, padding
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


@implements(np.block)
def _block(arrays: Any) -> Array:
    def joined(item: Any) -> tuple[Array, int]:
        """The array, and how deeply the lists that made it are nested."""
        if not isinstance(item, Sequence):
            return read(item), 0
        parts, depths = zip(*map(joined, item), strict=True)
        depth = depths[0] + 1
        rank = max(depth, *(x.ndim for x in parts))
        return _concatenate([ops.unsqueeze(x, range(rank - x.ndim)) for x in parts], -depth), depth

    return joined(arrays)[0]


@implements(np.insert)
def _insert(arr: Array, obj: Any, values: Any, axis: int | None = None) -> Array:
    if conversion.is_sequence(obj) or isinstance(obj, slice):
        refuse("np.insert can be compiled only for a single position")
    arr, axis = (ops.flatten(arr), 0) if axis is None else (arr, ops.one_axis(axis, arr.ndim))
    at, new = conversion.size(obj), read(values, arr.dtype)
    for limit in at <= arr.shape[axis], at >= -arr.shape[axis]:
        ops.require(limit, "the position is out of bounds")
    new = ops.move_axes(ops.unsqueeze(new, range(arr.ndim - new.ndim)), 0, axis)
    new = ops.broadcast_to(new, ops.with_length(arr.shape, axis, new.shape[axis]))
    before, after = ops.slice_axis(arr, axis, None, at), ops.slice_axis(arr, axis, at, None)
    return ops.concat([before, new, after], axis)


@implements(np.resize)
def _resize(a: Array, new_shape: Shape) -> Array:
    if a.size == 0:
        return ops.full(new_shape, 0, a.dtype)
    places = ops.iota(sizes.product(new_shape)) % a.size
    return ops.reshape(ops.gather(ops.flatten(a), [places]), new_shape)


@implements(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: int, arr: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The function is traced once for each slice."""
    rows, axis = call(np.moveaxis, arr, axis, -1), ops.one_axis(axis, arr.ndim)
    outer = tuple(map(int, rows.shape[:-1]))
    results = [func1d(rows[index], *args, **kwargs) for index in np.ndindex(outer)]
    first = read(results[0])
    stacked = ops.reshape(ops.stack([read(x, first.dtype) for x in results]), outer + first.shape)
    inner = range(len(outer), stacked.ndim)
    return Tensor.new(ops.move_axes(stacked, inner, range(axis, axis + first.ndim)), UNKNOWN)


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


@implements(np.pad)
def _pad(
    array: Array, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0
) -> Array:
    widths = [conversion.shape(pair) for pair in _pairs(pad_width, array.ndim)]
    for width in (width for pair in widths for width in pair):
        ops.require(width >= 0, "a padding's width cannot be negative")
    if mode == "constant" and not conversion.is_sequence(constant_values):
        return ops.pad(array, [(a, b) for a, b in widths], read(constant_values, array.dtype))
    if mode in padding.MODES:
        return padding.extend(array, [(a, b) for a, b in widths], mode)
    if mode != "constant":
        refuse(f"np.pad with the mode {mode!r} cannot be compiled")
    fills = _pairs(constant_values, array.ndim)
    for axis, (before, after) in enumerate(widths):
        later = [(0, 0)] * (array.ndim - axis - 1)
        for pair, fill in zip([(before, 0), (0, after)], fills[axis], strict=True):
            array = ops.pad(array, [pair, *later], read(fill, array.dtype))
    return array
