"""Skyline packing: fill the arena from the bottom, always where it is lowest."""

from bisect import bisect_left
from collections.abc import Sequence

from sortedcontainers import SortedList

from nativert_planner.plan import Problem, align
from nativert_planner.work import Work


def skyline(problem: Problem, priorities: Sequence[float] | None = None) -> Work[list[int]]:
    """Give the lowest segment the best buffer that fits it, or raise it to its lower neighbour.

    The best buffer has the highest priority, by default its size × duration.
    """
    if priorities is None:
        priorities = areas(problem)
        yield
    order = [index for index, size in enumerate(problem.sizes) if size]
    order.sort(key=priorities.__getitem__, reverse=True)
    yield
    waiting = _Waiting(problem, order)
    outline = _Outline(problem.sections)
    offsets = [0] * len(problem.sizes)
    remaining = len(order)
    while remaining:
        yield
        height, left, right = outline.pop_lowest()
        rank = waiting.take(left, right)
        if rank is None:
            outline.add(outline.lower_neighbour(left, right), left, right)
            continue
        index = order[rank]
        start, end = problem.starts[index], problem.ends[index]
        offsets[index] = align(height, problem.alignments[index])
        outline.add(offsets[index] + problem.sizes[index], start, end)
        if left < start:
            outline.add(height, left, start)
        if end < right:
            outline.add(height, end, right)
        remaining -= 1
    return offsets


def areas(problem: Problem) -> list[int]:
    """Each buffer's size × duration."""
    pairs = zip(problem.sizes, problem.lifetimes, strict=True)
    return [size * (upper - lower) for size, (lower, upper) in pairs]


_Segment = tuple[int, int, int]  # height, left, right


class _Outline:
    """The top of what has been placed, as level segments of time."""

    def __init__(self, sections: int) -> None:
        self._by_height: SortedList[_Segment] = SortedList()
        self._by_left: dict[int, _Segment] = {}
        self._by_right: dict[int, _Segment] = {}
        self.add(0, 0, sections)

    def pop_lowest(self) -> _Segment:
        segment = _, left, right = self._by_height.pop(0)
        del self._by_left[left], self._by_right[right]
        return segment

    def lower_neighbour(self, left: int, right: int) -> int:
        before, after = self._by_right.get(left), self._by_left.get(right)
        if before and after:
            return min(before[0], after[0])
        return (before or self._by_left[right])[0]

    def add(self, height: int, left: int, right: int) -> None:
        """Add a segment, joined to its neighbours where they are level with it."""
        before, after = self._by_right.get(left), self._by_left.get(right)
        if before and before[0] == height:
            self._by_height.remove(self._by_right.pop(left))
            left = before[1]
        if after and after[0] == height:
            self._by_height.remove(self._by_left.pop(right))
            right = after[2]
        segment = self._by_left[left] = self._by_right[right] = height, left, right
        self._by_height.add(segment)


class _Waiting:
    """The buffers not yet placed, known by their rank in the order of priority."""

    def __init__(self, problem: Problem, order: list[int]) -> None:
        self._starts = [problem.starts[index] for index in order]
        self._ends = [problem.ends[index] for index in order]
        self._by_rank = list(range(len(order)))
        self._by_start = sorted(self._by_rank, key=self._starts.__getitem__)
        self._sorted_starts = sorted(self._starts)

    def take(self, left: int, right: int) -> int | None:
        """Remove and return the best buffer that lies within `[left, right)`, if there is one."""
        first = bisect_left(self._sorted_starts, left)
        last = bisect_left(self._sorted_starts, right, first)
        if first == last:
            return None
        starts, ends = self._starts, self._ends
        # A wide segment usually fits one of the very best; a narrow one has few to choose from.
        for rank in self._by_rank[: min((last - first) // 8, 256)]:
            if left <= starts[rank] and ends[rank] <= right:
                break
        else:
            fitting = [rank for rank in self._by_start[first:last] if ends[rank] <= right]
            if not fitting:
                return None
            rank = min(fitting)
        place = self._by_start.index(rank, bisect_left(self._sorted_starts, starts[rank], first))
        del self._by_start[place], self._sorted_starts[place]
        del self._by_rank[bisect_left(self._by_rank, rank)]
        return rank
