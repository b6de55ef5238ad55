"""Cancellation, the GIL, forks, the worker pool and closed loops, through `nativert.load`."""

import asyncio
import gc
import os
import subprocess
import sys
import threading
import time

import anyio
import numpy as np
import psutil
import pytest

import nativert
from nativert_executor.native.runtime import runtime
from tests.executor.programs import until
from tests.model.models import (
    LOOKUP,
    MLP,
    TABLE,
    Gate,
    assert_close,
    from_text,
    mlp,
    normal,
    settle,
)

X = normal(300, 64)
# It runs until `go` is cleared, which Python can do only if the run has let go of the GIL.
SPINNING = from_text(
    """spinning (int32[n] go, int64 most) => (int64 turns) {
        yes = Constant<value = bool {1}>()
        zero = Constant<value_int = 0>()
        turns = Loop(most, yes, zero) <body = step (int64 i, bool old, int64 count)
                                                 => (bool more, int64 next) {
            flag = Gather(go, zero)
            more = Cast<to = 9>(flag)
            one = Constant<value_int = 1>()
            next = Add(count, one)
        }>
    }"""
)


def test_cancelling_a_task_at_each_step_waits_for_it_and_writes_nothing_afterwards():
    async def cancel_at(step):
        arrived, resumed, passed = threading.Event(), threading.Event(), []

        def observer(event):
            if event.phase == "before":
                passed.append(event.index)
                if event.index == step:
                    arrived.set()
                    assert resumed.wait(20)

        async with nativert.open_model(MLP, observer=observer) as model:
            out = np.full_like(X, np.nan)
            task = asyncio.create_task(model.run_async({"x": X}, out={"y": out}))
            await asyncio.to_thread(arrived.wait, 20)
            for _ in range(3):
                task.cancel()
                await asyncio.sleep(0.002)
            assert not task.done() and model.statistics().busy_frames == 1
            resumed.set()
            await asyncio.wait([task])
            assert task.cancelled() and passed[-1] == step
            assert model.statistics().busy_frames == 0
            out[...] = 7
            assert_close(await model.call_async(X), mlp(X))
            assert (out == 7).all()

    events = []
    nativert.load(MLP, observer=events.append)(X)
    for step in {event.index for event in events}:
        asyncio.run(cancel_at(step))


ENTRY_POINTS = {
    "run": lambda model, feeds: model.run(feeds),
    "call": lambda model, feeds: model(*feeds.values()),
    "out": lambda model, feeds: model.run(feeds, out={"turns": np.array(0)}),
    "stream": lambda model, feeds: model.stream().run(feeds),
    "run_async": lambda model, feeds: anyio.run(model.run_async, feeds, backend="trio"),
    "call_async": lambda model, feeds: asyncio.run(model.call_async(*feeds.values())),
}


@pytest.mark.parametrize("is_settled", [False, True])
@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_python_keeps_running_beside_each_entry_point(name, is_settled):
    model, go, most = nativert.load(SPINNING), np.zeros(100, np.int32), np.array(10**9)
    feeds, results = {"go": go, "most": most}, []
    settle(model, feeds) if is_settled else model.reserve(feeds)
    go[0] = 1
    thread = threading.Thread(target=lambda: results.append(ENTRY_POINTS[name](model, feeds)))
    thread.start()
    until(lambda: runtime().pool.load or results)
    time.sleep(0.01)
    go[0] = 0
    thread.join()
    assert 1 < (results[0]["turns"] if isinstance(results[0], dict) else results[0]) < most


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_the_loop_ticks_during_a_run_and_a_deadline_stops_it(backend):
    async def main():
        async with nativert.open_model(SPINNING) as model:
            feeds = {"go": np.ones(100, np.int32), "most": np.array(10**12)}
            async with anyio.create_task_group() as group:
                group.start_soon(model.run_async, feeds)
                while not model.statistics().busy_frames:
                    await anyio.sleep(0.001)
                group.cancel_scope.cancel()
            assert model.statistics().busy_frames == 0
            assert await model.call_async(feeds["go"], 5) == 5

    anyio.run(main, backend=backend)


