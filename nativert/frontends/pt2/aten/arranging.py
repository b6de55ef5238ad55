"""Copies that rearrange elements: joining, repeating, padding and shuffling."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce

from nativert import ops
from nativert.frontends.mutable import Mutable
from nativert.frontends.pt2.aten.promotion import Dims, Sizes, operand, with_axis
from nativert.frontends.pt2.aten.registry import PROMOTED, aten
from nativert.ir import sizes
from nativert.ir.dtypes import INT64
from nativert.ir.graph import Array, Operand
from nativert.ir.sizes import Size
from nativert.ir.tracing import describe, specialise
from nativert.ops import padding, sets


def _with_rank(x: Array, rank: int) -> Array:
    return ops.reshape(x, (*[1] * (rank - x.ndim), *x.shape))


@aten("cat concat concatenate", PROMOTED)
def cat(tensors: Sequence[Array], dim: int = 0) -> Array:
    # An empty vector may stand among tensors of any rank; caches start out as one.
    parts = [x for x in tensors if x.shape != (0,)]
    return ops.concat(parts, dim) if parts else tensors[0]


@aten("stack", PROMOTED)
def stack(tensors: Sequence[Array], dim: int = 0) -> Array:
    return ops.stack(tensors, dim)


@aten("hstack", PROMOTED)
def hstack(tensors: Sequence[Array]) -> Array:
    return cat([with_axis(x) for x in tensors], int(tensors[0].ndim > 1))


@aten("vstack row_stack", PROMOTED)
def vstack(tensors: Sequence[Array]) -> Array:
    return cat([_with_rank(x, 2) for x in tensors])


@aten("broadcast_tensors")
def broadcast_tensors(tensors: Sequence[Array]) -> list[Array]:
    return ops.broadcast_arrays(*tensors)


@aten("meshgrid")
def meshgrid(tensors: Sequence[Array], indexing: str = "ij") -> list[Array]:
    axes = list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shapes = [ops.with_length([1] * len(axes), axis, -1) for axis in axes]
    return ops.broadcast_arrays(*map(ops.reshape, tensors, shapes))


@aten("repeat")
def repeat(x: Array, repeats: Sizes) -> Array:
    return ops.tile(_with_rank(x, len(repeats)), repeats)


@aten("tile")
def tile(x: Array, dims: Sizes) -> Array:
    return repeat(x, [*[1] * (x.ndim - len(dims)), *dims])


@aten("repeat_interleave.Tensor")
def repeated_positions(repeats: Array, output_size: Size | None = None) -> Array:
    counts = ops.cast(repeats, INT64)
    ops.check(ops.all(counts >= 0), "a count of repeats is negative")
    if output_size is None:
        (output_size,) = ops.as_sizes(ops.sum(counts))
    ops.check(ops.equal(ops.sum(counts), output_size), "output_size is not the sum of the repeats")
    return sets.searchsorted(ops.scan("add", counts, 0), ops.iota(output_size), right=True)


@aten("repeat_interleave.self_int repeat_interleave.self_Tensor")
def repeat_interleave(
    x: Array, repeats: Size | Array, dim: int | None = None, output_size: Size | None = None
) -> Array:
    x, dim = (ops.flatten(x), 0) if dim is None else (x, dim)
    if not isinstance(repeats, Array):
        return ops.repeat_each(x, repeats, dim)
    counts = ops.broadcast_to(repeats, [x.shape[dim]])
    return ops.take(x, repeated_positions(counts, output_size), dim)


@aten("flip")
def flip(x: Array, dims: Sequence[int]) -> Array:
    return ops.flip(with_axis(x), dims)


@aten("roll")
def roll(x: Array, shifts: Sizes, dims: Sequence[int] = ()) -> Array:
    if not dims:
        return ops.reshape(roll(ops.flatten(x), shifts, [0]), x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        if (length := x.shape[dim]) != 0:
            moved = shift % length
            x = ops.concat(ops.split(x, [length - moved, moved], dim)[::-1], dim)
    return x


@aten("fft_fftshift")
def fftshift(x: Array, dim: Dims = None) -> Array:
    axes = ops.all_axes(dim, x.ndim)
    return roll(x, [x.shape[axis] // 2 for axis in axes], axes)


@aten("fft_ifftshift")
def ifftshift(x: Array, dim: Dims = None) -> Array:
    axes = ops.all_axes(dim, x.ndim)
    return roll(x, [(x.shape[axis] + 1) // 2 for axis in axes], axes)


@aten("resize")
def resize(x: Array, size: Sizes) -> Array:
    flat = ops.flatten(x)
    return ops.reshape(ops.pad(flat, [(0, sizes.product(size) - flat.size)]), size)


@aten("diag_embed")
def diag_embed(x: Array, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    side = x.shape[-1] + abs(offset)
    square = diagonal_scatter(ops.full([*x.shape[:-1], side, side], 0, x.dtype), x, offset, -2, -1)
    return ops.move_axes(square, (-2, -1), (dim1, dim2))


@aten("diag")
def diag(x: Array, diagonal: int = 0) -> Array:
    return diag_embed(x, diagonal) if x.ndim == 1 else Mutable.of(x).diagonal(diagonal).read()


# A functional graph writes through a view by making a changed copy of its base.


def _after_writing(view: Mutable, src: Array) -> Array:
    view.write(src)
    return view.storage.value


@aten("slice_scatter")
def slice_scatter(
    x: Array,
    src: Array,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Array:
    return _after_writing(Mutable.of(x).slice(dim, start, end, specialise(step)), src)


@aten("select_scatter")
def select_scatter(x: Array, src: Array, dim: int, index: Size) -> Array:
    return _after_writing(Mutable.of(x).select(dim, index), src)


@aten("diagonal_scatter")
def diagonal_scatter(x: Array, src: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    return _after_writing(Mutable.of(x).diagonal(offset, dim1, dim2), src)


@aten("fill_diagonal")
def fill_diagonal(x: Array, fill_value: Operand, wrap: bool = False) -> Array:
    places = [ops.positions(x.shape, axis) for axis in range(x.ndim)]
    first = places[0] % (x.shape[1] + 1) if wrap and x.ndim == 2 else places[0]
    on_diagonal = reduce(operator.and_, (ops.equal(first, place) for place in places[1:]))
    return ops.where(on_diagonal, operand(fill_value, x.dtype), x)


# Padding


@aten("pad constant_pad_nd")
def pad(x: Array, pad: Sizes, mode: str = "constant", value: Operand | None = None) -> Array:
    widths = list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    if mode == "constant":
        return ops.pad(x, widths, operand(0 if value is None else value, x.dtype))
    if mode == "circular":
        return padding.extend(x, widths, "wrap")
    # torch mirrors the whole axis and cuts afterwards.
    grown = [(sizes.maximum(low, 0), sizes.maximum(high, 0)) for low, high in widths]
    for length, pair in zip(x.shape[-len(grown) :], grown, strict=True):
        if mode == "reflect":
            message = f"cannot reflect {describe(x.shape)} by as much as {describe(pad)}"
            ops.require(sizes.maximum(*pair) < length, message)
    whole = padding.extend(x, grown, "edge" if mode == "replicate" else mode)
    return ops.pad(whole, [(sizes.minimum(low, 0), sizes.minimum(high, 0)) for low, high in widths])


@aten("reflection_pad1d reflection_pad2d reflection_pad3d")
def reflection_pad(x: Array, padding: Sizes) -> Array:
    return pad(x, padding, "reflect")


@aten("replication_pad1d replication_pad2d replication_pad3d")
def replication_pad(x: Array, padding: Sizes) -> Array:
    return pad(x, padding, "replicate")


# Shuffles


@aten("pixel_shuffle")
def pixel_shuffle(x: Array, upscale_factor: int) -> Array:
    (*batch, channels, height, width), n = x.shape, upscale_factor
    blocks = ops.reshape(x, [*batch, channels // (n * n), n, n, height, width])
    spread = ops.move_axes(blocks, (-4, -3), (-3, -1))
    return ops.reshape(spread, [*batch, channels // (n * n), height * n, width * n])


@aten("pixel_unshuffle")
def pixel_unshuffle(x: Array, downscale_factor: int) -> Array:
    (*batch, channels, height, width), n = x.shape, downscale_factor
    spread = ops.reshape(x, [*batch, channels, height // n, n, width // n, n])
    return ops.flatten(ops.move_axes(spread, (-3, -1), (-4, -3)), -5, -3)


@aten("channel_shuffle native_channel_shuffle")
def channel_shuffle(x: Array, groups: int) -> Array:
    grouped = ops.reshape(x, [x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])
    return ops.reshape(ops.swap_axes(grouped, 1, 2), x.shape)
