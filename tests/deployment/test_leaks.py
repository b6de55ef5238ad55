"""Each kind of activity, repeated on its own, leaves nothing behind."""

import gc
import platform
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anyio
import numpy as np
import psutil
import pytest

import nativert
from benchmarks import endurance
from nativert_executor.native.builder import Function
from nativert_executor.native.linker import Library, assemble
from nativert_executor.native.target import current_target
from nativert_executor.native.values import I64
from tests.model.models import FIRST, LOOKUP, MLP, normal

needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about its malloc")

X, LONG = normal(3, 64), normal(400, 64)


def run(model):
    model(X), model(X.astype(float)), model.run({"x": X}, out={"y": np.empty_like(X)})


def replan(model):
    model.reserve({"x": LONG}), model(LONG), model.trim(), model(X)


def stream(model):
    model.stream({"y": "x"}, {"x": X}).run({})


def update_weights(model):
    model.update_weights({"first": FIRST}), model(X)


def load_and_close(_):
    with nativert.load(LOOKUP) as model, suppress(nativert.ExecutionError):
        model([99], normal(1, 32))


async def requests(model):
    await model.call_async(X), await model.call_async(LONG)
    async with anyio.create_task_group() as group:
        for _ in range(4):
            group.start_soon(model.call_async, LONG)
        for _ in range(3):
            await anyio.lowlevel.checkpoint()
        group.cancel_scope.cancel()


def under_trio(model):
    anyio.run(requests, model, backend="trio")


def under_asyncio(model):
    anyio.run(requests, model, backend="asyncio")


def least_growth(activity, times, measure=endurance.python_blocks):
    """A leak shows in every stretch. A cache that fills, or a thread that starts, does not."""
    marks = []
    gc.freeze()  # or each collection would go through all that other tests have imported
    try:
        for _ in range(5):
            for _ in range(times):
                activity()
            gc.collect()  # when it would run unasked depends on the version of Python
            marks.append(measure())
    finally:
        gc.unfreeze()
    return np.diff(marks).min() / times


@pytest.mark.parametrize(
    "activity", [run, replan, stream, update_weights, load_and_close, under_trio, under_asyncio]
)
def test_no_python_object_is_left_behind(activity):
    with nativert.load(MLP) as model:
        assert least_growth(lambda: activity(model), times=20) < 0.9


def test_compiling_beside_a_model_with_the_same_weights_leaves_nothing_behind():
    def cycle():
        nativert.load(MLP, cache=False, warmup={"x": X}).close()

    with nativert.load(MLP, cache=False, warmup={"x": X}):
        assert least_growth(cycle, times=5) < 2


@needs_glibc
def test_generating_code_leaves_only_what_llvmlite_cannot_free():
    function = Function(I64, I64)
    function.give(function.variable(function.parameters[0]).value)
    definitions = [function.finish("same")]

    def cycle():
        Library([assemble(definitions, current_target())])

    assert least_growth(cycle, times=20, measure=endurance.heap_bytes) < 2000


@needs_glibc
@pytest.mark.parametrize("act", [lambda m: m(X), lambda m: m.close()], ids=["compile", "close"])
@pytest.mark.parametrize("is_scattered", [True, False], ids=["between blocks", "at the top"])
def test_the_free_pages_of_a_threads_heap_go_back(act, is_scattered):
    model = nativert.load(MLP, cache=False)
    model.run({"x": X}, ["hidden"])
    np.empty(30_000_000, np.uint8)  # having freed this, glibc keeps twice as much for reuse

    def released():
        sizes = [2000, 56_000] * 500 if is_scattered else [2000, 28_000_000]
        blocks = [np.ones(size, np.uint8) for size in sizes]
        del blocks[1::2]
        before = psutil.Process().memory_info().rss
        act(model)
        return before - psutil.Process().memory_info().rss

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(released).result() > 15e6
