"""Resampling arrays one axis at a time, by nearest neighbours or by interpolation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from nativert import ops
from nativert.ir import sizes
from nativert.ir.dtypes import FLOAT32, FLOAT64, INT64, DType, is_float
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ir.tracing import can_guard, guard

_SMALL_IMAGE = 128
"""Up to this height plus width of the result, torch takes nearest neighbours by another kernel."""


def scaled_length(length: Size, scale: float, precision: DType = FLOAT64) -> Size:
    """``int(length * scale)`` as floats of ``precision`` give it, kept symbolic."""
    ops.require(0 < scale < np.inf, f"a scale must be positive; got {scale}")
    if isinstance(length, int):
        return int(precision.type(length) * precision.type(scale))
    exact = Fraction(scale)
    ratio = exact.limit_denominator(4096)
    if precision.type(ratio) != scale:
        ratio = exact.limit_denominator(2**24)
    result = length * ratio.numerator // ratio.denominator
    # A scale that was rounded down by more than this can leave a whole product just short.
    error, unit = 1 - exact / ratio, Fraction(float(np.finfo(precision).eps)) / 2
    if error > unit / 2 and can_guard(length) and guard(sizes.equal(length % ratio.denominator, 0)):
        power = 2 ** (sizes.estimate(result) - 1).bit_length()
        guard(result <= power)
        guard(2 * result > power)
        return result - guard(result > int(power * unit / 2 / error))
    return result


def coordinate_type(dtype: DType) -> DType:
    """The type that positions and weights are computed in, for elements of ``dtype``."""
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def whole_factor(length: Size, resized: Size) -> int | None:
    """How many times longer an axis becomes, if that is known to be a whole number."""
    factor = sizes.divide_exactly(resized, length)
    return factor if isinstance(factor, int) and factor > 0 else None


def pick(x: Array, axis: int, source: Array) -> Array:
    """The elements at ``source``, floats that are whole. Beyond an end the last is repeated."""
    return ops.take(x, ops.clip(ops.cast(source, INT64), 0, x.shape[axis] - 1), axis)


@dataclass(frozen=True)
class Filter:
    """A tent, or with ``cubic`` Keys's cubic of that coefficient.

    Taps beyond an end repeat the last element, or with ``exclude_outside`` are left out.
    """

    cubic: float | None = None
    exclude_outside: bool = False

    @property
    def radius(self) -> int:
        """The distance at which the weights reach zero."""
        return 1 if self.cubic is None else 2

    def weight(self, distance: Array) -> Array:
        """The weight of a tap that lies ``distance``, which is not negative, from the sample."""
        if self.cubic is None:
            return ops.relu(1 - distance)
        a, d = self.cubic, distance
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        return ops.where(d <= 1, near, ops.where(d < 2, far, 0))


def interpolate(
    x: Array, axis: int, source: Array, kernel: Filter, stretch: Array | None = None
) -> Array:
    """Samples floats at the positions ``source``, a vector of their type.

    ``stretch`` is the input's elements for each of the output's. Given it, shrinking widens the
    filter, so that it does not alias.
    """
    axis = ops.one_axis(axis, x.ndim)
    length, count, trailing = x.shape[axis], source.shape[0], [1] * (x.ndim - axis - 1)
    start = ops.floor(source)

    def weight(place: Array, distance: Array) -> Array:
        value = kernel.weight(ops.absolute(distance))
        if kernel.exclude_outside:
            value = ops.where((place >= 0) & (place < length), value, 0)
        return ops.reshape(value, (*place.shape, *trailing))

    if stretch is not None:
        # This bounds the stretch even where corners are aligned, or a length was rounded up.
        reach = sizes.ceil_divide(2 * kernel.radius * length, sizes.maximum(2 * count - 2, 1))
        reach = sizes.maximum(reach, kernel.radius)
        places = ops.unsqueeze(start, 1) + ops.arange(1 - reach, 1 + reach, dtype=x.dtype)
        weights = weight(places, (places - ops.unsqueeze(source, 1)) / ops.maximum(stretch, 1))
        weights = weights / ops.sum(weights, 1, keepdims=True)
        return ops.sum(pick(x, axis, places) * weights, axis + 1)
    taps = [start + offset for offset in range(1 - kernel.radius, 1 + kernel.radius)]
    shares = [weight(tap, tap - source) for tap in taps]
    if kernel.exclude_outside:
        total = sum(shares[1:], shares[0])
        shares = [share / total for share in shares]
    terms = [pick(x, axis, tap) * share for tap, share in zip(taps, shares, strict=True)]
    return sum(terms[1:], terms[0])


def round_to(x: Array, dtype: DType) -> Array:
    """Interpolated floats as ``dtype``. Integers are rounded, and saturate."""
    if is_float(dtype) or dtype.kind == "b":
        return ops.cast(x, dtype)
    return ops.cast(ops.clip(ops.rint(x), np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def _shortcut(
    step: Array, length: Size, count: Size, lengths: Sequence[Size], mode: str, antialias: bool
) -> Array:
    """Some of torch's kernels ignore the scale of an axis that keeps its length, or doubles it."""
    is_kept = ops.constant(sizes.equal(count, length), bool)
    if mode == "linear" or antialias:
        return ops.where(is_kept, 1, step)
    if mode != "nearest" or len(lengths) != 2:
        return step
    is_doubled = ops.constant(sizes.equal(count, 2 * length), bool)
    is_small = ops.constant(sizes.total(lengths) <= _SMALL_IMAGE, bool)
    return ops.where(is_small & is_kept, 1, ops.where(is_small & is_doubled, 0.5, step))


def resize(
    x: Array,
    lengths: Sequence[Size],
    mode: str,
    *,
    scales: Sequence[float | None] | None = None,
    align_corners: bool = False,
    antialias: bool = False,
) -> Array:
    """Resizes the last axes as torch does, by nearest, nearest-exact, linear or cubic ``mode``.

    ``scales`` are those that the lengths came from, by `scaled_length`, if they did.
    """
    is_nearest, real = mode.startswith("nearest"), coordinate_type(x.dtype)
    kernel = Filter((-0.5 if antialias else -0.75) if mode == "cubic" else None, antialias)
    y = x if is_nearest else ops.cast(x, real)
    for axis in range(-len(lengths), 0):
        length, count, scale = x.shape[axis], lengths[axis], scales[axis] if scales else None
        factor = whole_factor(length, count)
        if factor and scale in (None, factor) and (is_nearest or factor == 1):
            y = ops.repeat_each(y, factor, axis)
            continue
        if align_corners:
            step = ops.constant(length - 1, real) * (count > 1) / sizes.maximum(count - 1, 1)
        else:
            step = ops.constant(1 / scale, real) if scale else ops.constant(length, real) / count
        if scale:
            step = _shortcut(step, length, count, lengths, mode, antialias)
        index = ops.arange(0, count, dtype=real)
        if is_nearest:
            y = pick(y, axis, (index if mode == "nearest" else index + 0.5) * step)
        else:
            source = index * step if align_corners and not antialias else (index + 0.5) * step - 0.5
            y = interpolate(y, axis, source, kernel, step if antialias else None)
    return y if is_nearest else round_to(y, x.dtype)
