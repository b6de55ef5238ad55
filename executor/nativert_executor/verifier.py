"""Debug mode: proves at each step that every tensor is in memory of its own.

It trusts neither the plan nor the buffers' lifetimes. Addresses come from the table that the
kernels read, and liveness from the steps' reads and writes.
"""

from __future__ import annotations

import gc
import math
import threading
import weakref
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from nativert_executor.binding import Binding
from nativert_executor.errors import OverlapError
from nativert_executor.liveness import Liveness, written
from nativert_executor.memory import Bytes, address_of
from nativert_executor.program import ALIGNMENT, Fork, Host, Kernel, Measure, Step, Wait
from nativert_executor.sizing import Shape
from nativert_executor.watching import Watcher

GUARD_BYTES = 64

_POISON = 0xFF  # NaN in every float type, and -1 in the integers
_GUARD = 0xA5  # not the poison, which an overrun could compute from poison that it has read


@dataclass(frozen=True)
class _Claim:
    """A root's memory: ``memory`` is its whole buffer and the guard, ``extent`` its own part."""

    root: int
    buffer: int
    memory: Bytes
    start: int
    extent: tuple[int, int]

    def overlaps(self, other: _Claim) -> bool:
        if self.buffer == other.buffer:
            return max(self.extent[0], other.extent[0]) < min(self.extent[1], other.extent[1])
        return -self.memory.size < self.start - other.start < other.memory.size


