"""The measurements of one case: a model at one size, in every runtime."""

from __future__ import annotations

import compileall
import math
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean, median
from time import perf_counter

import numpy as np

from benchmarks.engines import Feeds, Setup
from benchmarks.process import EngineError, Process
from benchmarks.zoo import ZOO
from nativert.cache.identity import PACKAGES

INPUTS = 4
PROCESSES = 4
BFLOAT16_TOLERANCE = 0.02
QUANTISED_MARGIN = 1.1  # over the reference runtime's own error


@dataclass(frozen=True)
class Case:
    """``setups`` is keyed by column. Outputs are checked against the column ``reference``."""

    model: str
    label: str
    sizes: tuple[int, ...]
    setups: dict[str, Setup]
    reference: str
    rounds: int
    seconds: float

    def inputs(self) -> list[Feeds]:
        """The inputs to rotate through."""
        return [ZOO[self.model].feeds(self.sizes, seed) for seed in range(INPUTS)]


@dataclass(frozen=True)
class Result:
    """What each column gave. ``figures`` is keyed by metric first, in seconds or bytes."""

    model: str
    label: str
    sizes: tuple[int, ...]
    figures: dict[str, dict[str, float]] = field(default_factory=lambda: defaultdict(dict))
    rounds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    errors: dict[str, float] = field(default_factory=dict)
    wrong: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def attempt(self, column: str) -> Iterator[None]:
        """Records a runtime's failure, so that the others can go on."""
        try:
            yield
        except EngineError as error:
            self.failures[column] = str(error)

    def working(self, case: Case, turn: int = 0) -> list[str]:
        """The columns that have not failed. Each turn starts with another."""
        columns = [column for column in case.setups if column not in self.failures]
        first = turn % len(columns) if columns else 0
        return columns[first:] + columns[:first]


def latency(case: Case, result: Result) -> None:
    """Times calls in alternating rounds, then checks the outputs of the settled runtimes."""
    inputs, turn_seconds = case.inputs(), case.seconds / case.rounds / len(case.setups)
    times: dict[str, list[list[float]]] = {c: [[] for _ in inputs] for c in case.setups}
    with ExitStack() as stack:
        processes = {}
        for column, setup in case.setups.items():
            with result.attempt(column):
                processes[column] = stack.enter_context(_started(setup, inputs))
        for turn in range(case.rounds):
            for column in result.working(case, turn):
                with result.attempt(column):
                    least = math.ceil(INPUTS / case.rounds)
                    taken = processes[column].call("time", turn_seconds, least)
                    result.rounds[column].append(_typical(taken))
                    for earlier, new in zip(times[column], taken, strict=True):
                        earlier += new
        _check(case, result, processes)
    result.figures["latency"] = {column: _typical(times[column]) for column in result.working(case)}


def start(case: Case, result: Result) -> None:
    """Times process start to first result: once with an empty cache, then with that cache."""
    inputs = case.inputs()[:1]
    _read_into_page_cache(case)
    with _empty_caches(case) as setups:
        for turn in range(1 + case.rounds):
            for column in result.working(case, turn):
                began = perf_counter()
                with result.attempt(column), _started(setups[column], inputs):
                    result.rounds[column].append(perf_counter() - began)
    for column in result.working(case):
        cold, *warm = result.rounds[column]
        result.figures["cold"][column], result.figures["warm"][column] = cold, median(warm)


def memory(case: Case, result: Result) -> None:
    """Reads resident memory with a warm cache, alone and then summed over several processes."""
    inputs, smallest = case.inputs(), [ZOO[case.model].feeds(ZOO[case.model].small)]

    def settle(process: Process, seconds: float) -> None:
        process.call("feed", inputs)
        process.call("time", seconds, 1)

    share = case.seconds / len(case.setups) / 2
    with _empty_caches(case) as setups:
        for column, setup in setups.items():
            with result.attempt(column):
                for first in (smallest, inputs[:1]):
                    with _started(setup, first):
                        pass  # fills the cache
                with _started(setup, smallest) as process:
                    before = process.resident()
                    settle(process, share)
                    result.figures["growth"][column] = process.resident() - before
                with ExitStack() as stack:
                    group = [stack.enter_context(_started(setup, [])) for _ in range(PROCESSES)]
                    for process in group:
                        settle(process, share / PROCESSES)
                    result.figures["peak"][column] = median(p.peak() for p in group)
                    result.figures["pss"][column] = sum(p.proportional() for p in group)


