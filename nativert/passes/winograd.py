"""Convolutions in fewer multiplications, by Winograd's method.

A tile of outputs is a product of polynomials, so it can be had from their values at a few points:
transform the input, multiply by the transformed weights at each point, and transform back. That
would smear a NaN or an infinity over its tile, so any such output is computed again directly.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from nativert import ops
from nativert.ir import primitives, sizes
from nativert.ir.dtypes import FLOAT32, Data
from nativert.ir.graph import Array
from nativert.ir.loops import (
    Counter,
    Element,
    Expression,
    Matrix,
    Product,
    Stage,
    Storage,
    Sum,
    Transform,
    flatten,
    stride_along,
    unflatten,
    walk,
)
from nativert.ir.sizes import Shape, Size
from nativert.passes.costs import weight
from nativert.passes.indexing import Indexer, element
from nativert.passes.products import Keep, choose_tiling, packed, result_order
from nativert_executor.native.target import Target

# By the number of axes. Pairs share work, and these magnitudes keep the rounding error lowest.
_POINTS = {1: (0, 1, -1, 0.5, -0.5, 2, -2), 2: (0, 0.625, -0.625, 1.5, -1.5)}
_SKEW = 16
"""Spare elements after each row, which keep rows from competing for the same sets of the cache."""


@dataclass(frozen=True)
class _Axis:
    """``outputs`` results come from ``len(before)`` points. A window of 1 is left as it is."""

    outputs: int
    before: Data
    weights: Data
    after: Data


def _axis(window: int, points: tuple[float, ...]) -> _Axis:
    if window == 1:
        return _Axis(1, np.eye(1), np.eye(1), np.eye(1))
    count = len(points) + 1

    def powers(terms: int) -> Data:
        """Evaluates a polynomial at the points, and at infinity."""
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    before = np.linalg.inv(powers(count)).T
    scales = np.array([[row[np.abs(row) > 1e-9][-1]] for row in before])
    outputs = count + 1 - window
    return _Axis(outputs, (before / scales).round(12), powers(window) * scales, powers(outputs).T)


def _axes(node: Array) -> list[_Axis] | None:
    window = tuple(map(sizes.estimate, node.operands[1].shape[2:]))
    points = _POINTS.get(sum(length > 1 for length in window))
    if points is None or any(length == 2 or length > len(points) for length in window):
        return None
    return [_axis(length, points) for length in window]


def _tiles(node: Array, axes: list[_Axis]) -> Shape:
    """A dilated convolution is that many plain ones, interleaved."""
    lengths = zip(node.shape[2:], axes, node.attributes["dilations"], strict=True)
    return (node.shape[0], *(sizes.ceil_divide(n, a.outputs * gap) * gap for n, a, gap in lengths))


def suits(node: Array) -> bool:
    """It pays with enough channels to hide the transforms, and enough tiles for larger weights."""
    if node.primitive != "convolve" or node.attributes["groups"] != 1:
        return False
    weights, axes = node.operands[1], _axes(node)
    if axes is None or not weights.is_static or weights.dtype != FLOAT32:
        return False
    outputs, channels = map(sizes.estimate, weights.shape[:2])
    if set(node.attributes["strides"]) != {1} or min(outputs, channels) < 24:
        return False
    size = 4 * outputs * channels * math.prod(len(axis.before) for axis in axes)
    tiles = sizes.product(_tiles(node, axes))
    if sizes.estimate(sizes.product(_tiles(node, axes)[1:])) < 8:
        return False
    return size <= (10 << 20 if sizes.known(tiles >= 16) else 5 << 19)


def lower(
    node: Array, end: Array, result: Storage, indexer: Indexer, keep: Keep, target: Target
) -> list[Stage]:
    """The three stages that store ``end``, the last array of the convolution's epilogue."""
    axes, name, weights = _axes(node), node.origin or node.primitive, node.operands[1]
    assert axes is not None
    outputs, channels = weights.shape[:2]
    tiling, grid = choose_tiling(node, outputs, target), _tiles(node, axes)
    row, points = Counter(sizes.product(grid)), tuple(Counter(len(a.before)) for a in axes)
    count = sizes.product(c.extent for c in points)
    point = flatten([c.size for c in points], tuple(c.extent for c in points))
    panels = sizes.ceil_divide(outputs, tiling.width)
    spread, mixed = (
        Storage(f"{name} (transformed)", FLOAT32, (row.extent, count * width + _SKEW), (0, 1))
        for width in (channels, panels * tiling.width)
    )
    image, *tile = unflatten(row.size, grid)

    def position(inside: tuple[Counter, ...]) -> list[Size]:
        steps = zip(tile, inside, axes, node.attributes["dilations"], strict=True)
        return [(t // gap * a.outputs + i.size) * gap + t % gap for t, i, a, gap in steps]

    channel = Counter(channels)
    source = _whole_tiles(
        node, axes, channel, indexer, keep, (image, channel.size, *position(points))
    )
    place = element(spread, (row.size, point * channels + channel.size))
    before = tuple(_matrix(axis.before) for axis in axes)
    first = Transform(
        name, (row, channel), (place,), (Sum(FLOAT32), source), points, points, before, lane=channel
    )

    # One product does all the points: its columns go through them, and its panels choose the rows.
    column, k = Counter(count * panels * tiling.width), Counter(channels)
    panel, inside = Counter(count * panels), Counter(tiling.width)
    left = element(spread, (row.size, panel.size // panels * channels + k.size))
    matrices = packed(_transformed(weights, axes), tiling, keep)
    right = element(matrices, (*unflatten(panel.size, (count, panels)), k.size, inside.size, 0))
    place, values = element(mixed, (row.size, column.size)), (Sum(FLOAT32), left, right)
    second = Product(name, (row, column), (place,), values, (k,), panel, inside, tiling, True)

    channel, results = Counter(outputs), tuple(Counter(axis.outputs) for axis in axes)
    index = (image, channel.size, *position(results))
    direct = indexer.convolve(node, index)
    indexer.known[node, index] = Sum(FLOAT32)
    sums = element(mixed, (row.size, point * panels * tiling.width + channel.size))
    exists = tuple(i < length for i, length in zip(index[2:], node.shape[2:], strict=True))
    third = Transform(
        name,
        (row, channel),
        (element(result, index),),
        (indexer.compute(end, index), sums, direct),
        points,
        results,
        tuple(_matrix(axis.after) for axis in axes),
        tuple(condition for condition in exists if condition != 1),
        lane=channel,
    )
    return [first, second, third]


def _matrix(values: Data) -> Matrix:
    return tuple(map(tuple, values.tolist()))


def _whole_tiles(
    node: Array, axes: list[_Axis], channel: Counter, indexer: Indexer, keep: Keep, at: Shape
) -> Expression:
    """An element of the input, padded so that the last tiles have all of theirs."""
    x = node.operands[0]
    source, fill = x.operands if x.primitive == "pad" else (x, ops.constant(0, FLOAT32))
    before = x.attributes["before"] if x.primitive == "pad" else (0,) * x.ndim
    lengths = zip(x.shape[2:], node.shape[2:], _tiles(node, axes)[1:], axes, strict=True)
    shape = (*x.shape[:2], *(n - out + tiles * axis.outputs for n, out, tiles, axis in lengths))
    value = indexer.read(primitives.pad(source, fill, before=before, shape=shape), at)
    reads = [r.storage.offset(r.indices) for r in walk(value) if isinstance(r, Element)]
    if weight(value) > 4 or any(stride_along(r, channel) not in (0, 1) for r in reads):
        indexer.read_from(source, keep(source, result_order(node)))
        value = indexer.read(primitives.pad(source, fill, before=before, shape=shape), at)
    return value


def _transformed(weights: Array, axes: list[_Axis]) -> Array:
    """``[point, channel, output]``, worked out in double precision."""
    outputs, channels = weights.shape[:2]
    taps = ops.reshape(ops.transpose(ops.flatten(weights, 2), (2, 1, 0)), (-1, channels * outputs))
    matrix = ops.constant(reduce(np.kron, [axis.weights for axis in axes]))
    values = ops.cast(ops.matmul(matrix, ops.cast(taps, matrix.dtype)), FLOAT32)
    return ops.reshape(values, (-1, channels, outputs))
