import asyncio

import numpy as np
import onnx
import pytest
import trio

import nativert
from tests.frontends.numpy.agreement import agrees, assert_same

X = np.arange(1.0, 7.0, dtype=np.float32)


def test_a_bare_operator_runs_once_in_each_call_and_its_lengths_may_change():
    seen = []

    @nativert.op
    def above(x, limit, *, log):
        log.append(limit)
        return {"kept": x[x > limit], "count": int((x > limit).sum())}

    @nativert.jit
    def function(x, limit):
        found = above(above(np.exp(x), limit, log=seen)["kept"], limit * 2, log=seen)
        return found["kept"] * found["count"]

    results = [function(X, limit) for limit in (2.0, 20.0, 1e9)]
    assert seen == [2, 4, 20, 40, 1e9, 2e9]
    assert_same(results, [function.__wrapped__(X, limit) for limit in (2.0, 20.0, 1e9)])
    assert (function.statistics().compiles, function.statistics().host_steps) == (1, 2)


@pytest.mark.parametrize("declared", [{}, {"shape": (), "dtype": np.float32}])
def test_only_a_bare_operator_runs_again_when_the_kernels_give_it_other_arguments(declared):
    seen, x = [], np.random.default_rng(0).standard_normal((50, 300), np.float32)
    echo = nativert.op(**declared)(lambda rest: seen.append(rest) or rest)
    function = nativert.jit(lambda x: echo((x - x.mean()).sum()))  # nothing but rounding error
    first = function(x)
    assert first == seen[-1] and len(seen) == len(set(seen)) <= (1 if declared else 2)
    assert function(x) == pytest.approx(first, rel=2e-3)


def test_a_bare_operator_in_a_loop_draws_what_the_plain_function_draws():
    draw = nativert.op(lambda generator, n: generator.random() + n)

    def function(generator):
        return nativert.while_loop(lambda t: t < 9, lambda t: t + draw(generator, 1), 0.0)

    jitted, mine, theirs = (
        nativert.jit(function),
        np.random.default_rng(0),
        np.random.default_rng(0),
    )
    assert [jitted(mine) for _ in range(3)] == [function(theirs) for _ in range(3)]


def test_declared_results_are_checked_and_a_fault_leaves_the_function_usable():
    @nativert.op(shape=lambda x: x.shape, dtype=np.float32)
    def fragile(x):
        return {1: x, 2: x[1:], 3: x.astype(int)}[int(x[0])]

    function = nativert.jit(lambda x: fragile(x + 1) * 2, debug=True)
    for first, message in [(1, r"shape \[6\]"), (2, "float32"), (3, "KeyError")]:
        with pytest.raises(nativert.ExecutionError, match=f"fragile at .*{message}"):
            function(np.full(6, first, np.float32))
        agrees(function.__wrapped__, X - 1, compiled=function)


def test_an_operator_may_write_into_planned_memory():
    @nativert.op(shape=lambda x: [x.shape, ()], dtype=[np.float32, int], out=True)
    def both(x, out):
        np.negative(x, out=out[0])
        out[1][...] = x.argmax()

    function = nativert.jit(lambda x: both(x)[0] * 2)
    for x in X, X[:3], X[:4]:
        assert_same(function(x), -x * 2)
    assert_same(both(X), (-X, np.array(5)))


def test_a_result_that_aliases_the_arena_is_copied():
    same = nativert.op(lambda x: x[::-1])
    agrees(lambda x: (same(x * 2), np.sort(x * 3), same(np.cumsum(x))), X)


@pytest.mark.parametrize("library", [trio, asyncio])
@pytest.mark.parametrize("declared", [{}, {"shape": (6,), "dtype": np.float32}])
def test_an_async_operator_is_awaited_once_on_the_callers_loop(library, declared):
    calls = []

    @nativert.op(**declared)
    async def look_up(x):
        await library.sleep(0)
        calls.append(x[0])
        return x + 1

    def function(x):
        future = nativert.fork(look_up, x)
        return x * 2 + nativert.wait(future)

    async def main():
        jitted = nativert.jit(function)
        with pytest.raises(nativert.ExecutionError, match="block the event loop"):
            jitted(X)
        return [await jitted.call_async(X + i) for i in range(2)]

    results = trio.run(main) if library is trio else asyncio.run(main())
    results.append(nativert.jit(function)(X + 2))
    results.append(function(X + 3))
    assert_same(results, [(X + i) * 3 + 1 for i in range(4)])
    assert calls == [1, 2, 3, 4]


def linear():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 20]>
        linear (float[n, 6] x) => (float[n, 2] y) { y = MatMul(x, w) }"""
    )
    weights = np.arange(12, dtype=np.float32).reshape(6, 2)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return nativert.load(model), weights


def test_a_loaded_model_joins_the_graph_and_its_updates_are_seen():
    model, weights = linear()

    @nativert.jit
    def function(x):
        return model(x * 2) + nativert.wait(nativert.fork(model.run, {"x": x}))["y"]

    for rows in 1, 2, 3, 3, 3:
        x = np.ones((rows, 6))
        assert_same(function(x), (x * 3 @ weights).astype(np.float32))
    assert (model.statistics().runs, function.statistics().host_steps) == (0, 0)
    model.update_weights({"w": -weights})
    assert_same(function(x), (x * -3 @ weights).astype(np.float32))
    with pytest.raises(nativert.InputError, match=r"needs input 'x'.*got shape \[3, 5\]"):
        function(np.ones((3, 5)))
    model.close()
    with pytest.raises(nativert.ExecutionError, match="closed"):
        function(x)


async def test_a_jitted_function_merges_requests_and_streams():
    weights = nativert.constant(np.ones((6, 2), np.float32))
    function = nativert.jit(lambda x: x @ weights, max_batch=4, warmup=[{"x": X[None]}])
    assert_same(await function.call_async(np.stack([X, X])), np.full((2, 2), 21, np.float32))
    assert function.statistics().compiles == 1
    counter = nativert.jit(lambda x, total: {"next": total + x})
    stream = counter.stream({"next": "total"}, {"total": X * 0})
    assert_same([stream.run({"x": X})["next"] for _ in range(2)], [X, X * 2])


def test_an_operator_that_gives_nothing_is_not_run_by_warmup_or_an_untaken_branch():
    seen = []

    @nativert.op
    def report(x) -> None:
        seen.append(x.sum())

    @nativert.jit(warmup=[{"x": -X}])
    def function(x):
        nativert.cond(x.sum() < 0, lambda: report(x), lambda: None)
        return x + 1

    function(X)
    assert seen == []
    function(-X)
    assert seen == [-21]


def test_an_object_with_a_pending_write_is_not_given_to_an_operator():
    total = nativert.op(lambda state: state["sum"].sum())

    def function(state, x):
        state["sum"] += x
        return total(state)

    with pytest.raises(nativert.UnsupportedError, match=r"not see the write to state\['sum'\]"):
        nativert.jit(function)({"sum": X.copy()}, X)
