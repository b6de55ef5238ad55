"""Making arrays, and changing their shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from nativert.ir import primitives, sizes
from nativert.ir.broadcasting import as_array, broadcast_shapes, broadcast_to, same_size, with_shape
from nativert.ir.dtypes import INT64
from nativert.ir.effects import require
from nativert.ir.graph import Array, Operand, Weight
from nativert.ir.sizes import Size
from nativert.ir.tracing import can_guard, describe, guard, located
from nativert_executor.errors import ModelError

Axes: TypeAlias = int | Sequence[int] | None


def one_axis(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    require(-rank <= axis < rank, f"axis {axis} is out of range for {rank} axes")
    return int(axis) % rank


def all_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    """Axes counted from the front; None is all of them."""
    chosen = range(rank) if axes is None else [axes] if isinstance(axes, int) else axes
    result = tuple(one_axis(axis, rank) for axis in chosen)
    require(len(set(result)) == len(result), f"the axes {list(chosen)} repeat")
    return result


def with_length(shape: Sequence[Size], axis: int, length: Size) -> tuple[Size, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


def weight(source: Weight) -> Array:
    return primitives.weight(source=source)


def full(shape: Sequence[Size], value: Operand, dtype: DTypeLike) -> Array:
    for length in shape:
        require(length >= 0, f"the shape {describe(shape)} has a negative length")
    dtype = np.dtype(dtype)
    return broadcast_to(primitives.cast(as_array(value, dtype), dtype=dtype), shape)


def iota(length: Size) -> Array:
    """The int64 values from 0 up to ``length``."""
    return primitives.iota(shape=(length,))


def positions(shape: Sequence[Size], axis: int) -> Array:
    """Each element's position along ``axis``, 1 long on the other axes."""
    return reshape(iota(shape[axis]), with_length([1] * len(shape), axis % len(shape), shape[axis]))


def diagonal_numbers(shape: Sequence[Size]) -> Array:
    """How far each element of the last two axes lies to the right of their diagonal."""
    require(len(shape) >= 2, f"it needs a matrix; got the shape {describe(shape)}")
    return positions(shape[-2:], 1) - positions(shape[-2:], 0)


def arange(start: Size, stop: Size, step: int = 1, dtype: DTypeLike = INT64) -> Array:
    span = (stop - start) * (1 if step > 0 else -1)
    values = iota(sizes.maximum(sizes.ceil_divide(span, abs(step)), 0)) * step + start
    return primitives.cast(values, dtype=np.dtype(dtype))


def reshape(x: Array, shape: Sequence[Size]) -> Array:
    """One length may be -1."""
    lengths = list(shape)
    message = f"cannot reshape {describe(x.shape)} to {describe(lengths)}"
    for axis, length in enumerate(lengths):
        if length != -1 and can_guard(length) and guard(length < 0):
            require(sizes.equal(length, -1), message)
            lengths[axis] = -1
    if -1 in lengths:
        rest = sizes.product(length for length in lengths if length != -1)
        require(lengths.count(-1) == 1 and rest != 0, message)
        lengths[lengths.index(-1)] = x.size // rest
    if sizes.product(lengths) != x.size:
        same_size(x.size, sizes.product(lengths), message)
    return primitives.reshape(x, shape=tuple(lengths))


def flatten(x: Array, first: int = 0, last: int = -1) -> Array:
    """Merges the axes from ``first`` to ``last``, both included."""
    first, last = (one_axis(axis, max(x.ndim, 1)) for axis in (first, last))
    merged = sizes.product(x.shape[first : last + 1])
    return reshape(x, (*x.shape[:first], merged, *x.shape[last + 1 :]))


def transpose(x: Array, order: Sequence[int] | None = None) -> Array:
    axes = tuple(reversed(range(x.ndim))) if order is None else all_axes(order, x.ndim)
    require(len(axes) == x.ndim, f"the order {list(axes)} does not fit {x.ndim} axes")
    return primitives.transpose(x, order=axes)


def move_axes(x: Array, source: Axes, target: Axes) -> Array:
    moved = dict(zip(all_axes(target, x.ndim), all_axes(source, x.ndim), strict=True))
    rest = (axis for axis in range(x.ndim) if axis not in moved.values())
    return transpose(x, [moved[i] if i in moved else next(rest) for i in range(x.ndim)])


def swap_axes(x: Array, a: int, b: int) -> Array:
    return x if one_axis(a, x.ndim) == one_axis(b, x.ndim) else move_axes(x, (a, b), (b, a))


def unsqueeze(x: Array, axes: int | Sequence[int]) -> Array:
    rank = x.ndim + (1 if isinstance(axes, int) else len(axes))
    new, rest = all_axes(axes, rank), iter(x.shape)
    return reshape(x, [1 if axis in new else next(rest) for axis in range(rank)])


