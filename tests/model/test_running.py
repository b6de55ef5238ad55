"""Runs, their Programs, their memory and what a model says about them."""

import gc
import json
import logging
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anyio
import numpy as np
import pytest

import nativert
from nativert import InputError
from nativert_executor import Kernel
from tests.model import models
from tests.model.models import FIRST, MLP, assert_close, doubling, from_text, normal, settle


def run_until(model, x, condition):
    deadline = time.monotonic() + 20
    while not condition(figures := model.statistics()):
        assert time.monotonic() < deadline, figures
        assert_close(model(x), models.mlp(x))
        time.sleep(0.001)
    return figures


def test_the_layout_follows_the_traffic_up_and_down(caplog):
    layout = nativert.LayoutSettings(window=nativert.Window(runs=50))
    model, small, large = (
        nativert.load(MLP, layout=layout, fuse=False),
        normal(2, 64),
        normal(90, 64),
    )
    caplog.set_level(logging.INFO, "nativert")
    model(small)
    assert model.statistics().state == "waiting"
    first = run_until(model, small, lambda now: now.state == "running")
    assert 0 < first.live_bytes <= first.arena_bytes <= first.live_bytes * 1.01
    assert_close(model(large), models.mlp(large))
    assert model.statistics().overflow_runs == 1
    grown = run_until(model, large, lambda now: now.arena_bytes > first.arena_bytes)
    assert grown.plan_version > first.plan_version
    shrunk = run_until(model, small, lambda now: now.held_bytes < grown.arena_bytes / 4)
    assert (shrunk.arena_bytes, shrunk.compiles) == (first.arena_bytes, 1)
    assert "compiled in" in caplog.text and "from allocating to running" in caplog.text


def test_the_lower_bound_agrees_with_the_steps_own_reads_and_writes():
    """It is recomputed from what an observer sees, with no help from the planner's lifetimes."""
    events = []
    model = nativert.load(MLP, fuse=False, in_place=False, observer=events.append, debug=False)
    model.reserve(feeds := {"x": normal(48, 64)})
    model.run(feeds)
    spans, sizes = {}, {}
    for event in events:
        assert isinstance(event.step, Kernel) and not event.step.scratch
        for name in event.offsets:
            spans[name] = spans.get(name, (event.index,))[0], event.index
            sizes[name] = event.tensors[name].nbytes
    live = [sum(sizes[n] for n, (a, b) in spans.items() if a <= e.index <= b) for e in events]
    figures = model.statistics()
    assert figures.arena_bytes == figures.live_bytes == max(live) == 2 * 48 * 256 * 4


def test_a_steady_call_is_native_and_allocates_only_its_outputs():
    model, x = nativert.load(MLP, fuse=False, debug=False), normal(200, 64)
    settle(model, {"x": x})
    before = model.statistics()
    tracemalloc.start()
    for call in lambda: model(x), lambda: model(x=x), lambda: model.run({"x": x}, ["y"]):
        call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    after = model.statistics()
    assert (after.native_runs - before.native_runs, after.allocations) == (3, before.allocations)
    assert x.nbytes <= peak < x.nbytes + 4096


def test_outputs_belong_to_the_caller(mlp):
    settle(mlp, {"x": normal(4, 64)})
    kept = mlp(normal(4, 64))
    mlp(normal(4, 64, seed=1))[:] = 0
    assert_close(kept, models.mlp(normal(4, 64)))


def test_new_sizes_never_compile_and_threads_share_a_model():
    model, cases = nativert.load(MLP), [normal(rows, 64) for rows in range(1, 201)]
    with ThreadPoolExecutor(8) as pool:
        for x, result in zip(cases, pool.map(model, cases), strict=True):
            assert_close(result, models.mlp(x))
    figures = model.statistics()
    assert (figures.compiles, figures.runs, figures.busy_frames) == (1, 200, 0)


