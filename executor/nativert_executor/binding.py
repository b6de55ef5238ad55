"""One run's memory, as Python sees it: arguments, outputs, late sizes and views of tensors."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from ctypes import c_int64
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nativert_executor.errors import InputError, MemoryLimitError, ModelError
from nativert_executor.frame import Frame
from nativert_executor.frame_pool import FramePool
from nativert_executor.memory import Bytes, address_of, bytes_of, mapped
from nativert_executor.program import Host, Input, Measure, Program
from nativert_executor.sizing import Geometry, Shape, Sizer, Sizing
from nativert_planner import Plan

Out: TypeAlias = Sequence[NDArray[Any] | None]
Allocate: TypeAlias = Callable[[Shape, np.dtype[Any]], NDArray[Any]]


class Binding:
    """Fills a frame's table for one run, and keeps alive everything that the table points to."""

    def __init__(
        self, pool: FramePool, sizer: Sizer, frame: Frame, layout: Plan, sizing: Sizing
    ) -> None:
        self.program: Program = pool.schedule.program
        self.frame, self.layout, self.sizing = frame, layout, sizing
        self.arena = frame.manager.arena.memory
        self.allocate: Allocate = pool.spares.allocate
        self.allocations = 0
        """How many side buffers were mapped, for late sizes that did not fit their slots."""
        self._pool, self._sizer, self._places = pool, sizer, pool.schedule.places
        self._held: dict[int, Any] = {}  # by buffer: an array, or an object buffer's object
        self._sides: dict[tuple[int, ...], tuple[Plan, Bytes]] = {}
        self._out: Out = ()
        self._lock = threading.Lock()
        self.peaks = list(sizing.sizes) if pool.schedule.late else []
        """The most that each of the arena's buffers has needed, if any is sized late."""

    def attach(self, arguments: Sequence[Any], out: Out | None) -> None:
        program, late = self.program, self._pool.schedule.late
        for port, argument in zip(program.inputs, arguments, strict=True):
            tensor = program.tensors[port.tensor]
            if tensor.dtype.hasobject:
                self._held[tensor.buffer] = argument
            else:
                self._hold(tensor.buffer, _plain(port, argument))
        if out is not None:
            _check_out(program, arguments, self.frame, out)
        self._out = out or [None] * len(program.outputs)
        for index, output in enumerate(program.outputs):
            tensor = program.tensors[output.tensor]
            if tensor.buffer not in late and not tensor.dtype.hasobject:
                self._make_output(index)

    def outputs(self) -> tuple[Any, ...]:
        buffers = [self.program.tensors[port.tensor].buffer for port in self.program.outputs]
        return tuple([self._held.get(buffer) for buffer in buffers])

    def geometry(self, tensor: int) -> Geometry:
        return self._sizer.geometry(tensor, self.sizing.symbols)

    def memory(self, buffer: int) -> Bytes:
        """All of a buffer's bytes. For one in the arena, its slot."""
        held = self._held.get(buffer)
        if held is not None:
            return bytes_of(held)
        described = self.program.buffers[buffer]
        if described.kind == "arena":
            place = self._places[buffer]
            start = self.layout.offsets[place]
            return self.arena[start : start + self.layout.sizes[place]]
        if described.kind == "weight" and self.frame.weights:
            return bytes_of(self.frame.weights[described.index])
        if described.kind == "counter":
            return bytes_of(self._pool.counter.array)
        raise ModelError(f"buffer {buffer} is used before the step that gives it memory")

    def offset(self, buffer: int) -> int | None:
        """Where a buffer starts in the arena, if it is there."""
        is_planned = buffer in self._places and buffer not in self._held
        return self.layout.offsets[self._places[buffer]] if is_planned else None

    def view(self, index: int, *, writable: bool = False) -> Any:
        """A tensor as an array on its memory, or the Python object that it stands for."""
        tensor = self.program.tensors[index]
        if tensor.dtype.hasobject:
            buffer = self.program.buffers[tensor.buffer]
            if buffer.kind == "weight" and self.frame.weights:
                return self.frame.weights[buffer.index][()]
            return self._held.get(tensor.buffer)
        where = self.geometry(index)
        if 0 in where.shape:
            array = np.empty(where.shape, tensor.dtype)
        else:
            memory = self.memory(tensor.buffer)
            array = np.ndarray(where.shape, tensor.dtype, memory, where.offset, where.strides)
        if not writable:
            array.flags.writeable = False
        return array

    def integer(self, index: int) -> int:
        """An int64 scalar, without the cost of a view."""
        tensor = self.program.tensors[index]
        offset = self.geometry(index).offset if tensor.offset else 0
        return c_int64.from_address(self.frame.table[tensor.buffer] + offset).value

    def keep(self, tensor: int, item: object) -> None:
        """Puts a Python object in its buffer."""
        self._held[self.program.tensors[tensor].buffer] = item

    def measure(self, step: Measure | Host, found: Sequence[int]) -> None:
        """Sets the step's symbols, and gives memory to the buffers that were waiting for them."""
        with self._lock:
            symbols = list(self.sizing.symbols)
            for symbol, value in zip(step.symbols, found, strict=True):
                symbols[symbol] = value
            self.sizing = sizing = self._sizer.resize(tuple(symbols))
            planned = [self._places[buffer] for buffer in step.binds if buffer in self._places]
            if self._pool.memory_limit is not None:
                live_bytes = self._pool.live.live_bytes(sizing.sizes)
                self._pool.check_limit(live_bytes + sizing.output_bytes)
            self.frame.resize(sizing)
            self._place(step.binds, planned)
            for buffer in step.binds:
                if self.program.buffers[buffer].kind == "output":
                    self._make_output(self.program.buffers[buffer].index)
            for place in planned:
                self.peaks[place] = max(self.peaks[place], sizing.sizes[place])

    def _place(self, binds: tuple[int, ...], planned: list[int]) -> None:
        """Buffers that outgrow their slots share one side buffer. Live tensors never move."""
        sizes, buffers, base = self.sizing.sizes, self._pool.schedule.arena, self.frame.base
        spilled = []
        for place in planned:
            self._held.pop(buffers[place], None)
            self.frame.table[buffers[place]] = base + self.layout.offsets[place]
            if sizes[place] > self.layout.sizes[place]:
                spilled.append(place)
        if not spilled:
            return
        needed = dict.fromkeys(planned, 0) | {place: sizes[place] for place in spilled}
        side = self._sides.get(binds)
        if side is None or not side[0].fits(list(needed.values())):
            # In a loop, sizes that grow on each pass must not cost a mapping on each pass.
            growth = 1 if side is None else 1.5
            layout = self._pool.pack((place, int(size * growth)) for place, size in needed.items())
            side = self._sides[binds] = layout, mapped(layout.total)
            self.allocations += 1
        for (place, size), start in zip(needed.items(), side[0].offsets, strict=True):
            if size:
                self._hold(buffers[place], side[1][start : start + size])

    def _make_output(self, index: int) -> None:
        port, shape = self.program.outputs[index], self.sizing.output_shapes[index]
        tensor, array = self.program.tensors[port.tensor], self._out[index]
        if array is None:
            try:
                array = self.allocate(shape, tensor.dtype)
            except (MemoryError, ValueError) as error:
                raise MemoryLimitError(f"output {port.name!r} is too large: {error}") from error
        elif array.shape != shape:
            raise InputError(
                f"the buffer for output {port.name!r} must have shape {list(shape)}; "
                f"got {list(array.shape)}"
            )
        self._hold(tensor.buffer, array)

    def _hold(self, buffer: int, array: NDArray[Any]) -> None:
        self._held[buffer] = array
        self.frame.table[buffer] = address_of(array)


