"""Merge sort, a few registers at a time. It has no branch that depends on the data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from nativert.ir import sizes
from nativert.ir.sizes import Size
from nativert.kernels.kernel import Kernel
from nativert.kernels.sorting import networks
from nativert.kernels.sorting.entries import Entries, Row, Table
from nativert_executor.native.values import Value


def sort_all(row: Row, length: Size) -> Table:
    """Sorts blocks that fit the registers, then merges them back and forth between two tables."""
    kernel, width = row.kernel, row.width
    count = kernel.target.vector_registers // 2 // row.part_count
    while count > 2 and sizes.known(length <= count // 2 * width):
        count //= 2
    block = count * width
    padded = sizes.ceil_divide(length, block) * block
    # A merge looks at the entry after each run, the last run's too.
    table, total = row.table(2 * padded + 1), kernel.size(padded)
    with kernel.loop(total, (total - block).maximum(0), width) as at:
        table.store(at, row.padding(width))
    row.each_vector(table.store)

    def sort_blocks(registers: int) -> None:
        with kernel.loop(total, step=block) as at:
            _store(table + at, networks.sort(_load(table + at, registers, width), width), width)

    # A row that fills only some of a block's registers leaves the padding in the others alone.
    covered: Size = 0
    for registers in sorted({2, max(count // 2, 2), count}):
        fits = 1 if registers == count else length <= registers * width
        kernel.case(fits - covered, partial(sort_blocks, registers))
        covered = fits
    if sizes.known(length <= block):
        return table
    run, start = kernel.variable(kernel.integer(block)), kernel.variable(kernel.integer(0))
    with kernel.forever():
        each, source = run.value, start.value
        with kernel.when(each >= total):
            kernel.leave()
        with kernel.loop(total, step=2 * each) as first:
            ends = (first + each).minimum(total), (first + 2 * each).minimum(total)
            _merge(kernel, table + source, table + (total - source), (first, *ends), count, width)
        run.value, start.value = 2 * each, total - source
    return table + start.value


def _merge(
    kernel: Kernel, source: Table, result: Table, bounds: Sequence[Value], count: int, width: int
) -> None:
    """Merges the two runs between three ``bounds``. The second may be empty.

    Half the registers hold the greatest entries so far. The other half is filled from the run whose
    next entry is the lesser, so that after a merge the lower half is final.
    """
    (first, middle, end), half = bounds, count // 2
    step = half * width
    left, right = kernel.variable(first + step), kernel.variable(middle)
    held = [[*map(kernel.variable, x.parts)] for x in _load(source + first, half, width)]

    def greatest() -> list[Entries]:
        return [Entries([part.value for part in parts]) for parts in held]

    with kernel.loop(end - step, first, step) as at:
        i, j = left.value, right.value
        takes_right = (i >= middle) | ((j < end) & source.load(j).precede(source.load(i)))
        left.value, right.value = takes_right.select(i, i + step), takes_right.select(j + step, j)
        fresh = _load(source + takes_right.select(j, i), half, width)
        merged = networks.merge([*greatest(), *fresh], width)
        _store(result + at, merged[:half], width)
        for parts, entries in zip(held, merged[half:], strict=True):
            for part, value in zip(parts, entries.parts, strict=True):
                part.value = value
    _store(result + (end - step), greatest(), width)


def _load(table: Table, count: int, width: int) -> list[Entries]:
    return [table.load(i * width, width) for i in range(count)]


def _store(table: Table, registers: Sequence[Entries], width: int) -> None:
    for i, entries in enumerate(registers):
        table.store(i * width, entries)
