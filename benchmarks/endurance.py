"""A long run of mixed models, sizes, cancellations, loads and closes, with every answer checked.

``python -m benchmarks.endurance --minutes 30 [ZOO_FOLDER]`` prints the memory trend. It exits with
1 after a wrong answer, or if anything that the process holds keeps growing.
"""

from __future__ import annotations

import gc
import itertools
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import click
import numpy as np
import onnx
import psutil

import nativert
from benchmarks.zoo import ZOO, Feeds, Rng, normal

CLIENTS, REQUESTS = 6, 40  # in each round, and by each client
ZOO_MODELS = ("mlp", "dlrm", "silero_vad", "magika", "xenova_minilm")
# How far each figure may rise from the middle third of a run to the last third.
ALLOWED_GROWTH = {
    "resident MB": 8,
    "anonymous MB": 8,  # the system may evict the pages of files, which would hide a rise
    "arenas MB": 50,  # they follow the last minute's traffic, and two frames of MiniLM take 46
    "heap MB": 4,
    "Python blocks": 2000,
    "mappings": 40,
    "files": 2,
    "threads": 4,
}

Weights = dict[str, tuple[int, ...]]
BUILT_IN: dict[str, tuple[str, Weights, Callable[[Rng, int], Feeds]]] = {
    "attention": (
        """(int64[b, n] words) => (float[b, n, 64] y) {
            x = Gather(table, words)
            q = MatMul(x, query)
            k = Transpose<perm = [0, 2, 1]>(x)
            scores = MatMul(q, k)
            shares = Softmax(scores)
            mixed = MatMul(shares, x)
            y = LayerNormalization(mixed, scale)
        }""",
        {"table": (4000, 64), "query": (64, 64), "scale": (64,)},
        lambda rng, n: {"words": rng.integers(0, 4000, (rng.integers(1, 4), n))},
    ),
    "convolution": (
        """(float[1, 3, h, w] x) => (float[1, 16, 1, 1] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, first)
            b = Relu(a)
            c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
            d = Conv<pads = [1, 1, 1, 1]>(c, second)
            y = GlobalAveragePool(d)
        }""",
        {"first": (16, 3, 3, 3), "second": (16, 16, 3, 3)},
        lambda rng, n: {"x": normal(rng, 1, 3, 4 + n // 2, int(rng.integers(4, 64)))},
    ),
    "selection": (  # its sizes depend on the data
        """(float[n, 32] x, bool[n] keep) => (float[m, 32] y) {
            kept = Compress<axis = 0>(x, keep)
            product = MatMul(kept, first)
            hidden = Tanh(product)
            y = MatMul(hidden, second)
        }""",
        {"first": (32, 256), "second": (256, 32)},
        lambda rng, n: {"x": normal(rng, n, 32), "keep": rng.random(n) < rng.random()},
    ),
    "loop": (
        """(int64 count, float[n, 64] x) => (float[n, 64] y) {
            y = Loop(count, , x) <body = step (int64 i, bool go, float[n, 64] old)
                                            => (bool more, float[n, 64] new) {
                more = Identity(go)
                product = MatMul(old, turn)
                new = Tanh(product)
            }>
        }""",
        {"turn": (64, 64)},
        lambda rng, n: {"count": np.array(rng.integers(20)), "x": normal(rng, n, 64)},
    ),
}


@dataclass(frozen=True)
class Subject:
    """A model's file, and some requests with onnxruntime's answers."""

    path: Path
    cases: Sequence[tuple[Feeds, list[np.ndarray]]]
    tolerance: float = 1e-4


def answered(path: Path, requests: Sequence[Feeds]) -> list[tuple[Feeds, list[np.ndarray]]]:
    """Worked out beforehand, so that onnxruntime's memory is no part of the trend."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return [(feeds, [y.copy() for y in session.run(None, feeds)]) for feeds in requests]


def built_in(folder: Path, rng: Rng) -> list[Subject]:
    """Writes the small models into a folder."""
    subjects = []
    for name, (graph, weights, make_feeds) in BUILT_IN.items():
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {name} {graph}')
        for weight, shape in weights.items():
            array = normal(rng, *shape) / 8
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, weight))
        onnx.save(model, path := folder / f"{name}.onnx")
        requests = [make_feeds(rng, int(n)) for n in np.geomspace(1, 400, 60)]
        subjects.append(Subject(path, answered(path, requests)))
    return subjects


def from_zoo(folder: Path, rng: Rng) -> list[Subject]:
    """The lighter zoo models that the folder has, in each of their formats."""
    subjects = []
    for name in ZOO_MODELS:
        entry, path = ZOO[name], folder / f"{name}.onnx"
        if path.exists():
            small, large = np.array(entry.small), np.array(entry.large)
            sizes = [small + (large - small) * rng.random(small.size) ** 3 for _ in range(20)]
            cases = answered(path, [entry.make_feeds(rng, *map(int, size)) for size in sizes])
            paths = (path.with_suffix(suffix) for suffix in entry.suffixes)
            subjects += [Subject(p, cases, entry.tolerance) for p in paths if p.exists()]
    return subjects


class Service:
    """Has each model twice: one copy stays open, and the other is replaced under its traffic."""

    def __init__(self, subjects: Sequence[Subject], seed: int) -> None:
        self.outcomes: Counter[str] = Counter()
        self._random, self._workspace = random.Random(seed), nativert.Workspace()
        self._subjects = [*subjects, *subjects]
        self.models = [nativert.load(subject.path) for subject in self._subjects]

    async def round(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._replace)
            for _ in range(CLIENTS):
                group.start_soon(self._client)

    def rest(self) -> None:
        """Closes the copies that come and go, whose options would add noise to a sample."""
        for index in range(len(self.models) // 2, len(self.models)):
            self.models[index].close()
            self.models[index] = nativert.load(self._subjects[index].path)

    def trim(self) -> float:
        """Gives back what the recent traffic has called for, and tells how many MB that was."""
        before = psutil.Process().memory_info().rss
        for model in self.models:
            model.trim()
        return (before - psutil.Process().memory_info().rss) / 1e6

    async def _replace(self) -> None:
        choose, count = self._random.choice, len(self.models)
        index = choose(range(count // 2, count))
        subject = self._subjects[index]
        options: dict[str, Any] = {
            "threads": choose([1, None]),
            "workspace": choose([None, self._workspace]),
            "debug": self._random.random() < 0.1,
            "cache": self._random.random() < 0.8,
            "warmup": choose([[], [subject.cases[0][0]]]),
        }
        new = await anyio.to_thread.run_sync(lambda: nativert.load(subject.path, **options))
        old, self.models[index] = self.models[index], new
        await old.aclose()
        self.outcomes["loads"] += 1

    async def _client(self) -> None:
        for _ in range(REQUESTS):
            index = self._random.randrange(len(self.models))
            is_hasty = self._random.random() < 0.2
            with anyio.move_on_after(self._random.expovariate(1000) if is_hasty else None) as scope:
                outcome = await self._request(self.models[index], self._subjects[index])
            self.outcomes["cancelled" if scope.cancelled_caught else outcome] += 1

    async def _request(self, model: nativert.Model, subject: Subject) -> str:
        feeds, expected = self._random.choice(subject.cases)
        feeds = dict(zip([info.name for info in model.inputs], feeds.values(), strict=True))
        if is_bad := "words" in feeds and self._random.random() < 0.1:
            feeds["words"] = feeds["words"] + 4000
        try:
            if self._random.random() < 0.2:
                outputs = await anyio.to_thread.run_sync(model.run, feeds)
            else:
                outputs = await model.run_async(feeds)
        except nativert.ExecutionError:
            if not (is_bad or model.is_closed):
                raise
            return "closed" if model.is_closed else "refused"
        is_right = not is_bad and all(
            a.shape == b.shape and np.linalg.norm(a - b) <= subject.tolerance * _scale(b)
            for a, b in zip(outputs.values(), expected, strict=True)
        )
        return "right" if is_right else f"wrong from {subject.path.name}"


def _scale(expected: np.ndarray) -> float:
    """Its norm, but not so small that rounding in a result near zero would count as an error."""
    return max(float(np.linalg.norm(expected)), 0.1)


def python_blocks() -> int:
    """How many live objects, and parts of them, Python has allocated."""
    gc.collect()
    sys._clear_type_cache()  # it keeps up to 4,096 dead names of attributes, and fills slowly
    return sys.getallocatedblocks()


def heap_bytes() -> int:
    """What ``malloc`` has handed out, without its free lists."""
    heap = psutil.heap_info()
    return int(heap.heap_used + heap.mmap_used)


def held() -> dict[str, float]:
    """What the process holds now."""
    blocks, process = python_blocks(), psutil.Process()
    figures = {
        "resident MB": process.memory_info().rss / 1e6,
        "Python blocks": blocks,
        "files": process.num_fds(),
        "threads": process.num_threads(),
    }
    if hasattr(memory := process.memory_info(), "shared"):  # on Linux
        figures["anonymous MB"] = (memory.rss - memory.shared) / 1e6
    if hasattr(psutil, "heap_info"):
        figures["heap MB"] = heap_bytes() / 1e6
    if hasattr(process, "memory_maps"):  # not on macOS
        figures["mappings"] = len(process.memory_maps(grouped=False))
    return figures


def growth(samples: Sequence[dict[str, float]]) -> dict[str, float]:
    """The last third's median less the middle third's. The first third fills caches and pools."""
    third = len(samples) // 3
    parts = samples[-2 * third : -third], samples[-third:]
    medians = [{name: statistics.median(s[name] for s in p) for name in p[0]} for p in parts]
    return {name: medians[1][name] - before for name, before in medians[0].items()}


def endure(service: Service, seconds: float, cores: float) -> list[dict[str, float]]:
    """Takes 30 samples, between rounds that alternate trio and asyncio."""
    samples: list[dict[str, float]] = []
    start, used = time.monotonic(), time.process_time()
    backends = itertools.cycle(["trio", "asyncio"])
    for part in range(1, 31):
        while time.monotonic() - start < seconds * part / 30:
            anyio.run(service.round, backend=next(backends))
            time.sleep(max(0, start + (time.process_time() - used) / cores - time.monotonic()))
        service.rest()
        samples.append({"arenas MB": service.trim(), **held()})
        figures = {"seconds": time.monotonic() - start, **samples[-1], **service.outcomes}
        print(", ".join(f"{value:.0f} {name}" for name, value in figures.items()), flush=True)
    return samples


@click.command()
@click.argument("zoo", required=False, type=click.Path(True, file_okay=False, path_type=Path))
@click.option("--minutes", default=30.0, show_default=True)
@click.option("--cores", default=1.0, show_default=True, help="Pause so as to use this many.")
@click.option("--seed", default=0, show_default=True)
def main(zoo: Path | None, minutes: float, cores: float, seed: int) -> None:
    """Run small built-in models, and the lighter ones in the folder ZOO, and print the trend."""
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NATIVERT_CACHE_DIR"] = str(Path(folder, "cache"))
        service = Service(built_in(Path(folder), rng) + (from_zoo(zoo, rng) if zoo else []), seed)
        risen = growth(endure(service, 60 * minutes, cores))
    print("growth:", ", ".join(f"{value:+.1f} {name}" for name, value in risen.items()))
    problems = [f"{n} {name}" for name, n in service.outcomes.items() if name.startswith("wrong")]
    problems += [f"{name} grew" for name, value in risen.items() if value > ALLOWED_GROWTH[name]]
    if problems:
        raise click.ClickException("; ".join(problems))


if __name__ == "__main__":
    main()
