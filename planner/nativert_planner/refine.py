"""Improving a plan, by running the skyline again with other priorities."""

from collections.abc import Iterator
from itertools import count
from random import Random

from nativert_planner.plan import Plan, Problem
from nativert_planner.skyline import areas, skyline
from nativert_planner.work import Work

_PASSES = 12  # from one starting order, before trying the next


def refine(problem: Problem, plan: Plan) -> Iterator[Plan | None]:
    """Yield ever smaller plans, and None where the caller may pause. Ends at the lower bound.

    After each pass, the buffers that stick out above the bound move up the order. Such a series
    soon goes round in circles, so it starts again from another order, each time a little noisier.
    """
    random = Random(0)
    best, bound = plan.total, plan.lower_bound
    for series in count():
        if best <= bound:
            return
        priorities = yield from _starting_order(problem, series, random)
        for _ in range(_PASSES):
            offsets = yield from skyline(problem, priorities)
            if problem.height(offsets) < best:
                better = problem.plan(offsets)
                best = better.total
                yield better
                if best <= bound:
                    return
            yield None
            for index, (offset, size) in enumerate(zip(offsets, problem.sizes, strict=True)):
                if offset + size > bound:
                    priorities[index] *= random.uniform(1, 4)


def _starting_order(problem: Problem, series: int, random: Random) -> Work[list[float]]:
    """Priorities by size, by area and by duration, in turn."""
    durations = [end - start for start, end in zip(problem.starts, problem.ends, strict=True)]
    yield
    measures = problem.sizes, areas(problem), durations
    rounds, kind = divmod(series, len(measures))
    noise = min(rounds / 4, 1)
    yield
    return [value * (1 + noise * random.random()) for value in measures[kind]]
