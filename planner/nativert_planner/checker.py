"""The plan checker. It reads the lifetimes as given, not the sections that the packers use."""

from collections.abc import Iterable

from sortedcontainers import SortedList

from nativert_planner.plan import Buffer, Plan, Problem
from nativert_planner.work import Work, finish


class PlanError(ValueError):
    """A plan is not safe for its buffers."""


def check(buffers: Iterable[Buffer], plan: Plan) -> None:
    """Raise `PlanError`, naming the buffers, unless `plan` is safe for `buffers`.

    Each slot must hold its buffer, be aligned, lie inside the arena, and share no byte with a slot
    that is live at the same time.
    """
    finish(checking(Problem.of(buffers), plan))


def checking(problem: Problem, plan: Plan) -> Work[None]:
    """`check`, as work that can be paused."""
    count = len(problem.sizes)
    if not count == len(plan.offsets) == len(plan.sizes):
        raise PlanError(
            f"a plan for {count} buffers needs as many offsets and sizes; "
            f"got {len(plan.offsets)} and {len(plan.sizes)}"
        )
    events = []
    for index, (lower, upper) in enumerate(problem.lifetimes):
        _check_slot(problem, plan, index)
        if plan.sizes[index]:
            # Deaths sort before births, since a lifetime excludes its upper end.
            events += [(lower, True, index), (upper, False, index)]
        if index % 32 == 0:
            yield
    events.sort()

    live: SortedList[tuple[int, int, int]] = SortedList()
    for time, born, index in events:
        yield
        slot = start, end, _ = plan.offsets[index], plan.offsets[index] + plan.sizes[index], index
        if not born:
            live.remove(slot)
            continue
        # The live slots are disjoint, so only the two beside the new one can reach into it.
        place = live.bisect_left(slot)
        for other_start, other_end, other in live[max(place - 1, 0) : place + 1]:
            if other_start < end and start < other_end:
                raise PlanError(
                    f"buffer {other} at [{other_start}, {other_end}) and buffer {index} at "
                    f"[{start}, {end}) overlap, and both are live at time {time}"
                )
        live.add(slot)


def _check_slot(problem: Problem, plan: Plan, index: int) -> None:
    offset, slot = plan.offsets[index], plan.sizes[index]
    size, alignment = problem.sizes[index], problem.alignments[index]
    if slot < size:
        raise PlanError(f"buffer {index} needs {size} bytes; its slot has {slot}")
    if offset % alignment:
        raise PlanError(f"buffer {index} must lie at a multiple of {alignment}; got {offset}")
    if offset < 0 or offset + slot > plan.total:
        raise PlanError(
            f"buffer {index} at [{offset}, {offset + slot}) is outside the arena [0, {plan.total})"
        )
