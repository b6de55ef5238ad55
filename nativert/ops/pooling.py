"""Pooling over the last axes of an array: reductions over windows, fixed or adaptive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nativert import limits, ops
from nativert.ir import sizes
from nativert.ir.dtypes import identity, is_float, widened
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ir.tracing import describe, located


@dataclass(frozen=True)
class Window:
    """How a window slides. Each sequence has one entry for each pooled axis, or is empty.

    With ``ceil_mode`` the last window may hang over the end, if it starts before the padding does.
    """

    shape: Sequence[int]
    strides: Sequence[int] = ()
    padding: Sequence[tuple[Size, Size]] = ()
    dilations: Sequence[int] = ()
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        for name, default in (("strides", 1), ("padding", (0, 0)), ("dilations", 1)):
            values = tuple(getattr(self, name) or [default] * len(self.shape))
            message = f"a window of {list(self.shape)} cannot have the {name} {list(values)}"
            ops.require(len(values) == len(self.shape), message)
            object.__setattr__(self, name, values)

    @property
    def axes(self) -> range:
        """The pooled axes, counted from the end."""
        return range(-len(self.shape), 0)

    @property
    def spans(self) -> list[int]:
        """How much of each axis the window covers."""
        return [(size - 1) * gap + 1 for size, gap in zip(self.shape, self.dilations, strict=True)]

    def slide(self, x: Array, fill: float) -> Array:
        """``[..., *lengths]`` as ``[..., *positions, *shape]``, with ``fill`` outside ``x``."""
        ops.require(len(self.shape) <= x.ndim, f"too few axes to pool in {describe(x.shape)}")
        for axis, taps in zip(self.axes, self.shape, strict=True):
            overhang = taps - sizes.estimate(x.shape[axis])
            limits.within(
                overhang, limits.MOST_OVERHANG, located("a window's taps beyond its axis")
            )
        widths = list(self.padding)
        for axis in self.axes if self.ceil_mode else ():
            low, high = widths[axis]
            widths[axis] = low, sizes.minimum(high + self.strides[axis] - 1, self.spans[axis] - 1)
        return ops.windows(ops.pad(x, widths, fill), self.shape, self.strides, self.dilations)


def max_pool(x: Array, window: Window) -> Array:
    """The greatest element of each window."""
    return ops.max(window.slide(x, identity("maximum", x.dtype)), window.axes)


def max_pool_indices(x: Array, window: Window) -> Array:
    """Where each window's first maximum is, as a flat position within the pooled axes."""
    space = x.shape[x.ndim - len(window.shape) :]
    places = window.slide(_flat_places(space), sizes.LARGEST)
    return _place_of_maximum(window.slide(x, identity("maximum", x.dtype)), places, window.axes)


def _flat_places(space: Sequence[Size]) -> Array:
    return ops.reshape(ops.iota(sizes.product(space)), space)


def _place_of_maximum(values: Array, places: Array, axes: Sequence[int]) -> Array:
    found = ops.equal(values, ops.max(values, axes, keepdims=True))
    found = found | ops.is_nan(values) if is_float(values.dtype) else found
    return ops.min(ops.where(found, places, sizes.LARGEST), axes)


def sum_pool(x: Array, window: Window) -> Array:
    """The sum of each window."""
    return ops.sum(window.slide(x, 0), window.axes)


