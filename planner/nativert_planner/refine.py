"""Improving a plan, by running the skyline again with other priorities."""

from collections.abc import Iterator
from random import Random

from nativert_planner.plan import Plan, Problem
from nativert_planner.skyline import areas, skyline


def refine(problem: Problem, plan: Plan) -> Iterator[Plan | None]:
    """Yield ever smaller plans, and None where the caller may pause. Ends at the lower bound."""
    random = Random(0)
    best = plan.total
    while best > plan.lower_bound:
        priorities = [area * random.uniform(0.5, 1) for area in areas(problem)]
        offsets = yield from skyline(problem, priorities)
        if problem.height(offsets) < best:
            best = problem.height(offsets)
            yield problem.plan(offsets)
