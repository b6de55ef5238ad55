"""`pack`: buffers in, a checked plan out."""

import time
from collections.abc import Callable, Iterable
from typing import Literal, get_args

from nativert_planner.checker import checking
from nativert_planner.classic import bump, greedy, groups
from nativert_planner.plan import Buffer, Plan, Problem
from nativert_planner.refine import refine
from nativert_planner.skyline import skyline
from nativert_planner.work import Work, finish

Algorithm = Literal["auto", "skyline", "greedy", "groups", "bump", "search"]
ALGORITHMS: tuple[Algorithm, ...] = get_args(Algorithm)

FIRST_PASS: dict[Algorithm, Callable[[Problem], Work[list[int]]]] = {
    "auto": skyline,
    "skyline": skyline,
    "greedy": greedy,
    "groups": groups,
    "bump": bump,
    "search": skyline,
}

# A step of the search reads every buffer, so beyond this many, refining gains more in the time.
_MOST_SEARCHED = 5000


def pack(
    buffers: Iterable[Buffer],
    algorithm: Algorithm = "auto",
    *,
    capacity: int | None = None,
    seconds: float | None = None,
) -> Plan:
    """Give each buffer an offset, so that buffers that are live together share no byte.

    Args:
        buffers: What to place. The plan lists them in the same order.
        algorithm: `"auto"` makes a skyline plan and improves it. `"search"` is for hard instances,
            and needs numba. The others make one pass.
        capacity: Stop improving once the plan is this small, rather than at the lower bound. If
            no such plan is found the best one is returned, so compare its `total`.
        seconds: When to stop improving: by default after 1 s, or 10 s for the search. The first
            pass always finishes, and compiling the search is not counted.
    """
    if algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm must be one of {', '.join(ALGORITHMS)}; got {algorithm!r}")
    if seconds is None:
        seconds = 10.0 if algorithm == "search" else 1.0
    if not seconds >= 0:
        raise ValueError(f"seconds must be 0 or more; got {seconds}")
    search = _load_search() if algorithm == "search" else None
    deadline = time.monotonic() + seconds
    problem = Problem.of(buffers)
    plan = problem.plan(finish(FIRST_PASS[algorithm](problem)))
    goal = max(plan.lower_bound, capacity or 0)
    if search is not None and len(problem.sizes) <= _MOST_SEARCHED:
        plan = search(problem, plan, goal, deadline - time.monotonic())
    elif algorithm in ("auto", "search") and plan.total > goal:
        for better in refine(problem, plan):
            plan = better or plan
            if plan.total <= goal or time.monotonic() >= deadline:
                break
    finish(checking(problem, plan))
    return plan


def _load_search() -> Callable[[Problem, Plan, int, float], Plan]:
    try:
        from nativert_planner.search import search
    except ModuleNotFoundError as error:
        if error.name != "numba":
            raise
        raise ModuleNotFoundError(
            "the search needs numba, which is not installed. Install nativert's `search` extra "
            "(or `pip install numba`), or use another algorithm.",
            name="numba",
        ) from None
    return search
