"""Serves a model to concurrent trio tasks while their batch sizes change: ``make demo``.

Each row is the first time that a phase sees a state of the layout manager with some plan.
"""

import time

import numpy as np
import ranker
import trio

import nativert

CLIENTS = 8
PHASES = [
    ("Small batches: the first runs use a provisional layout, until a plan is published", 1, 8),
    ("Larger batches outgrow the plan, are answered at once, and get a new one", 32, 128),
    ("Small batches again: the peak is forgotten, and the arena shrinks", 1, 8),
]


async def phase(model: nativert.Model, least: int, most: int, seconds: float) -> None:
    rng, start = np.random.default_rng(most), time.perf_counter()
    features = rng.standard_normal((most, ranker.FEATURES), dtype=np.float32)
    latencies: list[float] = []
    seen: set[tuple[str, int]] = set()

    async def request(rows: int) -> None:
        sent = time.perf_counter()
        await model.run_async({"features": features[:rows]})
        latencies.append(time.perf_counter() - sent)
        now = model.statistics()
        if (now.state, now.plan_version) not in seen:
            seen.add((now.state, now.plan_version))
            print(
                f"  {(time.perf_counter() - start) * 1e3:6.0f} ms   {now.state:<11}"
                f"plan {now.plan_version:<3} arena {now.arena_bytes / 1024:6.1f} KiB   "
                f"lower bound {now.live_bytes / 1024:6.1f} KiB"
            )

    async def client() -> None:
        while time.perf_counter() < start + seconds:
            await request(rng.integers(least, most + 1))

    # One task goes first, since the states of many frames at once are hard to follow.
    for _ in range(3):
        await request(most)
        await trio.sleep(0.01)
    async with trio.open_nursery() as nursery:
        for _ in range(CLIENTS):
            nursery.start_soon(client)
    median, p99 = np.percentile(latencies, [50, 99]) * 1e3
    print(f"  {len(latencies):,} requests, median {median:.2f} ms, p99 {p99:.2f} ms\n")


async def main(seconds: float = 1.5) -> None:
    # By default a peak is remembered for 1,000 runs or a minute.
    layout = nativert.LayoutSettings(window=nativert.Window(runs=None, seconds=seconds / 2))
    async with nativert.open_model(ranker.build(), layout=layout) as model:
        start = time.perf_counter()
        await model.run_async({"features": np.zeros((1, ranker.FEATURES), np.float32)})
        print(
            f"The first answer, with its machine code, took {time.perf_counter() - start:.2f} s.\n"
        )
        for title, least, most in PHASES:
            print(f"{title} ({CLIENTS} tasks, {least} to {most} rows)")
            await phase(model, least, most, seconds)
        total = model.statistics()
        print(
            f"{total.runs:,} runs of {total.programs} compiled program. "
            f"{total.overflow_runs} outgrew their plan, and {total.allocations} took a new buffer."
        )


if __name__ == "__main__":
    trio.run(main)
