"""`nativert run`: one run, with its outputs summarised or saved."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from nativert.cli import text
from nativert.cli.job import Destination, Job, takes_job


@click.command()
@takes_job
@click.option("--output", "-o", type=Destination(), help="Save the outputs, as .npz or .npy.")
@click.option(
    "--select", metavar="NAME", multiple=True, help="An output or inner tensor to compute."
)
def run(job: Job, output: Path | None, select: tuple[str, ...]) -> None:
    """Run a model once.

    With --json, the outputs' values are printed too, unless they are saved to a file.

    \b
    Examples:
      nativert run model.onnx
      nativert run model.onnx -s batch=8 -s sequence=128
      nativert run model.pt2 -i x=image.npy -o logits.npy
      nativert run model.onnx -i inputs.npz -i rate=16000 -o outputs.npz
    """
    from nativert.cli import arrays

    model = job.model
    if output is not None:
        arrays.check_destination(output, len(select or model.outputs))
    with text.working("Compiling and running"):
        feeds = job.feeds(select or None)
        results = model.run(feeds, select or None)
    if output is not None:
        arrays.write_outputs(output, results)
    if job.as_json:
        described = {n: _described(value, output is None) for n, value in results.items()}
        text.emit({"made_up_inputs": job.made_up, "outputs": described})
        return
    if job.made_up:
        shapes = text.shapes({name: feeds[name] for name in job.made_up})
        text.say(f"Made-up inputs: {text.listed(shapes)}", "dim")
    text.table(
        ["output", "dtype", "shape", "values"],
        ([name, *_described(v, False).values(), _preview(v)] for name, v in results.items()),
    )
    if output is not None:
        text.say(f"Saved to {output}")


def _described(value: Any, with_values: bool) -> dict[str, Any]:
    dtype, shape = getattr(value, "dtype", type(value).__name__), getattr(value, "shape", ())
    return {"dtype": str(dtype), "shape": list(shape)} | (
        {"values": _plain(value)} if with_values else {}
    )


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _preview(value: Any) -> str:
    if not hasattr(value, "flat"):
        return f"{_plain(value)!s:.60}"
    first = [f"{x:.5g}" if isinstance(x, float) else str(x) for x in value.ravel()[:4].tolist()]
    return " ".join(first + ["..."] * (value.size > 4))
