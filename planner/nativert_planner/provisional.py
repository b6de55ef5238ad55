"""Layouts for a run that cannot wait for a plan."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from nativert_planner.plan import Buffer, Plan, Problem
from nativert_planner.skyline import skyline
from nativert_planner.work import finish

MOST_OVER_LIVE = 1.5
"""How far above its own live bytes a run's provisional layout may be."""


def provisional(buffers: Iterable[Buffer], like: Plan | None = None) -> Plan:
    """A layout made at once, by keeping the stacking order of `like`, a plan for other sizes.

    Without such a plan, or if its order would take over 1.5× the live bytes, this is one skyline
    pass.
    """
    return improvise(Problem.of(buffers), like)


def improvise(problem: Problem, like: Plan | None) -> Plan:
    """`provisional`, for a problem that is already in columns."""
    if like is None:
        return problem.plan(finish(skyline(problem)))
    settled = settle(problem, like)
    if settled.total <= MOST_OVER_LIVE * settled.lower_bound:
        return settled
    return min(settled, improvise(problem, None), key=lambda plan: plan.total)


def settle(problem: Problem, like: Plan) -> Plan:
    """Drop the buffers, lowest in `like` first, each onto whatever is already beneath it."""
    if len(like.offsets) != len(problem.sizes):
        raise ValueError(
            f"the plan must be for the same {len(problem.sizes)} buffers; "
            f"it has {len(like.offsets)}"
        )
    offsets = [0] * len(problem.sizes)
    # The outline is at heights[k] from edges[k] to edges[k + 1]. A buffer replaces the segments
    # that it reads with at most three, so the whole pass reads a linear number of them.
    edges, heights = [0, problem.sections], [0, 0]
    for index in sorted(range(len(offsets)), key=like.offsets.__getitem__):
        size, start, end = problem.sizes[index], problem.starts[index], problem.ends[index]
        if not size:
            continue
        first, last = bisect_right(edges, start) - 1, bisect_left(edges, end)
        floor = max(heights[first:last])
        offset = offsets[index] = floor + -floor % problem.alignments[index]
        if edges[last] > end:
            edges.insert(last, end)
            heights.insert(last, heights[last - 1])
        if edges[first] < start:
            first += 1
        edges[first:last] = (start,)
        heights[first:last] = (offset + size,)
    return problem.plan(offsets)
