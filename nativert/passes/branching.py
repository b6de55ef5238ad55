"""Forks work that only one thread can do, where other such work is independent of it.

Every other kernel already uses all the threads, and would gain nothing from company.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nativert.ir.loops import Check, Draw, Scan, Scatter, Sort, Storage
from nativert.passes.costs import picoseconds, typical
from nativert.passes.grouping import Group, Item
from nativert.passes.memory import Control

_WORTHWHILE = 100_000
"""Picoseconds, at typical sizes. Whether a fork goes to another thread is decided in each run."""

_HORIZON = 64


@dataclass(frozen=True)
class _Task:
    """One kernel, or a whole loop. Nothing moves past a task that is ``fixed``."""

    items: Sequence[Item]
    reads: set[Storage]
    writes: set[Storage]
    is_serial: bool
    is_fixed: bool

    def conflicts(self, other: _Task) -> bool:
        return bool(self.writes & (other.reads | other.writes) or self.reads & other.writes)


def fork_serial_work(items: Sequence[Item]) -> list[Item]:
    tasks, result = _tasks(items), list[Item]()
    while tasks:
        first, *tasks = tasks
        beside, later = _company(first, tasks[:_HORIZON]) if first.is_serial else ([], [])
        if not beside:
            result += first.items
            continue
        end = Control("label", "fork")
        fork = Control("fork", "fork", partner=end)
        result += [fork, *first.items, end, *(item for task in beside for item in task.items)]
        result.append(Control("wait", "wait", partner=fork))
        tasks = later + tasks[len(beside) + len(later) :]
    return result


def _company(first: _Task, following: list[_Task]) -> tuple[list[_Task], list[_Task]]:
    """The tasks up to the next serial one that can run beside ``first``, and those that cannot."""
    beside: list[_Task] = []
    later: list[_Task] = []
    for task in following:
        if task.is_fixed:
            break
        is_free = not any(task.conflicts(other) for other in (first, *later))
        (beside if is_free else later).append(task)
        if is_free and task.is_serial:
            return beside, later
    return [], []


def _tasks(items: Sequence[Item]) -> list[_Task]:
    # A loop ends with the jump back to its head, and the label that leads out.
    jumps = ((x.partner, at) for at, x in enumerate(items) if isinstance(x, Control))
    ends = {label: at + 2 for label, at in jumps if label is not None and label.kind == "label"}
    tasks, at = [], 0
    while at < len(items):
        first = items[at]
        end = max(ends.get(first, 0), at + 1) if isinstance(first, Control) else at + 1
        is_loop = end > at + 2
        span = items[at : end if is_loop else at + 1]
        is_fixed = any(_is_fixed(item, in_loop=is_loop) for item in span)
        is_serial = not is_fixed and (is_loop or _is_serial(first))
        reads, writes = (
            {x.root for item in span for x in getattr(item, side)} for side in ("reads", "writes")
        )
        tasks.append(_Task(span, reads, writes, is_serial, is_fixed))
        at += len(span)
    return tasks


def _is_fixed(item: Item, *, in_loop: bool) -> bool:
    if isinstance(item, Control):
        return not (in_loop and item.kind in ("jump", "label"))
    return isinstance(item.stages[0], Check | Draw)


def _is_serial(item: Item) -> bool:
    return isinstance(item, Group) and any(
        (isinstance(stage, Scatter) or (isinstance(stage, Scan | Sort) and not stage.loops))
        and typical(picoseconds(stage)) > _WORTHWHILE
        for stage in item.stages
    )
