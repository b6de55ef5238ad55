"""Serving under trio and asyncio: ``python -m benchmarks.serving MODE``.

The peer is onnxruntime behind each loop's own ``to_thread``, at the best of its thread settings.
Modes that take a FOLDER need the models of `benchmarks.zoo` there.
"""

from __future__ import annotations

import asyncio
import itertools
import os
import statistics
import time
import timeit
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import click
import numpy as np
import trio

import nativert
from benchmarks import soak as soaking
from benchmarks.zoo import Feeds, inputs

Serve = Callable[[Feeds], Awaitable[Any]]

LOOPS = {"trio": trio.to_thread.run_sync, "asyncio": asyncio.to_thread}
THREADS, CLIENTS, ROUNDS = 2, 64, 3

folder_argument = click.argument("folder", type=click.Path(exists=True, path_type=Path))
seconds_option = click.option("--seconds", default=2.0, help="The length of one measurement.")


@click.group(help=__doc__)
def main() -> None:
    pass


def _sessions(path: Path) -> Iterator[tuple[str, Any]]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    for threads, spinning in (1, "1"), (THREADS, "1"), (THREADS, "0"):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", spinning)
        yield f"threads={threads} spin={spinning}", onnxruntime.InferenceSession(path, options)


async def _rate(serve: Serve, cases: list[Feeds], seconds: float) -> float:
    """Requests a second, from clients that each wait for one answer before asking again."""
    count, start = itertools.count(), time.perf_counter()

    async def client() -> None:
        while time.perf_counter() < start + seconds:
            await serve(cases[next(count) % len(cases)])

    async with anyio.create_task_group() as group:
        for _ in range(CLIENTS):
            group.start_soon(client)
    return next(count) / (time.perf_counter() - start)


async def _check(model: nativert.Model, cases: list[Feeds], expected: list[np.ndarray]) -> None:
    async def one(feeds: Feeds, wanted: np.ndarray) -> None:
        error = np.linalg.norm(await model.call_async(**feeds) - wanted) / np.linalg.norm(wanted)
        if not error <= 1e-4:
            raise click.ClickException(f"{model.name} differs from onnxruntime by {error:.1e}")

    async with anyio.create_task_group() as group:
        for feeds, wanted in zip(cases, expected, strict=True):
            group.start_soon(one, feeds, wanted)


@main.command()
@folder_argument
@seconds_option
def throughput(folder: Path, seconds: float) -> None:
    """64 clients at batch 1. The goal is 4× on mlp and dlrm, and 1.3× on MiniLM."""
    for name, max_batch in ("mlp", 1), ("dlrm", 1), ("minilm", 32), ("xenova_minilm", 32):
        path, cases = folder / f"{name}.onnx", [inputs(name, "small", seed) for seed in range(16)]
        sessions = dict(_sessions(path))
        expected = [next(iter(sessions.values())).run(None, feeds)[0] for feeds in cases]
        model = nativert.load(path, threads=THREADS, max_batch=max_batch, warmup=cases[:1])
        for loop, to_thread in LOOPS.items():
            anyio.run(_check, model, cases, expected, backend=loop)
            servers = {label: partial(to_thread, s.run, None) for label, s in sessions.items()}
            servers["nativert"] = model.run_async
            rounds = [
                {n: anyio.run(_rate, s, cases, seconds, backend=loop) for n, s in servers.items()}
                for _ in range(ROUNDS)
            ]
            rates = {label: statistics.median(r[label] for r in rounds) for label in servers}
            ours, best = rates.pop("nativert"), max(sessions, key=rates.__getitem__)
            print(
                f"{name:<14}{loop:<8}{ours:9,.0f}/s  onnxruntime {rates[best]:7,.0f}/s ({best})  "
                f"{ours / rates[best]:.2f}×"
            )
        model.close()


@main.command()
@folder_argument
def overhead(folder: Path) -> None:
    """Microseconds for each way of calling the mlp, beside the bare native entry."""
    x = inputs("mlp", "small")["input"]
    model, wide, feeds = nativert.load(folder / "mlp.onnx"), x.astype(np.float64), {"input": x}
    names, empty = [model.outputs[0].name], {"input": x[:0]}
    for given in feeds, empty:
        model.reserve(given)
        for _ in range(10):
            model.run(given)
    entry = model._programs.variants[-1].entries.positional
    calls = {
        "native entry": lambda: entry(x),
        "model(x)": lambda: model(x),
        "model(input=x)": lambda: model(input=x),
        "run(feeds)": lambda: model.run(feeds),
        "run(feeds, names)": lambda: model.run(feeds, names),
        "model(float64)": lambda: model(wide),
        "two programs in turn, both": lambda: (model.run(feeds), model.run(empty)),
    }
    for label, call in calls.items():
        print(f"{label:<28}{min(timeit.repeat(call, number=2000, repeat=25)) / 2000 * 1e6:6.2f} µs")


