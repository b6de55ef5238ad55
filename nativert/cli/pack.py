"""`nativert pack`: offsets for the buffers in a CSV file."""

from pathlib import Path

import click

import nativert_planner
from nativert.cli import text
from nativert.cli.job import Destination
from nativert_planner import ALGORITHMS, Algorithm, lower_bound, read_csv, write_csv


@click.command()
@click.argument("source", metavar="IN.csv", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--output",
    "-o",
    metavar="OUT.csv",
    required=True,
    type=Destination(),
    help="Where to write the buffers with their offsets.",
)
@click.option(
    "--capacity",
    metavar="N",
    type=click.IntRange(min=0),
    help="Stop at the first plan of at most N bytes, and fail if none is found.",
)
@click.option(
    "--seconds",
    metavar="S",
    type=click.FloatRange(min=0),
    help="How long to improve the plan.  [default: 1, or 10 for the search]",
)
@click.option(
    "--algorithm",
    type=click.Choice(ALGORITHMS),
    default="auto",
    show_default=True,
    help="auto improves a skyline plan; search is for hard instances, and needs numba.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def pack(
    source: str,
    output: Path,
    capacity: int | None,
    seconds: float | None,
    algorithm: Algorithm,
    as_json: bool,
) -> None:
    """Pack the buffers in a CSV file into one arena.

    IN.csv has the columns id, lower, upper and size, and may have alignment. A buffer is live
    during [lower, upper). OUT.csv has those columns, and offset.

    \b
    Examples:
      nativert pack buffers.csv -o plan.csv
      nativert pack hard.csv -o plan.csv --algorithm search --capacity 1048576
    """
    try:
        table = read_csv(source)
        if capacity is not None and capacity < (bound := lower_bound(table.buffers)):
            raise click.ClickException(
                f"no plan can fit a capacity of {capacity}: {bound} bytes are live at once"
            )
        plan = nativert_planner.pack(table.buffers, algorithm, capacity=capacity, seconds=seconds)
        if capacity is not None and plan.total > capacity:
            advice = "more --seconds" if algorithm == "search" else "--algorithm search"
            raise click.ClickException(
                f"found no plan within a capacity of {capacity}; the best takes {plan.total} "
                f"bytes. Try {advice}, or a larger capacity."
            )
        write_csv(output, table, plan)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        raise click.ClickException(str(error)) from error
    if as_json:
        sizes = {"arena_bytes": plan.total, "live_bytes": plan.lower_bound}
        text.emit({"buffers": len(table.buffers), **sizes})
        return
    excess = plan.total / plan.lower_bound - 1 if plan.total else 0
    click.echo(
        f"{len(table.buffers)} buffers in {plan.total} bytes, "
        f"{excess:.2%} above the lower bound of {plan.lower_bound}"
    )
