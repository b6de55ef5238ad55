"""When tensors are live, worked out from the steps alone so that it can judge the lifetimes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from nativert_executor.program import Fork, Jump, Kernel, Program, Step
from nativert_executor.schedule import Schedule


@dataclass(frozen=True)
class Liveness:
    """A root is a tensor together with all its views and parts.

    Attributes:
        roots: Each tensor's root.
        needed_after: For each step, a bit for each root that a later step may read as it is now.
        endings: For each step, the roots that no step uses after it, in any pass or schedule.
        sides: For each step, the forks that it runs under, and whether in the forked branch.
    """

    roots: tuple[int, ...]
    needed_after: tuple[int, ...]
    endings: tuple[tuple[int, ...], ...]
    sides: tuple[tuple[tuple[int, bool], ...], ...]


def written(step: Step) -> tuple[int, ...]:
    return step.writes + step.scratch if isinstance(step, Kernel) else step.writes


def analyse(schedule: Schedule) -> Liveness:
    program = schedule.program
    roots = tuple(_root(program, index) for index in range(len(program.tensors)))
    sides: list[list[tuple[int, bool]]] = [[] for _ in program.steps]
    for fork, wait in schedule.waits.items():
        step = program.steps[fork]
        assert isinstance(step, Fork)
        for at in range(fork + 1, wait):
            sides[at].append((fork, at < step.end))
    endings = _endings(schedule, roots, sides)
    return Liveness(roots, _needed_after(program, roots), endings, tuple(map(tuple, sides)))


def _root(program: Program, index: int) -> int:
    while (base := program.tensors[index].base) is not None:
        index = base
    return index


def _bits(indices: Iterable[int]) -> int:
    return sum(1 << index for index in set(indices))


def _kills(program: Program, roots: tuple[int, ...]) -> list[int]:
    """A root's old value ends when all of it is written, or the first of its parts."""
    begun, kills = [0] * (len(program.steps) + 1), []
    for at, step in enumerate(program.steps):
        parts = _bits(roots[tensor] for tensor in written(step))
        kills.append(_bits(written(step)) | parts & ~begun[at])
        if isinstance(step, Jump):
            begun[step.target] |= begun[at]
        if not isinstance(step, Jump) or step.reads:
            begun[at + 1] |= begun[at] | parts
    return kills


def _needed_after(program: Program, roots: tuple[int, ...]) -> tuple[int, ...]:
    """The usual backward data flow."""
    steps = program.steps
    reads = [_bits(roots[tensor] for tensor in step.reads) for step in steps]
    kills = _kills(program, roots)
    before, after = [0] * (len(steps) + 1), [0] * len(steps)
    settled = False
    while not settled:
        settled = True
        for at, step in reversed(list(enumerate(steps))):
            needed = before[at + 1]
            if isinstance(step, Jump):
                needed = before[step.target] | (needed if step.reads else 0)
            settled = settled and needed == after[at]
            after[at], before[at] = needed, needed & ~kills[at] | reads[at]
    return tuple(after)


def _endings(
    schedule: Schedule, roots: tuple[int, ...], sides: list[list[tuple[int, bool]]]
) -> tuple[tuple[int, ...], ...]:
    steps = schedule.program.steps
    uses: dict[int, list[int]] = defaultdict(list)
    for at, step in enumerate(steps):
        for tensor in step.reads + written(step):
            uses[roots[tensor]].append(at)
    loops = [(s.target, at) for at, s in enumerate(steps) if isinstance(s, Jump) and s.target <= at]
    endings: list[list[int]] = [[] for _ in steps]
    for root, places in uses.items():
        last = places[-1]
        under = {side for at in places for side in sides[at]}
        for fork, is_forked in under:
            if (fork, not is_forked) in under:
                last = max(last, schedule.waits[fork])
        starts_with_read = any(roots[tensor] == root for tensor in steps[places[0]].reads)
        for head, tail in loops:
            is_carried = places[0] < head or starts_with_read
            if is_carried and any(head <= at <= tail for at in places):
                last = max(last, tail)
        endings[last].append(root)
    return tuple(map(tuple, endings))
