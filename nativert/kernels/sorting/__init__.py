"""Sorts rows: by merging vectors, by insertion if few results are wanted, or by scanning a mask."""

from __future__ import annotations

from nativert.ir import sizes
from nativert.ir.dtypes import BOOL
from nativert.ir.loops import Sort
from nativert.kernels.kernel import Kernel, Range
from nativert.kernels.nests import outer_loops
from nativert.kernels.sorting.entries import Row
from nativert.kernels.sorting.masks import sort_mask
from nativert.kernels.sorting.merging import sort_all
from nativert.kernels.sorting.selecting import sort_first, suits_selection


def emit_sort(kernel: Kernel, stage: Sort, cut: int, flat: Range) -> None:
    with outer_loops(kernel, stage, cut, flat, len(stage.loops)) as (point, _):
        if stage.values[0].dtype == BOOL and stage.gives_positions:
            sort_mask(kernel, stage, point)
            return
        row, selects = Row(kernel, stage, point), suits_selection(stage)
        length = sizes.select(selects, 0, stage.along.extent)
        kernel.case(selects, lambda: row.deliver(sort_first(row)))
        kernel.case(1 - selects, lambda: row.deliver(sort_all(row, length)))
