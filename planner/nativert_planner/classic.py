"""The packers of other runtimes: bump, greedy by size and disjoint storage groups."""

from sortedcontainers import SortedDict, SortedList

from nativert_planner.plan import Problem, align
from nativert_planner.work import Work


def bump(problem: Problem) -> Work[list[int]]:
    """Put each buffer after the one before, so that nothing is ever reused."""
    offsets, top = [], 0
    for size, alignment in zip(problem.sizes, problem.alignments, strict=True):
        offsets.append(align(top, alignment))
        top = offsets[-1] + size
        yield
    return offsets


def greedy(problem: Problem) -> Work[list[int]]:
    """Largest first, put each buffer in the tightest gap among those that are live with it."""
    offsets = [0] * len(problem.sizes)
    placed: SortedList[tuple[int, int, int, int]] = SortedList()
    for index in _largest_first(problem):
        start, end = problem.starts[index], problem.ends[index]
        size, alignment = problem.sizes[index], problem.alignments[index]
        gaps, free = [], 0
        for low, high in [(low, high) for low, high, s, e in placed if s < end and start < e]:
            if low - free >= size:
                gaps.append((low - free, free))
            if high > free:
                free = align(high, alignment)
        offset = offsets[index] = min(gaps)[1] if gaps else free
        placed.add((offset, offset + size, start, end))
        yield
    return offsets


def groups(problem: Problem) -> Work[list[int]]:
    """Largest first, let each buffer share the storage of a group that it is never live with."""
    offsets = [0] * len(problem.sizes)
    storages: list[tuple[int, SortedDict[int, int]]] = []  # an offset, and its members' lifetimes
    top = 0
    for index in _largest_first(problem):
        start, end = problem.starts[index], problem.ends[index]
        alignment = problem.alignments[index]
        for offset, members in storages:
            before = members.bisect_left(end)
            if offset % alignment == 0 and (not before or members.peekitem(before - 1)[1] <= start):
                break
            yield
        else:
            offset, members = align(top, alignment), SortedDict()
            storages.append((offset, members))
            top = offset + problem.sizes[index]
        members[start] = end
        offsets[index] = offset
        yield
    return offsets


def _largest_first(problem: Problem) -> list[int]:
    indices = [index for index, size in enumerate(problem.sizes) if size]
    return sorted(indices, key=problem.sizes.__getitem__, reverse=True)
