"""Checks a model's kernels against the NumPy oracle, step by step, in debug mode."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nativert.compiler import Compiled
from nativert.ir.dtypes import Data, is_float, is_integer
from nativert.ir.graph import Array, Graph
from nativert.model.base import Model
from nativert.model.compiling import compile_traced
from nativert.model.conditioning import TO_WHOLE, Reference, outside_loops, relative_error
from nativert.model.options import Feeds
from nativert.model.requests import Request, Traced
from nativert_executor import Counter, Executor, OverlapError, Program, StepEvent

_COARSE = 3e-2  # for 16-bit floats, and wherever a last bit can change a rounded value
_DRIFT = 10  # how much further the outputs may stray than any one step


@dataclass(frozen=True)
class Finding:
    """Something wrong with one step's result, or where ``step`` is None, with the whole run."""

    step: int | None
    name: str
    problem: str

    def __str__(self) -> str:
        where = self.name if self.step is None else f"step {self.step} ({self.name})"
        return f"{where} {self.problem}"


@dataclass(frozen=True)
class Check:
    """One run of a verification.

    Attributes:
        shapes: The shapes of its inputs.
        state: The state that its layout manager was in.
        plan_version: The newest plan after it, or 0.
        tensors: How many tensors were compared.
        error: The outputs' greatest error against the oracle's, in relative norm.
        failure: The first step that differs from the oracle or breaks a memory check.
        first_nan: The first step that made a NaN. That is a failure only if an output has one.
    """

    shapes: dict[str, tuple[int, ...]]
    state: str
    plan_version: int
    tensors: int = 0
    error: float = 0.0
    failure: Finding | None = None
    first_nan: Finding | None = None


def verify(model: Model, cases: Sequence[Feeds], tolerance: float = 1e-4) -> Iterator[Check]:
    """Runs each case as it finds the layout, and again after a swap to a plan that includes it.

    Each step is compared with NumPy's result for the inputs that the step really had, so a fault
    is named where it starts. The model's own Programs, state and statistics are left alone.
    """
    subjects: list[_Subject] = []
    try:
        for feeds in cases:
            request = model._run_request(feeds, None)
            found = ((s, a) for s in subjects if (a := s.arguments(request)) is not None)
            subject, arguments = next(found, (None, ()))
            if subject is None:
                traced = request.trace()
                subject, arguments = _Subject(model, request, traced), traced.arguments
                subjects.append(subject)
            yield subject.check(arguments, tolerance)
            subject.executor.reserve(*arguments)
            yield subject.check(arguments, tolerance)
    finally:
        for subject in subjects:
            subject.executor.close()


