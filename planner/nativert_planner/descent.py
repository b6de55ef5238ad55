"""One depth-first attempt to fit buffers under a capacity, compiled with numba.

Every buffer has a floor, the lowest offset still open to it. A step takes a buffer whose floor is
the lowest, and either places it there or, on backtracking, lifts it onto some unplaced neighbour.
Any plan can be let down until each buffer rests on another, so those two branches miss nothing.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Weights = NDArray[np.float64]
Function = TypeVar("Function", bound=Callable[..., object])

FITS, GAVE_UP, IMPOSSIBLE = range(3)


class Instance(NamedTuple):
    """A `Problem` with no empty buffers, as arrays."""

    starts: Integers
    ends: Integers
    sizes: Integers
    alignments: Integers
    sections: int


class Guidance(NamedTuple):
    """What steers an attempt, and what it learns from its failures."""

    priorities: Weights
    buffer_blame: Weights
    section_blame: Weights


class _State(NamedTuple):
    floors: Integers  # of a placed buffer, its offset
    waiting: NDArray[np.bool_]
    loads: Integers  # unplaced bytes in each section
    crossings: Integers  # unplaced buffers that span each section's left edge
    witnesses: Integers  # for each section, the buffer that last showed it to have room


def _compiled(function: Function) -> Function:
    try:
        return cast(Function, numba.njit(function, cache=True, nogil=True))
    except RuntimeError:  # there is no writable folder for the cache
        return cast(Function, numba.njit(function, nogil=True))


@_compiled
def descend(
    instance: Instance, capacity: int, guidance: Guidance, failures: int, offsets: Integers
) -> int:
    """Search until `failures` dead ends have been met. On `FITS`, `offsets` holds the plan."""
    count, sections = len(instance.sizes), instance.sections
    state = _State(
        offsets,
        np.zeros(count, np.bool_),
        np.zeros(sections, np.int64),
        np.zeros(sections + 1, np.int64),
        np.zeros(sections, np.int64),
    )
    for buffer in range(count):
        offsets[buffer] = 0
        _set_waiting(instance, state, buffer, True)
    trail = [(0, 0) for _ in range(0)]  # a buffer, and its floor before a change
    steps = [(0, 0, 0, 0) for _ in range(0)]  # a buffer, the trail's length, and the part

    while True:
        left, right = _first_part(state)
        if left == right:
            return FITS
        buffer = _choose(instance, state, guidance, left, right)
        steps.append((buffer, len(trail), left, right))
        first, last = _place(instance, state, buffer, trail)
        while not _has_room(instance, state, guidance, capacity, first, last):
            failures -= 1
            if failures < 0:
                return GAVE_UP
            # Undo steps up to the last placement in a part that this failure depends on.
            while True:
                if not steps:
                    return IMPOSSIBLE
                buffer, mark, part_left, part_right = steps.pop()
                while len(trail) > mark:
                    changed, floor = trail.pop()
                    offsets[changed] = floor
                if not state.waiting[buffer]:
                    _set_waiting(instance, state, buffer, True)
                    if part_left < right and left < part_right:
                        left, right = part_left, part_right
                        break
            trail.append((buffer, offsets[buffer]))
            offsets[buffer] = _lifted(instance, state, buffer, capacity)
            first, last = instance.starts[buffer], instance.ends[buffer]


@_compiled
def _first_part(state: _State) -> tuple[int, int]:
    """The first range of sections that no unplaced buffer ties to any other."""
    sections = len(state.loads)
    left = 0
    while left < sections and not state.loads[left]:
        left += 1
    right = min(left + 1, sections)
    while state.crossings[right]:
        right += 1
    return left, right


@_compiled
def _choose(instance: Instance, state: _State, guidance: Guidance, left: int, right: int) -> int:
    """The best of the lowest buffers, in the section with most failures and fewest choices."""
    starts, ends, floors, waiting = instance.starts, instance.ends, state.floors, state.waiting
    lowest = 1 << 62
    for buffer in range(len(starts)):
        if waiting[buffer] and starts[buffer] < right:
            lowest = min(lowest, floors[buffer])
    changes = np.zeros(right + 1, np.int64)
    for buffer in range(len(starts)):
        if waiting[buffer] and starts[buffer] < right and floors[buffer] == lowest:
            changes[starts[buffer]] += 1
            changes[ends[buffer]] -= 1

    choices, hardest, hardness = 0, left, -1.0
    for section in range(left, right):
        choices += changes[section]
        if choices and guidance.section_blame[section] / choices > hardness:
            hardest, hardness = section, guidance.section_blame[section] / choices

    best, priority = 0, -1.0
    for buffer in range(len(starts)):
        fills = floors[buffer] == lowest and starts[buffer] <= hardest < ends[buffer]
        if waiting[buffer] and fills and guidance.priorities[buffer] > priority:
            best, priority = buffer, guidance.priorities[buffer]
    return best


@_compiled
def _place(
    instance: Instance, state: _State, buffer: int, trail: list[tuple[int, int]]
) -> tuple[int, int]:
    """Fix a buffer at its floor, and return the range of sections where floors rose."""
    starts, ends, floors = instance.starts, instance.ends, state.floors
    _set_waiting(instance, state, buffer, False)
    top = floors[buffer] + instance.sizes[buffer]
    first, last = start, end = starts[buffer], ends[buffer]
    for other in range(len(starts)):
        overlaps = starts[other] < end and start < ends[other]
        if overlaps and state.waiting[other] and floors[other] < top:
            trail.append((other, floors[other]))
            floors[other] = top + -top % instance.alignments[other]
            first, last = min(first, starts[other]), max(last, ends[other])
    return first, last


@_compiled
def _lifted(instance: Instance, state: _State, buffer: int, capacity: int) -> int:
    """The lowest offset at which a buffer could rest on an unplaced one."""
    start, end = instance.starts[buffer], instance.ends[buffer]
    top = capacity
    for other in range(len(instance.starts)):
        overlaps = instance.starts[other] < end and start < instance.ends[other]
        if overlaps and state.waiting[other] and other != buffer:
            top = min(top, state.floors[other] + instance.sizes[other])
    return int(top + -top % instance.alignments[buffer])


@_compiled
def _has_room(
    instance: Instance, state: _State, guidance: Guidance, capacity: int, first: int, last: int
) -> bool:
    """Whether each of these sections can still take its unplaced load. If not, lay the blame."""
    starts, ends, floors, waiting = instance.starts, instance.ends, state.floors, state.waiting
    for buffer in range(len(starts)):
        if floors[buffer] + instance.sizes[buffer] > capacity:
            return False
    for section in range(first, last):
        highest = capacity - state.loads[section]
        witness = state.witnesses[section]
        holds = waiting[witness] and starts[witness] <= section < ends[witness]
        if not state.loads[section] or (holds and floors[witness] <= highest):
            continue
        for buffer in range(len(starts)):
            present = waiting[buffer] and starts[buffer] <= section < ends[buffer]
            if present and floors[buffer] <= highest:
                state.witnesses[section] = buffer
                break
        else:
            guidance.section_blame[section] += 1
            for buffer in range(len(starts)):
                if waiting[buffer] and starts[buffer] <= section < ends[buffer]:
                    guidance.buffer_blame[buffer] += 1
            return False
    return True


@_compiled
def _set_waiting(instance: Instance, state: _State, buffer: int, waiting: bool) -> None:
    state.waiting[buffer] = waiting
    sign = 1 if waiting else -1
    for section in range(instance.starts[buffer], instance.ends[buffer]):
        state.loads[section] += sign * instance.sizes[buffer]
        if section > instance.starts[buffer]:
            state.crossings[section] += sign
