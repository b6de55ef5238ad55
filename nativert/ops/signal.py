"""Fourier transforms, windows and mel filters.

A complex array has a last axis of two; a real signal may have a last axis of one. Long transforms
split into short ones, and short ones are matrix products in float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nativert import ops
from nativert.ir import sizes
from nativert.ir.dtypes import FLOAT64, DType
from nativert.ir.graph import Array, number
from nativert.ir.sizes import Size
from nativert.ir.tracing import can_guard, describe, guard

DIRECT_LENGTH = 64
"""Transforms up to this long are one matrix product."""


@dataclass(frozen=True)
class _Complex:
    real: Array
    imaginary: Array

    def __mul__(self, other: _Complex) -> _Complex:
        a, b, c, d = self.real, self.imaginary, other.real, other.imaginary
        return _Complex(a * c - b * d, a * d + b * c)

    def __matmul__(self, other: _Complex) -> _Complex:
        real, imaginary = (ops.matmul(self.real, part) for part in (other.real, other.imaginary))
        if number(self.imaginary) == 0:
            return _Complex(real, imaginary)
        return _Complex(
            real - ops.matmul(self.imaginary, other.imaginary),
            imaginary + ops.matmul(self.imaginary, other.real),
        )

    def map(self, function: Callable[[Array], Array]) -> _Complex:
        return _Complex(function(self.real), function(self.imaginary))

    def swapped(self) -> _Complex:
        """Swapping the parts before and after a transform makes it the unscaled inverse."""
        return _Complex(self.imaginary, self.real)

    def resized(self, length: Size) -> _Complex:
        return self.map(lambda x: ops.pad(x, [(0, length - x.shape[-1])]))


def _roots(powers: Array, order: Size) -> _Complex:
    angles = ops.cast(powers % order, FLOAT64) * -math.tau / order
    return _Complex(ops.cos(angles), ops.sin(angles))


def _twiddles(rows: Size, columns: Size, order: Size) -> _Complex:
    return _roots(ops.unsqueeze(ops.iota(rows), 1) * ops.iota(columns), order)


def _transform(z: _Complex) -> _Complex:
    """The forward transform of the last axis."""
    *batch, length = z.real.shape
    if not can_guard(length) or guard(length <= DIRECT_LENGTH):
        return z @ _twiddles(length, length, length)
    factors = range(DIRECT_LENGTH, 1, -1) if isinstance(length, int) else ()
    columns = next((n for n in factors if length % n == 0 and length // n >= min(n // 4, 8)), None)
    if columns is None:
        return _by_convolution(z, length)
    # Cooley and Tukey: transform the columns of a matrix, twist it, then transform its rows.
    rows = length // columns
    z = z.map(lambda x: ops.swap_axes(ops.reshape(x, (*batch, rows, columns)), -1, -2))
    z = (_transform(z) * _twiddles(columns, rows, length)).map(lambda x: ops.swap_axes(x, -1, -2))
    return _transform(z).map(lambda x: ops.flatten(ops.swap_axes(x, -1, -2), -2))


def _by_convolution(z: _Complex, length: Size) -> _Complex:
    """Bluestein's algorithm, for any length. One Program serves each power of two."""
    padded = 2 ** (2 * sizes.estimate(length) - 2).bit_length()
    guard(2 * length - 1 <= padded)
    guard(2 * length - 1 > padded // 2)
    chirp = _roots(ops.iota(length) * ops.iota(length), 2 * length)
    distance = ops.minimum(ops.iota(padded), padded - ops.iota(padded))
    kernel = _transform(_roots(-distance * distance, 2 * length))
    product = _transform((z * chirp).resized(padded)) * kernel
    return _transform(product.swapped()).swapped().resized(length).map(lambda x: x / padded) * chirp


def dft(
    x: Array,
    axis: int = -2,
    length: Size | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> Array:
    """Transforms an axis, cut or padded to ``length``. The inverse divides by the length.

    ``onesided`` is for real signals: it keeps half of the spectrum, or is given half.
    """
    axis = ops.one_axis(axis, x.ndim)
    parts = sizes.estimate(x.shape[-1])
    message = f"a signal needs a last axis of 1 or 2, besides axis {axis}; got {describe(x.shape)}"
    ops.require(parts in (1, 2) and axis < x.ndim - 1 and sizes.equal(x.shape[-1], parts), message)
    rows = ops.move_axes(ops.cast(x, FLOAT64), axis, -2)
    real = ops.select(rows, -1, 0)
    z = _Complex(real, ops.select(rows, -1, 1) if parts == 2 else ops.full(real.shape, 0, FLOAT64))
    if length is None:
        length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    ops.require(length >= 1, "a transform needs a length of at least 1")
    if inverse and onesided:
        # Each frequency but the first and the middle also stands for its mirror image.
        counts = ops.where((ops.iota(length) > 0) & (ops.iota(length) * 2 < length), 2.0, 1.0)
        z = z.resized(length // 2 + 1).resized(length).map(lambda part: part * counts)
    if inverse:
        z = _transform(z.resized(length).swapped()).swapped().map(lambda part: part / length)
    else:
        z = _transform(z.resized(length)).resized(length // 2 + 1 if onesided else length)
    result = ops.stack([z.real] if inverse and onesided else [z.real, z.imaginary], -1)
    return ops.cast(ops.move_axes(result, -2, axis), x.dtype)


def stft(x: Array, window: Array, step: int, *, onesided: bool = True) -> Array:
    """``[..., samples, parts]`` to ``[..., frames, frequencies, 2]``, with no padding."""
    frames = ops.windows(ops.swap_axes(x, -1, -2), [window.size], [step]) * window
    return dft(ops.move_axes(frames, -3, -1), onesided=onesided)


def cosine_window(
    length: Size, coefficients: Sequence[float], dtype: DType, *, periodic: bool = True
) -> Array:
    """``a0 - a1 cos(t) + a2 cos(2t) - ...``, over one turn."""
    turn = ops.arange(0, length, dtype=FLOAT64) * math.tau / sizes.maximum(length - 1 + periodic, 1)
    terms = [ops.cos(turn * i) * (a * (-1) ** i) for i, a in enumerate(coefficients)]
    return ops.cast(sum(terms[1:], terms[0]), dtype)


def mel_filters(bands: Size, length: Size, rate: Array, low: Array, high: Array) -> Array:
    """``[length // 2 + 1, bands]`` triangles between two frequencies, cornered on whole bins."""
    first, last = (ops.log1p(ops.cast(hertz, FLOAT64) / 700) for hertz in (low, high))
    mels = first + ops.arange(0, bands + 2, dtype=FLOAT64) * (last - first) / (bands + 2)
    corners = ops.floor(ops.expm1(mels) * 700 * (length + 1) / ops.cast(rate, FLOAT64))
    left, peak, right = (ops.narrow(corners, 0, start, bands) for start in range(3))
    bins = ops.unsqueeze(ops.arange(0, length // 2 + 1, dtype=FLOAT64), 1)
    slopes = ops.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return ops.where(ops.equal(bins, peak), 1, ops.where((bins > left) & (bins < right), slopes, 0))
