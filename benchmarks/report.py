"""Tables of results, with ratios between nativert and its peers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from rich import box
from rich.table import Table

from benchmarks.measures import PROCESSES, Result

SUBJECT, TWIN, BEST = "nativert", "onnx twin", "best peer"


@dataclass(frozen=True)
class Metric:
    """``unit`` is in seconds or bytes."""

    title: str
    unit: float


METRICS = {
    "latency": Metric("Median milliseconds a call", 1e-3),
    "cold": Metric("Seconds from process start to first result, with an empty cache", 1),
    "warm": Metric("Seconds from process start to first result, with a warm cache", 1),
    "growth": Metric("Growth in resident MB after one small request", 1e6),
    "peak": Metric("Peak resident MB", 1e6),
    "pss": Metric(f"Summed PSS of {PROCESSES} processes, in MB", 1e6),
}


def ratios(metric: str, result: Result) -> dict[str, float]:
    """For latency, how many times as fast nativert is; otherwise its share of the other's cost."""
    others = dict(result.figures.get(metric, {}))
    own = others.pop(SUBJECT, 0)
    if own <= 0 or SUBJECT in result.wrong:
        return {}
    if peers := [figure for column, figure in others.items() if column != TWIN]:
        others[BEST] = min(peers)
    power = 1 if metric == "latency" else -1
    return {column: (figure / own) ** power for column, figure in others.items() if figure > 0}


def means(metric: str, results: Sequence[Result]) -> dict[str, tuple[float, int]]:
    """Each ratio's geometric mean, and the number of cases that have it."""
    rows = [ratios(metric, result) for result in results]
    columns = {c: [row[c] for row in rows if c in row] for row in rows for c in row}
    return {column: (geometric_mean(values), len(values)) for column, values in columns.items()}


def table(metric: str, results: Sequence[Result], columns: Sequence[str]) -> Table:
    """One row a case, and a last row of geometric means."""
    summary = means(metric, results)
    against = [column for column in (*columns, BEST) if column in summary]
    meaning = "nativert's speed-up" if metric == "latency" else "nativert's share of the cost"
    grid = Table("model", "case", title=f"{METRICS[metric].title}; × is {meaning}", box=box.SIMPLE)
    has_errors = any(SUBJECT in result.errors for result in results)
    for heading in (*columns, *(f"× {column}" for column in against), *["error"] * has_errors):
        grid.add_column(heading, justify="right")
    for result in results:
        row = ratios(metric, result)
        cells = [figure(metric, result, column) for column in columns]
        cells += [f"{row[column]:.2f}" if column in row else "-" for column in against]
        error = f"{result.errors[SUBJECT]:.1e}" if SUBJECT in result.errors else "-"
        grid.add_row(result.model, result.label, *cells, *[error] * has_errors)
    if summary:
        grid.add_section()
        blanks = [""] * (1 + len(columns))
        grid.add_row("geometric mean", *blanks, *(f"{summary[c][0]:.2f}" for c in against))
        grid.add_row("cases", *blanks, *(f"{summary[c][1]}/{len(results)}" for c in against))
    return grid


def figure(metric: str, result: Result, column: str) -> str:
    """A measurement in its metric's unit, or why there is none."""
    value = result.figures.get(metric, {}).get(column)
    if value is None:
        return "failed" if column in result.failures else "-"
    return f"{value / METRICS[metric].unit:.4g}" + " (wrong)" * (column in result.wrong)
