"""Prepares the native entry: which shapes it may run, and in which frames."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from ctypes import addressof
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nativert_executor.frame import Frame
from nativert_executor.memory import address_of
from nativert_executor.native import records
from nativert_executor.native.records import HASH_FACTOR, LAUNCHES, NATIVE_SEATS, Port, Result
from nativert_executor.native.runtime import runtime
from nativert_executor.schedule import ENDLESS, Schedule
from nativert_executor.sizing import Sizing
from nativert_executor.workspace import Workspace
from nativert_planner import Sizes

BRIEF = 40_000
"""A run estimated at up to this many nanoseconds is shorter than a hop to another thread."""

_TINY = 5_000  # not worth dropping the GIL for
_C_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400


@dataclass(slots=True)
class _Launch:
    sizing: Sizing
    words: NDArray[np.int64]
    reported: int = 0


class Launcher:
    """Call its methods with the workspace's lock held.

    The entry reads the record whenever this thread lets go of the GIL, so each write leaves it
    valid: a launch is hidden before it changes, and shown only when it is whole.
    """

    def __init__(self, schedule: Schedule, workspace: Workspace) -> None:
        self._schedule, program = schedule, schedule.program
        self._inputs = (Port * len(program.inputs))()
        self._outputs = (Port * len(program.outputs))()
        ports = [*self._inputs, *self._outputs]
        tensors = [program.tensors[port.tensor] for port in program.inputs + program.outputs]
        for port, tensor in zip(ports, tensors, strict=True):
            port.dtype, port.rank, port.slot = id(tensor.dtype), len(tensor.shape), tensor.buffer
            port.itemsize, port.flags = tensor.dtype.itemsize, _C_CONTIGUOUS | _ALIGNED
        for port, given in zip(self._inputs, program.inputs, strict=True):
            port.flags |= _WRITEABLE if given.written else 0
            if given.value:
                port.value = address_of(np.frombuffer(given.value, np.uint8))
                port.length = len(given.value)
        for port, place in zip(self._outputs, schedule.output_places, strict=True):
            port.shape = place
            port.flags |= _WRITEABLE
        self.record = records.Launcher(
            pool=runtime().pool_address,
            seats=addressof(workspace.record),
            inputs=addressof(self._inputs),
            input_count=len(self._inputs),
            outputs=addressof(self._outputs),
            output_count=len(self._outputs),
            step_count=len(program.steps),
            axis_count=sum(port.rank for port in self._inputs),
            first_symbol=len(program.buffers),
            symbol_count=len(program.symbols),
            value_count=len(schedule.values),
            stamp=1,
        )
        self._launches: list[_Launch] = []
        self._known: set[tuple[Any, ...]] = set()
        self._oldest = 0
        self._unreported: list[tuple[Sizes, int]] = []

    def entry(
        self,
        inputs: Sequence[Hashable] | None,
        outputs: Sequence[Hashable] | None,
        *,
        single: bool,
        brief: bool,
        attend: Callable[[], None],
    ) -> Callable[..., Any]:
        """A built-in function, which keeps alive all that it reads."""
        schedule, count = self._schedule, len(self._outputs)
        for kind, names, needed in ("input", inputs, len(self._inputs)), ("output", outputs, count):
            if names is not None and len(set(names)) != needed:
                raise ValueError(f"there must be {needed} distinct {kind} names; got {names}")
        if single and (count != 1 or outputs is not None):
            raise ValueError(f"single=True needs one output and no names; there are {count}")

        def fail(fault: int) -> None:
            raise schedule.fault(fault >> 32, fault & 0xFFFFFFFF)

        keys = [None if names is None else tuple(names) for names in (inputs, outputs)]
        convention = records.Convention(
            addressof(self.record),
            *(None if held is None else id(held) for held in (*keys, attend, fail)),
            result=Result.SINGLE if single else Result.TUPLE if outputs is None else Result.DICT,
            longest=BRIEF if brief else ENDLESS,
            briefest=BRIEF if brief else _TINY,
        )
        words = np.frombuffer(bytes(convention), np.uint8).copy()
        return runtime().entry((words, self, keys, attend, fail))

    def seat(self, index: int, frame: Frame | None) -> None:
        if index < NATIVE_SEATS:
            self.record.frames[index] = frame and addressof(frame.record)

    def prepare(self, sizing: Sizing) -> None:
        """Lets the entry run these shapes, which fit the plan of the current stamp."""
        has_gil = getattr(sys, "_is_gil_enabled", lambda: True)
        if sizing.input_shapes in self._known or not has_gil():
            return
        axes = [size for shape in sizing.input_shapes for size in shape]
        digest = 0
        for size in axes:
            digest = (digest * HASH_FACTOR + size) % (1 << 64)
        launch = _Launch(sizing, np.concatenate([(0, *axes, *sizing.symbols), sizing.values]))
        record, launches, index = self.record, self._launches, len(self._launches)
        record.launch_count = 0
        if index < LAUNCHES:
            launches.append(launch)
        else:
            index, self._oldest = self._oldest, (self._oldest + 1) % LAUNCHES
            self._collect(launches[index])
            self._known.discard(launches[index].sizing.input_shapes)
            launches[index] = launch
        record.hashes[index], record.launches[index] = digest, address_of(launch.words)
        self._known.add(sizing.input_shapes)
        record.launch_count = len(launches)

    def withdraw(self) -> None:
        """Sends every shape, and every frame, through Python once more."""
        self.record.launch_count = 0
        self.record.stamp += 1
        for launch in self._launches:
            self._collect(launch)
        self._launches, self._known, self._oldest = [], set(), 0

    def unreported(self) -> list[tuple[Sizes, int]]:
        """The sizes that the entry has run since this was last asked, and how often."""
        for launch in self._launches:
            self._collect(launch)
        runs, self._unreported = self._unreported, []
        return runs

    def _collect(self, launch: _Launch) -> None:
        runs = launch.words.item(0)
        if runs > launch.reported:
            self._unreported.append((launch.sizing.sizes, runs - launch.reported))
            launch.reported = runs
