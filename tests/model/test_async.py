"""Awaiting, cancelling, queueing and merging, under trio and asyncio."""

import functools
import threading

import anyio
import numpy as np
import pytest
import trio

import nativert
from benchmarks.soak import soak
from nativert import ops
from nativert.ir import tracing
from tests.model import models
from tests.model.models import LOOKUP, MLP, TABLE, Gate, assert_close, normal, settle, source

X = normal(2, 64)


def on_both_loops(test):
    @pytest.mark.parametrize("backend", ["trio", "asyncio"])
    def run(backend):
        anyio.run(test, backend=backend)

    run.__name__ = test.__name__
    return run


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.001)


async def behind_a_held_run(model, gate, calls, meanwhile=lambda scopes: None):
    """The results or errors of calls that all wait in the queue together."""
    results, scopes = {}, [anyio.CancelScope() for _ in calls]

    async def call(index):
        with scopes[index]:
            try:
                results[index] = await model.call_async(*calls[index])
            except nativert.Error as error:
                results[index] = error

    for arguments in calls:
        model.reserve(model.convention.feeds(arguments, {}))
    gate.shut()
    async with anyio.create_task_group() as group:
        group.start_soon(model.call_async, *calls[0])
        await until(lambda: gate.arrivals)
        for index in range(len(calls)):
            group.start_soon(call, index)
            await until(lambda: model.statistics().queued + len(results) > index)  # noqa: B023
        meanwhile(scopes)
        await anyio.sleep(0.01)
        gate.opened.set()
    return [results.get(index) for index in range(len(calls))]


@on_both_loops
async def test_short_and_long_runs_are_awaited_and_compile_once():
    async def client(rows):
        x = normal(rows, 64)
        for _ in range(5):
            assert_close(await model.call_async(x), models.mlp(x))
            assert_close((await model.run_async({"x": x.tolist()}))["y"], models.mlp(x))

    async with nativert.open_model(MLP) as model, anyio.create_task_group() as group:
        for rows in 1, 2, 3, 200, 300:
            group.start_soon(client, rows)
    assert model.is_closed
    assert (model.statistics().compiles, model.statistics().runs) == (1, 50)


@on_both_loops
async def test_a_brief_run_is_native_and_still_a_checkpoint():
    model = nativert.load(MLP, debug=False)
    settle(model, {"x": X})
    await model.run_async({"x": X}, ["hidden"])
    assert list(await model.run_async({"x": X})) == ["y"]
    before = model.statistics()
    await model.run_async({"x": X}), await model.call_async(X)
    for call in model.run_async({"x": X}), model.call_async(X):
        with anyio.CancelScope() as scope:
            scope.cancel()
            await call
        assert scope.cancelled_caught
    after = model.statistics()
    assert after.runs - before.runs == after.native_runs - before.native_runs == 2


@on_both_loops
async def test_compiling_is_off_the_loop_and_can_be_left():
    threads, release = [], threading.Event()

    def slow(x):
        threads.append(threading.get_ident())
        assert release.wait(20)
        return x + x

    async with nativert.open_model(source(slow, x=("n",)), threads=1, max_queue=0) as model:
        async with anyio.create_task_group() as group:
            group.start_soon(model.call_async, [1.0])
            await until(lambda: threads)
            with pytest.raises(nativert.OverloadedError, match="to compile"):
                await model.call_async([1.0])
            group.cancel_scope.cancel()
        release.set()
        assert await model.call_async([2.0]) == [4]
    assert len(threads) == 1 and threads[0] != threading.get_ident()


@on_both_loops
async def test_a_full_queue_refuses_and_a_cancelled_request_never_starts():
    model = nativert.load(MLP, threads=1, max_queue=2, observer=(gate := Gate()))
    kept, cancelled, refused = await behind_a_held_run(
        model, gate, [(X,)] * 3, lambda scopes: scopes[1].cancel()
    )
    assert_close(kept, models.mlp(X))
    assert cancelled is None and isinstance(refused, nativert.OverloadedError)
    assert model.statistics().runs == 2


@on_both_loops
async def test_merged_requests_get_their_own_rows():
    model = nativert.load(MLP, threads=1, max_batch=4, observer=(gate := Gate()))
    calls = [(normal(rows, 64, seed=seed),) for seed, rows in enumerate([1, 3, 2, 1, 1, 2])]
    for (x,), result in zip(calls, await behind_a_held_run(model, gate, calls), strict=True):
        assert_close(result, models.mlp(x))
        assert result.flags.owndata
    assert [shapes["x"][0] for shapes in gate.arrivals] == [1, 7, 3]
    assert model.statistics().merged_requests == 6


