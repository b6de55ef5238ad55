"""Python threads for requests, host steps and forks, kept for a while after use."""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeAlias

from nativert_executor.forking import ForkSafe

_Inbox: TypeAlias = SimpleQueue[Callable[[], None]]

_IDLE_SECONDS = 10


class _Threads(ForkSafe):
    """Unlike a `ThreadPoolExecutor`, never queues a job, survives a fork and lets Python exit."""

    def _start(self) -> None:
        self._idle: dict[_Inbox, None] = {}

    def start(self, job: Callable[[], None]) -> None:
        """Runs ``job``, which must not raise, on the thread that was busy last."""
        try:
            inbox, _ = self._idle.popitem()
        except KeyError:
            inbox = SimpleQueue()
            threading.Thread(
                target=self._serve, args=(inbox,), name="nativert", daemon=True
            ).start()
        inbox.put(job)

    def _serve(self, inbox: _Inbox) -> None:
        while True:
            try:
                inbox.get(timeout=_IDLE_SECONDS)()
            except Empty:
                # If the inbox is no longer listed, a job is on its way.
                if self._idle.pop(inbox, False) is None:
                    return
            else:
                self._idle[inbox] = None


start_thread = _Threads().start