def average_pool(x: Array, window: Window, *, count_padding: bool = False) -> Array:
    """The mean of each window. What hangs over the padding in ceil mode is never counted."""
    total = sum_pool(ops.cast(x, widened(x.dtype)), window)
    count = ops.constant(1, total.dtype)
    for axis in window.axes:
        size, gap, (low, high) = window.shape[axis], window.dilations[axis], window.padding[axis]
        if not window.ceil_mode and (count_padding or low == high == 0):
            count = count * size
            continue
        end = low + x.shape[axis]
        first, end = (0, end + high) if count_padding else (low, end)
        start = ops.positions(total.shape, axis) * window.strides[axis]
        taps = [ops.clip((edge + gap - 1 - start) // gap, 0, size) for edge in (first, end)]
        count = count * ops.cast(taps[1] - taps[0], total.dtype)
    return ops.cast(total / count, x.dtype)


def lp_pool(x: Array, window: Window, p: float) -> Array:
    """The p-norm of each window."""
    return norm(x, p, lambda powers: sum_pool(powers, window))


def norm(x: Array, p: float, add_up: Callable[[Array], Array]) -> Array:
    """The p-norm of each group of elements that ``add_up`` sums."""
    powers = ops.power(ops.absolute(ops.cast(x, widened(x.dtype))), p)
    return ops.cast(ops.power(add_up(powers), 1 / p), x.dtype)


def _bins(x: Array, axis: int, count: Size) -> tuple[Array, Array | None]:
    """Splits an axis into ``[count, taps]``, with a mask of the taps that are not repeats."""
    length = x.shape[axis]
    ops.require(length >= 1, f"cannot pool the empty axis {axis} of {describe(x.shape)}")
    if (taps := sizes.divide_exactly(length, count)) is not None:
        return ops.reshape(x, (*x.shape[:axis], count, taps, *x.shape[axis + 1 :])), None
    shape = (count, sizes.minimum(sizes.ceil_divide(length, count) + 1, length))
    start = ops.positions(shape, 0) * length
    index, last = start // count + ops.positions(shape, 1), (start + length - 1) // count
    mask = ops.reshape(index <= last, (*shape, *[1] * (x.ndim - axis - 1)))
    return ops.take(x, ops.minimum(index, last), axis), mask


def _all_bins(x: Array, lengths: Sequence[Size]) -> Array:
    for axis, count in reversed(list(enumerate(lengths, x.ndim - len(lengths)))):
        x = _bins(x, axis, count)[0]
    return x


def _tap_axes(lengths: Sequence[Size]) -> range:
    return range(1 - 2 * len(lengths), 0, 2)


def adaptive_average_pool(x: Array, lengths: Sequence[Size]) -> Array:
    """Averages the last axes down, or up, to ``lengths``. Neighbouring bins may overlap."""
    total = ops.cast(x, widened(x.dtype))
    if all(length == 1 for length in lengths):
        return ops.mean(x, range(-len(lengths), 0), keepdims=True)
    for axis, count in enumerate(lengths, x.ndim - len(lengths)):
        bins, mask = _bins(total, axis, count)
        if mask is None:
            total = ops.mean(bins, axis + 1)
        else:
            taps = ops.sum(ops.cast(mask, total.dtype), 1)
            total = ops.sum(ops.where(mask, bins, 0), axis + 1) / taps
    return ops.cast(total, x.dtype)


def adaptive_max_pool(x: Array, lengths: Sequence[Size]) -> Array:
    """The maxima of the bins that `adaptive_average_pool` averages."""
    return ops.max(_all_bins(x, lengths), _tap_axes(lengths))


def adaptive_max_pool_indices(x: Array, lengths: Sequence[Size]) -> Array:
    """As `max_pool_indices`, for `adaptive_max_pool`."""
    places = _all_bins(_flat_places(x.shape[x.ndim - len(lengths) :]), lengths)
    return _place_of_maximum(_all_bins(x, lengths), places, _tap_axes(lengths))


def max_unpool(x: Array, indices: Array, lengths: Sequence[Size]) -> Array:
    """Zeros with last axes of ``lengths``, and ``x`` at flat positions within those axes."""
    kept = x.shape[: x.ndim - len(lengths)]
    zeros = ops.full((*kept, sizes.product(lengths)), 0, x.dtype)
    places = ops.along_axis(zeros, ops.flatten(indices, len(kept)), -1)
    return ops.reshape(ops.scatter(zeros, places, ops.flatten(x, len(kept))), (*kept, *lengths))


def local_response_norm(x: Array, size: int, alpha: float, beta: float, bias: float) -> Array:
    """Scales each element by the energy of its neighbours along axis 1."""
    wide = ops.cast(x, widened(x.dtype))
    window = Window([size], padding=[((size - 1) // 2, size // 2)])
    energy = ops.move_axes(sum_pool(ops.move_axes(wide * wide, 1, -1), window), -1, 1)
    return ops.cast(wide / ops.power(energy * (alpha / size) + bias, beta), x.dtype)
