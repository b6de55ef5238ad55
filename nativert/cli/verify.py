"""`nativert verify`: debug mode and the NumPy oracle, over several sizes and plan swaps."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import click

from nativert.cli import text
from nativert.cli.job import Job, takes_job

if TYPE_CHECKING:
    from nativert.model.verification import Check

FAILED = 3


@click.command()
@takes_job
@click.option(
    "--rounds",
    metavar="N",
    type=click.IntRange(min=1),
    default=3,
    show_default=True,
    help="How many sets of sizes to try. Sizes that -i or -s set stay as they are.",
)
@click.option(
    "--tolerance",
    metavar="E",
    type=click.FloatRange(min=0),
    default=1e-4,
    show_default=True,
    help="The error that one step may have, in relative norm.",
)
def verify(job: Job, rounds: int, tolerance: float) -> None:
    """Check every step against NumPy, and every tensor's memory.

    Each set of sizes runs before and after a swap to a plan that includes it. The first step that
    differs, breaks a memory check or makes a NaN is named, and the exit code is 3.

    \b
    Examples:
      nativert verify model.onnx
      nativert verify model.onnx -i failing.npz --no-fuse
    """
    from nativert.model import verification

    checks = []
    with text.working("Verifying"):
        cases, skipped = _cases(job, rounds)
        for check in verification.verify(job.model, cases, tolerance):
            checks.append(check)
            if check.failure is not None:
                break
    failure = checks[-1].failure
    if job.as_json:
        runs = list(map(asdict, checks))
        text.emit({"passed": failure is None, "runs": runs, "skipped": skipped})
    else:
        _show(checks, skipped)
        # Noise is outside the domain of many a sound model, such as one that takes a logarithm.
        if failure is not None and failure == checks[-1].first_nan and job.made_up:
            for line in job.advice().splitlines():
                text.say(line)
    if failure is not None:
        raise click.exceptions.Exit(FAILED)


def _cases(job: Job, rounds: int) -> tuple[list[dict[str, Any]], list[str]]:
    """Sizes that grow and then shrink, but for those that the model refuses."""
    from nativert_executor import InputError

    sampler = job.sampler
    cases, skipped = [sampler.accepted()], []
    for growth in range(rounds - 1, 0, -1) if job.made_up else ():
        grown = replace(sampler, batch=1 + growth, growth=growth, seed=sampler.seed + growth)
        try:
            cases.append(grown.accepted())
        except InputError as error:
            skipped.append(str(error))
    return cases, skipped


def _show(checks: list[Check], skipped: list[str]) -> None:
    def row(check: Check) -> list[object]:
        shapes = " ".join(dict.fromkeys(str(list(shape)) for shape in check.shapes.values()))
        return [shapes, check.state, check.plan_version, check.tensors, f"{check.error:.1e}"]

    text.table(["input shapes", "layout", ">plan", ">tensors", ">output error"], map(row, checks))
    for reason in skipped:
        text.say(f"Skipped a set of sizes: {reason}", "dim")
    failure = checks[-1].failure
    nan = next((check.first_nan for check in checks if check.first_nan), None)
    if nan is not None and nan != failure:
        text.say(f"Note: {nan}.", "yellow")
    if failure is not None:
        text.say(f"Failed: {failure}.", "bold red")
    else:
        tensors = sum(check.tensors for check in checks)
        text.say(f"Passed: {len(checks)} runs, {tensors} tensors, no overlap.", "bold green")
