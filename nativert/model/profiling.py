"""Where a run's time goes."""

from __future__ import annotations

import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from nativert_executor import Executor, Kernel, Program, StepTime
from nativert_executor.formulas import at_least_zero, compile_formulas
from nativert_executor.native.target import current_target


@dataclass(frozen=True)
class StepProfile:
    """The time in one step during a run. In a loop, a step has several ``calls``.

    ``operations`` counts two for each multiply-add of its products and convolutions.
    """

    index: int
    name: str
    kind: str
    calls: int
    seconds: float
    operations: int


@dataclass(frozen=True)
class Profile:
    """The median time of each step, in the Program's order, and the timeline of one run.

    Steps are timed from Python, which adds a few microseconds to each. ``peak`` is the float32
    operations a second that the model's threads reach in a loop of nothing but multiply-adds.
    """

    steps: tuple[StepProfile, ...]
    timeline: tuple[StepTime, ...]
    peak: float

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

    @property
    def operations(self) -> int:
        """The sum over all steps."""
        return sum(step.operations for step in self.steps)

    def share_of_peak(self, of: StepProfile | str | None = None) -> float:
        """The rate of operations over `peak`: of a step, of a kind of step, or of the whole run."""
        steps = [step for step in self.steps if of in (None, step, step.kind)]
        possible = self.peak * sum(step.seconds for step in steps)
        return sum(step.operations for step in steps) / (possible or 1)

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
        def line(seconds: float, of: StepProfile | str | None, label: str) -> str:
            peak = f"{share:4.0%} of peak" if (share := self.share_of_peak(of)) else ""
            part = seconds / (self.seconds or 1)
            return f"{seconds * 1e3:10.3f} ms {part:6.1%} {peak:12}  {label}"

        lines = [line(self.seconds, None, f"{len(self.steps)} steps"), ""]
        lines += [*(line(seconds, kind, kind) for kind, seconds in self.kinds.items()), ""]
        lines += [line(s.seconds, s, f"{s.kind} {s.name!r}") for s in self.slowest()]
        return "\n".join(lines)


def profile(executor: Executor, arguments: Sequence[Any], runs: int) -> Profile:
    """Times ``runs`` runs, after one that pays for first use. No argument is written."""
    from nativert.kernels.peak import peak_rate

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
    seconds = {i: float(np.median([totals[i] for totals in spent])) / 1e9 for i in calls}
    operations = _operations(executor.program, typical)
    steps = [
        StepProfile(i, step.name, step.kind, calls[i], seconds[i], operations[i])
        for i, step in sorted({step.index: step for step in typical}.items())
    ]
    return Profile(tuple(steps), typical, peak_rate(current_target(), executor.threads))


def _operations(program: Program, timeline: Sequence[StepTime]) -> Counter[int]:
    """By step. Sizes that depend on data may differ from one call of a step to the next."""
    formulas = [at_least_zero(s.operations) if isinstance(s, Kernel) else 0 for s in program.steps]
    evaluate = cache(compile_formulas(formulas, len(program.symbols)))
    totals: Counter[int] = Counter()
    for step in timeline:
        totals[step.index] += evaluate(*step.symbols)[step.index]
    return totals
