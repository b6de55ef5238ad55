"""Stopping a run from another thread."""

from __future__ import annotations

import threading
from collections.abc import Callable

from nativert_executor.errors import ExecutionError


class RunCancelledError(ExecutionError):
    """A run was stopped through its `Cancellation`."""

    def __init__(self, reason: str = "the run was cancelled") -> None:
        super().__init__(reason)


class Cancellation:
    """Stops the runs that are given it, at their next step. Any thread may call `cancel`."""

    def __init__(self) -> None:
        self.cancelled = False
        self._lock = threading.RLock()
        self._listeners: list[Callable[[], None]] = []

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
            listeners = self._listeners.copy()
        for listener in listeners:
            listener()

    def check(self) -> None:
        """Raises `RunCancelledError` once `cancel` has been called."""
        if self.cancelled:
            raise RunCancelledError

    def listen(self, listener: Callable[[], None]) -> None:
        """Calls ``listener`` on cancellation, perhaps even just after `forget`."""
        with self._lock:
            self._listeners.append(listener)
        if self.cancelled:
            listener()

    def forget(self, listener: Callable[[], None]) -> None:
        with self._lock:
            self._listeners.remove(listener)
