"""`Limiter`: a fair semaphore that tasks of trio and asyncio can share."""

from __future__ import annotations

import threading
from collections import OrderedDict

from nativert_executor.forking import ForkSafe
from nativert_executor.loops import Waiter, current_loop


class Limiter(ForkSafe):
    """``async with`` lets ``total`` tasks in at a time, in order, from any loops and threads."""

    def __init__(self, total: int) -> None:
        if total < 1:
            raise ValueError(f"a limiter must let in 1 or more tasks; got {total}")
        self.total = total
        super().__init__()

    def _start(self) -> None:
        self._lock, self._free = threading.RLock(), self.total
        self._waiting: OrderedDict[Waiter, bool] = OrderedDict()

    async def __aenter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            waiter = current_loop().waiter()
            self._waiting[waiter] = True
        try:
            await waiter.wait(lambda: True)
        except BaseException:
            with self._lock:
                if not self._waiting.pop(waiter, False):
                    self._release()
            raise

    async def __aexit__(self, *_: object) -> None:
        with self._lock:
            self._release()

    def _release(self) -> None:
        if self._waiting:
            self._waiting.popitem(last=False)[0].wake()
        else:
            self._free += 1
