"""Slicing, gathering and scattering."""

from __future__ import annotations

from nativert import ops
from nativert.frontends.onnx import sizing
from nativert.frontends.onnx.registry import Declined, onnx_op
from nativert.frontends.onnx.values import integers, one_of, scalar
from nativert.ir import sizes
from nativert.ir.dtypes import INT64
from nativert.ir.graph import Array
from nativert.ir.tracing import describe, specialise
from nativert.ops import sets

_REDUCTIONS = {"none": None, "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}
_NO_END = 2**31 - 1, 2**63 - 1
"""onnxruntime takes these to mean the end of an axis even when the step is negative."""


@onnx_op("Slice")
def slice_(
    x: Array,
    starts: Array | tuple[int, ...],
    ends: Array | tuple[int, ...],
    axes: Array | tuple[int, ...] | None = None,
    steps: Array | None = None,
) -> Array:
    firsts, lasts = (sizing.elements(b) if isinstance(b, Array) else b for b in (starts, ends))
    chosen = ops.all_axes(range(len(firsts)) if axes is None else integers(axes), x.ndim)
    strides = (1,) * len(firsts) if steps is None else integers(steps)
    ops.require(
        len(firsts) == len(lasts) == len(chosen) == len(strides),
        "its starts, ends, axes and steps must be equally many",
    )
    for axis, start, end, step in zip(chosen, firsts, lasts, strides, strict=True):
        if step < 0 and isinstance(end, int) and end in _NO_END:
            end = -end
        if isinstance(start, Array) or isinstance(end, Array):
            x = _slice_by_data(x, axis, ops.as_array(start), ops.as_array(end), step)
            continue
        if step < 0 and isinstance(start, int) and start < 0:
            start = sizes.maximum(x.shape[axis] + start, 0)  # where Python would pick nothing
        x = ops.slice_axis(x, axis, start, end, step)
    return x


def _slice_by_data(x: Array, axis: int, start: Array, end: Array, step: int) -> Array:
    ops.require(step != 0, "a slice cannot have a step of 0")
    length = x.shape[axis]
    start, end = (ops.where(index < 0, index + length, index) for index in (start, end))
    low, high = (0, length) if step > 0 else (-1, length - 1)
    start, end = ops.clip(start, 0, high), ops.clip(end, low, high)
    count = ops.measure(ops.maximum(-((start - end) // step), 0), length)
    return ops.take(x, ops.iota(count) * step + start, axis)


@onnx_op("Gather")
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return ops.take(x, indices, axis)


@onnx_op("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return ops.take_along_axis(x, indices, axis)


def _coordinates(indices: Array) -> list[Array]:
    ops.require(indices.ndim > 0, "its indices must have an axis")
    return [ops.select(indices, -1, k) for k in range(specialise(indices.shape[-1]))]


@onnx_op("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    coordinates = _coordinates(indices)
    batch = [ops.positions(indices.shape[:-1], axis) for axis in range(batch_dims)]
    return ops.gather(x, batch + coordinates)


def _combining(reduction: str) -> str | None:
    if reduction not in _REDUCTIONS:
        raise Declined(f"the reduction {reduction!r} is not translated")
    return _REDUCTIONS[reduction]


@onnx_op("Scatter", "ScatterElements")
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    return ops.scatter(x, ops.along_axis(x, indices, axis), updates, _combining(reduction))


@onnx_op("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    if coordinates := _coordinates(indices):
        return ops.scatter(x, coordinates, updates, _combining(reduction))
    everything = [ops.full(indices.shape[:-1], 0, INT64)]
    return ops.squeeze(
        ops.scatter(ops.unsqueeze(x, 0), everything, updates, _combining(reduction)), 0
    )


@onnx_op("TensorScatter")
def tensor_scatter(
    cache: Array,
    update: Array,
    starts: Array | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Array:
    axis = ops.one_axis(axis, cache.ndim)
    places = [ops.positions(update.shape[: axis + 1], other) for other in range(axis + 1)]
    if starts is not None:
        places[axis] += ops.reshape(starts, (starts.size, *[1] * axis))
    if one_of("mode", mode, "linear", "circular") == "circular":
        places[axis] %= cache.shape[axis]
    return ops.scatter(cache, places, update)


@onnx_op("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    count = sizing.natural(ops.cast(scalar(depth), INT64))
    axis = ops.one_axis(axis, indices.ndim + 1)
    hot = ops.unsqueeze(ops.cast(indices, INT64), axis)
    classes = ops.positions(ops.with_length(hot.shape, axis, count), axis)
    is_hot = ops.equal(ops.where(hot < 0, hot + count, hot), classes)
    return ops.where(is_hot, ops.select(values, 0, 1), ops.select(values, 0, 0))


@onnx_op("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    ops.require({batch_axis, time_axis} == {0, 1}, "batch_axis and time_axis must be 0 and 1")
    time = ops.positions(x.shape, ops.one_axis(time_axis, x.ndim))
    ends = ops.reshape(lengths, ops.positions(x.shape, ops.one_axis(batch_axis, x.ndim)).shape)
    source = ops.where(time < ends, ends - 1 - time, time)
    return ops.take_along_axis(x, ops.broadcast_to(source, x.shape), time_axis)


@onnx_op("NonZero")
def nonzero(x: Array) -> Array:
    if x.ndim == 0:
        return ops.full((0, ops.flat_nonzero(x).size), 0, INT64)
    return ops.stack(ops.nonzero(x))


@onnx_op("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    ops.require(condition.ndim == 1, f"its condition {describe(condition.shape)} must be a vector")
    return ops.take(ops.flatten(x) if axis is None else x, ops.flat_nonzero(condition), axis or 0)


@onnx_op("Unique")
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    found = sets.unique(x, axis, is_sorted=bool(sorted))
    return found.values, found.indices, found.inverse, found.counts


@onnx_op("TopK")
def top_k(
    x: Array, k: Array | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    return ops.top_k(x, sizing.natural(k), axis, largest=bool(largest))
