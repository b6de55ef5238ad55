"""The request queue: who runs next, how many may wait, and which of them run as one batch."""

from __future__ import annotations

import contextvars
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, TypeAlias, TypeVar

from nativert_executor.cancellation import Cancellation
from nativert_executor.errors import OverloadedError, closed_error
from nativert_executor.forking import ForkSafe
from nativert_executor.limiter import Limiter
from nativert_executor.loops import Waiter, current_loop
from nativert_executor.native.cores import available_cores
from nativert_executor.native.records import MOST_LANES
from nativert_executor.threads import start_thread

P = TypeVar("P")
R = TypeVar("R")
Work: TypeAlias = Callable[[list[P], Cancellation], Sequence[R]]

_MERGE_DEPTH = 1024  # how far down the queue a batch looks for company


def lanes_for(threads: int | None) -> int:
    """How many threads a model gets when it asks for ``threads``."""
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be 1 or more, or None for all cores; got {threads}")
    return min(threads or MOST_LANES, available_cores(), MOST_LANES)


@dataclass(eq=False)
class _Request:
    """Starts when fewer than ``width`` batches run. Without ``work``, its own task runs it."""

    waiter: Waiter
    width: int
    work: Work[Any, Any] | None = None
    payload: Any = None
    key: Hashable | None = None
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    batch: _Batch | None = None
    has_left: bool = False
    result: Any = None
    error: BaseException | None = None


@dataclass(eq=False)
class _Batch:
    requests: list[_Request]
    cancellation: Cancellation = field(default_factory=Cancellation)


