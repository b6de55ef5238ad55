"""Asks for memory while the arithmetic units are busy, so that it is in cache when wanted."""

from __future__ import annotations

from collections.abc import Sequence

from nativert.ir import sizes
from nativert.ir.loops import (
    Counter,
    Load,
    Product,
    Stage,
    Transform,
    counters_in,
    lookups_in,
    unflatten,
    walk,
)
from nativert.ir.sizes import Size, Symbol
from nativert.kernels.kernel import Kernel, Range
from nativert.passes.grouping import Group, cut
from nativert_executor.native.builder import Variable
from nativert_executor.native.values import I8, Pointer, Value

_LINE = 64
_CACHED = 1 << 20
"""Arrays of fewer bytes than this are likely to be in cache already."""


class WeightStream:
    """Runs ahead of a product's tiles, at the pace that covers a panel as they finish one."""

    def __init__(self, kernel: Kernel, stage: Product, start: Pointer, rows: Value) -> None:
        tiling = stage.tiling
        tiles = (rows + tiling.rows - 1) // tiling.rows
        self._pace = (tiles + tiling.step_bytes - 1) // tiles.maximum(1)
        self._at = kernel.variable(start.address)
        self._lines = min(-(-tiling.step_bytes // _LINE), 2)

    def step(self) -> None:
        at = self._at.value.points_to(I8)
        for line in range(self._lines):
            at.prefetch(_LINE * line)
        self._at.value = (at + self._pace).address


class NextRows:
    """What a group's next block of rows reads and writes, fetched a little before each tile.

    A group's stages take turns at being bound by memory and by arithmetic; this overlaps the two.
    """

    def __init__(self, kernel: Kernel, group: Group, rows: Range) -> None:
        self._kernel = kernel
        self._streams: list[tuple[Variable, Value]] = []
        count, tiles = rows[1] - rows[0], kernel.integer(0)
        for stage in group.stages:
            if isinstance(stage, Product):
                lines = sizes.product(c.extent for c in stage.loops[:-1]) // group.rows
                tall = (count * kernel.size(lines) + stage.tiling.rows - 1) // stage.tiling.rows
                tiles += tall * kernel.size(stage.panel.extent)
        row = Counter(group.rows)
        for load, edge in _edges(group, row).values():
            size = load.dtype.itemsize
            first, last = (kernel.size(edge, {row: rows[1] - 1 + n}) for n in (0, count))
            is_large = kernel.size(load.storage.root.size * size) > _CACHED
            share = is_large.select(((last - first) * size).minimum(_CACHED), 0) // tiles.maximum(1)
            start = kernel.variable((kernel.pointer(load.storage) + first).address)
            self._streams.append((start, (share + _LINE - 1) & -_LINE))

    def step(self) -> None:
        for start, share in self._streams:
            at = start.value.points_to(I8)
            with self._kernel.loop(share, step=_LINE) as offset:
                at.prefetch(offset, level=2)
            start.value = (at + share).address


def _edges(group: Group, row: Counter) -> dict[object, tuple[Load, Size]]:
    """For each array that the rows move through, the last position that one row touches."""
    edges: dict[object, tuple[Load, Size]] = {}
    for stage in group.stages:
        parts = cut(stage, group.rows)
        assert parts is not None
        leading = stage.loops[: parts[0]]
        index = unflatten((row.size + 1) * parts[1] - 1, [loop.extent for loop in leading])
        for load in _loads(stage):
            (position,), root = load.indices, load.storage.root
            is_small = root.kind == "weight" or sizes.known(root.size < _CACHED // 4)
            if is_small or root in group.private or root in edges or lookups_in(position):
                continue
            ends: dict[Symbol, Size] = {
                c: c.extent - 1 for c in counters_in(position) if isinstance(c, Counter)
            }
            edge = sizes.substitute(position, {**ends, **dict(zip(leading, index, strict=True))})
            if row in sizes.symbols(edge):
                edges[root] = load, edge
    return edges


def _loads(stage: Stage) -> Sequence[Load]:
    values = stage.values[:2] if isinstance(stage, Transform) else stage.values
    return [x for x in walk(*values, *stage.targets) if isinstance(x, Load)]
