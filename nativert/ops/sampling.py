"""Sampling images at positions that are data: grids, deformed kernels and regions of interest."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from functools import reduce

from nativert import ops
from nativert.ir import sizes
from nativert.ir.dtypes import INT64
from nativert.ir.graph import Array
from nativert.ir.primitives import window_counts
from nativert.ir.sizes import Size
from nativert.ir.tracing import describe, specialise
from nativert.ops.padding import fold_index
from nativert.ops.pooling import Window
from nativert.ops.resizing import Filter, coordinate_type

_FAR = 2.0**30
_TENT = Filter()


def _whole(position: Array) -> Array:
    """Positions as integers. NaN and the absurdly distant land far outside any image."""
    return ops.cast(ops.where(position > -_FAR, ops.minimum(position, _FAR), -_FAR), INT64)


def _taps(
    x: Array, image: Array, positions: Sequence[Array], kernel: Filter | None, outside: str
) -> Iterator[Array]:
    """The weighted terms, ``[..., channels]``, of samples from ``[n, channels, *space]``.

    With no kernel the nearest is taken. ``outside`` is zeros, or a mode of `fold_index`.
    """
    pixels, choices = ops.move_axes(ops.cast(x, positions[0].dtype), 1, -1), []
    for position, length in zip(positions, x.shape[2:], strict=True):
        start = ops.rint(position) if kernel is None else ops.floor(position)
        options = []
        for offset in range(1 - kernel.radius, 1 + kernel.radius) if kernel else [0]:
            share = kernel.weight(ops.absolute(start + offset - position)) if kernel else None
            index = _whole(start) + offset
            folded = fold_index(index, length, "edge" if outside == "zeros" else outside)
            options.append((folded, share, ops.equal(folded, index)))
        choices.append(options)
    for corner in itertools.product(*choices):
        indices, shares, inside = zip(*corner, strict=True)
        term = ops.gather(pixels, [image, *indices])
        if kernel:
            term = term * ops.unsqueeze(reduce(operator.mul, shares), -1)
        if outside == "zeros":
            term = ops.where(ops.unsqueeze(reduce(ops.minimum, inside), -1), term, 0)
        yield term


def _total(terms: Iterator[Array]) -> Array:
    return sum(terms, next(terms))


def grid_sample(
    x: Array,
    grid: Array,
    *,
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
) -> Array:
    """Samples ``[n, c, *space]`` at ``[n, *places, rank]``: from -1 to 1, the last axis first.

    ``mode`` is nearest, linear or cubic, and ``padding`` is zeros, border or reflection.
    """
    kernels = {"nearest": None, "linear": _TENT, "cubic": Filter(-0.75)}
    mirror = "reflect" if align_corners else "symmetric"
    outsides = {"zeros": "zeros", "border": "edge", "reflection": mirror}
    ops.require(mode in kernels and padding in outsides, f"{mode!r} with {padding!r} is unknown")
    message = f"a grid of {describe(grid.shape)} does not fit the shape {describe(x.shape)}"
    ops.require(grid.ndim == x.ndim and sizes.equal(grid.shape[-1], x.ndim - 2), message)
    ops.same_size(grid.shape[0], x.shape[0], message)
    grid, positions = ops.cast(grid, coordinate_type(x.dtype)), []
    for axis, length in enumerate(x.shape[2:]):
        unit = ops.select(grid, -1, -1 - axis) + 1
        if padding == "reflection" and mode == "nearest":
            unit = 2 - ops.absolute(unit % 4 - 2)  # before rounding, which decides the ties
        positions.append(unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2)
    image = ops.positions(grid.shape[:-1], 0)
    samples = _total(_taps(x, image, positions, kernels[mode], outsides[padding]))
    return ops.cast(ops.move_axes(samples, -1, 1), x.dtype)


def affine_grid(theta: Array, lengths: Sequence[Size], *, align_corners: bool = False) -> Array:
    """The grid for `grid_sample` that matrices of ``[n, rank, rank + 1]`` make of a regular one."""
    rank, real = len(lengths), coordinate_type(theta.dtype)
    matrices = ops.reshape(ops.cast(theta, real), (theta.shape[0], *[1] * rank, rank, rank + 1))
    grid = ops.select(matrices, -1, rank)
    for axis, length in enumerate(lengths):
        index = ops.cast(ops.positions((*lengths, 1), axis), real)
        span = sizes.maximum(length - 1, 1) if align_corners else length
        grid = grid + (2 * index + 1 - length) / span * ops.select(matrices, -1, rank - 1 - axis)
    return ops.cast(grid, theta.dtype)


def deformable_convolve(
    x: Array,
    weight: Array,
    offsets: Array,
    window: Window,
    *,
    bias: Array | None = None,
    mask: Array | None = None,
    groups: int = 1,
    offset_groups: int = 1,
) -> Array:
    """A convolution whose taps are moved by ``[n, offset_groups * taps * rank, *positions]``."""
    (batch, channels, *space), rank, taps = x.shape, x.ndim - 2, math.prod(window.shape)
    padded = tuple(n + low + high for n, (low, high) in zip(space, window.padding, strict=True))
    counts = window_counts(padded, tuple(window.shape), window.strides, window.dilations)
    grid, real = (batch * offset_groups, *window.shape, *counts), coordinate_type(x.dtype)
    moves = ops.reshape(ops.cast(offsets, real), (*grid[: 1 + rank], rank, *counts))
    positions = []
    for axis in range(rank):
        tap = ops.positions(grid, 1 + axis) * window.dilations[axis] - window.padding[axis][0]
        place = ops.positions(grid, 1 + rank + axis) * window.strides[axis] + tap
        positions.append(ops.cast(place, real) + ops.select(moves, 1 + rank, axis))
    images = ops.reshape(x, (grid[0], specialise(channels) // offset_groups, *space))
    samples = _total(_taps(images, ops.positions(grid, 0), positions, _TENT, "zeros"))
    if mask is not None:
        samples = samples * ops.reshape(ops.cast(mask, real), (*grid, 1))
    columns = ops.reshape(ops.move_axes(samples, -1, 1), (batch, channels * taps, *counts))
    kernel = ops.reshape(ops.cast(weight, real), (weight.shape[0], -1, *[1] * rank))
    return ops.cast(ops.convolve(columns, kernel, bias, groups=groups), x.dtype)


def _edges(regions: Array, axis: int) -> list[Array]:
    """The start and end on an axis of ``[x1, y1, x2, y2]`` rows, as ``[regions, 1, 1, 1, 1]``."""
    return [ops.unsqueeze(ops.select(regions, 1, i - axis), range(1, 5)) for i in (1, 3)]


def _most(counts: Array) -> Size:
    return ops.measure(ops.maximum(ops.max(_whole(counts)), 1))


def _along(axis: int, length: Size, like: Array) -> Array:
    return ops.cast(ops.positions(ops.with_length([1] * 5, axis, length), axis), like.dtype)


def roi_align(
    x: Array,
    regions: Array,
    images: Array,
    bins: Sequence[int],
    *,
    scale: float = 1.0,
    samples: int = 0,
    aligned: bool = True,
    maximum: bool = False,
) -> Array:
    """Pools ``[x1, y1, x2, y2]`` regions of the chosen images into ``[regions, c, *bins]``.

    A bin has ``samples`` along each axis, or with 0 one for each pixel that it covers.
    """
    regions = ops.cast(regions, coordinate_type(x.dtype)) * scale - (0.5 if aligned else 0.0)
    positions, counts, is_used, is_inside = [], [], ops.constant(True), ops.constant(True)
    for axis, length in enumerate(x.shape[2:]):
        start, end = _edges(regions, axis)
        size = (end - start if aligned else ops.maximum(end - start, 1)) / bins[axis]
        count = ops.constant(samples, size.dtype) if samples > 0 else ops.ceil(size)
        sample = _along(3 + axis, samples if samples > 0 else _most(count), size)
        position = start + _along(1 + axis, bins[axis], size) * size + (sample + 0.5) * size / count
        is_used = is_used & (sample < count)
        is_inside = is_inside & (position >= -1) & (position <= length)
        positions.append(ops.clip(position, 0, length - 1))
        counts.append(count)
    terms = _taps(x, ops.unsqueeze(images, range(1, 5)), positions, _TENT, "edge")
    is_used, is_inside = ops.unsqueeze(is_used, -1), ops.unsqueeze(is_inside, -1)
    if maximum:
        values = ops.where(is_inside, reduce(ops.maximum, terms), 0)
        pooled = ops.max(ops.where(is_used, values, -math.inf), (3, 4))
        pooled = ops.where(ops.any(is_used, (3, 4)), pooled, 0)
    else:
        area = ops.unsqueeze(ops.maximum(counts[0] * counts[1], 1), -1)
        pooled = ops.sum(ops.where(is_used & is_inside, _total(terms) / area, 0), (3, 4))
    return ops.cast(ops.move_axes(pooled, -1, 1), x.dtype)


def roi_max_pool(
    x: Array, regions: Array, images: Array, bins: Sequence[int], *, scale: float = 1.0
) -> Array:
    """As `roi_align`, but the greatest whole pixel of each bin, or 0 for an empty bin."""
    regions = ops.cast(regions, coordinate_type(x.dtype)) * scale
    regions = ops.trunc(regions + ops.sign(regions) * 0.5)
    positions, is_used = [], ops.constant(True)
    for axis, length in enumerate(x.shape[2:]):
        start, end = _edges(regions, axis)
        size = ops.maximum(end - start + 1, 1) / bins[axis]
        index = _along(1 + axis, bins[axis], size)
        first = ops.clip(ops.floor(index * size) + start, 0, length)
        stop = ops.clip(ops.ceil((index + 1) * size) + start, 0, length)
        positions.append(first + _along(3 + axis, _most(stop - first), size))
        is_used = is_used & (positions[-1] < stop)
    (values,) = _taps(x, ops.unsqueeze(images, range(1, 5)), positions, None, "edge")
    is_used = ops.unsqueeze(is_used, -1)
    pooled = ops.max(ops.where(is_used, values, -math.inf), (3, 4))
    return ops.cast(ops.move_axes(ops.where(ops.any(is_used, (3, 4)), pooled, 0), -1, 1), x.dtype)
