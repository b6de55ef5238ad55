"""A Program's steps as the table that the native driver walks."""

from __future__ import annotations

import inspect
from collections import Counter
from ctypes import addressof, c_int32

from nativert_executor.errors import ExecutionError, ModelError, OverlapError
from nativert_executor.formulas import at_least_zero
from nativert_executor.native.linker import Library
from nativert_executor.native.records import Operation, StepRecord
from nativert_executor.program import (
    Fork,
    Formula,
    Host,
    Jump,
    Kernel,
    Measure,
    Program,
    Step,
    Wait,
)

ENDLESS = 1 << 48
"""The cost of a loop, and the most that any cost counts as."""


def is_awaited(step: Host) -> bool:
    """Whether the step's function is a coroutine function."""
    function = step.function
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


class Schedule:
    """The linked steps, and the formulas of the ``values`` that they need in each run.

    A fork with Python inside it is left to Python, so that no worker ever waits for the GIL or for
    a host step. ``handoffs`` has those forks, their waits, and the host steps.
    """

    def __init__(self, program: Program) -> None:
        self.program, steps = program, program.steps
        self.waits = {step.fork: at for at, step in enumerate(steps) if isinstance(step, Wait)}
        _check(program, self.waits)
        self.cursors = {fork: index for index, fork in enumerate(sorted(self.waits), 1)}
        self.hosts = {at: step for at, step in enumerate(steps) if isinstance(step, Host)}
        self.awaited = {at for at, step in self.hosts.items() if is_awaited(step)}
        forks = [fork for fork in self.waits if self._needs_python(fork)]
        self.handoffs = frozenset([*self.hosts, *forks, *(self.waits[fork] for fork in forks)])
        binders = [step for step in steps if isinstance(step, Host | Measure)]
        self.late = frozenset(buffer for step in binders for buffer in step.binds)
        self.arena = [i for i, buffer in enumerate(program.buffers) if buffer.kind == "arena"]
        self.places = {buffer: place for place, buffer in enumerate(self.arena)}
        """Where each planned buffer comes in a plan."""
        self.is_native = not binders and all(b.kind != "object" for b in program.buffers)
        """Whether a whole run is one native call."""

        kernels = [step for step in steps if isinstance(step, Kernel)]
        widths = {("*", _cost(step), ("<=", 2, step.units)) for step in kernels}
        self.values: list[Formula] = [self._total_cost(0, len(steps)), ("max", 0, *widths)]
        self.output_places = []
        for output in program.outputs:
            self.output_places.append(len(self.values))
            self.values += map(at_least_zero, program.tensors[output.tensor].shape)
        self._value_places: dict[Formula, int] = {}
        self._library = Library(program.code) if program.code else None
        self._functions: dict[str, int] = {}
        self._arguments: list[object] = []
        self.steps = (StepRecord * len(steps))(*map(self._record, range(len(steps)), steps))

    def fault(self, at: int, code: int) -> ExecutionError:
        """The error for a kernel that returned ``code``."""
        step = self.program.steps[at]
        faults = step.faults if isinstance(step, Kernel) else ()
        reason = faults[code - 1] if 0 < code <= len(faults) else f"it returned the status {code}"
        reason = reason.removeprefix(f"{step.name}: ")
        return ExecutionError(f"step {step.name!r} failed: {reason}")

    def _needs_python(self, fork: int) -> bool:
        steps = self.program.steps
        start = steps[fork]
        assert isinstance(start, Fork)
        measures = any(isinstance(step, Measure) for step in steps[fork : start.end])
        return measures or any(fork < at < self.waits[fork] for at in self.hosts)

    def _total_cost(self, begin: int, end: int) -> Formula:
        steps = self.program.steps[begin:end]
        if any(isinstance(s, Jump) and s.target <= at for at, s in enumerate(steps, begin)):
            return ENDLESS
        costs = Counter(_cost(step) for step in steps if isinstance(step, Kernel))
        return ("min", ("+", *(("*", cost, count) for cost, count in costs.items())), ENDLESS)

    def _place(self, formula: Formula) -> int:
        if formula not in self._value_places:
            self._value_places[formula] = len(self.values)
            self.values.append(formula)
        return self._value_places[formula]

    def _record(self, at: int, step: Step) -> StepRecord:
        if at in self.handoffs:
            return StepRecord(Operation.PYTHON)
        match step:
            case Kernel():
                arguments = (c_int32 * len(step.arguments))(*step.arguments)
                self._arguments.append(arguments)
                units, cost = self._place(at_least_zero(step.units)), self._place(_cost(step))
                return StepRecord(
                    Operation.KERNEL, self._function(step), addressof(arguments), units, cost
                )
            case Jump(reads=()):
                return StepRecord(Operation.JUMP, target=step.target, slot=-1)
            case Jump():
                condition = self.program.tensors[step.reads[0]]
                offset, slot = self._place(condition.offset), condition.buffer
                return StepRecord(Operation.JUMP, units=offset, target=step.target, slot=slot)
            case Fork():
                cost = self._place(self._total_cost(at + 1, step.end))
                return StepRecord(Operation.FORK, cost=cost, target=step.end, slot=self.cursors[at])
            case Wait():
                return StepRecord(Operation.WAIT, slot=self.cursors[step.fork])
        return StepRecord(Operation.PYTHON)

    def _function(self, step: Kernel) -> int:
        if self._library is None:
            raise ModelError(f"step {step.name!r} is a kernel, but the Program has no code")
        if step.function not in self._functions:
            self._functions[step.function] = self._library.address(step.function)
        return self._functions[step.function]


def _cost(step: Kernel) -> Formula:
    cost = at_least_zero(step.cost)
    return min(cost, ENDLESS) if isinstance(cost, int) else ("min", cost, ENDLESS)


def _check(program: Program, waits: dict[int, int]) -> None:
    """Refuses what would send the driver outside its tables."""
    steps, entries = program.steps, len(program.buffers) + len(program.symbols)
    for at, step in enumerate(steps):
        problem = None
        if isinstance(step, Kernel) and not all(0 <= a < entries for a in step.arguments):
            problem = f"has an argument outside the table of {entries} entries"
        elif isinstance(step, Jump) and not 0 <= step.target <= len(steps):
            problem = f"jumps to {step.target}, outside the {len(steps)} steps"
        elif isinstance(step, Fork) and not at < step.end <= waits.get(at, -1):
            problem = "needs a Wait at or after its end"
        elif isinstance(step, Wait) and not (
            0 <= step.fork < at and isinstance(steps[step.fork], Fork)
        ):
            problem = "must name an earlier Fork"
        if problem:
            raise ModelError(f"step {at}, {step.name!r}, {problem}")
    owners: dict[int, str] = {}
    for output in program.outputs:
        index = program.tensors[output.tensor].buffer
        kind = program.buffers[index].kind
        if kind != "object" and (kind != "output" or index in owners):
            place = f"that of {owners[index]!r}" if index in owners else f"an {kind} buffer"
            raise OverlapError(f"output {output.name!r} needs a buffer of its own; it has {place}")
        owners[index] = output.name
