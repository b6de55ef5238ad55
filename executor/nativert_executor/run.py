"""A run that Python takes part in: the first of its shapes, or one that leaves the driver.

It is one coroutine for every kind of caller. Without a loop, that coroutine never suspends.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from ctypes import addressof
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from nativert_executor import host
from nativert_executor.binding import Binding, Out
from nativert_executor.cancellation import Cancellation, RunCancelledError
from nativert_executor.frame_pool import FramePool
from nativert_executor.loops import NO_LOOP, Group, Loop, Task, Waiter, to_thread
from nativert_executor.native.records import Cursor, Status
from nativert_executor.native.runtime import runtime
from nativert_executor.program import Fork, Host, Jump, Measure, Step, Wait
from nativert_executor.sizing import Sizer, Sizing
from nativert_executor.watching import Watcher

T = TypeVar("T")

_UNLIMITED = nullcontext()


@dataclass(frozen=True)
class Venue:
    """Where a run's coroutine is, and what it holds while computing and in blocking host steps."""

    loop: Loop = NO_LOOP
    cores: AbstractAsyncContextManager[Any] = _UNLIMITED
    limiter: AbstractAsyncContextManager[Any] = _UNLIMITED


@dataclass
class _Branch:
    ended: Waiter
    error: BaseException | None = None

    def raise_error(self) -> None:
        try:
            if self.error is not None:
                raise self.error
        finally:
            self.error = None  # or its traceback would hold the run's arrays in a cycle


