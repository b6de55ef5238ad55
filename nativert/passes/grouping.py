"""Joins stages that work on the same rows into one kernel, which takes a few rows at a time.

What passes between them then stays in one thread's cache, in a scratch of just those rows. This one
rule fuses softmax, normalisation, attention and whole small networks.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from nativert.ir import sizes
from nativert.ir.loops import (
    Counter,
    Guarded,
    Load,
    Product,
    Scan,
    Sort,
    Stage,
    Storage,
    Substitution,
    Transform,
    counters_in,
    unflatten,
    walk,
)
from nativert.ir.sizes import Size
from nativert.passes.costs import picoseconds, typical, volume
from nativert.passes.memory import Control

_SLOWEST_ROW = 4_000_000
"""Picoseconds. A row is the least that a thread takes, so a slower one would cost parallelism."""

_CACHED_BYTES = 600_000
"""The weights that a group may go through for each few rows, and still find in its cache."""

_MOST_STAGES = 40
_THINNEST = 256


@dataclass(eq=False)
class Group:
    """Stages in order. If there are several, each is cut into ``rows`` equal parts alike."""

    stages: list[Stage]
    rows: Size = 1
    private: list[Storage] = field(default_factory=list)

    @property
    def reads(self) -> list[Storage]:
        return [*dict.fromkeys(x.storage for stage in self.stages for x in stage.reads)]

    @property
    def writes(self) -> list[Storage]:
        return [*dict.fromkeys(x.storage for stage in self.stages for x in stage.writes)]


Item = Group | Control
"""One step of the Program."""


def divisible_loops(stage: Stage) -> tuple[Counter, ...]:
    """The loops that may be cut into ranges: a tile's innermost loop is not."""
    is_turned = stage.lane in stage.loops[:-1]
    return stage.loops[:-1] if isinstance(stage, Product | Transform) or is_turned else stage.loops


def cut(stage: Stage, rows: Size) -> tuple[int, Size] | None:
    """How many leading loops it takes to make ``rows`` parts, and their points in each part."""
    loops = divisible_loops(stage)
    for count in range(len(loops) + 1):
        points = sizes.divide_exactly(sizes.product(c.extent for c in loops[:count]), rows)
        if points is not None:
            return count, points
    return None


class _Rows:
    """Remembers, for each stage and row count, the storage that it touches only row by row."""

    def __init__(self) -> None:
        self._known: dict[tuple[Stage, Size, Storage], bool] = {}

    def is_local(self, stage: Stage, rows: Size, root: Storage) -> bool:
        if (stage, rows, root) not in self._known:
            self._known[stage, rows, root] = rows == 1 or _is_local(stage, rows, root)
        return self._known[stage, rows, root]


def _is_local(stage: Stage, rows: Size, root: Storage) -> bool:
    accesses = [x for x in (*stage.reads, *stage.writes) if x.storage.root is root]
    width, parts = sizes.divide_exactly(root.size, rows), cut(stage, rows)
    if not accesses or width is None or parts is None:
        return not accesses
    leading, row, inside = stage.loops[: parts[0]], Counter(rows), Counter(parts[1])
    flat = row.size * parts[1] + (inside.size if parts[1] != 1 else 0)
    index = unflatten(flat, [loop.extent for loop in leading])
    change = Substitution(dict(zip(leading, index, strict=True)))
    # A read that is in bounds for every row, at the same place in each, stays inside its own. Under
    # a guard that varies by row it need not be in bounds.
    for x in walk(*stage.values):
        is_around = isinstance(x, Guarded) and any(inner in accesses for inner in walk(x))
        if is_around and any(row in counters_in(change.size(c)) for c in x.indices):
            return False
    return all(
        row not in sizes.symbols(change.size(x.indices[0]) - row.size * width) for x in accesses
    )


def is_local(group: Group, stage: Stage, root: Storage) -> bool:
    return group.rows == 1 or _is_local(stage, group.rows, root)


def _roots(loads: Sequence[Load]) -> set[Storage]:
    return {x.storage.root for x in loads}


def is_streamed(stage: Stage) -> bool:
    """Whether it is the middle of a Winograd convolution, with rows enough for every thread.

    Its operands are so much larger than the convolution's that keeping them in cache is worth
    reading the weights again for each block of rows.
    """
    is_middle = isinstance(stage, Product) and stage.panel in stage.values[1].counters
    rows = stage.loops[0].extent if is_middle else 0
    return sizes.known(rows >= 96) or (is_middle and weight_bytes(stage) <= _CACHED_BYTES)


