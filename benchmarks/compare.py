"""Measures nativert beside other runtimes: ``python -m benchmarks.compare FOLDER [MODEL ...]``."""

from __future__ import annotations

import json
import sys
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from benchmarks import measures, report
from benchmarks.engines import Setup
from benchmarks.measures import Case, Result
from benchmarks.report import SUBJECT, TWIN
from benchmarks.zoo import ZOO
from nativert_executor.native.target import current_target


@dataclass(frozen=True)
class Mode:
    """A measurement and its defaults. The first peer is the reference for outputs."""

    measure: Callable[[Case, Result], None]
    cases: tuple[str, ...]
    suffix: str = ".onnx"
    peers: tuple[str, ...] = ("onnxruntime", "openvino")
    least_bytes: float = 0


MODES = {
    "speed": Mode(measures.latency, ("small", "large")),
    "start": Mode(measures.start, ("small",), least_bytes=20e6),
    "memory": Mode(measures.memory, ("large",), least_bytes=20e6),
    "pt2": Mode(measures.latency, ("small", "large"), ".pt2", ("torch", "static")),
}


def _setups(path: Path, peers: Sequence[str], threads: int, precision: str) -> dict[str, Setup]:
    setups = {SUBJECT: Setup("nativert", path, threads, precision)}
    if path.suffix == ".pt2":
        setups[TWIN] = Setup("nativert", path.with_suffix(".onnx"), threads, precision)
    for peer in peers:
        if peer != "static" or ZOO[path.stem].module:
            follows = peer == "openvino" and precision == "bfloat16"
            setups[peer] = Setup(peer, path, threads, precision if follows else "float32")
    return setups


def _paths(folder: Path, models: Sequence[str], mode: Mode) -> list[Path]:
    offered = [name for name, entry in ZOO.items() if mode.suffix in entry.suffixes]
    if others := [name for name in models if name not in offered]:
        raise click.UsageError(f"{others[0]} has no {mode.suffix} form; use {', '.join(offered)}")
    paths = [folder.resolve() / f"{name}{mode.suffix}" for name in models or offered]
    originals = [p.with_stem(name) for p in paths if (name := ZOO[p.stem].unquantised)]
    if missing := dict.fromkeys(path.stem for path in paths + originals if not path.exists()):
        command = f"python -m benchmarks.zoo {folder} {' '.join(missing)}"
        raise click.ClickException(f"models are missing from {folder}. Build them: {command}")
    if models:
        return paths
    return [path for path in paths if _bytes(path) >= mode.least_bytes]


def _bytes(model: Path) -> int:
    return sum(path.stat().st_size for path in model.parent.glob(f"{model.name}*"))


def _peers(text: str | None, mode: Mode) -> list[str]:
    chosen = mode.peers if text is None else text.split(",")
    if unknown := set(chosen) - set(mode.peers):
        raise click.UsageError(f"--peers takes {', '.join(mode.peers)} here; got {unknown.pop()!r}")
    return [peer for peer in mode.peers if peer in chosen or peer == mode.peers[0]]


def _sizes(text: str, models: Sequence[str]) -> tuple[int, ...]:
    if len(models) != 1:
        raise click.UsageError(f"--sizes needs exactly one MODEL; got {len(models)}")
    example, parts = ZOO[models[0]].large, text.split(",")
    if len(parts) != len(example) or not all(part.isdecimal() and int(part) for part in parts):
        like = ",".join(map(str, example))
        raise click.UsageError(f"--sizes for {models[0]} looks like {like}; got {text!r}")
    return tuple(map(int, parts))


def _show_progress(result: Result) -> None:
    click.echo(f"{result.model} {result.label}", err=True, nl=False)
    for metric, figures in result.figures.items():
        cells = [f"{column} {report.figure(metric, result, column)}" for column in figures]
        click.echo(f"; {metric}: {', '.join(cells)}", err=True, nl=False)
    click.echo(err=True)
    for column, problem in (result.wrong | result.failures).items():
        text = problem.strip() if column == SUBJECT else textwrap.shorten(problem, 200)
        click.echo(f"  {column}: {text}", err=True)


def _record(results: Sequence[Result], metrics: Sequence[str]) -> dict[str, Any]:
    packages = {"nativert", "llvmlite", "numpy", "onnxruntime", "openvino", "torch"}
    return {
        "arguments": sys.argv[1:],
        "cpu": current_target().cpu,
        "versions": {d.name: d.version for d in distributions() if d.name in packages},
        "cases": [vars(r) | {"ratios": {m: report.ratios(m, r) for m in metrics}} for r in results],
        "means": {metric: report.means(metric, results) for metric in metrics},
    }


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("models", nargs=-1, type=click.Choice(list(ZOO)), metavar="[MODEL]...")
@click.option("--mode", "mode_name", type=click.Choice(list(MODES)), default="speed")
@click.option("--threads", type=click.IntRange(1), default=2)
@click.option("--case", "cases", type=click.Choice(["small", "large"]), multiple=True)
@click.option("--sizes", multiple=True, help="Other sizes of one model, such as 4,64. Repeatable.")
@click.option("--peers", help="Comma-separated. The reference, onnxruntime or torch, always runs.")
@click.option("--rounds", type=click.IntRange(1), default=5, help="Turns that each runtime gets.")
@click.option("--seconds", type=click.FloatRange(0), default=3.0, help="Running time of a case.")
@click.option("--precision", type=click.Choice(["float32", "bfloat16", "int8"]), default="float32")
@click.option("--json", "output", type=click.File("w", lazy=False), help="Save every figure here.")
def main(
    folder: Path,
    models: tuple[str, ...],
    mode_name: str,
    threads: int,
    cases: tuple[str, ...],
    sizes: tuple[str, ...],
    peers: str | None,
    rounds: int,
    seconds: float,
    precision: str,
    output: Any,
) -> None:
    """Measure nativert beside other runtimes, on the zoo's models in FOLDER.

    The exit status is 1 if nativert fails, or its outputs are wrong or could not be checked.
    """
    mode = MODES[mode_name]
    if mode_name == "memory" and sys.platform != "linux":
        raise click.UsageError("--mode memory reads /proc, which only Linux has")
    chosen, other_sizes = _peers(peers, mode), {text: _sizes(text, models) for text in sizes}
    results, columns = [], {}
    for path in _paths(folder, models, mode):
        setups = _setups(path, chosen, threads, precision)
        columns |= setups
        named = {case: getattr(ZOO[path.stem], case) for case in cases or mode.cases * (not sizes)}
        for label, shape in (named | other_sizes).items():
            result = Result(path.stem, label, shape)
            mode.measure(Case(path.stem, label, shape, setups, chosen[0], rounds, seconds), result)
            _show_progress(result)
            results.append(result)

    metrics = [metric for metric in report.METRICS if any(metric in r.figures for r in results)]
    console = Console(width=None if sys.stdout.isatty() else 200)
    console.print(f"{current_target().cpu}, {threads} threads, {precision}", highlight=False)
    for metric in metrics:
        console.print(report.table(metric, results, list(columns)))
    if output:
        json.dump(_record(results, metrics), output, indent=2)
    is_wrong = any({SUBJECT, TWIN} & (r.wrong | r.failures).keys() for r in results)
    if is_wrong or any(chosen[0] in r.failures for r in results):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
