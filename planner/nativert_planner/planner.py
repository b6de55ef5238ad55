"""The planner: one trio task that works for any number of programs, a short slice at a time."""

from __future__ import annotations

import math
import os
import sys
import threading
import time
import weakref
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import trio

_SLICE = 0.0002
_HANDOVER = 0.00002  # long enough that a thread waiting for the GIL gets it
_REST = 0.001  # between slices that only improve a plan
_GRACE = 0.02  # how late a caller's loop may be before the shared thread steps in
_IMPORT_DELAY = 0.03


class Job(ABC):
    """What a planner needs of the things that it serves."""

    def __init__(self, planner: Planner | None) -> None:
        self.home = planner
        """The planner that should do the work, or None for the shared one."""
        self.worker = planner
        """The planner that did the last slice."""
        self.due = math.inf
        """The monotonic time when there is next work to do."""
        self.urgent = False
        """Whether runs are waiting for the work in hand."""
        self.turn = threading.Lock()
        """Held during a slice."""

    @abstractmethod
    def advance(self, until: float) -> None:
        """Work until the monotonic time `until` at most, then set `due` and `urgent`."""


class Planner:
    """Plans for every `LivePlan` that names it, as one task in the caller's nursery.

        planner = Planner()
        await nursery.start(planner.run)
        live = LivePlan(lifetimes, planner=planner)

    It holds them weakly. Whenever it is not running, or its loop is blocked by synchronous calls,
    the shared thread does the work.
    """

    def __init__(self) -> None:
        # Replaced, never changed, so that the task can read it while other threads add to it.
        self._jobs: frozenset[weakref.ref[Job]] = frozenset()
        self._lock = threading.RLock()
        self._token: trio.lowlevel.TrioToken | None = None
        self._alarm: trio.Event | None = None
        self._thread: int | None = None

    async def run(self, *, task_status: trio.TaskStatus[None] | None = None) -> None:
        """Serve until cancelled. Plans that are still open then pass to the shared thread."""
        import trio

        if self._token is not None:
            raise RuntimeError("this planner is already running; make another Planner()")
        self._thread, self._token = threading.get_ident(), trio.lowlevel.current_trio_token()
        try:
            if task_status is not None:
                task_status.started()
            while True:
                self._alarm = trio.Event()
                delay = self._work_one_slice()
                if delay > 0:
                    with trio.move_on_after(delay):
                        await self._alarm.wait()
                else:
                    # A checkpoint alone would take the GIL back before a waiting thread woke.
                    time.sleep(_HANDOVER)
                    await trio.lowlevel.checkpoint()
        finally:
            self._token = self._thread = None
            if self is not _shared.planner and not sys.is_finalizing():
                for job in self._living():
                    if job.due < math.inf:
                        _shared.serve(job)

    def _work_one_slice(self) -> float:
        """Advance the job that has waited longest, and return how long to sleep."""
        jobs = self._living()
        job = min(jobs, key=self._due, default=None)
        now = time.monotonic()
        if job is None:
            return math.inf
        if self._due(job) > now:
            return self._due(job) - now
        if not job.turn.acquire(blocking=False):
            return _REST
        try:
            job.worker = self
            job.advance(now + _SLICE)
        finally:
            job.turn.release()
        now = time.monotonic()
        ready = [job for job in jobs if job.due <= now]
        # A job that has yet to have its first slice may be urgent too.
        return _REST if len(ready) == 1 and ready[0] is job and not job.urgent else 0

    def _due(self, job: Job) -> float:
        home = job.home
        standing_by = home is not None and home is not self and home._token is not None
        return job.due + _GRACE if standing_by and job.worker is not self else job.due

    def _living(self) -> list[Job]:
        return [job for reference in self._jobs if (job := reference()) is not None]

    def _notify(self, job: Job) -> bool:
        """Take on `job` and wake the task, from any thread. Return whether the task is running."""
        if weakref.ref(job) not in self._jobs:
            with self._lock:
                self._jobs = frozenset(map(weakref.ref, [job, *self._living()]))
        token = self._token
        if token is None:
            return False
        try:
            token.run_sync_soon(self._ring, idempotent=True)
        except RuntimeError:  # the loop has just finished
            return False
        return True

    def _ring(self) -> None:
        if self._alarm is not None:
            self._alarm.set()


class _SharedThread:
    """Hosts a planner for callers who have no trio loop. It starts when first needed."""

    def __init__(self) -> None:
        self.planner = Planner()
        self.importing = threading.Lock()
        self._unstarted = threading.Lock()

    def serve(self, job: Job) -> None:
        if not self.planner._notify(job) and self._unstarted.acquire(blocking=False):
            try:
                threading.Thread(target=self._host, name="nativert-planner", daemon=True).start()
            except RuntimeError:  # at exit, or out of threads: provisional layouts still work
                self._unstarted.release()

    def _host(self) -> None:
        if "trio" not in sys.modules:
            # The import competes for the GIL, so let the first result, or a short script, finish.
            time.sleep(_IMPORT_DELAY)
        with self.importing:
            import trio
        trio.run(self.planner.run)


_shared = _SharedThread()


def wake(job: Job) -> None:
    """Tell the planner of `job` that its `due` time has moved up. Any thread may call this."""
    if job.due == math.inf:
        return
    home = job.home
    # A caller on the planner's own loop may never yield to it, so the shared thread stands by.
    if home is None or not home._notify(job) or home._thread == threading.get_ident():
        _shared.serve(job)


def _after_fork_in_child() -> None:
    global _shared
    _shared = _SharedThread()


if hasattr(os, "register_at_fork"):
    # A fork waits for the import, or the child would inherit half of trio.
    os.register_at_fork(
        before=lambda: _shared.importing.acquire(),
        after_in_parent=lambda: _shared.importing.release(),
        after_in_child=_after_fork_in_child,
    )
