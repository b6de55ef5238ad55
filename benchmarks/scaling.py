"""How the time and memory of compiling grow with the graph: ``python -m benchmarks.scaling ZOO``.

Each graph is compiled and run once in a fresh process, on one thread and with an empty cache. The
exit status is 1 if either figure grows more than 1.5 times as fast as the number of nodes.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import numpy as np
import onnx

from benchmarks.engines import Feeds, Setup
from benchmarks.process import Process
from benchmarks.zoo import ZOO, inputs

SLACK = 1.5
LAYERS = 100
Graph = tuple[onnx.ModelProto, Feeds]


@dataclass(frozen=True)
class Cost:
    """What it took to get one graph's first result."""

    nodes: int
    seconds: float
    peak_bytes: int


def copies(path: Path, count: int) -> Graph:
    """A zoo model several times in one graph. Each has its own inputs, so none can be dropped."""
    one, feeds = onnx.load(path), {}
    whole = onnx.ModelProto(ir_version=one.ir_version, opset_import=one.opset_import)
    for index in range(count):
        prefix = f"copy{index}/"
        copy = onnx.compose.add_prefix(one, prefix)
        whole.graph.MergeFrom(copy.graph)
        feeds |= {prefix + name: x for name, x in inputs(path.stem, "small").items()}
    return whole, feeds


def distinct_layers(count: int) -> Graph:
    """Equal kernels are compiled once, which flatters copies. These products all differ."""
    lengths = [8 + i % 37 if i % 2 else 48 + i % 41 for i in range(count * LAYERS + 1)]
    rng, lines, weights = np.random.default_rng(0), [], []
    for i in range(len(lengths) - 1):
        weight = rng.standard_normal(lengths[i : i + 2], np.float32)
        weights.append(onnx.numpy_helper.from_array(weight, f"w{i}"))
        lines.append(f"p{i} = MatMul(x{i}, w{i}) t{i} = Tanh(p{i}) x{i + 1} = Softmax(t{i})")
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 20]>
        layers (float[n, {lengths[0]}] x0) => (x{len(lines)}) {{ {" ".join(lines)} }}"""
    )
    model.graph.initializer.extend(weights)
    return model, {"x0": np.ones((4, lengths[0]), np.float32)}


def _children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure(model: onnx.ModelProto, feeds: Feeds) -> Cost:
    """The whole process's cost. Its time is CPU time, which other work disturbs least."""
    before = _children_seconds()
    with tempfile.TemporaryDirectory() as folder, Process() as process:
        onnx.save(model, path := Path(folder, "model.onnx"), save_as_external_data=True)
        process.call("load", Setup("nativert", path, threads=1, cache=Path(folder, "cache")))
        process.call("feed", [feeds])
        peak = process.peak()
    return Cost(len(model.graph.node), _children_seconds() - before, peak)


def _shown(name: str, cost: Cost) -> Cost:
    figures = f"{cost.seconds:7.1f} s {cost.peak_bytes / 1e9:6.2f} GB"
    print(f"{name:<24}{cost.nodes:>8,} nodes {figures}", flush=True)
    return cost


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", type=click.Choice(list(ZOO)), default="piper", show_default=True)
@click.option("--times", type=click.IntRange(min=2), default=10, show_default=True)
def main(zoo: Path, model: str, times: int) -> None:
    """The default model has the most nodes in the zoo."""
    families: dict[str, Callable[[int], Graph]] = {
        f"copies of {model}": partial(copies, zoo / f"{model}.onnx"),
        "distinct layers": distinct_layers,
    }
    worst = 0.0
    for name, build in families.items():
        small, large = (_shown(name, measure(*build(count))) for count in (1, times))
        worst = max(worst, large.seconds / small.seconds, large.peak_bytes / small.peak_bytes)
    if worst > SLACK * times:
        raise click.ClickException(f"a graph {times} times as large cost {worst:.1f} times as much")


if __name__ == "__main__":
    main()
