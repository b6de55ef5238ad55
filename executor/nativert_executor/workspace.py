"""`Workspace`: arenas that executors take turns in."""

from __future__ import annotations

import itertools
import logging
import threading
import weakref
from collections.abc import Callable
from ctypes import addressof

import numpy as np

from nativert_executor.forking import ForkSafe
from nativert_executor.memory import Bytes, mapped
from nativert_executor.native.records import NATIVE_SEATS, SeatRecord, Seats
from nativert_executor.native.runtime import runtime

logger = logging.getLogger("nativert.layout")

_NOTHING: Bytes = np.empty(0, np.uint8)
_mappings = itertools.count(1)


class Arena:
    """One contiguous buffer, as large as the greatest of its tenants' needs.

    Only the holder of its seat may use it. It lives as long as a frame refers to it.
    """

    def __init__(self, seat: SeatRecord) -> None:
        self._seat = seat
        self._needs: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()
        self.memory = _NOTHING

    def need(self, tenant: object, size: int) -> bool:
        """Sets a tenant's need, and says whether that took a new buffer."""
        self._needs[tenant] = size
        most, capacity = max(self._needs.values()), self.memory.size
        # A slightly smaller buffer is not worth faulting every page in again.
        if most <= capacity <= most + most // 8:
            return False
        self._seat.mapping, self.memory = next(_mappings), _NOTHING
        if most:
            self._needs[tenant] = 0  # in case the system refuses
            self.memory = mapped(most)
            self._needs[tenant] = size
        logger.debug("arena resized from %d to %d bytes", capacity, most)
        return bool(most)


class Seat:
    """The right to one arena, and to each executor's frame on it."""

    def __init__(self, index: int) -> None:
        self.index, self.record = index, SeatRecord()
        self._address = addressof(self.record)
        self.find_arena: Callable[[], Arena | None] = lambda: None

    def claim(self) -> bool:
        return bool(runtime().claim(self._address))

    def arena(self) -> Arena:
        arena = self.find_arena()
        if arena is None:
            arena = Arena(self.record)
            self.find_arena = weakref.ref(arena)
        return arena


class Workspace(ForkSafe):
    """Memory for intermediate tensors, shared by the models that are given it.

    Models that run in turn use one buffer, as large as the largest of them needs. Runs that
    overlap in time each get a buffer of their own.
    """

    def __init__(self) -> None:
        self.record = Seats()
        super().__init__()

    def _start(self) -> None:
        self.lock = threading.RLock()
        """Also guards the frame pools on this workspace."""
        self._freed = threading.Condition(self.lock)
        self.record.waiting = self.record.chores = 0
        self.record.seats[:] = [None] * NATIVE_SEATS
        self._chores: set[Callable[[], None]] = set()
        self.seats: list[Seat] = []

    @property
    def nbytes(self) -> int:
        """The size of all its buffers now."""
        return sum(arena.memory.size for seat in self.seats if (arena := seat.find_arena()))

    def take(self, limit: int | None, check: Callable[[], None]) -> Seat:
        """The first free seat of the first ``limit``. While waiting, ``check`` may raise."""
        with self.lock:
            while True:
                check()
                for seat in self.seats[:limit]:
                    if seat.claim():
                        return seat
                if limit is None or len(self.seats) < limit:
                    self._add_seat()
                    continue
                self.record.waiting += 1
                try:
                    # The entry frees seats without the lock, and only then looks for waiters.
                    if all(seat.record.busy for seat in self.seats[:limit]):
                        self._freed.wait()
                finally:
                    self.record.waiting -= 1

    def leave(self, seat: Seat) -> None:
        with self.lock:
            seat.record.busy = 0
            self.notify()

    def borrow(self, seat: Seat, chore: Callable[[], None]) -> bool:
        """Claims a seat, with the lock held. If it is busy, ``chore`` is called after a run."""
        self.record.chores = 1  # first, since the entry may free the seat at any moment
        is_claimed = seat.claim()
        if not is_claimed:
            self._chores.add(chore)
        self.record.chores = len(self._chores)
        return is_claimed

    def notify(self) -> None:
        """Makes all that waits for a seat look again."""
        with self.lock:
            if self._chores:
                chores, self._chores, self.record.chores = self._chores, set(), 0
                for chore in chores:
                    chore()
            if self.record.waiting:
                self._freed.notify_all()

    def _add_seat(self) -> None:
        seat = Seat(len(self.seats))
        self.seats.append(seat)
        if seat.index < NATIVE_SEATS:
            self.record.seats[seat.index] = addressof(seat.record)
