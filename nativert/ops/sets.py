"""Distinct values, binary search and counting. NaN is the greatest value, as in a sort."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from nativert.ir import sizes
from nativert.ir.broadcasting import as_array
from nativert.ir.dtypes import BOOL, INT64
from nativert.ir.effects import check, measure, repeat
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ops import reductions
from nativert.ops.indexing import flat_nonzero, gather, narrow, scatter
from nativert.ops.pointwise import cast, is_nan, minimum, not_equal, where
from nativert.ops.shapes import concat, flatten, full, iota, move_axes, pad, reshape


@dataclass(frozen=True)
class Unique:
    """What `unique` found. Each result is added to the graph only when it is asked for."""

    axis: int
    order: Array
    """The positions that sort the entries."""
    ordered: Array
    """The entries in that order, along the first axis."""
    is_new: Array
    """In that order, whether an entry differs from the one before."""
    is_sorted: bool

    @cached_property
    def _starts(self) -> Array:
        return flat_nonzero(self.is_new)

    @cached_property
    def _arrival(self) -> Array:
        return reductions.argsort(gather(self.order, [self._starts]))

    def _arranged(self, by_value: Array) -> Array:
        return by_value if self.is_sorted else gather(by_value, [self._arrival])

    @property
    def indices(self) -> Array:
        """Where each distinct entry first occurs."""
        return self._arranged(gather(self.order, [self._starts]))

    @property
    def values(self) -> Array:
        return move_axes(self._arranged(gather(self.ordered, [self._starts])), 0, self.axis)

    @property
    def inverse(self) -> Array:
        """For each entry, its position among the distinct ones."""
        ranks = reductions.scan("add", cast(self.is_new, INT64), 0) - 1
        if not self.is_sorted:
            ranks = gather(reductions.argsort(self._arrival), [ranks])
        return scatter(full(ranks.shape, 0, INT64), [self.order], ranks)

    @property
    def counts(self) -> Array:
        ends = concat([self._starts, full([1], self.order.size, INT64)], 0)
        return self._arranged(narrow(ends, 0, 1, self._starts.size) - self._starts)


def unique(
    x: Array, axis: int | None = None, *, is_sorted: bool = True, equal_nan: bool = True
) -> Unique:
    """The distinct elements, or slices along an axis: sorted, or in the order that they occur."""
    if axis is None:
        x, axis = flatten(x), 0
    entries = move_axes(x, axis, 0)
    count, width = entries.shape[0], sizes.product(entries.shape[1:])
    rows = reshape(entries, (count, width))
    order = _order_of_rows(rows)
    # Sorting the values themselves is quicker, and often all that is needed.
    rows = reductions.sort(rows, 0) if width == 1 else gather(rows, [order])
    is_new = _starts_of_runs(rows, equal_nan=equal_nan)
    return Unique(axis, order, reshape(rows, entries.shape), is_new, is_sorted)


def runs(x: Array, axis: int | None = None) -> Unique:
    """As `unique`, but only neighbours are merged, and no NaN equals another."""
    entries = flatten(x) if axis is None else move_axes(x, axis, 0)
    is_new = _starts_of_runs(entries, equal_nan=False)
    return Unique(axis or 0, iota(entries.shape[0]), entries, is_new, is_sorted=True)


def _starts_of_runs(entries: Array, *, equal_nan: bool) -> Array:
    count = entries.shape[0]
    before = narrow(pad(entries, [(1, 0), *[(0, 0)] * (entries.ndim - 1)]), 0, 0, count)
    differs = not_equal(entries, before)
    if equal_nan:
        differs &= ~(is_nan(entries) & is_nan(before))
    return reductions.any(differs, range(1, entries.ndim)) | (iota(count) < 1)


def _order_of_rows(rows: Array) -> Array:
    """As `lexsort` by a matrix's columns, but with one sort in a loop however many they are."""
    count, width = rows.shape
    if width == 1:
        return reductions.argsort(flatten(rows))

    def by_column(_: Array, column: Array, order: Array) -> list[Array]:
        keys = gather(rows, [order, column])
        return [column > 0, column - 1, gather(order, [reductions.argsort(keys)])]

    last = as_array(width - 1, INT64)
    return repeat(by_column, [last >= 0, last, iota(count)])[2]


def lexsort(keys: list[Array]) -> Array:
    """The positions that sort vectors by the first, then by the second, and so on."""
    order = reductions.argsort(keys[-1])
    for key in reversed(keys[:-1]):
        order = gather(order, [reductions.argsort(gather(key, [order]))])
    return order


def searchsorted(table: Array, values: Array, *, right: bool = False) -> Array:
    """Where each value would go in a sorted vector: before its equals, or after them."""
    length = table.shape[0]
    if not sizes.known(length >= 1):
        table = pad(table, [(0, 1)])  # so that there is always an element to look at

    def advance(found: Array, stride: Array | int) -> Array:
        further = found + stride
        entry = gather(table, [minimum(further, sizes.maximum(length, 1)) - 1])
        passed = ~_sorts_before(values, entry) if right else _sorts_before(entry, values)
        return where(passed & (further <= length), further, found)

    found = full(values.shape, 0, INT64)
    if isinstance(length, int):
        for bit in reversed(range(length.bit_length())):
            found = advance(found, 1 << bit)
        return found

    def halve(_: Array, span: Array, found: Array) -> list[Array]:
        return [span > 1, span >> 1, advance(found, (span + 1) >> 1)]

    return repeat(halve, [as_array(True, BOOL), as_array(length, INT64), found])[2]


def _sorts_before(a: Array, b: Array) -> Array:
    return (a < b) | (is_nan(b) & ~is_nan(a))


def bincount(x: Array, weights: Array | None = None, least: Size = 0) -> Array:
    """How often each natural number occurs in a vector, or the sum of its weights.

    The result has at least ``least`` bins. Its length ends a segment.
    """
    x = cast(x, INT64)
    check(reductions.all(x >= 0), "bincount needs values that are not negative")
    top = reductions.max(x)
    check(top < sizes.LARGEST, "bincount was given a value too large to have a bin")
    bins = measure(where(top < least, least, top + 1))
    updates = as_array(1, INT64) if weights is None else weights
    return scatter(full([bins], 0, updates.dtype), [x], updates, "add")