@on_both_loops
async def test_a_bad_or_cancelled_request_leaves_its_batch_alone():
    model = nativert.load(LOOKUP, threads=1, max_batch=8, observer=(gate := Gate()))
    calls = [([index], normal(1, 32)) for index in (1, 99, 2, 3)]
    first, bad, cancelled, last = await behind_a_held_run(
        model, gate, calls, lambda scopes: scopes[2].cancel()
    )
    assert_close((first[1], last[1]), TABLE[[[1], [3]]])
    assert isinstance(bad, nativert.ExecutionError) and cancelled is None


@on_both_loops
async def test_a_broadcast_mask_and_unequal_settings_are_not_merged():
    masked = source(lambda x, mask, gain: x * mask * gain, x=("a", 4), mask=("b", 4), gain=())
    model = nativert.load(masked, threads=1, max_batch=8, observer=(gate := Gate()))
    shapes = [(2, 2, 1.0), (2, 1, 1.0), (1, 2, 1.0), (2, 2, 3.0), (1, 1, 1.0)]
    calls = [
        (normal(rows, 4, seed=seed), normal(masks, 4, seed=seed + 9), gain)
        for seed, (rows, masks, gain) in enumerate(shapes)
    ]
    results = await behind_a_held_run(model, gate, calls)
    for (x, mask, gain), result in zip(calls, results, strict=True):
        assert_close(result, x * mask * gain)
    assert model.statistics().merged_requests == 2


def test_a_merged_batch_keeps_to_the_models_greatest_size():
    def bounded(x):
        tracing.guard(x.shape[0] <= 2)
        return ops.exp(x)

    model = nativert.load(source(bounded, x=("n",)), threads=1, max_batch=8, observer=(g := Gate()))
    calls = [([float(n)],) for n in range(4)]
    assert_close(trio.run(behind_a_held_run, model, g, calls), np.exp(calls)[:, 0])
    assert [shapes["x"] for shapes in g.arrivals] == [(1,), (2,), (2,)]


@on_both_loops
async def test_leaving_the_block_stops_its_requests():
    gate, errors = Gate(), []

    async def client():
        with pytest.raises(nativert.ExecutionError) as caught:
            await model.call_async(X)
        errors.append(caught.value)

    async with anyio.create_task_group() as group:
        async with nativert.open_model(MLP, threads=1, observer=gate, warmup=[{"x": X}]) as model:
            gate.shut()
            group.start_soon(client), group.start_soon(client)
            await until(lambda: gate.arrivals and model.statistics().queued)
            threading.Timer(0.05, gate.opened.set).start()
        assert gate.opened.is_set() and model._programs.queue.running == 0
    assert len(errors) == 2


@on_both_loops
async def test_an_error_in_the_block_is_not_wrapped_in_a_group():
    with pytest.raises(nativert.InputError):
        async with nativert.open_model(MLP) as model:
            await model.run_async({})
    with pytest.raises(nativert.ModelError):
        async with nativert.open_model(b""):
            pass
    with anyio.move_on_after(0.2) as scope:
        async with nativert.open_model(MLP) as model:
            await anyio.sleep_forever()
    assert scope.cancelled_caught and model.is_closed


async def test_under_trio_the_planner_is_a_task_of_the_block():
    task = trio.lowlevel.current_task()
    outside = task.child_nurseries
    async with nativert.open_model(MLP, fuse=False) as model:
        (planner,) = task.child_nurseries[-1].child_tasks
        assert planner.name.endswith("Planner.run")
        await model.call_async(X)
        await until(lambda: model.statistics().plan_version)
    assert task.child_nurseries == outside


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_a_soak_in_debug_mode_gives_no_wrong_answer_and_loses_no_frame(backend):
    report = anyio.run(functools.partial(soak, 600, debug=True), backend=backend)
    assert set(report.outcomes) == {"right", "faults", "cancelled", "swaps"}
    figures = report.statistics
    assert (figures.busy_frames, figures.queued, figures.compiles) == (0, 0, 1)
    assert figures.merged_requests > 0


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_cancelling_open_model_leaves_no_warm_up_running(backend):
    gate, phases = Gate(), []

    def observer(event):
        gate(event)
        phases.append(event.phase)

    async def enter():
        warmup = [{"x": normal(2, 64)}] * 3
        async with nativert.open_model(MLP, warmup=warmup, observer=observer, fuse=False):
            raise AssertionError("the block began")

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(enter)
            await until(lambda: gate.arrivals)
            group.cancel_scope.cancel()
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.01)
            gate.opened.set()

    gate.shut()
    anyio.run(main, backend=backend)
    assert phases in (["before"], ["before", "after"])