def relative_error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """The worst output's error in relative norm. It is infinite for a NaN or another shape."""
    if [(x.shape, x.dtype) for x in actual] != [(x.shape, x.dtype) for x in expected]:
        return math.inf
    errors = [
        np.linalg.norm(np.subtract(a, b, dtype=float)) / (np.linalg.norm(b.astype(float)) or 1)
        for a, b in zip(actual, expected, strict=True)
    ]
    return float(max(errors)) if np.isfinite(errors).all() else math.inf


def _typical(times: list[list[float]]) -> float:
    """The mean over inputs of each one's median, since the work can depend on the values."""
    return fmean(median(samples) for samples in times if samples)


@contextmanager
def _started(setup: Setup, inputs: list[Feeds]) -> Iterator[Process]:
    with Process() as process:
        process.call("load", setup)
        process.call("feed", inputs)
        yield process


@contextmanager
def _empty_caches(case: Case) -> Iterator[dict[str, Setup]]:
    # An installed package has its bytecode, as the peers do; an editable one may not.
    for package in PACKAGES:
        compileall.compile_dir(Path(find_spec(package).origin).parent, quiet=2)
    # Beside the models, since the temporary folder may be held in memory.
    with tempfile.TemporaryDirectory(dir=case.setups[case.reference].path.parent) as folder:
        yield {name: replace(s, cache=Path(folder, name)) for name, s in case.setups.items()}


def _read_into_page_cache(case: Case) -> None:
    """Otherwise the first runtime to start would wait for the disk on behalf of all."""
    model = case.setups[case.reference].path
    for path in model.parent.glob(f"{model.name}*"):
        with path.open("rb") as source, open(os.devnull, "wb") as sink:
            shutil.copyfileobj(source, sink)


def _check(case: Case, result: Result, processes: dict[str, Process]) -> None:
    entry, setup = ZOO[case.model], case.setups[case.reference]
    if case.reference in result.failures:
        return
    with result.attempt(case.reference), ExitStack() as stack:
        judge = processes[case.reference]
        if entry.unquantised:
            original = replace(setup, path=setup.path.with_stem(entry.unquantised))
            judge = stack.enter_context(_started(original, case.inputs()))
        elif entry.tiny_probabilities:
            exact = replace(setup, engine="exact sigmoid")
            judge = stack.enter_context(_started(exact, case.inputs()))
        errors = defaultdict(list)
        for index in range(INPUTS):
            expected = judge.call("outputs", index)
            for column in result.working(case):
                if processes[column] is not judge:
                    with result.attempt(column):
                        actual = processes[column].call("outputs", index)
                        errors[column].append(relative_error(actual, expected))
        # Quantisation error is noise, which one input would say little about.
        summary = fmean if entry.unquantised else max
        result.errors.update({column: summary(values) for column, values in errors.items()})
    for column, error in result.errors.items():
        limit = _tolerance(case, column, result)
        if error > limit or error == math.inf:
            result.wrong[column] = f"relative error {error:.2g} is over {limit:.2g}"


def _tolerance(case: Case, column: str, result: Result) -> float:
    entry, precision = ZOO[case.model], case.setups[column].precision
    if precision == "int8":
        return math.inf  # its error is stated, not promised
    if entry.unquantised:
        return QUANTISED_MARGIN * result.errors.get(case.reference, 0)
    return BFLOAT16_TOLERANCE if precision == "bfloat16" else entry.tolerance