@pytest.mark.parametrize("bad", [0, 1])
def test_a_forked_models_error_is_raised_once_its_sibling_has_stopped(bad):
    lookup, x = nativert.load(LOOKUP), normal(20_000, 32)

    @nativert.jit
    def both(first, second, x):
        futures = [nativert.fork(lookup, ids, x) for ids in (first, second)]
        return [nativert.wait(future)[0] for future in futures]

    ids = [np.arange(len(x)) % 40, np.arange(len(x)) % 7]
    for _ in range(4):
        assert_close(both(*ids, x), [TABLE[i] + x for i in ids])
        ids[bad][-1] += 40
        with pytest.raises(nativert.ExecutionError, match="look"):
            both(*ids, x)
        assert both.statistics().busy_frames == runtime().pool.load == 0
        ids[bad][-1] -= 40


def test_every_model_gets_a_plan_and_they_share_one_pool_that_sleeps():
    def native_threads():
        return psutil.Process().num_threads() - threading.active_count()

    def runs_steadily(model):
        assert_close(model(X), expected)
        return model.statistics().state == "running"

    expected, models = mlp(X), [nativert.load(MLP) for _ in range(3)]
    models[0](X)
    before = native_threads()
    until(lambda: all([runs_steadily(model) for model in models]))  # noqa: C419
    assert native_threads() <= before
    workers = (1 << runtime().pool.cores - 1) - 1
    until(lambda: runtime().pool.asleep & workers == workers)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs an affinity mask")
def test_a_process_pinned_to_one_core_starts_no_worker(request):
    script = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import threading, psutil, nativert
from tests.model.models import MLP, normal
def native_threads():
    return psutil.Process().num_threads() - threading.active_count()
before = native_threads()
nativert.load(MLP, threads=8)(normal(3000, 64))
assert native_threads() == before
"""
    subprocess.run([sys.executable, "-c", script], cwd=request.config.rootpath, check=True)


@pytest.mark.filterwarnings("error")
def test_a_run_may_end_after_its_loop_has_closed():
    model, loop = nativert.load(MLP, observer=(gate := Gate())), asyncio.new_event_loop()
    model(X)
    gate.shut()
    loop.set_exception_handler(lambda *_: None)  # it would complain of the pending task
    task = loop.create_task(model.call_async(X))
    while not gate.arrivals:
        loop.run_until_complete(asyncio.sleep(0.001))
    loop.close()
    del task
    gc.collect()
    assert model.statistics().busy_frames == 1
    gate.opened.set()
    until(lambda: model.statistics().busy_frames == 0)
    assert_close(asyncio.run(model.call_async(X)), mlp(X))


def test_python_exits_quietly_with_runs_in_flight(request):
    script = """
import asyncio, threading, time, numpy as np, nativert
from tests.deployment.test_concurrency import MLP, SPINNING, X
endless, busy = nativert.load(SPINNING), nativert.load(MLP)
def traffic():
    while True:
        asyncio.run(busy.call_async(X))
threading.Thread(target=endless, args=[np.ones(100, np.int32), 10**15], daemon=True).start()
threading.Thread(target=traffic, daemon=True).start()
while not endless.statistics().busy_frames or busy.statistics().runs < 5:
    time.sleep(0.001)
"""
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, timeout=100)
    assert (result.returncode, result.stderr.decode()) == (0, "")


@pytest.mark.parametrize("module", ["nativert.frontends.onnx.reader", "nativert.passes.lowering"])
def test_a_child_forked_while_the_first_load_imports_its_parts_can_load_too(module, request):
    script = """
import os, signal, sys, threading, time, warnings
from tests.model.models import MLP, assert_close, mlp, nativert, normal
warnings.simplefilter("ignore")
load, x, importing = nativert.load, normal(3, 64), threading.Event()
def slowly(event, arguments):
    if event == "import" and arguments[0] == sys.argv[1] and not importing.is_set():
        importing.set()
        time.sleep(0.2)
sys.addaudithook(slowly)
threading.Thread(target=lambda: load(MLP, cache=False)(x)).start()
assert importing.wait(100)
if (child := os.fork()) == 0:
    signal.alarm(60)
    assert_close(load(MLP, cache=False)(x), mlp(x))
    raise SystemExit
assert os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-c", script, module], cwd=request.config.rootpath, check=True)
