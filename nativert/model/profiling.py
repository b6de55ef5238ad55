"""Where a run's time goes."""

from __future__ import annotations

import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nativert_executor import Executor, StepTime


@dataclass(frozen=True)
class StepProfile:
    """The time in one step during a run. In a loop, a step has several ``calls``."""

    index: int
    name: str
    kind: str
    calls: int
    seconds: float


@dataclass(frozen=True)
class Profile:
    """The median time of each step, in the Program's order, and the timeline of one run.

    Steps are timed from Python, which adds a few microseconds to each.
    """

    steps: tuple[StepProfile, ...]
    timeline: tuple[StepTime, ...]

    @property
    def seconds(self) -> float:
        """The sum over all steps."""
        return sum(step.seconds for step in self.steps)

    @property
    def kinds(self) -> dict[str, float]:
        """Seconds by kind of step, the greatest first."""
        totals: defaultdict[str, float] = defaultdict(float)
        for step in self.steps:
            totals[step.kind] += step.seconds
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def slowest(self, count: int = 10) -> list[StepProfile]:
        """The steps that take the most time."""
        return sorted(self.steps, key=lambda step: -step.seconds)[:count]

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the timeline in the Trace Event format, which Perfetto opens."""
        events = [
            {"ph": "X", "name": step.name, "cat": step.kind, "pid": 0, "tid": step.thread}
            | {"ts": step.start / 1e3, "dur": step.duration / 1e3, "args": {"step": step.index}}
            for step in self.timeline
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")

    def __str__(self) -> str:
        def line(seconds: float, label: str) -> str:
            return f"{seconds * 1e3:10.3f} ms {seconds / (self.seconds or 1):6.1%}  {label}"

        lines = [line(self.seconds, f"{len(self.steps)} steps"), ""]
        lines += [*(line(seconds, kind) for kind, seconds in self.kinds.items()), ""]
        lines += [line(step.seconds, f"{step.kind} {step.name!r}") for step in self.slowest()]
        return "\n".join(lines)


def profile(executor: Executor, arguments: Sequence[Any], runs: int) -> Profile:
    """Times ``runs`` runs, after one that pays for first use. No argument is written."""
    if runs < 1:
        raise ValueError(f"runs must be 1 or more; got {runs}")
    ports = list(zip(executor.program.inputs, arguments, strict=True))
    timelines = [
        executor.profile(*(array.copy() if port.written else array for port, array in ports))
        for _ in range(runs + 1)
    ][1:]
    spent: list[Counter[int]] = [Counter() for _ in timelines]
    for totals, timeline in zip(spent, timelines, strict=True):
        for step in timeline:
            totals[step.index] += step.duration
    typical = sorted(timelines, key=lambda run: sum(step.duration for step in run))[runs // 2]
    calls = Counter(step.index for step in typical)
    steps = [
        StepProfile(
            i, step.name, step.kind, calls[i], float(np.median([t[i] for t in spent])) / 1e9
        )
        for i, step in sorted({step.index: step for step in typical}.items())
    ]
    return Profile(tuple(steps), typical)