def _plain(port: Input, argument: Any) -> NDArray[Any]:
    """The argument as kernels need it. That is a copy only if it is strided or unaligned."""
    array = np.asarray(argument)
    if port.written and not (array.flags.carray and isinstance(argument, np.ndarray)):
        raise InputError(
            f"input {port.name!r} is updated in place, so it must be a writable, aligned, "
            "C-contiguous array. Pass a copy of it."
        )
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def _check_out(program: Program, arguments: Sequence[Any], frame: Frame, out: Out) -> None:
    if len(out) != len(program.outputs):
        raise InputError(
            f"out must have an array or None for each of {len(program.outputs)} outputs; "
            f"got {len(out)}"
        )
    taken = [(f"input {p.name!r}", a) for p, a in zip(program.inputs, arguments, strict=True)]
    for port, array in zip(program.outputs, out, strict=True):
        if array is None:
            continue
        name, dtype = f"the buffer for output {port.name!r}", program.tensors[port.tensor].dtype
        if not isinstance(array, np.ndarray) or array.dtype != dtype or dtype.hasobject:
            given = array.dtype if isinstance(array, np.ndarray) else type(array).__name__
            raise InputError(f"{name} must be a NumPy array of {dtype}; got {given}")
        if not array.flags.carray:
            raise InputError(f"{name} must be writable, aligned and C-contiguous")
        if frame.overlaps_weights(array):
            raise InputError(f"{name} overlaps the model's weights. Give it memory of its own.")
        for other, held in taken:
            if isinstance(held, np.ndarray) and np.may_share_memory(array, held):
                raise InputError(f"{name} overlaps {other}. Give it memory of its own.")
        taken.append((name, array))
