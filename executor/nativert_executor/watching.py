"""Looking at a run step by step: for an observer, and for a profile."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from nativert_executor.binding import Binding
from nativert_executor.program import Kernel, Step


class Watcher:
    """Is told of each step of one run, on the thread of the step's branch."""

    def begin(self, binding: Binding) -> None:
        """The frame is bound, and the outputs are about to be allocated."""
        self.binding = binding

    def before(self, at: int, step: Step) -> None:
        """The step is about to read."""

    def lend(self, step: Step, views: list[Any]) -> None:
        """A host step is about to get these arguments."""

    def writing(self, at: int, step: Step) -> None:
        """The step's writes have memory, and are about to be written."""

    def after(self, at: int, step: Step, following: int) -> None:
        """The step is done, and its branch goes on at ``following``."""

    def end(self, outputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """The run has succeeded. Gives the outputs that the caller should get."""
        return outputs


@dataclass(frozen=True)
class StepEvent:
    """What an observer is shown. The arrays are read-only, and valid only during the call.

    Attributes:
        phase: ``"before"`` or ``"after"`` the step.
        index: The step's place in the Program.
        name: The step's name.
        step: The step itself.
        tensors: By name, what the step reads (before) or has written (after).
        offsets: For those of them that are in the arena, the byte where they start.
    """

    phase: Literal["before", "after"]
    index: int
    name: str
    step: Step
    tensors: Mapping[str, Any]
    offsets: Mapping[str, int]


Observer: TypeAlias = Callable[[StepEvent], object]


class Observing(Watcher):
    """Calls an observer before and after each step."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def before(self, at: int, step: Step) -> None:
        self._observer(StepEvent("before", at, step.name, step, *self._show(step.reads)))

    def after(self, at: int, step: Step, following: int) -> None:
        self._observer(StepEvent("after", at, step.name, step, *self._show(step.writes)))

    def _show(self, indices: tuple[int, ...]) -> tuple[dict[str, Any], dict[str, int]]:
        binding, tensors, offsets = self.binding, {}, {}
        for index in indices:
            tensor = binding.program.tensors[index]
            tensors[tensor.name] = binding.view(index)
            if (start := binding.offset(tensor.buffer)) is not None:
                offsets[tensor.name] = start + binding.geometry(index).offset
        return tensors, offsets


@dataclass(frozen=True)
class StepTime:
    """One execution of one step. Times are nanoseconds, and ``start`` counts from the run's.

    ``kind`` is a kernel's own, or ``"host"``, ``"measure"``, ``"jump"``, ``"fork"`` or ``"wait"``.
    ``thread`` tells the branches of a fork apart. ``symbols`` has their values at the step.
    """

    index: int
    name: str
    kind: str
    start: int
    duration: int
    thread: int
    symbols: tuple[int, ...]


def kind_of(step: Step) -> str:
    """As `StepTime` gives it."""
    return step.kind if isinstance(step, Kernel) else type(step).__name__.lower()


class Timing(Watcher):
    """Times each step."""

    def __init__(self) -> None:
        self.times: list[StepTime] = []
        self._origin = time.perf_counter_ns()
        self._starts: dict[int, int] = {}

    def before(self, at: int, step: Step) -> None:
        self._starts[at] = time.perf_counter_ns()

    def after(self, at: int, step: Step, following: int) -> None:
        duration = time.perf_counter_ns() - self._starts[at]
        start, thread = self._starts[at] - self._origin, threading.get_native_id()
        symbols = self.binding.sizing.symbols
        self.times.append(StepTime(at, step.name, kind_of(step), start, duration, thread, symbols))
