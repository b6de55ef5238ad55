"""Sorting, order statistics, searching and counting. Every argsort is stable."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.numpy import conversion
from nativert.frontends.numpy.conversion import common, python_type, read
from nativert.frontends.numpy.functions.elementwise import floating
from nativert.frontends.numpy.functions.table import implements
from nativert.frontends.numpy.recording import refuse
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir import sizes
from nativert.ir.dtypes import FLOAT64, INT64
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ops import Axes, sets


@implements(np.argsort)
def _argsort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return ops.argsort(ops.flatten(a), 0) if axis is None else ops.argsort(a, axis)


@implements(np.sort)
def _sort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    a, axis = (ops.flatten(a), 0) if axis is None else (a, axis)
    if a.dtype.kind == "f" and (stable or kind in ("stable", "mergesort")):  # 0 and -0 tie
        return ops.take_along_axis(a, ops.argsort(a, axis), axis)
    return ops.sort(a, axis)


@implements(np.ndarray.sort)
def _sort_in_place(a: Tensor, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a.write(_sort(a.read(), axis, kind, stable=stable))


def _partitioned(sort: Callable[..., Array], a: Array, kth: Any, axis: int | None = -1) -> Array:
    """A sorted array is partitioned at every position."""
    result = sort(a, axis)
    for position in conversion.shape(kth):
        ops.select(result, axis or 0, position)
    return result


implements(np.argpartition)(partial(_partitioned, _argsort))
implements(np.partition)(partial(_partitioned, _sort))


@implements(np.lexsort)
def _lexsort(keys: list[Array]) -> Array:
    if any(key.ndim != 1 for key in keys):
        refuse("np.lexsort can be compiled only for keys that are vectors")
    return sets.lexsort(keys[::-1])


def _order_statistic(
    a: Array, fraction: Array, axis: Axes, keepdims: bool, method: str, skips_nan: bool
) -> Array:
    axes = ops.all_axes(axis, a.ndim)
    moved, count = ops.move_axes(a, axes, range(len(axes))), ops.count(a, axes)
    ops.require(count >= 1, "an array with no elements has no quantiles")
    ordered = ops.sort(ops.reshape(moved, (count, *moved.shape[len(axes) :])), 0)
    rest = ordered.shape[1:]
    place = ops.reshape(ops.cast(fraction, FLOAT64), fraction.shape + (1,) * len(rest))
    skips_nan = skips_nan and a.dtype.kind == "f"
    if skips_nan:  # they are sorted last
        place = place * ops.relu(ops.sum(ops.cast(~ops.is_nan(ordered), FLOAT64), 0) - 1)
    else:
        place = place * (count - 1)

    def at(rounding: Callable[[Array], Array]) -> Array:
        others = (ops.positions(rest, i) for i in range(len(rest)))
        return ops.gather(ordered, [ops.cast(rounding(place), INT64), *others])

    if method == "linear":
        low, high = at(ops.floor), at(ops.ceil)
        result = low + (high - low) * ops.cast(place - ops.floor(place), a.dtype)
    elif method == "midpoint":
        result = ops.mean(ops.stack([at(ops.floor), at(ops.ceil)]), 0)
    else:
        result = at({"lower": ops.floor, "higher": ops.ceil, "nearest": ops.rint}[method])
    if a.dtype.kind == "f" and not skips_nan:
        result = ops.where(ops.is_nan(ops.select(ordered, 0, -1)), math.nan, result)
    return ops.unsqueeze(result, [fraction.ndim + i for i in axes]) if keepdims else result


def _median(skips_nan: bool, a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return _order_statistic(floating(a), ops.constant(0.5), axis, keepdims, "midpoint", skips_nan)


def _quantile(
    whole: int,
    skips_nan: bool,
    a: Array,
    q: Any,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Array:
    if method not in ("linear", "lower", "higher", "nearest", "midpoint"):
        refuse(f"quantiles by the method {method!r} cannot be compiled")
    fraction = read(q, FLOAT64) / whole
    ops.check(ops.all((fraction >= 0) & (fraction <= 1)), f"q must be between 0 and {whole}")
    if method in ("linear", "midpoint"):
        sample = 0.5 if python_type(q) else np.ones(1, read(q).dtype)
        function = np.quantile if whole == 1 else np.percentile
        a = floating(ops.cast(a, function(np.ones(2, a.dtype), sample).dtype))
    return _order_statistic(a, fraction, axis, keepdims, method, skips_nan)


implements(np.median)(partial(_median, False))
implements(np.nanmedian)(partial(_median, True))
implements(np.quantile)(partial(_quantile, 1, False))
implements(np.nanquantile)(partial(_quantile, 1, True))
implements(np.percentile)(partial(_quantile, 100, False))
implements(np.nanpercentile)(partial(_quantile, 100, True))


@implements(np.searchsorted)
def _searchsorted(a: Array, v: Array, side: str = "left", sorter: Array | None = None) -> Array:
    ops.require(a.ndim == 1 and side in ("left", "right"), "it needs a vector, and a side")
    table, values = common(a if sorter is None else ops.take(a, sorter), v)
    return sets.searchsorted(table, values, right=side == "right")


@implements(np.digitize)
def _digitize(x: Array, bins: Array, right: bool = False) -> Array:
    falls = ops.select(bins, 0, 0) > ops.select(bins, 0, -1)
    found = _searchsorted(ops.where(falls, ops.flip(bins), bins), x, "left" if right else "right")
    return ops.where(falls, bins.size - found, found)


@implements(np.isin, gives_scalars=False)
def _isin(
    element: Array, test_elements: Array, assume_unique: bool = False, invert: bool = False
) -> Array:
    element, pool = common(element, ops.flatten(test_elements))
    if sizes.known(pool.size <= 32):
        found = ops.any(ops.equal(ops.unsqueeze(element, -1), pool), -1)
    else:
        ordered = ops.sort(pool)
        place = sets.searchsorted(ordered, element)
        nearest = ops.gather(ops.pad(ordered, [(0, 1)]), [place])
        found = ops.equal(nearest, element) & (place < pool.size)
    return ~found if invert else found


@implements(np.unique)
def _unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    found = sets.unique(ar, axis, equal_nan=equal_nan and (axis is None or ar.ndim == 1))
    results = [found.values]
    if return_index:
        results.append(found.indices)
    if return_inverse:
        results.append(ops.reshape(found.inverse, ar.shape) if axis is None else found.inverse)
    if return_counts:
        results.append(found.counts)
    return tuple(results) if len(results) > 1 else results[0]


@implements(np.union1d)
def _union(ar1: Array, ar2: Array) -> Any:
    return _unique(ops.concat(common(ops.flatten(ar1), ops.flatten(ar2)), 0))


def _filtered(invert: bool, ar1: Array, ar2: Array) -> Array:
    values = _unique(ar1 if invert else common(ar1, ar2)[0])
    return ops.take(values, ops.flat_nonzero(_isin(values, ar2, invert=invert)))


implements(np.intersect1d)(partial(_filtered, False))
implements(np.setdiff1d)(partial(_filtered, True))


@implements(np.bincount)
def _bincount(x: Array, weights: Array | None = None, minlength: Size = 0) -> Array:
    if x.dtype.kind not in "biu" or x.ndim != 1:
        raise TypeError(f"np.bincount needs a vector of integers; got {x.ndim} axes of {x.dtype}")
    return sets.bincount(x, None if weights is None else ops.cast(weights, FLOAT64), minlength)


@implements(np.histogram)
def _histogram(
    a: Array, bins: Any = 10, range: Any = None, density: bool = False, weights: Array | None = None
) -> tuple[Array, Array]:
    if isinstance(bins, str):
        refuse(f"choosing bins by {bins!r} cannot be compiled", "Give their number or their edges.")
    x = ops.flatten(a)
    if conversion.is_sequence(bins):
        edges = read(bins)
    else:
        x = floating(x)
        low, high = (ops.min(x), ops.max(x)) if range is None else (read(e, FLOAT64) for e in range)
        ops.check(ops.is_finite(high - low), "the histogram's range is not finite")
        margin = ops.cast(ops.equal(low, high), low.dtype) * 0.5
        ends = Tensor.new(low - margin), Tensor.new(high + margin)
        edges = read(np.linspace(*ends, bins + 1), x.dtype)
    x, marks = common(x, edges)
    count = edges.size - 1
    inside = (x >= ops.select(marks, 0, 0)) & (x <= ops.select(marks, 0, -1))
    place = ops.clip(sets.searchsorted(marks, x, right=True) - 1, 0, count - 1)
    amounts = (
        ops.cast(inside, INT64) if weights is None else ops.where(inside, ops.flatten(weights), 0)
    )
    totals = ops.scatter(ops.full([count], 0, amounts.dtype), [place], amounts, "add")
    if density:
        widths = ops.narrow(edges, 0, 1, count) - ops.narrow(edges, 0, 0, count)
        totals = ops.cast(totals, FLOAT64)
        totals = totals / ops.cast(widths, FLOAT64) / ops.sum(totals)
    return totals, edges
