"""Turns lowered stages into the final list of steps."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from itertools import groupby

from nativert.ir.loops import Check, Load, Stage, Storage
from nativert.passes.branching import fork_serial_work
from nativert.passes.costs import typical
from nativert.passes.grouping import Group, Item, group
from nativert.passes.memory import Control
from nativert.passes.reuse import can_overwrite, is_copy
from nativert.passes.vectorising import vectorise


def schedule(lowered: Sequence[Stage | Control], *, fuse: bool, in_place: bool) -> list[Item]:
    """Stages move only between controls and checks, which may guard what follows them."""
    items: list[Item] = []
    written: set[Storage] = set()
    for is_free, run in groupby(lowered, lambda x: not isinstance(x, Control | Check)):
        if is_free:
            stages = [stage for stage in run if isinstance(stage, Stage)]
            stages = _without_final_copies(stages, written) if in_place else stages
            written.update(x.storage.root for stage in stages for x in stage.writes)
            items += _lowest_peak(group([*map(vectorise, stages)], fuse=fuse))
        else:
            items += [Group([x]) if isinstance(x, Stage) else x for x in run]
    items = fork_serial_work(items)
    touches = collections.Counter(root for item in items for root in roots_of(item))
    for item in items:
        if isinstance(item, Group) and len(item.stages) > 1:
            both = {x.root for x in item.reads} & {x.root for x in item.writes}
            own = (x.root for x in item.writes if x.root in both and x.root.kind == "arena")
            item.private = [root for root in dict.fromkeys(own) if touches[root] == 1]
    return items


def roots_of(item: Item) -> set[Storage]:
    return {storage.root for storage in (*item.reads, *item.writes)}


def _touching(stage: Stage, root: Storage) -> list[Load]:
    return [x for x in (*stage.reads, *stage.writes) if x.storage.root is root]


def _without_final_copies(stages: list[Stage], begun: set[Storage]) -> list[Stage]:
    """A new value of a loop's state, or of an argument, is computed straight into its place.

    That is too late for storage that was ``begun`` before these stages, as every place was.
    """
    for copy in [stage for stage in stages if is_copy(stage)]:
        source, place = copy.reads[0].storage.root, copy.writes[0].storage.root
        is_final = copy.writes[0].storage is place and copy.reads[0].storage.node is None
        if not is_final or source.kind != "arena" or source.size != place.size or source is place:
            continue
        earlier = stages[: stages.index(copy)]
        first = next((s for s in earlier if any(x.storage.root is source for x in s.writes)), None)
        if first is None or source in begun:
            continue
        if _touching(first, place) and not can_overwrite(first, place):
            continue
        if not any(_touching(s, place) for s in earlier[earlier.index(first) + 1 :]):
            source.parent = place
    return [
        s
        for s in stages
        if not is_copy(s) or s.reads[0].storage.root is not s.writes[0].storage.root
    ]


def _lowest_peak(groups: list[Group]) -> list[Group]:
    """Of the given order and a greedy one, whichever keeps fewer bytes alive at its worst."""
    reads = {g: {x.root for x in g.reads} for g in groups}
    writes = {g: {x.root for x in g.writes} for g in groups}
    followers: dict[Group, set[Group]] = {g: set() for g in groups}
    last_write: dict[Storage, Group] = {}
    readers: dict[Storage, list[Group]] = collections.defaultdict(list)
    for g in groups:
        needed = [last_write[root] for root in reads[g] | writes[g] if root in last_write]
        for other in needed + [x for root in writes[g] for x in readers.pop(root, [])]:
            followers[other].add(g)
        last_write |= dict.fromkeys(writes[g], g)
        for root in reads[g] - writes[g]:
            readers[root].append(g)
    size = {
        root: typical(root.size) * root.dtype.itemsize if root.kind == "arena" else 0
        for g in groups
        for root in reads[g] | writes[g]
    }
    places = {g: place for place, g in enumerate(groups)}

    def simulate(*, greedy: bool) -> tuple[int, list[Group]]:
        uses = collections.Counter(root for g in groups for root in reads[g] | writes[g])
        waits = collections.Counter(x for g in groups for x in followers[g])
        alive = {root for root in size if root not in last_write}
        ready, order, held, peak = [g for g in groups if not waits[g]], [], 0, 0

        def growth(g: Group) -> int:
            freed = sum(size[root] for root in reads[g] | writes[g] if uses[root] == 1)
            return sum(size[root] for root in writes[g] - alive) - freed

        while ready:
            ready.sort(key=places.__getitem__)
            g = min(ready[:16], key=growth) if greedy else ready[0]
            peak = max(peak, held + sum(size[root] for root in writes[g] - alive - reads[g]))
            held += growth(g)
            alive |= writes[g]
            uses.subtract(reads[g] | writes[g])
            waits.subtract(followers[g])
            ready.remove(g)
            ready += [x for x in followers[g] if not waits[x]]
            order.append(g)
        return peak, order

    return min(simulate(greedy=False), simulate(greedy=True), key=lambda pair: pair[0])[1]
