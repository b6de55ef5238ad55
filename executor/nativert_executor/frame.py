"""An execution frame: the memory that one run at a time has to itself."""

from __future__ import annotations

import time
from ctypes import addressof
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nativert_executor.layout import LayoutManager
from nativert_executor.memory import Counter, address_of
from nativert_executor.native.records import Cursor, FrameRecord
from nativert_executor.schedule import Schedule
from nativert_executor.sizing import Sizing
from nativert_executor.workspace import Seat
from nativert_planner import Plan

Weights: TypeAlias = tuple[NDArray[Any], ...]


class Frame:
    """The table of addresses and symbols that kernels read, and a cursor for each branch."""

    def __init__(
        self, schedule: Schedule, seat: Seat, lanes: int, counter: Counter, name: str
    ) -> None:
        program = schedule.program
        self.seat, self._schedule = seat, schedule
        self.manager = LayoutManager(seat.arena(), f"frame {seat.index} of {name}")
        self._table = np.zeros(len(program.buffers) + len(program.symbols), np.int64)
        self.table = self._table.data  # which is quicker than NumPy, an entry at a time
        self.base = 0
        """The address of the arena."""
        self._symbols = self._table[len(program.buffers) :]
        self._values = np.zeros(len(schedule.values), np.int64)
        self._planned = np.array(schedule.arena, np.intp)
        self.cursors = (Cursor * (len(schedule.cursors) + 1))()
        self.record = FrameRecord(
            table=address_of(self._table),
            values=address_of(self._values),
            steps=addressof(schedule.steps),
            cursors=addressof(self.cursors),
            cursor_count=len(self.cursors),
            lanes=lanes,
        )
        for cursor in self.cursors:
            cursor.frame = addressof(self.record)
        for index, buffer in enumerate(program.buffers):
            if buffer.kind == "counter":
                self.table[index] = address_of(counter.array)
        self.weights: Weights | None = None
        self._weight_spans = np.empty((0, 2), np.int64)
        self._placed: Plan | None = None
        self._used = (0, 0, time.monotonic())

    def bind(self, layout: Plan) -> bool:
        """Fills in the planned buffers, and says whether that took a new buffer."""
        record = self.record
        record.stamp = record.cancelled = 0
        allocated = self.manager.bind(layout)
        if layout is not self._placed or record.mapping != self.seat.record.mapping:
            self.base = address_of(self.manager.arena.memory)
            self._table[self._planned] = np.array(layout.offsets, np.int64) + self.base
            self._placed, record.mapping = layout, self.seat.record.mapping
        return allocated

    def bind_weights(self, weights: Weights) -> None:
        if weights is self.weights:
            return
        for index, buffer in enumerate(self._schedule.program.buffers):
            if buffer.kind == "weight":
                self.table[index] = address_of(weights[buffer.index])
        spans = [(address_of(weight), weight.nbytes) for weight in weights]
        self._weight_spans = np.array(spans, np.int64).reshape(-1, 2).cumsum(axis=1)
        self.record.weight_spans = address_of(self._weight_spans)
        self.record.weight_count = len(weights)
        self.weights = weights

    def overlaps_weights(self, array: NDArray[Any]) -> bool:
        """Whether a contiguous array shares memory with a weight."""
        (starts, ends), start = self._weight_spans.T, address_of(array)
        return bool((np.maximum(starts, start) < np.minimum(ends, start + array.nbytes)).any())

    def resize(self, sizing: Sizing) -> None:
        self._symbols[:] = sizing.symbols
        self._values[:] = sizing.values

    def idle_for(self, runs: int) -> tuple[int, float]:
        """The runs of the executor, and the seconds, since this frame was last seen to be used."""
        now = time.monotonic()
        if self._used[0] != self.record.runs:
            self._used = (self.record.runs, runs, now)
        return runs - self._used[1], now - self._used[2]
