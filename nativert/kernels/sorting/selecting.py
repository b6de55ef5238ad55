"""Finds the first few entries of a long row. Most vectors hold none, and cost one comparison."""

from __future__ import annotations

from nativert.ir.loops import Sort
from nativert.ir.sizes import Size
from nativert.kernels.kernel import Kernel
from nativert.kernels.sorting.entries import Entries, Row, Table
from nativert_executor.native.values import Value

MOST_SELECTED = 128


def suits_selection(stage: Sort) -> Size:
    wanted = stage.rank.extent
    return (wanted <= MOST_SELECTED) * (32 * wanted < stage.along.extent)


def sort_first(row: Row) -> Table:
    """Keeps the best entries so far in order, by insertion."""
    kernel, width = row.kernel, row.width
    best, candidates = row.table(MOST_SELECTED), row.table(width)
    last = (kernel.size(row.stage.rank.extent) - 1).maximum(0)
    with kernel.loop(last + 1, step=width) as at:
        best.store(at, row.padding(width))

    def offer(_: Value, entries: Entries) -> None:
        are_better = entries.precede(best.load(last))
        with kernel.when(are_better.any()):
            candidates.store(0, entries)
            with kernel.true_lanes(are_better) as lane:
                entry = candidates.load(lane)
                with kernel.when(entry.precede(best.load(last))):
                    _insert(kernel, best, last, entry)

    row.each_vector(offer)
    return best


def _insert(kernel: Kernel, best: Table, last: Value, entry: Entries) -> None:
    place = kernel.variable(last)
    with kernel.forever():
        before = best.load((place.value - 1).maximum(0))
        with kernel.when(place.value.equals(0) | ~entry.precede(before)):
            kernel.leave()
        best.store(place.value, before)
        place.value -= 1
    best.store(place.value, entry)
