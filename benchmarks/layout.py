"""How plans and memory follow the traffic: ``python -m benchmarks.layout MODE FOLDER``.

FOLDER has the models of `benchmarks.zoo`.
"""

from __future__ import annotations

import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np
import psutil

import nativert
from benchmarks.serving import THREADS, folder_argument
from benchmarks.zoo import ZOO, Feeds, inputs

models_argument = click.argument("models", nargs=-1, type=click.Choice(list(ZOO)))


@click.group(help=__doc__)
def main() -> None:
    pass


def _load(folder: Path, name: str) -> nativert.Model:
    return nativert.load(folder / f"{name}.onnx", threads=THREADS, cache=False)


def _settle(model: nativert.Model, feeds: Feeds, past: int = 0) -> nativert.Statistics:
    """Runs until a plan newer than ``past`` is bound and has stopped improving."""
    version, since = -1, time.monotonic()
    while True:
        model.run(feeds)
        now = model.statistics()
        if now.plan_version != version:
            version, since = now.plan_version, time.monotonic()
        is_bound = now.state == "running" and version > past
        is_final = now.arena_bytes == now.live_bytes or time.monotonic() > since + 1
        if (is_bound and is_final) or time.monotonic() > since + 10:
            return now
        time.sleep(0.01)


def _resident() -> float:
    return psutil.Process().memory_info().rss / 2**20


@main.command()
@folder_argument
@models_argument
def arena(folder: Path, models: tuple[str, ...]) -> None:
    """States, and the settled arena over its lower bound, which should be within 1%.

    "Other" is the most that a steady run allocates in Python and NumPy beyond its outputs.
    """
    for name in models or ZOO:
        with _load(folder, name) as model:
            for case in "small", "large":
                feeds, before = inputs(name, case), model.statistics()
                model.run(feeds)
                first = model.statistics()
                past = before.plan_version if first.compiles == before.compiles else 0
                settled = _settle(model, feeds, past)
                model.run(feeds)
                tracemalloc.start()
                outputs = sum(array.nbytes for array in model.run(feeds).values())
                other = tracemalloc.get_traced_memory()[1] - outputs
                tracemalloc.stop()
                print(
                    f"{name:<20}{case:<7}{first.state} -> {settled.state}, plan "
                    f"{settled.plan_version:<3}{settled.arena_bytes:>12,} bytes, "
                    f"{settled.arena_bytes / max(settled.live_bytes, 1) - 1:+.2%}; new buffers "
                    f"{model.statistics().allocations - settled.allocations}, other {other:,} bytes"
                )


@main.command()
@folder_argument
def compiles(folder: Path) -> None:
    """200 sizes should compile at most 4 programs, and a compilation take at most 10 s."""
    sizes = [(batch, length) for batch in range(1, 9) for length in range(1, 50, 2)]
    for name in "minilm", "xenova_minilm", "resnet50":
        with _load(folder, name) as model:
            start = time.perf_counter()
            model.reserve(inputs(name, "small"))
            seconds = time.perf_counter() - start
            tried = sizes if "minilm" in name else [(2, 224, 224), (3, 224, 224)]
            for size in tried:
                model.run(ZOO[name].feeds(size))
            count = model.statistics().compiles
            print(f"{name:<15}{seconds:.1f} s to compile; {count} programs for {len(tried)} sizes")


@main.command()
@folder_argument
def shrink(folder: Path) -> None:
    """After one 64×256 MiniLM request and 1,500 small ones, memory should be back within 10%."""
    small = inputs("minilm", "small")
    with _load(folder, "minilm") as model:
        _settle(model, small)
        before = _resident()
        model.run(ZOO["minilm"].feeds((64, 256)))
        peak = _resident()
        for _ in range(1500):
            model.run(small)
        after = _resident()
        print(
            f"resident: {before:.0f}, {peak:.0f}, then {after:.0f} MiB ({after / before - 1:+.1%})"
        )
    with _load(folder, "mlp") as model:
        for rows in range(1, 1001):
            model.run(ZOO["mlp"].feeds((rows,)))
            time.sleep(0.001)  # as a decoder's step would, this leaves the planner time to act
        print(f"1,000 growing sizes took {model.statistics().allocations} buffers (at most 40)")


@main.command()
@folder_argument
def replanning(folder: Path) -> None:
    """A 1 ms model's p99 while MiniLM is planned over and over: at most twice its steady p99."""
    model, other = _load(folder, "mlp"), _load(folder, "minilm")
    _settle(other, inputs("minilm", "small"))

    def latencies(feeds: Feeds, count: int, *, disturb: bool = False) -> np.ndarray:
        times = []
        for index in range(count):
            if disturb and index % 5 == 0:
                # New maxima, reported as a run would report them, but without the run's own load.
                live = other._programs.variants[0].executor.live_plan
                live.record(tuple(int(n * (1 + index / 50)) for n in first))
                if index % 50 == 0:
                    live.forget()
            start = time.perf_counter()
            model.run(feeds)
            times.append(time.perf_counter() - start)
        return np.array(times) * 1e3

    first = other._programs.variants[0].executor.live_plan.plan.sizes
    _settle(model, probe := ZOO["mlp"].feeds((1000,)))
    feeds = ZOO["mlp"].feeds((int(1000 / np.median(latencies(probe, 50))),))
    _settle(model, feeds)
    steady, version = latencies(feeds, 3000), other.statistics().plan_version
    busy = latencies(feeds, 3000, disturb=True)
    time.sleep(0.1)
    p99 = np.percentile([steady, busy], 99, axis=1)
    print(
        f"median {np.median(steady):.2f} ms; p99 {p99[0]:.2f} ms steady and {p99[1]:.2f} ms during "
        f"{other.statistics().plan_version - version} plans: {p99[1] / p99[0]:.2f}×"
    )


@main.command()
@folder_argument
@models_argument
def threads(folder: Path, models: tuple[str, ...]) -> None:
    """Eight threads on one model, at both sizes, should get the bits that one thread gets."""
    for name in models or ("mlp", "dlrm", "xenova_minilm", "minilm", "resnet50"):
        cases = [inputs(name, case, seed) for seed in range(4) for case in ("small", "large")]
        with _load(folder, name) as model, ThreadPoolExecutor(8) as pool:
            shared = list(pool.map(lambda feeds: model(**feeds), cases * 2))
            alone = [model(**feeds) for feeds in cases] * 2
        if not all(map(np.array_equal, shared, alone)):
            raise click.ClickException(f"{name} gave other answers on eight threads")
        print(f"{name:<15}{len(shared)} equal answers")


if __name__ == "__main__":
    main()
