"""All that differs between trio, asyncio and a plain thread. The rest is written once, on these."""

from __future__ import annotations

import contextvars
import sys
import threading
import time
import types
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

from nativert_executor.threads import start_thread

T = TypeVar("T")
Task: TypeAlias = Callable[[], Coroutine[Any, Any, None]]
Abort: TypeAlias = Callable[[], bool]


class Waiter(ABC):
    """Lets the task that made it sleep until any thread wakes it. It serves for one sleep."""

    @abstractmethod
    def wake(self) -> None:
        """Harmless if the task has left, or its loop has closed."""

    @abstractmethod
    async def wait(self, abort: Abort) -> None:
        """If cancelled, calls ``abort`` and raises: at once if that gives True, else on waking."""


@dataclass(frozen=True)
class Group:
    """Starts tasks that end before its block does, and cancels them all."""

    start: Callable[[Task], object]
    cancel: Callable[[], object]


@dataclass(frozen=True)
class Loop:
    """One kind of event loop."""

    waiter: Callable[[], Waiter]
    group: Callable[[], AbstractAsyncContextManager[Group]]
    checkpoint: Callable[[], Awaitable[None]]


class _TrioWaiter(Waiter):
    def __init__(self) -> None:
        self._trio = lowlevel = sys.modules["trio"].lowlevel
        self._token, self._task = lowlevel.current_trio_token(), lowlevel.current_task()
        self._is_asleep = self._is_woken = False

    def wake(self) -> None:
        with suppress(RuntimeError):
            self._token.run_sync_soon(self._resume)

    def _resume(self) -> None:
        self._is_woken = True
        if self._is_asleep:
            self._is_asleep = False
            self._trio.reschedule(self._task)

    async def wait(self, abort: Abort) -> None:
        deferred: list[Callable[[], None]] = []

        def on_cancel(raise_cancel: Callable[[], None]) -> Any:
            if not deferred and abort():
                self._is_asleep = False
                return self._trio.Abort.SUCCEEDED
            deferred.append(raise_cancel)
            return self._trio.Abort.FAILED

        if not self._is_woken:
            self._is_asleep = True
            await self._trio.wait_task_rescheduled(on_cancel)
        if deferred:
            deferred[-1]()


@asynccontextmanager
async def _trio_group() -> AsyncIterator[Group]:
    async with sys.modules["trio"].open_nursery() as nursery:
        yield Group(nursery.start_soon, nursery.cancel_scope.cancel)


class _AsyncioWaiter(Waiter):
    def __init__(self) -> None:
        self._loop = sys.modules["asyncio"].get_running_loop()
        self._future = self._loop.create_future()
        self._is_woken = False

    def wake(self) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._resume)

    def _resume(self) -> None:
        self._is_woken = True
        if not self._future.done():
            self._future.set_result(None)

    async def wait(self, abort: Abort) -> None:
        cancelled = sys.modules["asyncio"].CancelledError
        try:
            await self._future
        except cancelled:
            if not abort():
                await self._outlast(cancelled)
            raise

    async def _outlast(self, cancelled: type[BaseException]) -> None:
        while not self._is_woken:
            self._future = self._loop.create_future()
            try:
                await self._future
            except cancelled:
                # anyio cancels again on every turn of the loop, which would take the run's core.
                time.sleep(1e-4)


@asynccontextmanager
async def _asyncio_group() -> AsyncIterator[Group]:
    running: set[Any] = set()
    async with sys.modules["asyncio"].TaskGroup() as group:

        def start(function: Task) -> None:
            task = group.create_task(function())
            running.add(task)
            task.add_done_callback(running.discard)

        yield Group(start, lambda: [task.cancel() for task in running])


@types.coroutine
def _asyncio_checkpoint() -> Generator[None, None, None]:
    """What ``asyncio.sleep(0)`` comes to, without its two further frames."""
    yield


class _ThreadWaiter(Waiter):
    def __init__(self) -> None:
        self._woken = threading.Event()

    def wake(self) -> None:
        self._woken.set()

    async def wait(self, abort: Abort) -> None:
        try:
            self._woken.wait()
        except BaseException:  # Ctrl-C
            if not abort():
                self._woken.wait()
            raise


@asynccontextmanager
async def _thread_group() -> AsyncIterator[Group]:
    started: list[threading.Event] = []

    def start(function: Task) -> None:
        def work() -> None:
            try:
                finish(function())
            finally:
                ended.set()

        ended = threading.Event()
        start_thread(partial(contextvars.copy_context().run, work))
        # A loop may fork on each of its passes, so those that have ended are dropped.
        started[:] = [*(other for other in started if not other.is_set()), ended]

    try:
        yield Group(start, lambda: None)
    finally:
        for ended in started:
            ended.wait()


async def _carry_on() -> None:
    pass


TRIO = Loop(_TrioWaiter, _trio_group, lambda: sys.modules["trio"].lowlevel.checkpoint())
ASYNCIO = Loop(_AsyncioWaiter, _asyncio_group, _asyncio_checkpoint)
NO_LOOP = Loop(_ThreadWaiter, _thread_group, _carry_on)
"""Blocks where the others suspend, so `finish` can run a coroutine that uses it."""


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    coroutine.close()
    raise RuntimeError("a synchronous run tried to wait for an event loop")


def running_loop() -> Loop | None:
    """The loop that this thread is running, if any. Neither library is imported to find out."""
    # Another thread may be halfway through importing one, and then it cannot be running here.
    # Every request comes through here, and `suppress` would cost as much as a small model's run.
    try:
        if "trio" in sys.modules and sys.modules["trio"].lowlevel.in_trio_task():
            return TRIO
    except AttributeError:
        pass
    try:
        return None if sys.modules["asyncio"]._get_running_loop() is None else ASYNCIO
    except (KeyError, AttributeError):
        return None


def current_loop() -> Loop:
    loop = running_loop()
    if loop is None:
        raise RuntimeError("this must be awaited under trio or asyncio")
    return loop


def checkpoint() -> Awaitable[None]:
    """Await this to let other tasks run, and to notice cancellation, under trio or asyncio."""
    return current_loop().checkpoint()


async def to_thread(function: Callable[[], T], abort: Abort = lambda: True) -> T:
    """Calls ``function`` on another thread, with the caller's context variables.

    On cancellation ``abort`` is called. If it gives True, as by default, the function is left to
    finish on its own. Otherwise the cancellation is raised once the function has returned.
    """
    waiter = current_loop().waiter()
    results: list[T] = []
    errors: list[BaseException] = []

    def work() -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)
        waiter.wake()

    start_thread(partial(contextvars.copy_context().run, work))
    await waiter.wait(abort)
    if errors:
        raise errors.pop()
    return results[0]