class Verifier(Watcher):
    """Checks one run."""

    def __init__(self, liveness: Liveness) -> None:
        self._liveness, self._roots = liveness, liveness.roots
        self._lock = threading.Lock()
        self._live: dict[int, _Claim] = {}
        self._fates: dict[int, str] = {}
        # What each side of a fork has touched, since the two must be apart in every schedule.
        self._touched: dict[tuple[int, bool], dict[int, _Claim]] = defaultdict(dict)
        self._written: set[int] = set()
        self._guarded: dict[int, Bytes] = {}
        self._lent: list[tuple[Step, weakref.ref[Any]]] = []

    def begin(self, binding: Binding) -> None:
        super().begin(binding)
        self._program = binding.program
        self._planned = binding.arena[: binding.layout.total]
        self._planned.fill(_POISON)
        binding.allocate = self._allocate_output

    def before(self, at: int, step: Step) -> None:
        with self._lock:
            writes = {self._roots[tensor] for tensor in written(step)}
            for tensor in step.reads:
                is_empty = self._check_bounds(at, tensor)
                root = self._roots[tensor]
                if root in self._live:
                    self._check_forks(at, self._live[root])
                elif self._kind(tensor) == "arena" and not is_empty and root not in writes:
                    self._fail(at, f"{self._name(tensor)} is read, but {self._fate(tensor)}")
            if isinstance(step, Host | Measure):
                for claim in [c for c in self._live.values() if c.buffer in step.binds]:
                    self._retire(claim.root, f"its buffer was bound again at {step.name!r}")

    def lend(self, step: Step, views: list[Any]) -> None:
        for view in views:
            if isinstance(view, np.ndarray) and np.may_share_memory(view, self._planned):
                self._lent.append((step, weakref.ref(view)))

    def writing(self, at: int, step: Step) -> None:
        with self._lock:
            for tensor in written(step):
                self._check_bounds(at, tensor)
                kind, buffer = self._kind(tensor), self._program.tensors[tensor].buffer
                index = self._program.buffers[buffer].index
                if kind == "weight" or (
                    kind == "input" and not self._program.inputs[index].written
                ):
                    self._fail(
                        at, f"{self._name(tensor)} is written, but lies in a read-only {kind}"
                    )
                self._written.add(buffer)
                if kind == "arena":
                    self._claim(at, step, self._roots[tensor])

    def after(self, at: int, step: Step, following: int) -> None:
        with self._lock:
            for tensor in step.reads + written(step):
                if not self._is_guard_whole(tensor):
                    self._fail(at, f"the guard bytes after {self._name(tensor)} were overwritten")
            if isinstance(step, Wait):
                for side in True, False:
                    self._touched.pop((step.fork, side), None)
            if following <= at:
                return
            # A jump passes the ends of the lives that it skips. A fork's branch passes its own.
            for passed in range(at, at + 1 if isinstance(step, Fork) else following):
                for root in self._liveness.endings[passed]:
                    self._retire(root, "it is dead by then")

    def end(self, outputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """The leak check: nothing is left in the arena, and no view of it has been kept."""
        for root in list(self._live):
            self._retire(root, "the run is over")
        if (stray := _first_change(self._planned, _POISON)) is not None:
            raise OverlapError(f"byte {stray} of the arena was written while no tensor had it")
        if any(view() is not None for _, view in self._lent):
            gc.collect()
        for step, view in self._lent:
            if view() is not None:
                raise OverlapError(
                    f"step {step.name!r} has kept one of its arguments, which is a view of the "
                    "arena that later steps overwrite. Keep a copy instead."
                )
        for port, array in zip(self._program.outputs, outputs, strict=True):
            buffer = self._program.tensors[port.tensor].buffer
            if self._kind(port.tensor) == "output" and buffer not in self._written and array.size:
                raise OverlapError(f"the run ended, but no step has written output {port.name!r}")
        return tuple(
            a.copy() if isinstance(a, np.ndarray) and address_of(a) in self._guarded else a
            for a in outputs
        )

    def _allocate_output(self, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
        memory = np.full(math.prod(shape) * dtype.itemsize + GUARD_BYTES, _POISON, np.uint8)
        memory[-GUARD_BYTES:] = _GUARD
        self._guarded[address_of(memory)] = memory
        return np.ndarray(shape, dtype, memory)

    def _check_bounds(self, at: int, tensor: int) -> bool:
        """Checks that a tensor is inside its slot, and says whether it is empty."""
        described = self._program.tensors[tensor]
        if described.dtype.hasobject:
            return True
        where = self.binding.geometry(tensor)
        low, high = where.extent(described.dtype.itemsize)
        if low == high:
            return True
        root = self._roots[tensor]
        if self._program.tensors[root].buffer != described.buffer:
            self._fail(at, f"{self._name(tensor)} is not in the buffer of {self._name(root)}")
        size = self.binding.memory(described.buffer).size
        if self._kind(tensor) == "arena":
            claim = self._live.get(root)
            size = claim.memory.size - GUARD_BYTES if claim else where.buffer_size
        if low < 0 or high > size:
            span = f"bytes {low} to {high} of a buffer of {size}"
            self._fail(at, f"{self._name(tensor)} lies outside its slot, at {span}")
        return False

    def _claim(self, at: int, step: Step, root: int) -> None:
        claim = self._live.get(root)
        is_new = claim is None
        claim = claim or self._locate(at, root)
        self._check_forks(at, claim)
        used = {self._roots[tensor] for tensor in step.reads + written(step)}
        pairs = step.in_place if isinstance(step, Kernel) else ()
        replaced = {self._roots[old] for old, new in pairs if self._roots[new] == root}
        is_fresh = is_new and all(c.buffer != claim.buffer for c in self._live.values())
        for other in [c for c in self._live.values() if c.root != root and c.overlaps(claim)]:
            is_in_place = other.root in replaced and other.buffer == claim.buffer
            is_needed = self._liveness.needed_after[at] >> other.root & 1
            # The next pass of a loop may write it anew in parts, which the data flow cannot tell.
            is_needed &= other.root not in self._liveness.endings[at]
            if is_needed or (other.root in used and not is_in_place):
                self._fail(at, f"{self._describe(claim)} overlaps the live {self._describe(other)}")
            fate = f"{self._name(root)} overwrote it at step {step.name!r}"
            self._retire(other.root, fate, poison=other.buffer != claim.buffer)
        if is_fresh:
            if self.binding.offset(claim.buffer) is None:
                claim.memory.fill(_POISON)
            elif (stray := _first_change(claim.memory, _POISON)) is not None:
                place = f"byte {stray} of the slot of {self._name(root)}"
                self._fail(at, f"{place} was written while no tensor had it")
            claim.memory[-GUARD_BYTES:] = _GUARD
        self._live[root] = claim

    def _locate(self, at: int, root: int) -> _Claim:
        tensor, where = self._program.tensors[root], self.binding.geometry(root)
        slot, size = self.binding.memory(tensor.buffer), where.buffer_size + GUARD_BYTES
        start, offset = self.binding.frame.table[tensor.buffer], self.binding.offset(tensor.buffer)
        if start % ALIGNMENT:
            self._fail(at, f"the slot of {self._name(root)} is not aligned to {ALIGNMENT} bytes")
        is_outside = offset is not None and not 0 <= offset <= self._planned.size - size
        if is_outside or size > slot.size or start != address_of(slot):
            self._fail(
                at, f"the {size} bytes of {self._name(root)} lie outside its slot or the arena"
            )
        return _Claim(root, tensor.buffer, slot[:size], start, where.extent(tensor.dtype.itemsize))

    def _check_forks(self, at: int, claim: _Claim) -> None:
        for fork, is_forked in self._liveness.sides[at]:
            for other in self._touched[fork, not is_forked].values():
                if other.root != claim.root and other.overlaps(claim):
                    beside = (
                        f"which is used on the other side of {self._program.steps[fork].name!r}"
                    )
                    self._fail(
                        at, f"{self._describe(claim)} overlaps {self._describe(other)}, {beside}"
                    )
            self._touched[fork, is_forked][claim.root] = claim

    def _retire(self, root: int, fate: str, *, poison: bool = True) -> None:
        claim = self._live.pop(root, None)
        if claim is not None:
            self._fates[root] = fate
            if poison and all(other.buffer != claim.buffer for other in self._live.values()):
                claim.memory.fill(_POISON)

    def _is_guard_whole(self, tensor: int) -> bool:
        claim = self._live.get(self._roots[tensor])
        address = self.binding.frame.table[self._program.tensors[tensor].buffer]
        memory = claim.memory if claim else self._guarded.get(address)
        return memory is None or _first_change(memory[-GUARD_BYTES:], _GUARD) is None

    def _fate(self, tensor: int) -> str:
        root, tensors = self._roots[tensor], self._program.tensors
        if root in self._fates:
            return self._fates[root]
        owners = [
            r for r in (*self._live, *self._fates) if tensors[r].buffer == tensors[root].buffer
        ]
        if owners:
            return f"it is an undeclared alias of {self._name(owners[0])}"
        return "no step has written it"

    def _kind(self, tensor: int) -> str:
        return self._program.buffers[self._program.tensors[tensor].buffer].kind

    def _name(self, tensor: int) -> str:
        return f"tensor {self._program.tensors[tensor].name!r}"

    def _describe(self, claim: _Claim) -> str:
        offset = self.binding.offset(claim.buffer)
        if offset is None:
            return f"{self._name(claim.root)} (in a side buffer)"
        end = offset + claim.memory.size - GUARD_BYTES
        return f"{self._name(claim.root)} (bytes {offset} to {end})"

    def _fail(self, at: int, problem: str) -> NoReturn:
        version = self.binding.layout.version
        layout = f"plan {version}" if version else "a provisional layout"
        raise OverlapError(
            f"at step {at}, {self._program.steps[at].name!r}, on {layout}: {problem}"
        )


def _first_change(memory: Bytes, byte: int) -> int | None:
    if not memory.size or memory.min() == byte == memory.max():
        return None
    return int(np.argmax(memory != byte))