class RequestQueue(ForkSafe):
    """Serves async requests first come, first served. Give a model's executors the same queue.

    Args:
        threads: How many requests compute at once. A lone one spreads over that many cores.
        max_queue: How many requests may wait. One more raises `OverloadedError`.
        max_batch: How many waiting requests `submit` may merge.
        limiter: Held around each blocking host step: a `Limiter`, a `trio.CapacityLimiter`, an
            `asyncio.Semaphore` or any other async context manager that can be entered repeatedly.
    """

    def __init__(
        self,
        *,
        threads: int | None = None,
        max_queue: int | None = None,
        max_batch: int = 1,
        limiter: AbstractAsyncContextManager[Any] | None = None,
    ) -> None:
        if max_queue is not None and max_queue < 0:
            raise ValueError(f"max_queue must be 0 or more, or None; got {max_queue}")
        if max_batch < 1:
            raise ValueError(f"max_batch must be 1 or more; got {max_batch}")
        self.threads, self.max_queue, self.max_batch = lanes_for(threads), max_queue, max_batch
        self.limiter = Limiter(self.threads + 4) if limiter is None else limiter
        self.cores = Limiter(self.threads)
        """Held by each stretch of compute between two host steps."""
        self._is_closed = False
        super().__init__()

    def _start(self) -> None:
        self._lock = threading.RLock()
        self._waiting: OrderedDict[_Request, None] = OrderedDict()
        self._running: set[_Batch] = set()
        self._closers: list[Waiter] = []

    @property
    def waiting(self) -> int:
        """How many requests have not started."""
        return len(self._waiting)

    @property
    def running(self) -> int:
        """How many requests, or merged batches, have started and not ended."""
        return len(self._running)

    async def submit(self, work: Work[P, R], payload: P, *, key: Hashable | None = None) -> R:
        """Waits for a turn, and gives ``work([payload], cancellation)[0]``, called on a thread.

        Requests with the same ``key``, other than None, that are waiting when one of them starts
        are merged, up to ``max_batch``: that one's ``work`` gets all their payloads, and returns a
        result for each. If it raises, each is tried alone, so only a bad request fails.

        A request that is cancelled while waiting never starts. One in a batch that others still
        want leaves at once. Otherwise ``cancellation`` is set, and the cancellation is raised once
        ``work`` has returned; pass it on to `Executor.run`.
        """
        request = _Request(current_loop().waiter(), self.threads, work, payload, key)
        await self._queue(request)
        return request.result  # type: ignore[no-any-return]

    @asynccontextmanager
    async def turn(self, width: int) -> AsyncIterator[Cancellation]:
        """A turn for a request that its own task runs, with up to ``width`` running at once."""
        request = _Request(current_loop().waiter(), width)
        try:
            await self._queue(request)
            assert request.batch is not None
            yield request.batch.cancellation
        finally:
            with self._lock:
                self._waiting.pop(request, None)
                if request.batch is not None:
                    self._launch(self._end(request.batch))

    def close(self) -> None:
        """Refuses new requests, fails those that wait, and cancels those that run."""
        with self._lock:
            self._is_closed = True
            waiting, running = list(self._waiting), list(self._running)
            self._waiting.clear()
        for request in waiting:
            request.error = closed_error("the model")
            request.waiter.wake()
        for batch in running:
            batch.cancellation.cancel()

    async def aclose(self) -> None:
        """`close`, and wait until no request is running, even if cancelled meanwhile."""
        self.close()
        with self._lock:
            if not self._running:
                return
            self._closers.append(waiter := current_loop().waiter())
        await waiter.wait(lambda: False)

    async def _queue(self, request: _Request) -> None:
        with self._lock:
            if self._is_closed:
                raise closed_error("the model")
            must_wait = self._waiting or len(self._running) >= request.width
            if must_wait and self.max_queue is not None and len(self._waiting) >= self.max_queue:
                raise OverloadedError(
                    f"{len(self._waiting)} requests are already waiting, and max_queue is "
                    f"{self.max_queue}. Try again later, or raise max_queue."
                )
            self._waiting[request] = None
            self._launch(self._admit())
        await request.waiter.wait(partial(self._abort, request))
        if request.error is not None:
            try:
                raise request.error
            finally:
                request.error = None  # or its traceback would hold the arrays in a cycle

    def _abort(self, request: _Request) -> bool:
        with self._lock:
            request.has_left, batch = True, request.batch
            if batch is None or request.work is None:
                self._waiting.pop(request, None)
                self._launch(self._admit())
                return True
            if not all(member.has_left for member in batch.requests):
                return True
        batch.cancellation.cancel()
        return False

    def _admit(self) -> list[_Batch]:
        """Starts all that may start, and gives the batches that need a thread."""
        batches = []
        while self._waiting:
            first = next(iter(self._waiting))
            if len(self._running) >= first.width:
                break
            batch = _Batch([first])
            if first.key is not None and self.max_batch > 1:
                alike = (r for r in islice(self._waiting, _MERGE_DEPTH) if r.key == first.key)
                batch.requests = list(islice(alike, self.max_batch)) or [first]
            for request in batch.requests:
                del self._waiting[request]
                request.batch = batch
            self._running.add(batch)
            if first.work is None:
                first.waiter.wake()
            else:
                batches.append(batch)
        return batches

    def _end(self, batch: _Batch) -> list[_Batch]:
        self._running.discard(batch)
        for request in batch.requests:
            request.batch = None
        while self._closers and not self._running:
            self._closers.pop().wake()
        return self._admit()

    def _launch(self, batches: list[_Batch]) -> None:
        for batch in batches:
            try:
                start_thread(partial(self._serve, [batch]))
            except RuntimeError as error:  # the system has no thread to give
                for request in batch.requests:
                    request.error = error
                    request.waiter.wake()
                self._launch(self._end(batch))

    def _serve(self, batches: list[_Batch]) -> None:
        """Goes straight on to the next request, so a busy model never waits for its event loop."""
        while batches:
            batch = batches.pop()
            _work_through(batch)
            with self._lock:
                batches = self._end(batch)
                self._launch(batches[1:])
                del batches[1:]
            for request in batch.requests:
                request.waiter.wake()


def _work_through(batch: _Batch) -> None:
    def work(requests: list[_Request]) -> None:
        first, payloads = requests[0], [request.payload for request in requests]
        assert first.work is not None
        batch.cancellation.check()
        results = first.context.run(first.work, payloads, batch.cancellation)
        for request, result in zip(requests, results, strict=True):
            request.result = result

    if len(batch.requests) > 1:
        with suppress(BaseException):
            work(batch.requests)
            return
    for request in batch.requests:
        try:
            if not request.has_left:
                work([request])
        except BaseException as error:
            request.error = error
