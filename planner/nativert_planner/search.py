"""The search for hard instances: many short depth-first attempts that learn from each other."""

import math
import time

import numpy as np

from nativert_planner.descent import FITS, IMPOSSIBLE, Guidance, Instance, descend
from nativert_planner.plan import Plan, Problem

_FAILURES = 100  # dead ends before a restart
_LONG_ATTEMPT = 16  # one attempt in this many goes on for that many times longer
_MEMORY = 0.9  # the share of blame that outlasts a restart
_NOISE = 0.2
_ROUND = 32  # attempts at one capacity, before trying the other


def search(problem: Problem, plan: Plan, goal: int, seconds: float) -> Plan:
    """Look for a plan of at most `goal` bytes, and return the best found within `seconds`.

    The goal may be out of reach, so rounds aimed at it alternate with rounds aimed just below the
    best plan so far.
    """
    if plan.total <= goal:
        return plan
    if plan.total + max(problem.alignments) >= 1 << 61:
        raise ValueError(f"the search handles arenas under 2**61 bytes; got {plan.total}")
    attempts = _Attempts(problem)
    deadline = time.monotonic() + seconds
    # Every offset and size is a multiple of this, and so is the best total.
    unit = math.gcd(*problem.sizes, *(unit for unit in problem.alignments if unit > 1))
    stride = 0.5
    while plan.total > goal and time.monotonic() < deadline:
        nearer = plan.total - math.ceil((plan.total - goal) * stride)
        for capacity in goal, nearer:
            outcome = attempts.run(capacity, deadline)
            if outcome == FITS:
                plan = problem.plan(attempts.offsets())
                break
            if outcome == IMPOSSIBLE:
                goal = max(goal, (capacity // unit + 1) * unit)
                break
        else:
            stride = stride / 2 if stride > 1 / 16 else 0.5
    return plan


class _Attempts:
    """Restarts of the descent on one problem, and the blame that they hand on."""

    def __init__(self, problem: Problem) -> None:
        self._count = len(problem.sizes)
        self._solid = np.flatnonzero(problem.sizes)
        columns = problem.starts, problem.ends, problem.sizes, problem.alignments
        starts, ends, sizes, alignments = np.array(columns, np.int64)[:, self._solid].copy("C")
        self._instance = Instance(starts, ends, sizes, alignments, problem.sections)
        self._guidance = Guidance(
            np.zeros(len(sizes)), np.zeros(len(sizes)), np.ones(problem.sections)
        )
        self._offsets = np.zeros(len(sizes), np.int64)
        self._random = np.random.default_rng(0)
        descend(self._instance, 0, self._guidance, 0, self._offsets)  # compiles, off the clock

    def run(self, capacity: int, deadline: float) -> int:
        """Make a round of attempts, and return the outcome of the last."""
        priorities, buffer_blame, section_blame = self._guidance
        durations = self._instance.ends - self._instance.starts
        for attempt in range(1, _ROUND + 1):
            noise = self._random.lognormal(sigma=_NOISE, size=len(durations))
            priorities[:] = durations * (1 + buffer_blame) * noise
            failures = _FAILURES * (1 if attempt % _LONG_ATTEMPT else _LONG_ATTEMPT)
            outcome = descend(self._instance, capacity, self._guidance, failures, self._offsets)
            buffer_blame *= _MEMORY
            section_blame[:] = section_blame * _MEMORY + 0.01
            if outcome in (FITS, IMPOSSIBLE) or time.monotonic() >= deadline:
                break
        return outcome

    def offsets(self) -> list[int]:
        """The offsets of the attempt that fitted. Empty buffers lie at 0."""
        offsets = np.zeros(self._count, np.int64)
        offsets[self._solid] = self._offsets
        return [int(offset) for offset in offsets]
