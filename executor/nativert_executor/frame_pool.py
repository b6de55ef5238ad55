"""An executor's frames, and the plan and weights that they are bound to between runs."""

from __future__ import annotations

import math
import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from nativert_executor.errors import MemoryLimitError, closed_error
from nativert_executor.forking import ForkSafe
from nativert_executor.frame import Frame, Weights
from nativert_executor.launcher import Launcher
from nativert_executor.layout import LayoutSettings, State
from nativert_executor.memory import Counter
from nativert_executor.native.records import NATIVE_SEATS
from nativert_executor.native.runtime import runtime
from nativert_executor.outputs import LARGE, Spares, keep_heap_for
from nativert_executor.program import ALIGNMENT, Kernel
from nativert_executor.schedule import Schedule
from nativert_executor.sizing import Sizing
from nativert_executor.statistics import Statistics
from nativert_executor.workspace import Workspace
from nativert_planner import Buffer, LivePlan, Plan, Planner, Sizes, provisional

_REPORT_EVERY = 250  # native runs
_PATIENCE = 32  # runs of one size


class FramePool(ForkSafe):
    """Has at most one frame on each seat of its workspace, so a seat's holder owns that frame.

    The planner is never called with the workspace's lock held, since its hooks take that lock.
    """

    def __init__(
        self,
        schedule: Schedule,
        weights: Weights,
        *,
        name: str,
        lanes: int,
        counter: Counter,
        settings: LayoutSettings,
        workspace: Workspace,
        planner: Planner | None,
        memory_limit: int | None,
    ) -> None:
        self.schedule, self.weights, self.name, self.lanes = schedule, weights, name, lanes
        self.counter, self.settings, self.workspace = counter, settings, workspace
        self.memory_limit, self.closed = memory_limit, False
        buffers = [schedule.program.buffers[index] for index in schedule.arena]
        self._lifetimes = [(b.lower, max(b.upper, b.lower + 1)) for b in buffers]
        self.live = LivePlan(
            self._lifetimes,
            alignment=ALIGNMENT,
            settings=settings,
            planner=planner,
            on_publish=_weakly(self._follow_plan),
            on_expire=_weakly(self._expire),
            flush=_weakly(self.attend),
        )
        self.launcher, self._sweep_later = Launcher(schedule, workspace), _weakly(self._sweep)
        window = settings.window
        self._idle_runs = (window and window.runs) or math.inf
        self._idle_seconds = (window and window.seconds) or math.inf
        self._credit = self.launcher.record.credit = int(min(_REPORT_EVERY, self._idle_runs / 4))
        self.spares = Spares(0 if settings.free_between_runs else len(schedule.program.outputs))
        self._plan: Plan | None = None
        self._state: State = "waiting"
        self._runs = self._overflow_runs = self._allocations = 0
        super().__init__()

    def _start(self) -> None:
        self.launcher.withdraw()
        self.launcher.record.frames[:] = [None] * NATIVE_SEATS
        self._frames: dict[int, Frame] = {}
        self._expired: set[int] = set()  # frames that have yet to give forgotten memory back

    # A run

    def take(self, sizing: Sizing, check: Callable[[], None]) -> tuple[Frame, Plan, bool]:
        """A bound frame, its layout, and whether the run has outgrown a published plan."""

        def check_wanted() -> None:
            self.check_open()
            check()

        check_wanted()
        had_plan = self.live.plan is not None
        layout = self._layout(sizing)
        if len(self.schedule.program.outputs) > 1:
            keep_heap_for(sizing.output_bytes)
        runtime().staff(self.lanes)
        seat = self.workspace.take(self.settings.frames, check_wanted)
        try:
            with self.workspace.lock:
                self.check_open()
                frame = self._frames.get(seat.index)
                if frame is None:
                    frame = Frame(self.schedule, seat, self.lanes, self.counter, self.name)
                    self._frames[seat.index] = frame
                    self.launcher.seat(seat.index, frame)
                frame.record.runs += 1
                frame.bind_weights(self.weights)
            try:
                allocated = frame.bind(layout)
            except MemoryLimitError:
                # The plan covers every recent request, and the system may still grant this one.
                self.live.forget()
                wanted, layout = layout.total, self.pack(enumerate(sizing.sizes))
                if layout.total >= wanted:
                    raise
                allocated = frame.bind(layout)
            frame.resize(sizing)
        except BaseException:
            self.workspace.leave(seat)
            raise
        with self.workspace.lock:
            self._allocations += allocated
        return frame, layout, had_plan and not layout.version

    def give_back(
        self, frame: Frame, launch: Sizing | None, *, overflowed: bool, allocations: int
    ) -> None:
        """Ends a run. The entry may repeat a ``launch`` for as long as the plan stays the same."""
        manager, record = frame.manager, self.launcher.record
        with self.workspace.lock:
            try:
                self._runs += 1
                self._overflow_runs += overflowed
                self._allocations += allocations
                self._state, record.ran_last = manager.state, 0
                self._follow_plan()
                is_large = launch is not None and launch.output_bytes >= LARGE
                if not is_large:
                    self.spares.clear()
                if self.settings.free_between_runs:
                    manager.shrink(0)
                is_current = self._plan is not None and manager.layout is self._plan
                if is_current and frame.weights is self.weights and not self.closed:
                    frame.record.stamp = record.stamp
                    # Shapes that come only once, as in decoding, are not worth preparing.
                    if launch is not None and launch.runs > 1 and not is_large:
                        self.launcher.prepare(launch)
            finally:
                self.workspace.leave(frame.seat)
            if not self._runs % max(self._credit, 1):
                self._sweep()

    def check_open(self) -> None:
        if self.closed:
            raise closed_error(self.name)

    def check_limit(self, needed: int) -> None:
        if self.memory_limit is not None and needed > self.memory_limit:
            raise MemoryLimitError(
                f"this request needs {needed:,} bytes for its intermediate tensors and outputs; "
                f"memory_limit is {self.memory_limit:,}. Send smaller inputs, or raise the limit."
            )

    def pack(self, slots: Iterable[tuple[int, int]]) -> Plan:
        """A layout for some of the arena's buffers, each given by its place and its size."""
        return provisional(Buffer(*self._lifetimes[i], size, ALIGNMENT) for i, size in slots)

    def _layout(self, sizing: Sizing) -> Plan:
        limit, sizes, plan = self.memory_limit, sizing.sizes, self.live.plan
        room = math.inf if limit is None else limit - sizing.output_bytes
        if plan is None or plan.total > room or not (plan is sizing.fitted or plan.fits(sizes)):
            plan = None
            self._check_tightest(sizing)
        sizing.fitted = plan
        sizing.runs += 1
        if not self.schedule.late:
            self.live.record(sizes)
        if plan is not None:
            return plan
        # Short runs keep the GIL, so a tight loop of them would hold up its own first plan.
        if sizing.runs > _PATIENCE and self.live.plan is None:
            time.sleep(1e-6)
        # The planner may answer this very report at once. The run's state must not hang on that.
        layout = self.live.layout(sizes)
        layout = replace(layout, version=0) if layout.version else layout
        # A plan covers all recent requests, so it can pass a limit that each of them keeps to.
        return layout if layout.total <= room else self._check_tightest(sizing) or layout

    def _check_tightest(self, sizing: Sizing) -> Plan | None:
        if self.memory_limit is None:
            return None
        sizing.tightest = sizing.tightest or self.pack(enumerate(sizing.sizes))
        self.check_limit(sizing.tightest.total + sizing.output_bytes)
        return sizing.tightest

    # Between runs

    def attend(self) -> None:
        """Reports the entry's runs to the size history, and lets go of what is no longer used."""
        with self.workspace.lock:
            self.launcher.record.credit = self._credit
            unreported: list[tuple[Sizes, int]] = self.launcher.unreported()
            if unreported:
                self.spares.clear()
            self._note_native_runs()
            self._sweep()
            self.workspace.notify()
        for sizes, runs in unreported:
            self.live.record(sizes, runs)

    def reserve(self, sizing: Sizing) -> None:
        self._check_tightest(sizing)
        self.live.reserve(sizing.sizes)

    def swap_weights(self, weights: Weights) -> None:
        with self.workspace.lock:
            self.weights = weights
            self.launcher.record.stamp += 1
            self._sweep()

    def close(self) -> None:
        with self.workspace.lock:
            self.closed, self.weights = True, ()
            self.launcher.withdraw()
            self.spares.clear()
            self._sweep()
            self.workspace.notify()
        self.live.close()

    def _follow_plan(self, _: Plan | None = None) -> None:
        with self.workspace.lock:
            plan = self.live.plan
            if plan is not self._plan:
                self._note_native_runs()
                self.launcher.withdraw()
                self._plan = plan

    def _expire(self) -> None:
        with self.workspace.lock:
            self._follow_plan()
            self._expired = set(self._frames)
            self.spares.clear()
            self._sweep()

    def _note_native_runs(self) -> None:
        record = self.launcher.record
        if record.ran_last:
            self._state = "running"
            for frame in self._frames.values():
                if frame.record.stamp == record.stamp:
                    frame.manager.note_steady_run()

    def _sweep(self) -> None:
        """Drops idle frames, and memory or weights that no run will use. Busy frames wait."""
        plan, runs = self._plan, self._runs + self.launcher.record.runs
        for index, frame in list(self._frames.items()):
            manager, is_expired = frame.manager, index in self._expired
            idle_runs, idle_seconds = frame.idle_for(runs)
            is_idle = idle_runs >= self._idle_runs or idle_seconds >= self._idle_seconds
            is_spent = self.closed or is_idle or (is_expired and plan is None)
            size = 0 if is_spent or plan is None else plan.total
            is_large = manager.held > size and (is_expired or manager.layout is plan)
            is_stale = frame.weights is not None and frame.weights is not self.weights
            if is_spent or is_large or is_stale:
                if not self.workspace.borrow(frame.seat, self._sweep_later):
                    continue
                try:
                    frame.record.stamp, frame.weights = 0, None
                    if is_spent:
                        self.launcher.seat(index, None)
                        del self._frames[index]
                    if is_spent or is_large:
                        self._allocations += manager.shrink(size)
                finally:
                    frame.seat.record.busy = 0
            self._expired.discard(index)

    def statistics(self) -> Statistics:
        program, plan = self.schedule.program, self.live.plan
        kinds = [program.buffers[t.buffer].kind for t in program.tensors if t.base is None]
        with self.workspace.lock:
            self._note_native_runs()
            frames, native_runs = list(self._frames.values()), self.launcher.record.runs
            return Statistics(
                runs=self._runs + native_runs,
                native_runs=native_runs,
                overflow_runs=self._overflow_runs,
                host_steps=len(self.schedule.hosts),
                frames=len(frames),
                busy_frames=sum(frame.seat.record.busy for frame in frames),
                state=self._state,
                plan_version=plan.version if plan else 0,
                arena_bytes=plan.total if plan else 0,
                live_bytes=plan.lower_bound if plan else 0,
                held_bytes=sum(frame.manager.arena.memory.size for frame in frames),
                allocations=self._allocations,
                planned_tensors=kinds.count("arena"),
                unplanned_tensors=kinds.count("output") + kinds.count("object"),
                reused_tensors=sum(len(s.in_place) for s in program.steps if isinstance(s, Kernel)),
            )


def _weakly(method: Callable[..., None]) -> Callable[..., None]:
    """A hook that does not keep its pool, and so a model's memory, alive."""
    reference = weakref.WeakMethod(method)

    def call(*arguments: Any) -> None:
        if (living := reference()) is not None:
            living(*arguments)

    return call
