"""`LivePlan`: the plan of one program, kept up to date with the sizes that its runs have."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from nativert_planner.checker import checking
from nativert_planner.history import SizeHistory, Window
from nativert_planner.packing import FIRST_PASS, Algorithm
from nativert_planner.plan import Buffer, Plan, Problem, Sizes, covers
from nativert_planner.planner import Job, Planner, wake
from nativert_planner.provisional import MOST_OVER_LIVE, improvise, settle
from nativert_planner.refine import refine
from nativert_planner.work import Work, finish

logger = logging.getLogger("nativert.planner")

_SHRINK_INTERVAL = 0.5  # peaks can lapse one a run, and each must not cost a swap
_RETRY_INTERVAL = 1.0  # after a fault
_WORTHWHILE = 0.05  # a gain that is published before refining has ended
_NEGLIGIBLE = 0.002  # a gain that is never worth a swap
_FLUSHES_PER_WINDOW = 20


@dataclass(frozen=True, slots=True, kw_only=True)
class PlanSettings:
    """How a `LivePlan` follows its traffic.

    Attributes:
        window: How long a peak is remembered. None keeps all-time maxima, so slots only grow.
        algorithm: Any of `pack`'s but `"search"`.
        min_interval: The least time between two plans, in seconds.
        budget: The seconds of work that `"auto"` may spend on improving one plan.
    """

    window: Window | None = field(default_factory=Window)
    algorithm: Algorithm = "auto"
    min_interval: float = 0.0
    budget: float = 0.5

    def __post_init__(self) -> None:
        # Compiling the search would hold the GIL for seconds, beside the requests.
        allowed = [name for name in FIRST_PASS if name != "search"]
        if self.algorithm not in allowed:
            raise ValueError(
                f"algorithm must be one of {', '.join(allowed)}; got {self.algorithm!r}"
            )
        for name, seconds in ("min_interval", self.min_interval), ("budget", self.budget):
            if not 0 <= seconds < math.inf:
                raise ValueError(f"{name} must be 0 or more seconds; got {seconds}")


class LivePlan(Job):
    """One program's lifetimes, size history and newest plan. Any thread may use it.

    A run calls `record(sizes)` and then `layout(sizes)`; neither waits for the planner. Sizes are a
    tuple with one byte count for each lifetime.

    The hooks are called on the planner's thread, or on that of a caller of `reserve` or `forget`,
    so they should be brief. They are held strongly, and the planner holds this object weakly.

    Args:
        lifetimes: Each buffer's `(lower, upper)`.
        alignment: Every offset and slot size is a multiple of this.
        settings: The window, the algorithm and the pace.
        planner: Who plans. By default, and while that one is not running, the shared thread does.
        on_publish: Called with each new plan, once `plan` is set.
        on_expire: Called when sizes were forgotten, once `plan` has shrunk or become None.
        flush: Called just before expiry is judged, to `record` the runs not yet reported.
    """

    def __init__(
        self,
        lifetimes: Iterable[tuple[int, int]],
        *,
        alignment: int = 64,
        settings: PlanSettings | None = None,
        planner: Planner | None = None,
        on_publish: Callable[[Plan], object] | None = None,
        on_expire: Callable[[], object] | None = None,
        flush: Callable[[], object] | None = None,
    ) -> None:
        super().__init__(planner)
        self.settings = settings or PlanSettings()
        self.plan: Plan | None = None
        """The newest published plan. None before the first, and while nothing is remembered."""
        self._problem = Problem.of(Buffer(lower, upper, 0, alignment) for lower, upper in lifetimes)
        self._history = SizeHistory(len(self._problem.sizes), self.settings.window)
        self._on_publish, self._on_expire, self._flush = on_publish, on_expire, flush
        self._version = 0
        self._epoch = 0  # changes when `reserve` or `forget` overtakes the planner's work
        self._stopgap: tuple[Sizes, Plan] | None = None
        self._earliest_plan = self._earliest_shrink = -math.inf
        self._reviewed_runs = 0
        self._closed = False
        self._reset()
        _instances.add(self)

    def _reset(self) -> None:
        """Start with no work in hand, and leave the planner alone until the next run."""
        self._lock = threading.RLock()
        self._reviewing: Work[None] | None = None
        self._refining: Work[None] | None = None
        self._refined_from: Sizes | None = None  # the slots that refining was last started for
        self._held: tuple[Problem, Plan] | None = None  # a gain that waits for `min_interval`
        self._review_at = math.inf
        self._worked = 0.0
        self._asked = False  # for a review that has not begun
        self._dormant = True

    def record(self, sizes: Sizes, runs: int = 1) -> None:
        """Note `runs` runs with these sizes, and wake the planner if that changes anything.

        Pass the same tuple object for equal runs: it is then found without being read.
        """
        if self._history.record(sizes, runs) or self._dormant:
            self._ask()

    def layout(self, sizes: Sizes) -> Plan:
        """The newest plan if `sizes` fit it, or else a provisional layout, whose version is 0."""
        plan = self.plan
        if plan is not None and plan.fits(sizes):
            return plan
        wake(self)  # again, in case the planner's loop is blocked by this very caller
        if (stopgap := self._stopgap) is not None:
            least, layout = stopgap
            if layout.fits(sizes) and covers(sizes, least):
                return layout
            plan = plan or layout
        layout = self._with_headroom(improvise(self._problem.with_slots(sizes), plan))
        self._stopgap = sizes, layout
        return layout

    def live_bytes(self, sizes: Sizes) -> int:
        """The lower bound for one run with these sizes, each rounded up to the alignment."""
        return self._problem.with_slots(sizes).lower_bound()

    def reserve(self, sizes: Sizes) -> Plan:
        """Keep room for `sizes` until `forget`, and return a published plan that fits them.

        If there is no such plan yet, the caller's thread makes it.
        """
        with self._lock:
            self._history.reserve(sizes)
            self._epoch += 1
            plan = self.plan
            fresh = plan is None or not plan.fits(sizes)
            if plan is None or fresh:
                problem = self._problem.with_slots(self._history.wanted() or sizes)
                plan = self._install(finish(self._first_plan(problem)))
        if fresh and self._on_publish:
            self._on_publish(plan)
        self._ask()
        return plan

    def forget(self) -> None:
        """Forget the history and the reservations now, withdraw the plan and call `on_expire`."""
        if self._flush:
            self._flush()  # or earlier runs would be reported later, and bring their sizes back
        with self._lock:
            self._history.forget()
            self._epoch += 1
            self.plan = self._stopgap = None
        if self._on_expire:
            self._on_expire()

    def close(self) -> None:
        """Stop planning and let go of the hooks. `layout` still works."""
        self._closed = True
        self._on_publish = self._on_expire = self._flush = None
        self.due = math.inf

    def advance(self, until: float) -> None:
        """Do the work that is due, pausing at the monotonic time `until`. The planner calls it."""
        try:
            self._advance(until)
        except Exception:
            logger.exception("planning failed; runs go on with the layouts that they have")
            self._reviewing = self._refining = None
            self._earliest_plan = self._review_at = time.monotonic() + _RETRY_INTERVAL
            self._asked = False
        now = time.monotonic()
        self.due = now if self._reviewing or self._refining else self._review_at
        # Read after `due` is written, so that a request made meanwhile is not lost.
        if self._asked:
            self.due = now
        if self._closed:
            self.due = math.inf
        self.urgent = self._asked or self._reviewing is not None

    def _advance(self, until: float) -> None:
        while not self._closed and (now := time.monotonic()) < until:
            if self._reviewing is None and (self._asked or now >= self._review_at):
                self._asked = False
                self._reviewing = self._review()
            work = self._reviewing or self._refining
            if work is None:
                return
            for _ in work:
                if time.monotonic() >= until:
                    break
            else:
                if work is self._reviewing:
                    self._reviewing = None
                else:
                    self._refining = None
            self._worked += time.monotonic() - now

    def _ask(self) -> None:
        if self._dormant or not self._asked:
            self._dormant, self._asked = False, True
            self.due = min(self.due, time.monotonic())
            wake(self)

    def _review(self) -> Work[None]:
        """Judge expiry, and publish a plan if other sizes are now wanted."""
        if self._flush:
            self._flush()
        epoch = self._epoch
        wanted = yield from self._history.review()
        self._schedule_review()
        old = self.plan
        problem = None if wanted is None else self._problem.with_slots(wanted)
        if (problem and problem.sizes) == (old and old.sizes):
            if problem and old and self._refined_from is not old.sizes:
                self._start_refining(problem, old)
            elif (held := self._held) and self._may_publish(self._earliest_plan):
                self._held = None
                yield from self._publish_gain(*held)
            return

        self._refining = self._refined_from = self._held = None
        shrinks = old is not None and (problem is None or old.fits(problem.sizes))
        earliest = max(self._earliest_plan, self._earliest_shrink if shrinks else -math.inf)
        if not self._may_publish(earliest):
            return
        plan = None if problem is None else (yield from self._first_plan(problem))
        if not self._publish(plan, lambda: epoch == self._epoch):
            return
        if shrinks:
            self._earliest_shrink = time.monotonic() + _SHRINK_INTERVAL
        if problem and plan:
            self._start_refining(problem, plan)
        if old and self._on_expire and (plan is None or not plan.fits(old.sizes)):
            self._on_expire()

    def _may_publish(self, earliest: float) -> bool:
        """Whether that time has come. If not, review again when it has."""
        if time.monotonic() >= earliest:
            return True
        self._review_at = min(self._review_at, earliest)
        return False

    def _schedule_review(self) -> None:
        self._review_at = self._history.next_expiry()
        window, runs = self.settings.window, self._history.runs
        if self._flush and window and window.seconds and runs != self._reviewed_runs:
            # A run is dated when it is reported. Collecting the last few soon after the traffic
            # stops keeps them from being remembered for a second window.
            soon = time.monotonic() + window.seconds / _FLUSHES_PER_WINDOW
            self._review_at = min(self._review_at, soon)
        self._reviewed_runs = runs

    def _first_plan(self, problem: Problem) -> Work[Plan]:
        offsets = yield from FIRST_PASS[self.settings.algorithm](problem)
        yield
        plan = problem.plan(offsets)
        yield from checking(problem, plan)
        return plan

    def _start_refining(self, problem: Problem, plan: Plan) -> None:
        self._refined_from = plan.sizes
        if self.settings.algorithm == "auto" and plan.total > plan.lower_bound:
            self._refining = self._refine(problem, plan)

    def _refine(self, problem: Problem, plan: Plan) -> Work[None]:
        """Publish large gains as they come, and the best plan at the end."""
        stop = self._worked + self.settings.budget
        best = plan
        for better in refine(problem, plan):
            if self._worked >= stop or not self._has_slots_of(plan):
                break
            best = better or best
            ripe = better and time.monotonic() >= self._earliest_plan
            if ripe and best.total <= plan.total * (1 - _WORTHWHILE):
                yield from self._publish_gain(problem, plan := best)
            yield
        if best.total < plan.total * (1 - _NEGLIGIBLE):
            self._held = problem, best
            self._review_at = min(self._review_at, self._earliest_plan)

    def _publish_gain(self, problem: Problem, plan: Plan) -> Work[None]:
        yield from checking(problem, plan)
        self._publish(plan, lambda: self._has_slots_of(plan))

    def _has_slots_of(self, plan: Plan) -> bool:
        current = self.plan
        return current is not None and current.sizes is plan.sizes

    def _publish(self, plan: Plan | None, still_wanted: Callable[[], bool]) -> bool:
        with self._lock:
            if not still_wanted():
                return False
            if plan is None:
                self.plan = self._stopgap = None
                return True
            plan = self._install(plan)
        if self._on_publish:
            self._on_publish(plan)
        return True

    def _install(self, plan: Plan) -> Plan:
        self._version += 1
        plan = self.plan = replace(plan, version=self._version)
        self._earliest_plan = time.monotonic() + self.settings.min_interval
        logger.debug("published %r", plan)
        return plan

    def _with_headroom(self, layout: Plan) -> Plan:
        """Widen a provisional layout during a creep, so that it lasts until the next plan."""
        roomy = self._history.headroom()
        if roomy is None or not layout.total:
            return layout
        limit = int(MOST_OVER_LIVE * layout.lower_bound)
        aim = max(limit - limit // 32, layout.total)  # leaves a margin for alignment
        sizes = [
            max(size, min(room, size * aim // layout.total))
            for size, room in zip(layout.sizes, roomy, strict=True)
        ]
        wider = settle(self._problem.with_slots(sizes), layout)
        return wider if wider.total <= limit else layout

    def _after_fork(self) -> None:
        Job.__init__(self, None)  # the parent's loop does not run in the child
        self._history.after_fork()
        self._reset()


_instances: weakref.WeakSet[LivePlan] = weakref.WeakSet()


def _after_fork() -> None:
    for live in _instances:
        live._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
