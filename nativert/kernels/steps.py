"""Writes the kernel of a group of stages, and cuts its work into units for the threads."""

from __future__ import annotations

from dataclasses import dataclass

from nativert.ir import sizes
from nativert.ir.loops import Check, Draw, Product, Reduction, Scatter, Sort, Stage, walk
from nativert.ir.sizes import Size
from nativert.kernels.evaluation import Evaluator
from nativert.kernels.kernel import THREADS, Kernel, Range, divide
from nativert.kernels.nests import emit_nest
from nativert.kernels.products import emit_product
from nativert.kernels.sorting import emit_sort
from nativert.passes.costs import picoseconds, typical, volume
from nativert.passes.grouping import Group, cut, divisible_loops
from nativert_executor.native.target import Target

_UNIT_PICOSECONDS = 500_000
_FIRST_CACHE, _SECOND_CACHE = 16 << 10, 192 << 10
"""The bytes that a unit's rows should take, so as to leave room in each level for the rest."""


@dataclass(frozen=True)
class Written:
    kernel: Kernel
    units: Size
    nanoseconds: Size
    kind: str


def write_kernel(group: Group, target: Target) -> Written:
    kernel, first = Kernel(target), group.stages[0]
    if len(group.stages) > 1:
        units = _several(kernel, group)
    elif volume(first) == 0:
        units = 0
    elif isinstance(first, Product):
        units = _product(kernel, first)
    else:
        units = _single(kernel, first)
    cost = sizes.total(map(picoseconds, group.stages)) // 1000 + 5
    return Written(kernel, units, cost, _kind(group))


def _kind(group: Group) -> str:
    for stage in sorted(group.stages, key=lambda stage: type(stage) is Stage):
        if isinstance(stage, Product):
            return "product" if len(group.stages) == 1 else "fused product"
        if type(stage) is not Stage:
            return type(stage).__name__.lower()
    reduces = any(isinstance(x, Reduction) for s in group.stages for x in walk(*s.values))
    return "reduction" if reduces else "pointwise"


def _stage(kernel: Kernel, stage: Stage, count: int, flat: Range) -> None:
    """Emits a stage for a flat range of its first ``count`` loops."""
    with kernel.fence():
        if isinstance(stage, Product):
            scale = kernel.size(sizes.product(c.extent for c in stage.loops[count:-1]))
            with kernel.runs(stage.loops[:-1], (flat[0] * scale, flat[1] * scale)) as (point, rows):
                panels = kernel.integer(0), kernel.size(stage.panel.extent)
                emit_product(kernel, stage, point, rows, panels)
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


def _even_blocks(length: Size, most: Size, multiple: int) -> Size:
    """The size of equal blocks, of about ``most`` or fewer, that cover a length."""
    blocks = sizes.maximum(sizes.ceil_divide(length, sizes.maximum(most, multiple)), 1)
    return (
        sizes.maximum(sizes.ceil_divide(sizes.ceil_divide(length, blocks), multiple), 1) * multiple
    )


def _product(kernel: Kernel, stage: Product) -> Size:
    """A unit is one panel by a block of rows that stays in cache while the panels go by."""
    *batch, row, _ = stage.loops
    tiling, depth = stage.tiling, sizes.product(loop.extent for loop in stage.depth)
    row_bytes = typical(stage.depth[-1].extent if len(stage.depth) > 1 else depth) * 4
    most = min(max(2 * _SECOND_CACHE // max(row_bytes, 1), 48), 264)
    height = _even_blocks(row.extent, most, tiling.rows)
    blocks, panels = sizes.ceil_divide(row.extent, height), stage.panel.extent
    grid = (*batch, type(row)(blocks), stage.panel)
    with kernel.runs(grid, (kernel.begin, kernel.end)) as (point, span):
        start = point[grid[-2]] * kernel.size(height)
        rows = start, (start + kernel.size(height)).minimum(kernel.size(row.extent))
        emit_product(kernel, stage, point, rows, span)
    return sizes.product(loop.extent for loop in batch) * blocks * panels


def _several(kernel: Kernel, group: Group) -> Size:
    """A unit takes a block of rows through all the stages."""
    rows, products = group.rows, [s for s in group.stages if isinstance(s, Product)]
    # Blocks end where the matrices of a batch do, and hold whole tiles.
    tiled = [s for s in products if sizes.product(c.extent for c in s.loops[:-1]) == rows]
    length = next((s.loops[-2].extent for s in tiled if len(s.loops) > 2), rows)
    multiple = max((s.tiling.rows for s in tiled), default=1)
    widths = {root: root.size // rows for root in group.private}
    row_bytes = sizes.total(x.root.size // rows * x.dtype.itemsize for x in group.writes) + 1
    most = (_SECOND_CACHE if products else _FIRST_CACHE) // row_bytes
    share = sizes.ceil_divide(rows, 2 * THREADS.size)
    height = _even_blocks(length, sizes.minimum(most, share, 96 if products else 1024), multiple)
    if rows == 1:
        height = 1
    blocks = sizes.ceil_divide(length, height)
    scratch = {
        x: kernel.own_scratch(x, sizes.minimum(height, length) * n) for x, n in widths.items()
    }
    with kernel.loop(kernel.end, kernel.begin) as unit:
        matrix = kernel.integer(0) if length == rows else divide(unit, kernel.size(blocks))
        base, step = matrix * kernel.size(length), kernel.size(height)
        start = base + (unit - matrix * kernel.size(blocks)) * step
        stop = (start + step).minimum(base + kernel.size(length))
        # The stages index whole arrays, so the scratch is moved to where these rows would be.
        kernel.moved = {x: scratch[x] + -start * kernel.size(n) for x, n in widths.items()}
        for stage in group.stages:
            parts = cut(stage, rows)
            assert parts is not None
            points = kernel.size(parts[1])
            _stage(kernel, stage, parts[0], (start * points, stop * points))
    return blocks if length == rows else rows // length * blocks