class _Subject:
    """One Program, in an executor that shows every tensor."""

    def __init__(self, model: Model, request: Request, traced: Traced) -> None:
        options = model.options
        self._key, self._traced = request.key, traced
        self._replaced = {**traced.replaced, **model._programs.replaced}
        self._compiled = compile_traced(traced, options, self._replaced)
        self._is_rough = options.precision != "float32" or _rounds(traced.graph)
        self._recorder, self._counter = _Recorder(self._compiled), Counter(0)
        self.executor = Executor(
            self._recorder.program,
            name=model.name,
            threads=options.threads,
            debug=True,
            observer=self._recorder,
            layout=options.layout,
            seed=self._counter,
        )

    def arguments(self, request: Request) -> Sequence[Any] | None:
        found = request.arguments(self._traced.note) if request.key == self._key else ""
        return None if isinstance(found, str) or not self.executor.accepts(*found) else found

    def check(self, arguments: Sequence[Any], tolerance: float) -> Check:
        ports = list(zip(self._compiled.program.inputs, arguments, strict=True))
        self._recorder.clear()
        self._counter.array[0] = 0  # where the oracle's draws start
        try:
            outputs = self.executor.run(*(a.copy() if port.written else a for port, a in ports))
            found = self._compare(arguments, outputs, tolerance)
        except OverlapError as error:
            found = {"failure": Finding(None, "debug mode", f"found that {error}")}
        shapes = {port.name: getattr(array, "shape", ()) for port, array in ports}
        figures = self.executor.statistics()
        return Check(shapes, figures.state, figures.plan_version, **found)

    def _compare(
        self, arguments: Sequence[Any], outputs: Sequence[Any], tolerance: float
    ) -> dict[str, Any]:
        graph, seen = self._traced.graph, self._recorder.seen
        tolerance = max(tolerance, _COARSE) if self._is_rough else tolerance
        shown = {node: record.value for node, record in seen.items()}
        steps = Reference(self._compiled.graph.body, arguments, self._replaced, shown, shown)
        compared = sorted(steps.values, key=lambda node: seen[node].step)
        findings = [
            Finding(seen[node].step, seen[node].name, _differs(shown[node], steps.values[node]))
            for node in compared
            if not steps.agrees(node, shown[node], _allowed(node, tolerance))
        ]
        # The graph as it was traced also holds the compiler's rewrites to account.
        whole = Reference(graph.body, arguments, self._replaced, graph.body.results, {})
        errors = []
        for name, node, output in zip(graph.outputs, graph.body.results, outputs, strict=False):
            if isinstance(output, np.ndarray) and not output.dtype.hasobject:
                expected, allowed = whole.values[node], _DRIFT * _allowed(node, tolerance)
                errors.append(relative_error(output, expected))
                if not self._is_rough and not whole.agrees(node, output, allowed):
                    findings.append(Finding(None, f"output {name!r}", _differs(output, expected)))
        nans = [record for record in seen.values() if _has_nan(record.value)]
        first = min(nans, key=lambda record: record.step, default=None)
        nan = None
        if first is not None and not any(map(_has_nan, arguments)):
            nan = Finding(first.step, first.name, "is the first to make a NaN")
            findings += [nan] if any(map(_has_nan, outputs)) else []
        return {
            "tensors": len(compared),
            "error": max(errors, default=0.0),
            "failure": next(iter(findings), None),
            "first_nan": nan,
        }


@dataclass(frozen=True)
class _Record:
    step: int
    name: str
    value: Data


class _Recorder:
    """An observer that keeps each node's value, and the step that last wrote its buffer.

    A tensor that is written in parts is whole only when it is read, so reads are recorded too.
    """

    def __init__(self, compiled: Compiled) -> None:
        program = compiled.program
        tensors = [replace(t, name=f"{t.name} #{i}") for i, t in enumerate(program.tensors)]
        self.program: Program = replace(program, tensors=tuple(tensors))
        once = set(outside_loops(compiled.graph.body))
        self._nodes = {index: node for index, node in compiled.nodes.items() if node in once}
        self.seen: dict[Array, _Record] = {}
        self._writers: dict[int, tuple[int, str]] = {}

    def clear(self) -> None:
        self.seen.clear()
        self._writers.clear()

    def __call__(self, event: StepEvent) -> None:
        for index in event.step.writes if event.phase == "after" else event.step.reads:
            tensor, node = self.program.tensors[index], self._nodes.get(index)
            if event.phase == "after":
                self._writers[tensor.buffer] = event.index, event.name
            writer = self._writers.get(tensor.buffer)
            if node is None or writer is None or tensor.dtype.hasobject:
                continue
            value, known = event.tensors[tensor.name], self.seen.get(node)
            if known is None or known.value.tobytes() != value.tobytes():
                self.seen[node] = _Record(*writer, value.copy())


def _rounds(graph: Graph) -> bool:
    """Whether tiny differences can grow to whole steps, as they do in quantised models."""
    return any(
        not node.is_static
        and (
            node.attributes.get("operation") in TO_WHOLE
            or (
                node.primitive == "cast"
                and is_integer(node.dtype)
                and is_float(node.operands[0].dtype)
            )
        )
        for node in graph.body.walk()
    )


def _allowed(node: Array, tolerance: float) -> float:
    dtype = node.dtype
    return max(tolerance, _COARSE) if is_float(dtype) and dtype.itemsize < 4 else tolerance


def _differs(actual: Data, expected: Data) -> str:
    if math.isinf(error := relative_error(actual, expected)):
        return "differs from NumPy in its shape, its NaNs or its infinities"
    return f"differs from NumPy by {error:.2g} in relative norm"


def _has_nan(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype) and bool(np.isnan(value).any())
