"""Writes the kernel of a group of stages, and cuts its work into units for the threads."""

from __future__ import annotations

from dataclasses import dataclass

from nativert.ir import sizes
from nativert.ir.loops import (
    Check,
    Counter,
    Draw,
    Product,
    Reduction,
    Scatter,
    Sort,
    Stage,
    Storage,
    walk,
)
from nativert.ir.sizes import Size
from nativert.kernels.evaluation import Evaluator
from nativert.kernels.kernel import THREADS, Kernel, Range, divide
from nativert.kernels.nests import emit_nest
from nativert.kernels.prefetching import NextRows
from nativert.kernels.products import emit_product
from nativert.kernels.sorting import emit_sort
from nativert.passes.costs import picoseconds, typical, volume
from nativert.passes.grouping import Group, cut, divisible_loops, is_thin, weight_bytes
from nativert.passes.reuse import share_scratch
from nativert_executor.native.target import Target
from nativert_executor.native.values import Value

_UNIT_PICOSECONDS = 500_000
_FIRST_CACHE, _SECOND_CACHE = 16 << 10, 192 << 10
"""The bytes that a unit's rows should take, so as to leave room in each level for the rest."""


@dataclass(frozen=True)
class Written:
    kernel: Kernel
    units: Size
    nanoseconds: Size
    kind: str
    operations: Size


def write_kernel(group: Group, target: Target) -> Written:
    kernel, first = Kernel(target), group.stages[0]
    if len(group.stages) > 1:
        units = _several(kernel, group)
    elif volume(first) == 0:
        units = 0
    elif isinstance(first, Product) and weight_bytes(first) <= _SECOND_CACHE // 4:
        rows = sizes.product(loop.extent for loop in first.loops[:-1])
        units = _several(kernel, Group([first], rows))
    elif isinstance(first, Product):
        units = _product(kernel, first)
    else:
        units = _single(kernel, first)
    cost = sizes.total(map(picoseconds, group.stages)) // 1000 + 5
    return Written(kernel, units, cost, _kind(group), sizes.total(map(_operations, group.stages)))


def _operations(stage: Stage) -> Size:
    if not isinstance(stage, Product):
        return 0
    return 2 * volume(stage) * sizes.product(loop.extent for loop in stage.depth)


def _kind(group: Group) -> str:
    for stage in sorted(group.stages, key=lambda stage: type(stage) is Stage):
        if isinstance(stage, Product):
            return "product" if len(group.stages) == 1 else "fused product"
        if type(stage) is not Stage:
            return type(stage).__name__.lower()
    reduces = any(isinstance(x, Reduction) for s in group.stages for x in walk(*s.values))
    return "reduction" if reduces else "pointwise"


def _stage(
    kernel: Kernel, stage: Stage, count: int, flat: Range, next_rows: NextRows | None = None
) -> None:
    """Emits a stage for a flat range of its first ``count`` loops."""
    with kernel.fence():
        if isinstance(stage, Product):
            scale = kernel.size(sizes.product(c.extent for c in stage.loops[count:-1]))
            with kernel.runs(stage.loops[:-1], (flat[0] * scale, flat[1] * scale)) as (point, rows):
                panels = kernel.integer(0), kernel.size(stage.panel.extent)
                emit_product(kernel, stage, point, rows, panels, next_rows)
        elif isinstance(stage, Sort):
            emit_sort(kernel, stage, count, flat)
        else:
            emit_nest(kernel, stage, count, flat)


