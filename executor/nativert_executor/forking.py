"""Lets objects that have locks or threads start afresh in the child of an ``os.fork``."""

from __future__ import annotations

import os
import weakref
from abc import ABC, abstractmethod


class ForkSafe(ABC):
    """Keeps all that other threads may hold in attributes that ``_start`` sets."""

    def __init__(self) -> None:
        self._start()
        _living.add(self)

    @abstractmethod
    def _start(self) -> None:
        """Runs at construction, and again in each child, where the other threads are gone."""


_living: weakref.WeakSet[ForkSafe] = weakref.WeakSet()


def _restart() -> None:
    for item in list(_living):
        item._start()


os.register_at_fork(after_in_child=_restart)
