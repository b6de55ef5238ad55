"""Sorting, searching and counting."""

from __future__ import annotations

from nativert import ops
from nativert.frontends.pt2.aten.promotion import Pair, common, operand, with_axis
from nativert.frontends.pt2.aten.registry import aten
from nativert.ir.dtypes import FLOAT64, INT64, is_float
from nativert.ir.graph import Array, Operand
from nativert.ir.sizes import Size
from nativert.ir.tracing import describe
from nativert.ops import sets


@aten("sort")
def sort(x: Array, stable: bool = False, dim: int = -1, descending: bool = False) -> Pair:
    x = with_axis(x)
    return ops.top_k(x, x.shape[dim], dim, largest=descending)


@aten("argsort")
def argsort(x: Array, stable: bool = False, dim: int = -1, descending: bool = False) -> Array:
    return ops.argsort(with_axis(x), dim, descending=descending)


@aten("topk")
def topk(x: Array, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True) -> Pair:
    return ops.top_k(with_axis(x), k, dim, largest=largest)


@aten("kthvalue")
def kthvalue(x: Array, k: Size, dim: int = -1, keepdim: bool = False) -> Pair:
    ops.require(k >= 1, f"axis {dim} of {describe(x.shape)} has no element of rank {describe([k])}")
    values, places = (ops.narrow(y, dim, k - 1, 1) for y in topk(x, k, dim, largest=False))
    return (values, places) if keepdim else (ops.squeeze(values, dim), ops.squeeze(places, dim))


@aten("median")
def median(x: Array, dim: int | None = None, keepdim: bool = False) -> Pair:
    x, dim = (ops.flatten(x), 0) if dim is None else (with_axis(x), dim)
    values, places = kthvalue(x, (x.shape[dim] + 1) // 2, dim, keepdim)
    has_nan = ops.any(ops.is_nan(x), dim, keepdim)
    return (
        ops.where(has_nan, ops.max(x, dim, keepdim), values),
        ops.where(has_nan, ops.argmax(x, dim, keepdim), places),
    )


@aten("bucketize")
def bucketize(x: Operand, boundaries: Array, out_int32: bool = False, right: bool = False) -> Array:
    return sets.searchsorted(*common(boundaries, x), right=right)


@aten("searchsorted")
def searchsorted(
    table: Array,
    self: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Array | None = None,
) -> Array:
    table, values = common(
        table if sorter is None else ops.take_along_axis(table, sorter, -1), self
    )
    right = right or side == "right"
    if table.ndim == 1:
        return sets.searchsorted(table, values, right=right)
    table, values = ops.unsqueeze(table, -2), ops.unsqueeze(values, -1)
    return ops.sum(ops.cast(~(table > values if right else table >= values), INT64), -1)


@aten("isin")
def isin(
    x: Operand,
    test_elements: Array | None = None,
    test_element: Operand = 0,
    assume_unique: bool = False,
    invert: bool = False,
) -> Array:
    x, tests = common(x, test_element if test_elements is None else test_elements)
    found = ops.any(ops.equal(ops.unsqueeze(x, -1), ops.flatten(tests)), -1)
    return ~found if invert else found


@aten("_unique2 unique_dim")
def unique(
    x: Array,
    dim: int | None = None,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> tuple[Array, ...]:
    found = sets.unique(x, dim, equal_nan=False)
    return _unique_results(found, x, dim, return_inverse, return_counts)


def _unique_results(
    found: sets.Unique, x: Array, dim: int | None, with_inverse: bool, with_counts: bool
) -> tuple[Array, ...]:
    inverse = counts = ops.full([0], 0, INT64)
    if with_inverse:
        inverse = ops.reshape(found.inverse, x.shape) if dim is None else found.inverse
    return found.values, inverse, found.counts if with_counts else counts


@aten("unique_consecutive")
def unique_consecutive(
    x: Array, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[Array, ...]:
    return _unique_results(sets.runs(x, dim), x, dim, return_inverse, return_counts)


@aten("bincount")
def bincount(x: Array, weights: Array | None = None, minlength: Size = 0) -> Array:
    return sets.bincount(x, weights, minlength)


@aten("histc")
def histc(x: Array, bins: int = 100, min: float = 0, max: float = 0) -> Array:
    wide = ops.flatten(x if is_float(x.dtype) else ops.cast(x, FLOAT64))
    low, high = (ops.min(wide), ops.max(wide)) if min == max else (operand(min, wide.dtype), max)
    is_flat = ops.cast(ops.equal(low, high), wide.dtype)
    low, top = low - is_flat, is_flat + high
    inside = (wide >= low) & (wide <= top)
    place = ops.cast(ops.where(inside, (wide - low) * bins / (top - low), 0), INT64)
    counts = ops.full([bins], 0, INT64)
    return ops.scatter(counts, [ops.minimum(place, bins - 1)], ops.cast(inside, INT64), "add")