def _single(kernel: Kernel, stage: Stage) -> Size:
    evaluate = Evaluator(kernel, {})
    if isinstance(stage, Check):
        kernel.fail(~evaluate(stage.values[0]), stage.message)
        return 1
    if isinstance(stage, Draw):
        evaluate.store(stage.targets[0], kernel.pointer(stage.reads[0].storage).atomic("add", 0, 1))
        return 1
    # Inner loops that are certainly short stay whole, and so keep their constant bounds.
    loops = () if isinstance(stage, Scatter) else divisible_loops(stage)
    each = typical(picoseconds(stage)) // max(typical(volume(stage)), 1)
    count = len(loops)
    while count and sizes.known(_points(stage, count - 1) * each <= 8 * _UNIT_PICOSECONDS):
        count -= 1
    rows = sizes.product(loop.extent for loop in loops[:count])
    grain = max(1, _UNIT_PICOSECONDS // max(each * typical(_points(stage, count)), 1))
    if count and stage.lane is loops[count - 1]:
        grain = -(-grain // 64) * 64
    flat = kernel.begin * grain, (kernel.end * grain).minimum(kernel.size(rows))
    _stage(kernel, stage, count, flat)
    return sizes.ceil_divide(rows, grain) * sizes.minimum(volume(stage), 1)


def _points(stage: Stage, first: int) -> Size:
    return sizes.product(loop.extent for loop in stage.loops[first:])


@dataclass(frozen=True)
class _Blocks:
    """``length`` rows in ``count`` blocks of whole tiles, as nearly equal as they can be."""

    length: Size
    tile: int
    count: Size

    @classmethod
    def of(cls, length: Size, tile: int, most: Size, *, shared: bool) -> _Blocks:
        """Blocks that are ``shared`` among the threads come in a number that divides evenly."""
        tiles = sizes.ceil_divide(length, tile)
        count = sizes.ceil_divide(tiles, sizes.maximum(most // tile, 1))
        if shared:
            count = sizes.minimum(sizes.ceil_divide(count, THREADS.size) * THREADS.size, tiles)
        return cls(length, tile, count)

    @property
    def tallest(self) -> Size:
        tiles = sizes.ceil_divide(
            sizes.ceil_divide(self.length, self.tile), sizes.maximum(self.count, 1)
        )
        return sizes.minimum(tiles * self.tile, self.length)

    def rows(self, kernel: Kernel, block: Value) -> Range:
        tiles, count = (
            kernel.size(sizes.ceil_divide(self.length, self.tile)),
            kernel.size(self.count),
        )
        start, stop = (divide(tiles * at, count) * self.tile for at in (block, block + 1))
        return start, stop.minimum(kernel.size(self.length))


def _product(kernel: Kernel, stage: Product) -> Size:
    """A unit is one panel by a block of rows that stays in cache while the panels go by."""
    *batch, row, _ = stage.loops
    tiling, depth = stage.tiling, sizes.product(loop.extent for loop in stage.depth)
    row_bytes = typical(stage.depth[-1].extent if len(stage.depth) > 1 else depth) * 4
    most = min(max(2 * _SECOND_CACHE // max(row_bytes, 1), 48), 264)
    blocks = _Blocks.of(row.extent, tiling.rows, most, shared=False)
    grid = (*batch, Counter(blocks.count), stage.panel)
    with kernel.runs(grid, (kernel.begin, kernel.end)) as (point, span):
        emit_product(kernel, stage, point, blocks.rows(kernel, point[grid[-2]]), span)
    return sizes.product(loop.extent for loop in grid)


def _row_length(storage: Storage, rows: Size) -> Size:
    length = sizes.divide_exactly(storage.size, rows)
    return typical(storage.size) // max(typical(rows), 1) if length is None else length


def _several(kernel: Kernel, group: Group) -> Size:
    """A unit takes a block of rows through all the stages."""
    rows, products = group.rows, [s for s in group.stages if isinstance(s, Product)]
    # Blocks end where the matrices of a batch do, and hold whole tiles.
    tiled = [s for s in products if sizes.product(c.extent for c in s.loops[:-1]) == rows]
    length = next((s.loops[-2].extent for s in tiled if len(s.loops) > 2), rows)
    multiple = max((s.tiling.rows for s in tiled), default=1)
    owners = share_scratch(group)
    widths = {root: root.size // rows for root in owners.values()}
    written = dict.fromkeys(owners.get(x.root, x) for x in group.writes)
    row_bytes = sizes.total(_row_length(x, rows) * x.dtype.itemsize for x in written) + 1
    most = (_SECOND_CACHE if products else _FIRST_CACHE) // row_bytes
    if any(weight_bytes(s) > 768 << 10 or is_thin(s) for s in products):
        most = sizes.maximum(most, 36)  # each block reads the factors again, from further away
    most = sizes.minimum(most, 96 if products else 1024)
    blocks = _Blocks.of(length, multiple, most, shared=length == rows)
    scratch = {x: kernel.own_scratch(x, blocks.tallest * n) for x, n in widths.items()}
    with kernel.loop(kernel.end, kernel.begin) as unit:
        count = kernel.size(blocks.count)
        matrix = kernel.integer(0) if length == rows else divide(unit, count)
        base = matrix * kernel.size(length)
        start, stop = (base + at for at in blocks.rows(kernel, unit - matrix * count))
        # The stages index whole arrays, so the scratch is moved to where these rows would be.
        kernel.moved = {x: scratch[y] + -start * kernel.size(widths[y]) for x, y in owners.items()}
        next_rows = NextRows(kernel, group, (start, stop)) if products else None
        for stage in group.stages:
            parts = cut(stage, rows)
            assert parts is not None
            points = kernel.size(parts[1])
            _stage(kernel, stage, parts[0], (start * points, stop * points), next_rows)
    return blocks.count * (1 if length == rows else rows // length)