def test_inner_tensors_can_be_asked_for_without_changing_other_calls(mlp):
    x = normal(3, 64)
    for _ in range(5):
        mlp.reserve({"x": x}, ["hidden", "y"])
        assert list(mlp.run({"x": x})) == ["y"]
        found = mlp.run({"x": x}, ("hidden", "y"))
        assert list(found) == ["hidden", "y"]
    assert_close(found["hidden"], np.maximum(x @ FIRST, 0))
    assert list(mlp.run({"x": x})) == ["y"] and mlp(x).shape == (3, 64)
    with pytest.raises(InputError, match="no tensor named 'hiden'"):
        mlp.run({"x": x}, ["hiden"])
    with pytest.raises(InputError, match="list of names"):
        mlp.run({"x": x}, "y")


def test_the_least_recently_used_program_goes_and_explain_says_why():
    model = doubling(max_programs=2)
    vector, matrix, cube = ({"x": normal(*[2] * rank)} for rank in (1, 2, 3))
    assert model.explain(vector) == "nothing has been compiled yet"
    settle(model, vector), settle(model, matrix)
    model.run(vector)
    assert_close(model.run(cube)["y"], cube["x"] * 2)
    assert model.explain(vector) is None
    lines = model.explain(matrix).splitlines()
    assert len(lines) == 2 and all("got [2, 2]" in line for line in lines)
    figures = model.statistics()
    assert (figures.compiles, figures.programs, figures.runs) == (3, 2, 8)


def test_outputs_can_be_written_into_the_callers_arrays(lookup):
    feeds, buffer = {"ids": [1, 2], "x": normal(2, 32)}, np.empty((2, 32), np.float32)
    assert lookup.run(feeds, out={"rows": buffer})["rows"] is buffer
    assert_close(buffer, models.TABLE[1:3])
    for out, message in [
        ({"row": buffer}, "Did you mean 'rows'"),
        ({"rows": buffer[:1]}, r"must have shape \[2, 32\]"),
        ({"rows": feeds["x"]}, "overlaps input 'x'"),
        ({"rows": buffer, "sum": buffer}, "overlaps the buffer"),
        (buffer, "must be a dict"),
    ]:
        with pytest.raises(InputError, match=message):
            lookup.run(feeds, out=out)


def test_a_steady_run_into_the_callers_arrays_is_native():
    model, feeds = (
        nativert.load(models.LOOKUP, debug=False),
        {"ids": np.arange(2), "x": normal(2, 32)},
    )
    settle(model, feeds)
    before, rows = model.statistics().native_runs, np.zeros((3, 2, 32), np.float32)
    results = [model.run(feeds, out={"rows": rows[0]})]
    results += [anyio.run(partial(model.run_async, feeds, out={"rows": r})) for r in rows[1:]]
    assert_close(rows, [models.TABLE[:2]] * 3)
    assert_close([result["sum"] for result in results], rows + feeds["x"])
    assert model.statistics().native_runs >= before + 2


def test_reserve_plans_ahead_and_trim_gives_the_memory_back():
    model = nativert.load(MLP, fuse=False)
    assert model.reserve({"x": normal(100, 64)}) == {"y": (100, 64)}
    model(normal(1, 64)), model(normal(100, 64))
    figures = model.statistics()
    assert (figures.overflow_runs, figures.allocations) == (0, 1)
    assert figures.held_bytes >= 100 * 256 * 4
    model.trim()
    assert model.statistics().held_bytes == 0
    assert_close(model(normal(2, 64)), models.mlp(normal(2, 64)))


def test_a_request_over_the_memory_limit_is_refused():
    model = nativert.load(MLP, memory_limit=100_000)
    with pytest.raises(nativert.MemoryLimitError, match="memory_limit is 100,000"):
        model(normal(1000, 64))
    assert_close(model(normal(2, 64)), models.mlp(normal(2, 64)))


