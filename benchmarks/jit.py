"""Ordinary NumPy functions, plain and under `nativert.jit` and `jax.jit`, small and large.

    python -m benchmarks.jit [NAME ...] [--seconds 0.2] [--rounds 5]

Every runtime takes NumPy arrays and gives NumPy arrays, and its results are checked against the
plain function's. JAX runs the same source, with ``np`` bound to ``jax.numpy``.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean, median
from time import perf_counter, sleep
from timeit import Timer
from types import FunctionType
from typing import Any

import jax
import numpy as np
from rich.console import Console
from rich.table import Table

import nativert

rng = np.random.default_rng(0)


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def layer_norm(x, gain, bias):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * gain + bias


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def black_scholes(spot, strike, years):
    def normal_cdf(d):  # Abramowitz and Stegun, 26.2.17
        k = 1 / (1 + 0.2316419 * np.abs(d))
        series = 1.781477937 + k * (-1.821255978 + k * 1.330274429)
        tail = (
            0.39894228 * np.exp(-0.5 * d * d) * k * (0.31938153 + k * (-0.356563782 + k * series))
        )
        return np.where(d > 0, 1 - tail, tail)

    rate, volatility = 0.02, 0.3
    spread = volatility * np.sqrt(years)
    d = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    return spot * normal_cdf(d) - strike * np.exp(-rate * years) * normal_cdf(d - spread)


def heat(u):
    u = u.copy()
    for _ in range(10):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def heat_in_jax(u):
    for _ in range(10):
        u = u.at[1:-1, 1:-1].set(0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]))
    return u


def distances(a, b):
    return np.sqrt(((a[:, None] - b[None]) ** 2).sum(axis=-1))


def preprocess(images, mean, deviation):
    cropped = images[:, 4:-4, 4:-4, ::-1].astype(np.float32) / 255
    return ((cropped - mean) / deviation).transpose(0, 3, 1, 2).copy()


def k_means_step(points, centres):
    nearest = ((points[:, None] - centres) ** 2).sum(axis=-1).argmin(axis=1)
    members = (nearest[:, None] == np.arange(len(centres))).astype(points.dtype)
    return members.T @ points / np.maximum(members.sum(axis=0), 1)[:, None]


def mean_pool(hidden, mask):
    pooled = (hidden * mask[..., None]).sum(axis=1) / np.maximum(mask.sum(axis=1), 1)[:, None]
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def box_overlap(a, b):
    corner = np.maximum(a[:, None, :2], b[:, :2])
    sides = np.clip(np.minimum(a[:, None, 2:], b[:, 2:]) - corner, 0, None)
    shared = sides[..., 0] * sides[..., 1]
    first, second = ((box[:, 2] - box[:, 0]) * (box[:, 3] - box[:, 1]) for box in (a, b))
    return shared / (first[:, None] + second - shared)


def cross_entropy(logits, labels):
    shifted = logits - logits.max(axis=1, keepdims=True)
    return (np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels]).mean()


def perceptron(x, first, second):
    return 1 / (1 + np.exp(-(np.maximum(x @ first, 0) @ second)))


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def uniform(*shape: int) -> np.ndarray:
    return rng.random(shape, np.float32) + 0.5


def boxes(count: int) -> np.ndarray:
    corner = normal(count, 2)
    return np.hstack([corner, corner + uniform(count, 2)])


def whole(limit: int, *shape: int, dtype: Any = np.float32) -> np.ndarray:
    return rng.integers(0, limit, shape).astype(dtype)


# By function: its arguments for given sizes, then the small sizes and the large.
CASES: dict[Callable[..., Any], tuple[Callable[..., Any], tuple[int, ...], tuple[int, ...]]] = {
    softmax: (lambda n, d: [normal(n, d)], (8, 64), (2048, 1000)),
    layer_norm: (lambda n, d: [normal(n, d), normal(d), normal(d)], (8, 64), (2048, 768)),
    gelu: (lambda n: [normal(n)], (512,), (2_000_000,)),
    black_scholes: (lambda n: [uniform(n) for _ in range(3)], (256,), (1_000_000,)),
    heat: (lambda n: [normal(n, n)], (16,), (512,)),
    distances: (lambda n, d: [normal(n, d), normal(n, d)], (16, 3), (512, 32)),
    preprocess: (
        lambda n, side: [whole(256, n, side, side, 3, dtype=np.uint8), uniform(3), uniform(3)],
        (1, 32),
        (8, 232),
    ),
    # Whole coordinates make the distances exact, so rounding cannot move a point to another centre.
    k_means_step: (lambda n, k, d: [whole(9, n, d), whole(9, k, d)], (64, 4, 2), (20_000, 16, 16)),
    mean_pool: (lambda n, t, d: [normal(n, t, d), whole(2, n, t)], (1, 16, 64), (32, 128, 384)),
    box_overlap: (lambda n: [boxes(n), boxes(n)], (16,), (1000,)),
    cross_entropy: (
        lambda n, d: [normal(n, d), whole(d, n, dtype=np.int32)],
        (8, 10),
        (2048, 1000),
    ),
    perceptron: (lambda n, d: [normal(n, d), normal(d, d) / d, normal(d, 1)], (4, 32), (1024, 512)),
}


def in_jax(function: Callable[..., Any]) -> Callable[..., Any]:
    source = heat_in_jax if function is heat else function
    compiled = jax.jit(FunctionType(source.__code__, {"np": jax.numpy}))
    return lambda *args: np.asarray(compiled(*args))


def measure(calls: dict[str, Callable[[], Any]], seconds: float, rounds: int) -> dict[str, float]:
    """The median seconds of each call, over rounds in which they take turns."""
    found: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            sleep(seconds / 2)  # lets the last runtime's threads stop spinning
            timer, count, end = Timer(call), 0, perf_counter() + seconds / 4
            while perf_counter() < end:
                call()
                count += 1
            found[name].append(timer.timeit(count * 4) / (count * 4))
    return {name: median(times) for name, times in found.items()}


def main(names: list[str], seconds: float, rounds: int) -> int:
    table = Table("function", "size", "NumPy µs", "jax.jit µs", "nativert µs", "× NumPy", "× JAX")
    gains: list[tuple[float, float]] = []
    for function, (make, *sizes) in CASES.items():
        for label, size in zip(("small", "large"), sizes, strict=True):
            if names and function.__name__ not in names:
                continue
            args = make(*size)
            runtimes = {
                "numpy": function,
                "jax": in_jax(function),
                "nativert": nativert.jit(function),
            }
            calls = {name: partial(runtime, *args) for name, runtime in runtimes.items()}
            for name, call in calls.items():
                np.testing.assert_allclose(
                    call(), function(*args), 1e-3, 1e-4, err_msg=name, strict=True
                )
            times = measure(calls, seconds, rounds)
            gains.append((times["numpy"] / times["nativert"], times["jax"] / times["nativert"]))
            figures = [*(time * 1e6 for time in times.values()), *gains[-1]]
            table.add_row(function.__name__, label, *(f"{figure:.2f}" for figure in figures))
    over_numpy, over_jax = (geometric_mean(column) for column in zip(*gains, strict=True))
    tiny = partial(nativert.jit(lambda a, b: a * b + 1), normal(4), normal(4))
    tiny()
    overhead = measure({"tiny": tiny}, seconds, rounds)["tiny"] * 1e6
    least = min(gain for gain, _ in gains)
    console = Console(width=100)
    console.print(table)
    console.print(f"geometric mean: {over_numpy:.2f}× NumPy, {over_jax:.2f}× jax.jit")
    console.print(f"least gain over NumPy: {least:.2f}×; a call on tiny arrays: {overhead:.2f} µs")
    return 0 if over_numpy >= 4 and over_jax >= 1.5 and least >= 1 and overhead <= 4 else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Times NumPy functions, plain and jitted.")
    parser.add_argument("names", nargs="*", help="the functions to time; by default, all")
    parser.add_argument("--seconds", type=float, default=0.2, help="of each runtime in each round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.names) - {function.__name__ for function in CASES}:
        parser.error(f"there is no function {unknown.pop()!r}")
    sys.exit(main(options.names, options.seconds, options.rounds))
