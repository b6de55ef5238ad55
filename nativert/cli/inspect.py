"""`nativert inspect`: a model's inputs, steps and memory."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nativert.cli import text
from nativert.cli.job import Destination, Job, takes_job

if TYPE_CHECKING:
    from nativert.model.inspection import Inspection


@click.command()
@takes_job
@click.option(
    "--map",
    "map_path",
    metavar="FILE",
    type=Destination(),
    help="Draw the plan as SVG: time against offset.",
)
@click.option("--steps/--no-steps", default=True, help="List every step.")
def inspect(job: Job, map_path: Path | None, steps: bool) -> None:
    """Show a model's inputs, steps, host steps and memory.

    \b
    Examples:
      nativert inspect model.onnx --no-steps
      nativert inspect model.onnx -s batch=32 --map plan.svg
    """
    from nativert.cli import memory_map
    from nativert.model import inspection

    model = job.model
    if not job.as_json:  # first, as these are what one needs to know if the run fails
        _show_interface(job)
    with text.working("Compiling and planning"):
        feeds = job.feeds()
        found = inspection.inspect(model, feeds)
    if map_path is not None:
        memory_map.draw(found, model.name).write(map_path, encoding="utf-8")
    shapes = text.shapes(feeds)
    if job.as_json:
        interface = {
            "inputs": list(map(asdict, model.inputs)),
            "outputs": list(map(asdict, model.outputs)),
            "metadata": dict(model.metadata),
            "shapes": shapes,
            "host_steps": model.statistics().host_steps,
        }
        text.emit(interface | asdict(found))
        return
    if steps:
        text.table([">step", "kind", "name"], ((s.index, s.kind, s.name) for s in found.steps))
    _show_summary(found)
    text.say(f"Memory for {text.listed(shapes)}", "bold")
    _show_memory(found)
    if map_path is not None:
        text.say(f"Drew the plan in {map_path}")


def _show_interface(job: Job) -> None:
    from nativert.model.signature import spelt

    for heading, infos in ("input", job.model.inputs), ("output", job.model.outputs):
        rows = ((i.name + " (optional)" * i.optional, i.dtype, spelt(i.shape)) for i in infos)
        text.table([heading, "dtype", "shape"], rows)
    if metadata := job.model.metadata:
        text.table(["metadata", "value"], ((k, f"{v:.200}") for k, v in metadata.items()))


def _show_summary(found: Inspection) -> None:
    kinds = Counter(step.kind for step in found.steps)
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    text.say(f"{text.counted(len(found.steps), 'step')}: {counts}", "bold")
    text.say(text.counted(kinds["host"], "host step"))
    for step in found.steps:
        if step.kind == "host":
            text.say(f"  step {step.index}, {step.name}: {step.note or 'a Python function'}")
    if found.guards:
        text.say(f"Compiled for all sizes where {', '.join(found.guards)}")
    text.say()


def _show_memory(found: Inspection) -> None:
    excess = found.arena_bytes / found.live_bytes - 1 if found.live_bytes else 0
    for label, count, note in (
        ("arena", found.arena_bytes, f"{excess:.1%} above the lower bound"),
        ("lower bound", found.live_bytes, "the most that is live at once"),
        ("without reuse", found.unshared_bytes, text.counted(len(found.slots), "buffer")),
        ("weights", found.weight_bytes, "folded and packed"),
    ):
        text.say(f"  {label:<14}{text.size(count):>10}   {note}")
