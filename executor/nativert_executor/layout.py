"""The layout manager, which gives a frame's buffers their places in an arena."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Literal, TypeAlias

from nativert_executor.errors import MemoryLimitError
from nativert_executor.workspace import Arena
from nativert_planner import Plan, PlanSettings

logger = logging.getLogger("nativert.layout")

State: TypeAlias = Literal["waiting", "allocating", "running"]


@dataclass(frozen=True, slots=True, kw_only=True)
class LayoutSettings(PlanSettings):
    """How a model's memory follows its traffic.

    Attributes:
        window: How long a peak, or an idle frame, is kept: ``Window(runs=1000, seconds=60)``.
            None keeps all-time maxima, so that plans only grow.
        algorithm: ``"auto"``, ``"skyline"``, ``"greedy"``, ``"groups"`` or ``"bump"``.
        min_interval: The least time between two plans, in seconds.
        budget: The seconds of work that ``"auto"`` may spend on improving one plan.
        frames: The most runs that may hold memory at once. Others wait. None sets no limit.
        free_between_runs: Whether a frame gives its buffer back after every run.
    """

    frames: int | None = None
    free_between_runs: bool = False

    def __post_init__(self) -> None:
        PlanSettings.__post_init__(self)
        if self.frames is not None and self.frames < 1:
            raise ValueError(f"frames must be 1 or more, or None; got {self.frames}")


class LayoutManager:
    """One frame's layout, and the state that its latest run was in.

    ``waiting``: no published plan fits the run, so it uses a provisional layout.
    ``allocating``: the run binds the newest plan, in a new buffer if it needs one.
    ``running``: the run reuses the plan and the buffer as they are.
    """

    def __init__(self, arena: Arena, name: str) -> None:
        self.arena, self._name = arena, name
        self.state: State = "waiting"
        self.layout: Plan | None = None
        self.held = 0
        """The bytes that this frame needs its arena to keep."""
        self._version = 0

    def bind(self, layout: Plan) -> bool:
        """Makes room for a run's layout, and says whether that took a new buffer."""
        is_swap = layout.version not in (0, self._version)
        # Only a new plan gives memory back: sizes that overflowed once will likely come again.
        size = layout.total if is_swap else max(self.held, layout.total)
        is_bound = layout is self.layout and layout.total <= self.arena.memory.size
        allocated = not is_bound and self._hold(size)
        state: State = "running" if is_bound else "allocating"
        self._enter(state if layout.version else "waiting")
        if is_swap:
            self._version = layout.version
            logger.info("%s swapped to plan %d, of %d bytes", self._name, layout.version, size)
        self.layout = layout
        return allocated

    def shrink(self, size: int) -> bool:
        """Between runs, keeps no more than ``size`` bytes; says whether that took a new buffer."""
        if self.layout is not None and self.layout.total > size:
            self.layout = None
        try:
            return self._hold(min(size, self.held))
        except MemoryLimitError:  # the old buffer has gone, and the next run will ask again
            return False

    def note_steady_run(self) -> None:
        """The native entry has run this frame, which it does only with the plan bound."""
        self._enter("running")

    def _hold(self, size: int) -> bool:
        self.held = 0
        allocated = self.arena.need(self, size)
        self.held = size
        return allocated

    def _enter(self, state: State) -> None:
        if state != self.state:
            logger.info("%s went from %s to %s", self._name, self.state, state)
            self.state = state