def squeeze(x: Array, axes: Axes = None) -> Array:
    """With no axes, drops all that are 1 long, but for those whose length depends on data."""
    if axes is None:
        axes = [i for i, n in enumerate(x.shape) if can_guard(n) and guard(sizes.equal(n, 1))]
    dropped = all_axes(axes, x.ndim)
    for axis in dropped:
        same_size(x.shape[axis], 1, f"cannot squeeze axis {axis} of {describe(x.shape)}")
    x = with_shape(x, tuple(1 if axis in dropped else n for axis, n in enumerate(x.shape)))
    return reshape(x, [n for axis, n in enumerate(x.shape) if axis not in dropped])


def broadcast_arrays(*arrays: Array) -> list[Array]:
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return [broadcast_to(x, shape) for x in arrays]


def tile(x: Array, repeats: Sequence[Size]) -> Array:
    """Repeats the whole of each axis; there is one count for each."""
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = reshape(x, [n for _, length in pairs for n in (1, length)])
    repeated = broadcast_to(spread, [n for pair in pairs for n in pair])
    return reshape(repeated, [count * length for count, length in pairs])


def repeat_each(x: Array, count: Size, axis: int) -> Array:
    """Repeats each element along an axis."""
    axis = one_axis(axis, x.ndim)
    spread = unsqueeze(x, axis + 1)
    repeated = broadcast_to(spread, with_length(spread.shape, axis + 1, count))
    return flatten(repeated, axis, axis + 1)


def concat(parts: Sequence[Array], axis: int) -> Array:
    require(len(parts) > 0, "there is nothing to concatenate")
    if len({part.dtype for part in parts}) > 1:
        names = ", ".join(str(part.dtype) for part in parts)
        raise ModelError(located(f"cannot concatenate the types {names}"))
    axis, shape = one_axis(axis, parts[0].ndim), list(parts[0].shape)
    shapes = " and ".join(describe(part.shape) for part in parts)
    message = f"cannot concatenate {shapes} along axis {axis}"
    for part in parts[1:]:
        require(part.ndim == len(shape), message)
        for other, length in enumerate(part.shape):
            if other != axis and length != shape[other]:
                shape[other] = same_size(shape[other], length, message)
    fitted = [with_shape(part, with_length(shape, axis, part.shape[axis])) for part in parts]
    return primitives.concat(*fitted, axis=axis)


def stack(parts: Sequence[Array], axis: int = 0) -> Array:
    return concat([unsqueeze(part, axis) for part in parts], axis)


def pad(x: Array, widths: Sequence[tuple[Size, Size]], value: Operand = 0) -> Array:
    """Adds a constant before and after each of the last axes. A negative width cuts instead."""
    widths = [(0, 0)] * (x.ndim - len(widths)) + list(widths)
    shape = tuple(n + low + high for n, (low, high) in zip(x.shape, widths, strict=True))
    for length in shape:
        require(length >= 0, f"the padding cuts more than there is of {describe(x.shape)}")
    cuts = [(_positive(-low), _positive(-high)) for low, high in widths]
    kept = tuple(_positive(n - a - b) for n, (a, b) in zip(x.shape, cuts, strict=True))
    x = primitives.slice_(x, starts=tuple(a for a, _ in cuts), steps=(1,) * x.ndim, shape=kept)
    before = tuple(low + cut for (low, _), (cut, _) in zip(widths, cuts, strict=True))
    fill = reshape(as_array(value, x.dtype), ())
    return primitives.pad(x, fill, before=before, shape=shape)


def _positive(size: Size) -> Size:
    return sizes.maximum(size, 0)


def windows(
    x: Array,
    window: Sequence[Size],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
) -> Array:
    """Slides over the last axes: ``[..., *lengths]`` becomes ``[..., *positions, *window]``."""
    ones = (1,) * len(window)
    steps, gaps = tuple(strides or ones), tuple(dilations or ones)
    require_windows(x, window, steps, gaps)
    return primitives.windows(x, window=tuple(window), strides=steps, dilations=gaps)


def require_windows(
    x: Array, window: Sequence[Size], strides: Sequence[int], dilations: Sequence[int]
) -> None:
    """Fails unless at least one window fits."""
    message = (
        f"a window of {describe(window)}, with strides {list(strides)} and dilations "
        f"{list(dilations)}, does not fit the shape {describe(x.shape)}"
    )
    require(len(window) == len(strides) == len(dilations) <= x.ndim, message)
    require(all(step > 0 for step in (*strides, *dilations)), message)
    lengths = x.shape[x.ndim - len(window) :]
    for length in (*window, *primitives.window_counts(lengths, tuple(window), strides, dilations)):
        require(length >= 1, message)
