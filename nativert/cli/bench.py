"""`nativert bench`: how long a model takes to start and to run, and where the time goes."""

from __future__ import annotations

import itertools
import statistics
import time
from dataclasses import asdict
from pathlib import Path

import click

from nativert.cli import text
from nativert.cli.job import Destination, Job, takes_job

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
    model, feeds = job.model, job.feeds()
    with text.working("Compiling and timing"):
        start = time.perf_counter()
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
    shapes = {name: list(getattr(value, "shape", ())) for name, value in feeds.items()}
    if job.as_json:
        report = {"shapes": shapes, "runs": len(steady), "seconds": times, "kinds": profile.kinds}
        text.emit(
            report | {"steps": list(map(asdict, profile.steps))} | {"statistics": asdict(figures)}
        )
        return

    def share(part: float) -> list[str]:
        return [text.duration(part), f"{part / (profile.seconds or 1):.1%}"]

    text.say(", ".join(f"{name} {shape}" for name, shape in shapes.items()), "bold")
    text.say(f"{len(steady)} runs in an arena of {text.size(figures.arena_bytes)}")
    text.say()
    text.table(
        [f">{name.replace('_', ' ')}" for name in times], [list(map(text.duration, times.values()))]
    )
    text.table(["kind", ">time", ">share"], ([k, *share(s)] for k, s in profile.kinds.items()))
    if top:
        slowest = ([s.index, s.kind, *share(s.seconds), s.name] for s in profile.slowest(top))
        text.table([">step", "kind", ">time", ">share", "name"], slowest)
    if trace is not None:
        text.say(f"Saved the timeline to {trace}")
