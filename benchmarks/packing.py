"""Pack every CSV instance in a folder, and print arena size over lower bound, and the time.

python benchmarks/packing.py FOLDER [--algorithm NAME ...] [--capacity N] [--seconds S]
"""

import time
from pathlib import Path

import click
from rich.console import Console
from rich.table import Table

from nativert_planner import ALGORITHMS, Algorithm, Buffer, pack, read_csv


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--algorithm",
    "algorithms",
    type=click.Choice(ALGORITHMS),
    multiple=True,
    default=("skyline", "auto"),
    show_default=True,
)
@click.option("--capacity", type=int, help="Stop at this size, and count the plans that fit it.")
@click.option("--seconds", type=float, help="How long to improve each plan.")
def main(
    folder: Path, algorithms: tuple[Algorithm, ...], capacity: int | None, seconds: float | None
) -> None:
    """Run the benchmark. `pack` checks each plan, and that is part of its time."""
    paths = sorted(folder.rglob("*.csv"))
    if not paths:
        raise click.ClickException(f"there are no .csv files in {folder}")
    if "search" in algorithms:
        # Alignment keeps these two above their bound, so the search starts, and compiles.
        pack([Buffer(0, 1, 1, alignment=2)] * 2, "search")

    report = Table("instance", "buffers", *algorithms)
    spent, fitted = dict.fromkeys(algorithms, 0.0), dict.fromkeys(algorithms, 0)
    for path in paths:
        buffers = read_csv(path).buffers
        cells = []
        for algorithm in algorithms:
            start = time.perf_counter()
            plan = pack(buffers, algorithm, capacity=capacity, seconds=seconds)
            elapsed = time.perf_counter() - start
            spent[algorithm] += elapsed
            fitted[algorithm] += plan.total <= (capacity or plan.lower_bound)
            ratio = plan.total / plan.lower_bound if plan.total else 1
            cells.append(f"{ratio:.4f}  {elapsed:.3f} s")
        report.add_row(path.stem, str(len(buffers)), *cells)
    report.add_section()
    goal = "within capacity" if capacity else "at the bound"
    report.add_row(goal, "", *(f"{fitted[name]} of {len(paths)}" for name in algorithms))
    report.add_row("time in sum", "", *(f"{spent[name]:.3f} s" for name in algorithms))
    Console(markup=False).print(report)


if __name__ == "__main__":
    main()