@main.command()
@folder_argument
@seconds_option
def heartbeat(folder: Path, seconds: float) -> None:
    """How late a 1 ms sleep is beside ResNet-50 runs. The goal is at most 5 ms at p99."""
    feeds = inputs("resnet50", "small")
    model = nativert.load(folder / "resnet50.onnx", threads=THREADS, warmup=[feeds])

    async def client() -> None:
        while True:
            await model.run_async(feeds)

    async def lateness(clients: int) -> list[float]:
        late, end = [], time.perf_counter() + seconds
        async with anyio.create_task_group() as group:
            for _ in range(clients):
                group.start_soon(client)
            while (start := time.perf_counter()) < end:
                await anyio.sleep(0.001)
                late.append((time.perf_counter() - start - 0.001) * 1e3)
            group.cancel_scope.cancel()
        return late

    for loop, clients in itertools.product(LOOPS, (1, 4)):
        p50, p99 = np.percentile(anyio.run(lateness, clients, backend=loop), [50, 99])
        print(f"{loop:<8}{clients} clients: {p50:.2f} ms late at the median, {p99:.2f} ms at p99")


@main.command()
@folder_argument
def cancel(folder: Path) -> None:
    """How soon a cancelled large ResNet-50 run returns. The goal is a fifth of its length."""
    feeds = inputs("resnet50", "large")
    model = nativert.load(folder / "resnet50.onnx", threads=THREADS, warmup=[feeds])
    length = min(timeit.repeat(lambda: model.run(feeds), number=1, repeat=5))

    async def delay(after: float) -> float:
        start = time.perf_counter()
        with anyio.move_on_after(after):
            await model.run_async(feeds)
        return time.perf_counter() - start - after

    for loop in LOOPS:
        worst = max(anyio.run(delay, length * i / 25, backend=loop) for i in range(1, 20))
        print(
            f"{loop:<8}at worst {worst * 1e3:.1f} ms, {worst / length:.1%} of {length * 1e3:.0f} ms"
        )


def _chain(x: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Steps that each need the last, and are too small to share between threads."""
    return nativert.while_loop(
        lambda i, _: i < count, lambda i, h: (i + 1, np.tanh(h @ weights)), np.int64(0), x
    )[1]


@main.command()
def forks() -> None:
    """Two forked halves should be 1.6× as fast, and 20 ms of waiting beside 20 of work take 26."""
    rng = np.random.default_rng(0)
    weights = nativert.constant(rng.standard_normal((96, 96), np.float32) / 8)
    a, b = rng.standard_normal((2, 1, 96), np.float32)

    def best(function: Callable[[], object]) -> float:
        return min(timeit.repeat(function, number=1, repeat=30))

    @nativert.jit(threads=THREADS)
    def in_turn(a: np.ndarray, b: np.ndarray, count: np.int64) -> np.ndarray:
        return _chain(_chain(a, weights, count) + b, weights, count)

    @nativert.jit(threads=THREADS)
    def forked(a: np.ndarray, b: np.ndarray, count: np.int64) -> np.ndarray:
        left = nativert.fork(_chain, a, weights, count)
        return _chain(b, weights, count) + nativert.wait(left)

    count = np.int64(10_000)
    serial, parallel = (best(partial(model, a, b, count)) for model in (in_turn, forked))
    print(
        f"in turn {serial * 1e3:.2f} ms, forked {parallel * 1e3:.2f} ms: {serial / parallel:.2f}×"
    )

    @nativert.op(shape=(1, 96), dtype=np.float32)
    async def look_up(key: np.ndarray) -> np.ndarray:
        await anyio.sleep(0.02)
        return key

    @nativert.jit(threads=THREADS)
    def overlapped(a: np.ndarray, b: np.ndarray, count: np.int64) -> np.ndarray:
        found = nativert.fork(look_up, a)
        return _chain(b, weights, count) + nativert.wait(found)

    count = np.int64(count * 0.02 / (serial / 2))
    work = best(partial(in_turn, a, b, count)) / 2

    async def median() -> float:
        times = []
        for _ in range(31):
            start = time.perf_counter()
            await overlapped.call_async(a, b, count)
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    for loop in LOOPS:
        both = anyio.run(median, backend=loop)
        print(f"{loop:<8}a 20 ms look-up beside {work * 1e3:.1f} ms of work: {both * 1e3:.1f} ms")


@main.command()
@click.option("--requests", default=100_000)
def soak(requests: int) -> None:
    """Random sizes, cancellations, faults and weight swaps: no wrong answer, and flat memory."""
    for loop in LOOPS:
        report = anyio.run(soaking.soak, requests, backend=loop)
        figures = report.statistics
        print(f"{loop:<8}{dict(report.outcomes)}, {figures.merged_requests} merged")
        print(f"{'':<8}{figures.frames} frames, {figures.busy_frames} busy at the end")
        print(f"{'':<8}MiB by tenths: {' '.join(f'{n / 2**20:.0f}' for n in report.resident)}")
        if report.outcomes["wrong"] or figures.busy_frames:
            raise click.ClickException("there was a wrong answer or a lost frame")


@main.command()
@folder_argument
@seconds_option
def idle(folder: Path, seconds: float) -> None:
    """The share of a core that a process uses after serving. The goal is under 1%."""

    async def share() -> float:
        async with nativert.open_model(folder / "mlp.onnx", threads=THREADS) as model:
            await _rate(model.run_async, [inputs("mlp", "large")], 2)
            start = time.process_time()
            await anyio.sleep(seconds)
            return (time.process_time() - start) / seconds

    for loop in LOOPS:
        print(f"{loop:<8}{anyio.run(share, backend=loop):.3%} of a core")


if __name__ == "__main__":
    main()