def test_models_on_one_workspace_share_a_buffer():
    workspace, x = nativert.Workspace(), normal(100, 64)
    pair = [nativert.load(MLP, workspace=workspace, fuse=False) for _ in range(2)]
    for model in pair:
        settle(model, {"x": x})
    assert workspace.nbytes == pair[0].statistics().arena_bytes > 0


def test_a_seed_repeats_random_operators():
    text = "g (float[n] x) => (float[n] y) { y = RandomNormalLike(x) }"
    x = normal(8)
    first, second = (nativert.load(from_text(text), seed=7, warmup=w) for w in ([], [{"x": x}]))
    draws = [first(x), first(x)]
    np.testing.assert_array_equal(draws, [second(x), second(x)])
    assert not np.array_equal(*draws)


def test_a_profile_times_each_step_and_saves_a_trace(tmp_path):
    profile = nativert.load(MLP, fuse=False).profile({"x": normal(8, 64)})
    assert [step.name for step in profile.steps] == ["MatMul 'up'", "Relu 'relu'", "MatMul 'down'"]
    assert sum(profile.kinds.values()) == pytest.approx(profile.seconds) and profile.seconds > 0
    assert "Relu 'relu'" in str(profile)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(e["ph"], e["name"]) for e in events] == [("X", step.name) for step in profile.steps]


def test_a_profile_counts_operations_at_the_sizes_of_its_run_and_from_the_cache(tmp_path):
    text = "g (float[b, 3, 10, 10] x) => (float[b, 5, 8, 7] y) { c = Conv(x, k) y = MatMul(c, w) }"
    (path := tmp_path / "g.onnx").write_bytes(from_text(text, k=normal(5, 3, 3, 3), w=normal(8, 7)))
    for rows in 2, 9:
        model = nativert.load(path)
        profile = model.profile({"x": normal(rows, 3, 10, 10)})
        assert profile.operations == 2 * rows * (5 * 8 * 8 * 27 + 5 * 8 * 7 * 8)
        assert profile.share_of_peak() == pytest.approx(
            profile.operations / profile.seconds / profile.peak
        )
    assert model.statistics().cache_hits == 1 and "of peak" in str(profile)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, feeds: model.run(feeds, 5),
        lambda model, feeds: model.run(feeds, iter(["hidden"])),
        lambda model, feeds: model.update_weights([feeds["x"]]),
        lambda model, feeds: model.stream(["y"]),
        lambda model, feeds: model.stream({"y": ["x"]}),
        lambda model, feeds: model.stream({"y": "x"}, feeds["x"]),
        lambda model, feeds: model.stream({"y": "x"}).run(feeds, 5),
        lambda model, feeds: model.stream({"y": "x"}).run(feeds, []),
    ],
)
def test_an_argument_of_the_wrong_kind_is_an_input_error(mlp, call):
    feeds = {"x": normal(2, 64)}
    settle(mlp, feeds)
    with pytest.raises(nativert.InputError):
        call(mlp, feeds)


def test_an_input_too_large_to_copy_is_a_memory_limit_error(mlp):
    with pytest.raises(nativert.MemoryLimitError, match="input 'x'"):
        mlp(np.broadcast_to(np.float32(0), (2**50, 64)))


def test_closing_frees_the_weights_and_refuses_calls():
    with nativert.load(MLP) as model:
        # Equal weights are shared with any other open model, so these must be its own.
        model.update_weights(
            {"first": normal(64, 256, seed=71), "second": normal(256, 64, seed=71)}
        )
        settle(model, {"x": normal(2, 64)})
        weight = weakref.ref(model._programs.variants[0].executor.program.weights[0])
    deadline = time.monotonic() + 10
    while weight() is not None:  # the planner's thread may be in its last slice
        assert time.monotonic() < deadline
        time.sleep(0.01), gc.collect()
    assert model.is_closed
    assert (model.statistics().runs, model.statistics().held_bytes) == (3, 0)
    with pytest.raises(nativert.ExecutionError, match="closed"):
        model(normal(2, 64))
    model.close()
