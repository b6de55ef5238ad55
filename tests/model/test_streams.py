"""State that is carried from run to run."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pytest

import nativert
from nativert import InputError, TensorInfo
from nativert.ir.graph import Weight
from tests.model.models import FLOAT, TABLE, Gate, assert_close, from_text, source

DECODER = from_text(
    """g (int64[batch, new] ids, float[batch, past, 32] cache)
        => (float[batch, 32] total, float[batch, all, 32] present) {
        rows = Gather(table, ids)
        present = Concat<axis = 1>(cache, rows)
        axis = Constant<value_ints = [1]>()
        total = ReduceSum<keepdims = 0>(present, axis)
    }""",
    table=TABLE,
)


@pytest.fixture(scope="module")
def decoder():
    return nativert.load(DECODER)


def test_a_cache_grows_across_plans_and_survives_a_failed_run(decoder):
    stream, other = (decoder.stream(state={"present": "cache"}) for _ in range(2))
    for token in range(40):
        outputs = stream.run({"ids": [[token]]})
        assert_close(outputs["total"][0], TABLE[: token + 1].sum(0))
        if token % 13 == 0:
            with pytest.raises(nativert.ExecutionError):
                stream.run({"ids": [[99]]})
            decoder.trim()
            other.run({"ids": [[5], [6]]}, ["total"])
    assert_close(stream.state["cache"][0], TABLE)
    assert other.state["cache"].shape == (2, 4, 32)
    assert decoder.statistics().compiles == 2  # an empty cache has a Program of its own


def test_the_caller_cannot_change_the_state_by_accident(decoder):
    start, buffer = TABLE[None, :2].copy(), np.empty((1, 4, 32), np.float32)
    stream = decoder.stream({"present": "cache"}, {"cache": start})
    start[:] = 0
    with pytest.raises(ValueError, match="read-only"):
        stream.run({"ids": [[2]]})["present"][:] = 0
    stream.run({"ids": [[3]]}, out={"present": buffer})
    buffer[:] = 0
    assert list(stream.run({"ids": [[4]]}, ["total"])) == ["total"]
    assert_close(stream.state["cache"][0], TABLE[:5])
    stream.reset()
    assert_close(stream.state["cache"][0], TABLE[:2])


def test_wrong_ties_are_explained(decoder):
    with pytest.raises(InputError, match="no input 'present'"):
        decoder.stream({"cache": "present"})
    with pytest.raises(InputError, match="no tensor named 'presents'"):
        decoder.stream({"presents": "cache"}).run({"ids": [[1]]})
    free = nativert.load(source(lambda x: x, x=(None,)))
    with pytest.raises(InputError, match="needs its first value"):
        free.stream({"y": "x"}).run({})


@pytest.mark.parametrize("has_run", [False, True])
def test_state_that_a_function_passes_through_is_not_the_callers_array(has_run):
    delay, x = nativert.jit(lambda x, last: {"rise": x - last, "next": x}), np.zeros(3)
    if has_run:
        delay(x, x.copy())
    stream = delay.stream({"next": "last"}, {"last": x})
    for rise in 1, 2, 3:
        x += rise
        outputs = stream.run({"x": x})
        assert list(outputs) == ["rise", "next"]
        assert_close(outputs["rise"], [rise] * 3)


def test_a_functions_state_goes_on_when_only_other_outputs_are_named():
    step = nativert.jit(lambda x, total: {"y": x * total, "next": x + total})
    stream = step.stream({"next": "total"}, {"total": np.zeros(1)})
    assert [stream.run({"x": np.ones(1)}, ["y"]) for _ in range(3)] == [{"y": n} for n in range(3)]


def counter(**options):
    first = Weight("count", (1,), FLOAT, lambda: np.float32([100]))
    counting = source(
        lambda x, count: {"y": count + x, "next": count + x},
        state={"count": ("next", first)},
        x=(1,),
        count=TensorInfo("count", FLOAT, (1,), optional=True),
    )
    return nativert.load(counting, **options)


def test_a_model_with_buffers_keeps_them_and_its_runs_take_turns():
    model = counter(warmup=[{"x": [1.0]}])
    model.profile({"x": [1.0]})
    with ThreadPoolExecutor(4) as pool:
        seen = [float(y[0]) for y in pool.map(model, [[1.0]] * 200)]
    assert sorted(seen) == list(range(101, 301))
    assert model.stream().run({"x": [5.0]}) == {"y": 105}
    assert model.run({"x": [0.0]}) == {"y": 300}
    assert model.statistics().compiles == 1
    with pytest.raises(nativert.UnsupportedError, match="keeps state"):
        counter(max_batch=2)


def test_closing_frees_a_models_buffers():
    model = counter()
    state = weakref.ref(model.run({"x": [1.0]}, ["next"])["next"])
    assert state() is not None
    model.close()
    gc.collect()
    assert state() is None
    with pytest.raises(nativert.ExecutionError, match="closed"):
        model([1.0])


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_tasks_and_threads_take_turns_and_a_cancelled_run_commits_nothing(backend):
    model = counter(observer=(gate := Gate()))

    async def main():
        async with anyio.create_task_group() as group:
            for _ in range(10):
                group.start_soon(model.call_async, [1.0])
                group.start_soon(anyio.to_thread.run_sync, model, [1.0])
        gate.shut()
        async with anyio.create_task_group() as group:
            group.start_soon(model.call_async, [1000.0])
            while not gate.arrivals:
                await anyio.sleep(0.001)
            with pytest.raises(nativert.ExecutionError, match="await run_async"):
                model([1.0])
            group.cancel_scope.cancel()
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.01)
            gate.opened.set()
        assert await model.run_async({"x": [0.0]}) == {"y": 120}

    anyio.run(main, backend=backend)