def is_thin(stage: Stage) -> bool:
    """Whether it is a product like attention's: of two computed arrays, with one short side.

    The long side of its rows then outweighs its factors, and grows with the square of the input.
    """
    if not isinstance(stage, Product) or any(x.storage.kind == "weight" for x in _factors(stage)):
        return False
    sides = (
        sizes.product(c.extent for c in stage.depth) * stage.tiling.group,
        stage.loops[-1].extent,
    )
    return any(sizes.known(side <= _THINNEST) for side in sides)


def _factors(stage: Product) -> list[Load]:
    return [x for x in stage.values[1:] if isinstance(x, Load)]


def weight_bytes(stage: Stage) -> int:
    if not isinstance(stage, Product):
        return 0
    steps = sizes.product(c.extent for c in (*stage.depth, stage.loops[-1]))
    return typical(steps) * stage.tiling.group * stage.tiling.right.itemsize


def _factor_bytes(stage: Stage) -> int:
    return 0 if is_streamed(stage) or is_thin(stage) else weight_bytes(stage)


def _can_group(stage: Stage) -> bool:
    is_plain = type(stage) in (Stage, Product, Transform, Scan, Sort) and volume(stage) != 0
    return is_plain and _factor_bytes(stage) <= _CACHED_BYTES // 2


def _shared_rows(stages: list[Stage], first: Size, checker: _Rows) -> Size | None:
    """The finest cut under which no stage needs another's result for other rows."""
    if len(stages) > _MOST_STAGES or sum(map(_factor_bytes, stages)) > _CACHED_BYTES:
        return None
    written = [root for stage in stages for root in _roots(stage.writes)]
    candidates = {first: None}
    for stage in stages[:2]:
        loops = divisible_loops(stage)
        for count in range(len(loops) + 1):
            candidates[sizes.product(loop.extent for loop in loops[:count])] = None
    for rows in sorted(candidates, key=typical, reverse=True):
        if any(cut(stage, rows) is None for stage in stages):
            continue
        if any(is_streamed(stage) and stage.loops[0].extent != rows for stage in stages):
            return None
        if any(_is_too_coarse(stage, rows) for stage in stages):
            return None
        touched = [_roots(stage.reads) | _roots(stage.writes) for stage in stages]
        shared = [root for root in written if sum(root in roots for roots in touched) > 1]
        if all(checker.is_local(stage, rows, root) for root in shared for stage in stages):
            return rows
    return None


def _is_too_coarse(stage: Stage, rows: Size) -> bool:
    if is_streamed(stage) or (is_thin(stage) and typical(rows) >= 256):
        return False
    return typical(picoseconds(stage)) // max(typical(rows), 1) > _SLOWEST_ROW


def group(stages: Sequence[Stage], *, fuse: bool) -> list[Group]:
    """From the last stage back, each joins the first group that has to come after it."""
    groups: list[Group] = []
    read_by: dict[Storage, int] = {}
    written_by: dict[Storage, int] = {}
    checker = _Rows()
    for stage in reversed(stages):
        reads, writes = _roots(stage.reads), _roots(stage.writes)
        after = [written_by.get(root, -1) for root in reads | writes]
        place = max([-1, *after, *(read_by.get(root, -1) for root in writes)])
        # Failing that, a neighbour that reads the same rows saves a pass over them.
        is_sibling = any(read_by.get(root) == len(groups) - 1 > place for root in reads)
        rows = None
        for choice in [place] * (place >= 0) + [len(groups) - 1] * is_sibling:
            if rows is None and fuse and _can_group(stage) and _can_group(groups[choice].stages[0]):
                joined, place = [stage, *groups[choice].stages], choice
                rows = _shared_rows(joined, groups[choice].rows, checker)
        if rows is None:
            place = len(groups)
            groups.append(Group([stage]))
        else:
            groups[place].stages.insert(0, stage)
            groups[place].rows = rows
        for table, roots in ((read_by, reads), (written_by, writes)):
            table.update({root: max(place, table.get(root, -1)) for root in roots})
    return groups[::-1]
