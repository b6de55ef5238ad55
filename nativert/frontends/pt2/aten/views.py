"""The operators whose results share their first argument's storage."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nativert import ops
from nativert.frontends.mutable import Mutable
from nativert.frontends.pt2.aten.promotion import Dims, Sizes
from nativert.frontends.pt2.aten.recorded import Recorded
from nativert.frontends.pt2.aten.registry import VIEWED, aten
from nativert.frontends.pt2.numbers import to_size
from nativert.ir import sizes
from nativert.ir.dtypes import DType
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ir.tracing import can_guard, describe, guard, specialise
from nativert.ops.indexing import split_bounds


@aten("alias detach lift_fresh contiguous resolve_conj resolve_neg positive", VIEWED)
def alias(x: Mutable) -> Mutable:
    return x


@aten("to type_as", VIEWED)
def to(x: Mutable, other: Array | None = None, copy: bool = False, *, dtype: DType) -> Mutable:
    return x if x.dtype == dtype else Mutable.of(ops.cast(x.read(), dtype))


@aten("view.default _unsafe_view", VIEWED)
def view(x: Mutable, size: Sizes) -> Mutable:
    return x.reshape(size)


@aten("reshape", VIEWED)
def reshape(x: Mutable, shape: Sizes) -> Mutable:
    return x.reshape(shape)


@aten("view_as reshape_as", VIEWED)
def view_as(x: Mutable, other: Array) -> Mutable:
    return x.reshape(other.shape)


def reinterpret(x: Array, dtype: DType) -> Array:
    """The same bytes as another type. The last axis grows or shrinks to hold them."""
    old, new = (np.dtype(f"u{d.itemsize}") for d in (x.dtype, dtype))
    if old == new:
        return ops.bitcast(x, dtype)
    narrow, wide = sorted([old, new], key=lambda d: d.itemsize)
    count = wide.itemsize // narrow.itemsize
    shifts, bits = ops.cast(ops.iota(count) * (8 * narrow.itemsize), wide), ops.bitcast(x, old)
    if new == narrow:
        return ops.bitcast(ops.flatten(ops.cast(ops.unsqueeze(bits, -1) >> shifts, new), -2), dtype)
    parts = ops.reshape(ops.cast(bits, wide), (*x.shape[:-1], x.shape[-1] // count, count))
    return ops.bitcast(ops.sum(parts << shifts, -1), dtype)


@aten("view.dtype", VIEWED)
def view_dtype(x: Mutable, *, dtype: DType) -> Mutable:
    return x.view(lambda y: reinterpret(y, dtype), lambda base, y: reinterpret(y, base.dtype))


@aten("flatten ravel", VIEWED)
def flatten(x: Mutable, start_dim: int = 0, end_dim: int = -1) -> Mutable:
    return x.reshaped(lambda y: ops.flatten(y, start_dim, end_dim))


@aten("unflatten", VIEWED)
def unflatten(x: Mutable, dim: int, sizes: Sizes) -> Mutable:
    axis = ops.one_axis(dim, x.ndim)
    # The free length comes from this axis alone, so that another may be empty.
    inner = ops.reshape(ops.full([x.shape[axis]], 0, x.dtype), sizes).shape
    return x.reshape([*x.shape[:axis], *inner, *x.shape[axis + 1 :]])


@aten("unsqueeze", VIEWED)
def unsqueeze(x: Mutable, dim: int) -> Mutable:
    return x.reshaped(lambda y: ops.unsqueeze(y, dim))


@aten("squeeze", VIEWED)
def squeeze(x: Mutable, dim: Dims = None) -> Mutable:
    ones = [
        axis for axis in ops.all_axes(dim if x.ndim else None, x.ndim) if _is_one(x.shape[axis])
    ]
    return x.reshaped(lambda y: ops.squeeze(y, ones))


def _is_one(length: Size) -> bool:
    """Export takes a length that depends on data not to be 1."""
    return can_guard(length) and guard(sizes.equal(length, 1))


@aten("permute", VIEWED)
def permute(x: Mutable, dims: Sequence[int]) -> Mutable:
    return x.transpose(dims)


@aten("transpose swapdims", VIEWED)
def transpose(x: Mutable, dim0: int, dim1: int) -> Mutable:
    order = list(range(x.ndim))
    if order:
        a, b = (ops.one_axis(dim, x.ndim) for dim in (dim0, dim1))
        order[a], order[b] = b, a
    return x.transpose(order)


@aten("swapaxes", VIEWED)
def swapaxes(x: Mutable, axis0: int, axis1: int) -> Mutable:
    return transpose(x, axis0, axis1)


@aten("t numpy_T", VIEWED)
def reverse_axes(x: Mutable) -> Mutable:
    return x.transpose(range(x.ndim)[::-1])


@aten("mT", VIEWED)
def matrix_transpose(x: Mutable) -> Mutable:
    return transpose(x, -2, -1)


@aten("movedim moveaxis", VIEWED)
def movedim(x: Mutable, source: Dims, destination: Dims) -> Mutable:
    return x.view(
        lambda y: ops.move_axes(y, source, destination),
        lambda _, y: ops.move_axes(y, destination, source),
    )


@aten("expand broadcast_to", VIEWED)
def expand(x: Mutable, size: Sizes, implicit: bool = False) -> Mutable:
    return x.broadcast([x.shape[i] if n == -1 else n for i, n in enumerate(size, -len(size))])


@aten("expand_as", VIEWED)
def expand_as(x: Mutable, other: Array) -> Mutable:
    return x.broadcast(other.shape)


@aten("slice.Tensor", VIEWED)
def slice_(
    x: Mutable, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Mutable:
    return x.slice(dim, start, end, specialise(step))


@aten("select.int", VIEWED)
def select(x: Mutable, dim: int, index: Size) -> Mutable:
    return x.select(dim, index)


@aten("narrow", VIEWED)
def narrow(x: Mutable, dim: int, start: Size | Array, length: Size) -> Mutable:
    whole, first = x.shape[ops.one_axis(dim, x.ndim)], to_size(start)
    first = sizes.select(first < 0, first + whole, first)
    for condition in (first >= 0, length >= 0, first + length <= whole):
        ops.require(condition, f"the range does not fit axis {dim} of {describe(x.shape)}")
    return x.narrow(dim, first, length)


@aten("diagonal", VIEWED)
def diagonal(x: Mutable, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Mutable:
    return x.diagonal(offset, dim1, dim2)


@aten("unfold", VIEWED)
def unfold(x: Mutable, dimension: int, size: Size, step: int) -> Mutable:
    axis = ops.one_axis(dimension, x.ndim)
    return x.view(
        lambda y: ops.move_axes(ops.windows(ops.move_axes(y, axis, -1), [size], [step]), -2, axis)
    )


# Splitting. Export fixes the number of parts, which is the number of the node's results.


@aten("split_with_sizes unsafe_split_with_sizes", VIEWED)
def split_with_sizes(x: Mutable, split_sizes: Sizes, dim: int = 0) -> list[Mutable]:
    return [x.narrow(dim, *part) for part in split_bounds(x.shape, split_sizes, dim)]


def _require_count(actual: Size, count: int, x: Mutable, dim: int) -> None:
    message = f"axis {dim} of {describe(x.shape)} must give {count} parts, as it did in the export"
    ops.same_size(actual, count, message)


@aten("split unsafe_split", VIEWED)
def split(
    x: Mutable, split_size: Size | Sizes, dim: int = 0, *, recorded: Recorded
) -> list[Mutable]:
    if isinstance(split_size, Sequence):
        return split_with_sizes(x, split_size, dim)
    whole, count = x.shape[dim], recorded.results
    _require_count(sizes.maximum(sizes.ceil_divide(whole, split_size), 1), count, x, dim)
    return split_with_sizes(x, [*[split_size] * (count - 1), whole - split_size * (count - 1)], dim)


@aten("chunk unsafe_chunk", VIEWED)
def chunk(x: Mutable, chunks: int, dim: int = 0, *, recorded: Recorded) -> list[Mutable]:
    if x.shape[dim] == 0:
        return [x] * recorded.results
    return split(x, sizes.ceil_divide(x.shape[dim], chunks), dim, recorded=recorded)


@aten("tensor_split.sections tensor_split.indices", VIEWED)
def tensor_split(
    x: Mutable, sections: Size = 0, indices: Sizes = (), dim: int = 0, *, recorded: Recorded
) -> list[Mutable]:
    if count := specialise(sections):
        _require_count(count, recorded.results, x, dim)
        each, spare = x.shape[dim] // count, x.shape[dim] % count
        return split_with_sizes(x, [each + (spare > i) for i in range(count)], dim)
    return [x.slice(dim, a, b) for a, b in zip([None, *indices], [*indices, None], strict=True)]


@aten("unbind", VIEWED)
def unbind(x: Mutable, dim: int = 0, *, recorded: Recorded) -> list[Mutable]:
    _require_count(x.shape[dim], recorded.results, x, dim)
    return [x.select(dim, index) for index in range(recorded.results)]
