"""Decides when a stage may write its result over one of its operands."""

from __future__ import annotations

from nativert.ir.loops import Load, Product, Scan, Stage, Storage, walk
from nativert.passes.grouping import Group, is_local


def is_copy(stage: Stage) -> bool:
    """Whether it moves every element to the same position in other storage."""
    if type(stage) is not Stage or len(stage.values) != 1 or not isinstance(stage.values[0], Load):
        return False
    return stage.values[0].indices == stage.targets[0].indices


def can_overwrite(stage: Stage, root: Storage) -> bool:
    """True if each element of ``root`` is read only to compute the element at the same position."""
    if type(stage) not in (Stage, Product, Scan) or len(stage.writes) != 1:
        return False
    target = stage.writes[0]
    factors = set(walk(*stage.values[1:]))
    return target.dtype.itemsize == root.dtype.itemsize and all(
        x.indices == target.indices and x not in factors
        for x in stage.reads
        if x.storage.root is root
    )


def can_replace(group: Group, old: Storage, new: Storage) -> bool:
    """Whether a group may put ``new`` in the bytes of ``old``, which nothing reads afterwards."""
    writers = [s for s in group.stages if any(x.storage.root is new for x in s.writes)]
    readers = [s for s in group.stages if any(x.storage.root is old for x in s.reads)]
    if len(writers) != 1 or writers[0].writes[0].storage.size != new.size or old.size != new.size:
        return False
    if readers[-1] is not writers[0] or not can_overwrite(writers[0], old):
        return False
    return len(readers) == 1 or all(is_local(group, stage, old) for stage in readers)


def share_scratch(group: Group) -> dict[Storage, Storage]:
    """For each private storage of a group, the first one that uses the same scratch."""
    steps: dict[Storage, list[int]] = {root: [] for root in group.private}
    for at, stage in enumerate(group.stages):
        for x in (*stage.reads, *stage.writes):
            steps.get(x.storage.root, []).append(at)
    owners: dict[Storage, Storage] = {}
    tenants: dict[Storage, Storage] = {}
    for new, uses in steps.items():
        free = (
            owner
            for owner, old in tenants.items()
            if (old.size, old.dtype.itemsize) == (new.size, new.dtype.itemsize)
            and (
                steps[old][-1] < uses[0]
                or (steps[old][-1] == uses[0] and can_replace(group, old, new))
            )
        )
        owners[new] = next(free, new)
        tenants[owners[new]] = new
    return owners
