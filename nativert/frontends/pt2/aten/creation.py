"""New tensors, copies and fills."""

from __future__ import annotations

import numpy as np

from nativert import ops
from nativert.frontends.pt2 import numbers
from nativert.frontends.pt2.aten.promotion import Sizes, operand
from nativert.frontends.pt2.aten.registry import aten
from nativert.ir import sizes
from nativert.ir.dtypes import BOOL, FLOAT64, INT64, DType, is_float
from nativert.ir.graph import Array, Operand
from nativert.ir.sizes import Size
from nativert.ops.signal import cosine_window


def _filled(value: int, *names: str) -> None:
    """Memory that torch leaves uninitialised is zero here."""
    for name in names:

        @aten(name)
        def plain(size: Sizes, *, dtype: DType) -> Array:
            return ops.full(size, value, dtype)

        @aten(f"{name}_like")
        def like(x: Array, *, dtype: DType) -> Array:
            return ops.full(x.shape, value, dtype)

        @aten(f"new_{name}")
        def new(x: Array, size: Sizes, *, dtype: DType) -> Array:
            return ops.full(size, value, dtype)


_filled(0, "zeros", "empty")
_filled(1, "ones")


@aten("empty_strided empty_permuted")
def empty_strided(
    size: Sizes, stride: Sizes = (), physical_layout: Sizes = (), *, dtype: DType
) -> Array:
    return ops.full(size, 0, dtype)


@aten("full")
def full(size: Sizes, fill_value: Operand, *, dtype: DType) -> Array:
    return ops.full(size, fill_value, dtype)


@aten("full_like")
def full_like(x: Array, fill_value: Operand, *, dtype: DType) -> Array:
    return ops.full(x.shape, fill_value, dtype)


@aten("new_full")
def new_full(x: Array, size: Sizes, fill_value: Operand, *, dtype: DType) -> Array:
    return ops.full(size, fill_value, dtype)


@aten("scalar_tensor")
def scalar_tensor(s: Operand, *, dtype: DType) -> Array:
    return operand(s, dtype)


@aten("fill zero")
def fill(x: Array, value: Operand = 0) -> Array:
    return ops.full(x.shape, value, x.dtype)


@aten("clone lift_fresh_copy _to_copy")
def clone(x: Array) -> Array:
    return x


@aten("copy")
def copy(x: Array, src: Operand) -> Array:
    return ops.broadcast_to(operand(src, x.dtype), x.shape)


@aten("arange.default")
def arange_to(end: Operand, *, dtype: DType) -> Array:
    return arange(0, end, dtype=dtype)


@aten("arange.start arange.start_step")
def arange(start: Operand, end: Operand, step: Operand = 1, *, dtype: DType) -> Array:
    if dtype == INT64:
        start, end, step = (numbers.to_int("trunc", x) for x in (start, end, step))
    if sizes.is_size(start) and sizes.is_size(end) and isinstance(step, int):
        ops.require(step != 0, "the step of a range cannot be 0")
        return ops.arange(start, end, step, dtype)
    steps = numbers.OPERATORS["truediv"](numbers.OPERATORS["sub"](end, start), step)
    count = sizes.maximum(numbers.to_size(numbers.to_int("ceil", steps)), 0)
    exact = FLOAT64 if is_float(dtype) else INT64
    return ops.cast(ops.iota(count), exact) * operand(step, exact) + operand(start, exact)


@aten("linspace")
def linspace(start: Operand, end: Operand, steps: Size, *, dtype: DType) -> Array:
    ends = FLOAT64 if is_float(dtype) else INT64
    first, last = (ops.cast(operand(x, ends), FLOAT64) for x in (start, end))
    gap, place = (last - first) / sizes.maximum(steps - 1, 1), ops.iota(steps)
    # Each half counts from its own end, so both ends are exact.
    rising, falling = (ops.cast(n, FLOAT64) * gap for n in (place, steps - 1 - place))
    return ops.where(place < sizes.maximum(steps // 2, 1), first + rising, last - falling)


@aten("logspace")
def logspace(start: Operand, end: Operand, steps: Size, base: float = 10, *, dtype: DType) -> Array:
    return ops.apply("power", base, linspace(start, end, steps, dtype=dtype))


def _cosine_window(length: Size, periodic: bool, *coefficients: float) -> Array:
    window = cosine_window(length, coefficients, FLOAT64, periodic=periodic)
    return ops.where(ops.equal(ops.constant(length), 1), 1, window)


@aten("hann_window")
def hann_window(length: Size, periodic: bool = True) -> Array:
    return _cosine_window(length, periodic, 0.5, 0.5)


@aten("hamming_window")
def hamming_window(
    length: Size, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46
) -> Array:
    return _cosine_window(length, periodic, alpha, beta)


@aten("blackman_window")
def blackman_window(length: Size, periodic: bool = True) -> Array:
    return _cosine_window(length, periodic, 0.42, 0.5, 0.08)


@aten("eye")
def eye(n: Size, m: Size | None = None) -> Array:
    return ops.equal(ops.diagonal_numbers([n, n if m is None else m]), 0)


@aten("triu")
def triu(x: Array, diagonal: Size = 0) -> Array:
    return ops.where(ops.diagonal_numbers(x.shape) >= diagonal, x, 0)


@aten("tril")
def tril(x: Array, diagonal: Size = 0) -> Array:
    return ops.where(ops.diagonal_numbers(x.shape) <= diagonal, x, 0)


def triangle_indices(rows: Size, columns: Size, offset: int, *, is_upper: bool) -> list[Array]:
    if not (isinstance(rows, int) and isinstance(columns, int)):
        mask = ops.full([rows, columns], True, BOOL)
        return ops.nonzero((triu if is_upper else tril)(mask, offset))
    found = (np.triu_indices if is_upper else np.tril_indices)(rows, offset, columns)
    return [ops.constant(axis, INT64) for axis in found]


@aten("triu_indices")
def triu_indices(row: Size, col: Size, offset: int = 0) -> Array:
    return ops.stack(triangle_indices(row, col, offset, is_upper=True))


@aten("tril_indices")
def tril_indices(row: Size, col: Size, offset: int = 0) -> Array:
    return ops.stack(triangle_indices(row, col, offset, is_upper=False))


@aten("one_hot")
def one_hot(x: Array, num_classes: Size = -1) -> Array:
    (count,) = ops.as_sizes(ops.max(x) + 1) if num_classes == -1 else [num_classes]
    ops.check(ops.all((x >= 0) & (x < count)), "a class is negative, or not below num_classes")
    return ops.equal(ops.unsqueeze(x, -1), ops.iota(count))