class Run:
    """Holds a frame from its start until the last thread has left it."""

    _binding: Binding

    def __init__(
        self,
        pool: FramePool,
        sizer: Sizer,
        venue: Venue,
        watchers: Sequence[Watcher],
        cancellation: Cancellation | None,
    ) -> None:
        self._pool, self._sizer, self._venue, self._watchers = pool, sizer, venue, watchers
        self._schedule = schedule = pool.schedule
        self._steps = schedule.program.steps
        self._handoffs = schedule.handoffs
        if watchers:
            self._handoffs = self._handoffs.union(schedule.waits, schedule.waits.values())
        self._cancellation = cancellation
        self._lock = threading.RLock()
        self._holders, self._has_frame, self._is_stopped = 1, False, False
        self._has_succeeded = self._has_overflowed = False
        self._failures: list[Exception] = []  # those that stopped the other branches
        self._sleepers: set[Waiter] = set()

    async def execute(
        self, sizing: Sizing, arguments: Sequence[Any], out: Out | None
    ) -> tuple[Any, ...]:
        if self._cancellation:
            self._cancellation.listen(self._stop)
        try:
            if self._venue.loop is NO_LOOP and not self._handoffs:  # there is nothing to await
                self._begin(sizing, arguments, out)
                self._advance(self._cursor(0, 0), len(self._steps))
            else:
                await self._aside(partial(self._begin, sizing, arguments, out), _UNLIMITED)
                await self._branch(0, 0, len(self._steps))
            outputs = self._binding.outputs()
            for watcher in self._watchers:
                outputs = watcher.end(outputs)
            self._has_succeeded = True
            return outputs
        except RunCancelledError:
            if not self._failures:
                raise
        finally:
            if self._cancellation:
                self._cancellation.forget(self._stop)
            self._let_go()
        try:
            raise self._failures[0]
        finally:
            self._failures.clear()

    # The frame

    def _begin(self, sizing: Sizing, arguments: Sequence[Any], out: Out | None) -> None:
        frame, layout, self._has_overflowed = self._pool.take(sizing, self._check)
        self._binding = Binding(self._pool, self._sizer, frame, layout, sizing)
        self._has_frame = True
        self._check()
        for watcher in self._watchers:
            watcher.begin(self._binding)
        self._binding.attach(arguments, out)

    def _check(self) -> None:
        if self._is_stopped:
            raise RunCancelledError

    def _stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            if self._has_frame:
                self._binding.frame.record.cancelled = 1
        for sleeper in list(self._sleepers):
            sleeper.wake()
        self._pool.workspace.notify()

    def _abort(self) -> bool:
        self._stop()
        return False

    def _let_go(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders or not self._has_frame:
                return
            self._has_frame = False
        binding, pool = self._binding, self._pool
        del self._binding  # a traceback must not keep the arena mapped
        if not self._has_succeeded:
            runtime().drain(runtime().pool_address, addressof(binding.frame.record))
        is_repeatable = self._has_succeeded and self._schedule.is_native and not self._watchers
        spilled = bool(binding.allocations and binding.layout.version)
        pool.give_back(
            binding.frame,
            binding.sizing if is_repeatable else None,
            overflowed=self._has_overflowed or spilled,
            allocations=binding.allocations,
        )
        if self._schedule.late:
            pool.live.record(tuple(binding.peaks))

    @contextmanager
    def _holding(self) -> Iterator[None]:
        """Keeps the frame for a thread or a branch that the run might not wait for.

        It does not when its loop is closed with tasks pending, or after a second Ctrl-C.
        """
        with self._lock:
            if not self._holders:
                raise RunCancelledError("the run was abandoned")
            self._holders += 1
        try:
            yield
        finally:
            self._let_go()

    async def _aside(self, function: Callable[[], T], gate: AbstractAsyncContextManager[Any]) -> T:
        """Calls ``function`` off the loop. Cancellation stops the run, and waits for the call."""
        if self._venue.loop is NO_LOOP:
            return function()

        def hold_frame() -> T:
            with self._holding():
                return function()

        async with gate:
            return await to_thread(hold_frame, self._abort)

    # Branches

    def _cursor(self, index: int, at: int) -> Cursor:
        cursor: Cursor = self._binding.frame.cursors[index]
        cursor.at = at
        return cursor

    async def _branch(self, cursor: int, begin: int, end: int) -> None:
        place = self._cursor(cursor, begin)
        if not any(begin <= fork < end and fork in self._handoffs for fork in self._schedule.waits):
            await self._follow(place, end, None)
            return
        async with self._venue.loop.group() as group:
            try:
                await self._follow(place, end, group)
                return
            except BaseException as error:
                # An error is kept for `execute` to raise, where no ExceptionGroup wraps it.
                if isinstance(error, Exception) and not self._is_stopped:
                    self._failures.append(error)
                self._stop()
                if not isinstance(error, Exception):
                    raise
        self._check()

    async def _follow(self, cursor: Cursor, end: int, group: Group | None) -> None:
        branches: dict[int, _Branch] = {}
        while (at := cursor.at) < end:
            if at not in self._handoffs:
                await self._aside(partial(self._advance, cursor, end), self._venue.cores)
                continue
            self._check()
            step, following = self._steps[at], at + 1
            for watcher in self._watchers:
                watcher.before(at, step)
            if isinstance(step, Host):
                await self._host(at, step)
            elif isinstance(step, Fork):
                assert group is not None
                branches[at], following = _Branch(self._venue.loop.waiter()), step.end
                body = partial(self._branch, self._schedule.cursors[at], at + 1, step.end)
                group.start(partial(self._forked, branches[at], body))
            elif isinstance(step, Wait):
                branch = branches.pop(step.fork)
                await branch.ended.wait(lambda: True)
                branch.raise_error()
            self._passed(cursor, step, following)

    async def _forked(self, branch: _Branch, body: Task) -> None:
        try:
            with self._holding():
                await body()
        except BaseException as error:
            branch.error = error
            if not isinstance(error, Exception) and self._venue.loop is not NO_LOOP:
                branch.error = RunCancelledError("a branch of the run was cancelled")
                raise
        finally:
            branch.ended.wake()

    def _passed(self, cursor: Cursor, step: Step, following: int) -> None:
        for watcher in reversed(self._watchers):
            watcher.after(cursor.at, step, following)
        cursor.at = following

    # Steps

    def _advance(self, cursor: Cursor, end: int) -> None:
        """Computes as far as the next step that the coroutine has to take."""
        binding, watchers = self._binding, self._watchers
        while (at := cursor.at) < end and at not in self._handoffs:
            self._check()
            step, following = self._steps[at], at + 1
            if not watchers and not isinstance(step, Measure):
                self._drive(cursor, end)
                continue
            for watcher in watchers:
                watcher.before(at, step)
            if isinstance(step, Measure):
                binding.measure(step, list(map(binding.integer, step.reads)))
            elif isinstance(step, Jump):
                if not (step.reads and binding.view(step.reads[0]).item()):
                    following = step.target
            else:
                self._writing(at, step)
                while cursor.at == at:
                    self._drive(cursor, following)
                cursor.at = at
            self._passed(cursor, step, following)

    def _drive(self, cursor: Cursor, end: int) -> None:
        native, cursor.end = runtime(), end
        status = native.drive(native.pool_address, addressof(cursor))
        if status == Status.FAULT:
            raise self._schedule.fault(cursor.fault_step, cursor.fault)
        if status == Status.CANCELLED:
            raise RunCancelledError

    def _writing(self, at: int, step: Step) -> None:
        for watcher in self._watchers:
            watcher.writing(at, step)

    async def _host(self, at: int, step: Host) -> None:
        if step.writes_out:
            self._writing(at, step)
        reads, keywords = host.arguments(step, self._binding)
        for watcher in self._watchers:
            watcher.lend(step, [*reads, *keywords.get("out", ())])

        def call() -> None:
            with host.blamed(step):
                returned = step.function(*reads, **keywords)
            self._store(at, step, returned)

        async def call_async() -> None:
            with host.blamed(step):
                returned = await step.function(*reads, **keywords)
            self._store(at, step, returned)

        if at in self._schedule.awaited:
            await self._until_stopped(call_async)
        else:
            await self._aside(call, self._venue.limiter)
        # The thread may hold `call` a moment longer, and debug mode would take that for a leak.
        reads.clear()
        keywords.clear()

    async def _until_stopped(self, function: Task) -> None:
        """Awaits ``function`` as a task, so that stopping the run can cancel it."""
        branch = _Branch(self._venue.loop.waiter())
        self._sleepers.add(branch.ended)
        try:
            self._check()
            async with self._venue.loop.group() as group:
                group.start(partial(self._forked, branch, function))
                await branch.ended.wait(lambda: True)
                group.cancel()
        finally:
            self._sleepers.discard(branch.ended)
        self._check()
        branch.raise_error()

    def _store(self, at: int, step: Host, returned: object) -> None:
        if step.writes_out:
            return
        binding = self._binding
        found = host.results(step, binding, returned)
        if step.symbols or step.binds:
            binding.measure(step, host.sizes(step, binding, found))
        self._writing(at, step)
        host.store(step, binding, found)
