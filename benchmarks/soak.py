"""Random sizes, cancellations, faults and weight swaps at once, with every answer checked."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio
import numpy as np
import onnx
import psutil

import nativert

WORDS, WIDTH, CLIENTS, VERSIONS = 50, 128, 16, 3

GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
soak (int64[batch, length] words) => (float[batch, 128] pooled) {
    embedded = Gather(table, words)
    product = MatMul(embedded, first)
    hidden = Tanh(product)
    mixed = MatMul(hidden, second)
    weights = Softmax<axis = 1>(mixed)
    weighted = Mul(weights, embedded)
    axis = Constant<value_ints = [1]>()
    pooled = ReduceSum<keepdims = 0>(weighted, axis)
}
"""


@dataclass(frozen=True)
class Report:
    """``resident`` has the process's memory after each tenth of the requests."""

    outcomes: Counter[str]
    statistics: nativert.Statistics
    resident: list[int]


def _weights(version: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(version)
    shapes = {"table": (WORDS, WIDTH), "first": (WIDTH, WIDTH), "second": (WIDTH, WIDTH)}
    return {name: rng.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}


def _reference(weights: dict[str, np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """The model in NumPy. It works on counts of words, so that checking takes less than running."""
    scores = np.exp(np.tanh(weights["table"] @ weights["first"]) @ weights["second"])
    weighted = scores * weights["table"]

    def expected(words: np.ndarray) -> np.ndarray:
        counts = np.array([np.bincount(row, minlength=WORDS) for row in words], np.float32)
        return (counts @ weighted) / (counts @ scores)

    return expected


async def soak(requests: int, seed: int = 0, **options: Any) -> Report:
    """An answer is right if it is that of one whole set of weights, in force during the request."""
    rng, versions = np.random.default_rng(seed), [_weights(n) for n in range(VERSIONS)]
    proto = onnx.parser.parse_model(GRAPH)
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(w, n) for n, w in versions[0].items()
    )
    references = list(map(_reference, versions))
    outcomes: Counter[str] = Counter()
    resident, tickets = [], iter(range(1, requests + 1))
    swaps = {"begun": 0, "ended": 0}

    async def request(model: nativert.Model) -> str:
        length = rng.choice([4, 40, 150]) if rng.random() < 0.9 else rng.integers(1, 200)
        words = rng.integers(0, WORDS, (rng.integers(1, 5), length))
        if is_bad := rng.random() < 0.05:
            words[-1, -1] = WORDS
        oldest = swaps["ended"]
        with anyio.move_on_after(rng.exponential(0.002) if rng.random() < 0.2 else None):
            try:
                actual = await model.call_async(words)
            except nativert.ExecutionError:
                return "faults" if is_bad else "wrong"
            allowed = (references[n % VERSIONS] for n in range(oldest, swaps["begun"] + 1))
            is_right = not is_bad and any(
                np.allclose(actual, expected(words), atol=1e-4) for expected in allowed
            )
            return "right" if is_right else "wrong"
        return "cancelled"

    async def client(model: nativert.Model) -> None:
        for ticket in tickets:
            outcomes[await request(model)] += 1
            if ticket % 100 == 0 and swaps["begun"] == swaps["ended"]:
                swaps["begun"] += 1
                weights = versions[swaps["begun"] % VERSIONS]
                await anyio.to_thread.run_sync(model.update_weights, weights)
                swaps["ended"] += 1
                outcomes["swaps"] += 1
            if ticket % (requests // 10) == 0:
                gc.collect(1)
                resident.append(psutil.Process().memory_info().rss)

    warmup = [{"words": [[0]]}]
    async with nativert.open_model(proto, max_batch=8, warmup=warmup, **options) as model:
        async with anyio.create_task_group() as group:
            for _ in range(CLIENTS):
                group.start_soon(client, model)
        return Report(outcomes, model.statistics(), resident)
