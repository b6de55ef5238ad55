"""`nativert bench`: how long a model takes to start and to run, and where the time goes."""

from __future__ import annotations

import itertools
import statistics
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nativert.cli import text
from nativert.cli.job import Destination, Job, takes_job

if TYPE_CHECKING:
    from nativert.model.profiling import StepProfile

_LEAST_RUNS, _MOST_RUNS = 5, 1_000_000


@click.command()
@takes_job
@click.option(
    "--seconds",
    metavar="S",
    type=click.FloatRange(min=0),
    default=2.0,
    show_default=True,
    help="How long to time steady runs for.",
)
@click.option(
    "--top",
    metavar="N",
    type=click.IntRange(min=0),
    default=10,
    show_default=True,
    help="How many of the slowest steps to list.",
)
@click.option("--trace", type=Destination(), help="Save one run's timeline for Perfetto, as JSON.")
def bench(job: Job, seconds: float, top: int, trace: Path | None) -> None:
    """Time a model, as a whole and step by step.

    \b
    Examples:
      nativert bench model.onnx -s batch=32 --threads 2
      nativert bench model.onnx --trace trace.json
    """
    model = job.model
    with text.working("Compiling and timing"):
        start = time.perf_counter()
        feeds = job.feeds()
        model.reserve(feeds)
        marks = [time.perf_counter()]
        compiling = marks[0] - start
        while len(marks) <= _LEAST_RUNS + 1 or marks[-1] < marks[1] + seconds:
            model.run(feeds)
            marks.append(time.perf_counter())
            if len(marks) > _MOST_RUNS:
                break
        figures, profile = model.statistics(), model.profile(feeds)
    first, *steady = (end - begin for begin, end in itertools.pairwise(marks))
    times = {
        "load": job.load_seconds,
        "compile": compiling,
        "first_run": first,
        "median": statistics.median(steady),
        "p99": statistics.quantiles(steady, n=100, method="inclusive")[-1],
    }
    if trace is not None:
        profile.save_trace(trace)
    shapes = text.shapes(feeds)
    of_peak = profile.operations / times["median"] / profile.peak
    if job.as_json:
        report = {"shapes": shapes, "runs": len(steady), "seconds": times, "kinds": profile.kinds}
        report |= {"operations": profile.operations, "peak": profile.peak, "share_of_peak": of_peak}
        steps = [asdict(s) | {"share_of_peak": profile.share_of_peak(s)} for s in profile.steps]
        text.emit(report | {"steps": steps, "statistics": asdict(figures)})
        return

    def share(part: float, of: StepProfile | str) -> list[str]:
        peak = f"{rate:.0%}" if (rate := profile.share_of_peak(of)) else ""
        return [text.duration(part), f"{part / (profile.seconds or 1):.1%}", peak]

    text.say(text.listed(shapes), "bold")
    text.say(f"{len(steady)} runs in an arena of {text.size(figures.arena_bytes)}")
    text.say(f"The median run reaches {of_peak:.0%} of the peak, {profile.peak / 1e9:.0f} GFLOP/s")
    text.say()
    text.table(
        [f">{name.replace('_', ' ')}" for name in times], [list(map(text.duration, times.values()))]
    )
    shares = [">time", ">share", ">of peak"]
    text.table(["kind", *shares], ([k, *share(s, k)] for k, s in profile.kinds.items()))
    if top:
        slowest = ([s.index, s.kind, *share(s.seconds, s), s.name] for s in profile.slowest(top))
        text.table([">step", "kind", *shares, "name"], slowest)
    if trace is not None:
        text.say(f"Saved the timeline to {trace}")
