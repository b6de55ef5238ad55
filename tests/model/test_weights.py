"""`update_weights`, pickling and forking."""

import copy
import multiprocessing
import os
import pickle
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import nativert
from nativert import InputError, ops
from nativert.frontends.source import Source
from nativert.ir.graph import Weight
from tests.frontends.pt2 import archives
from tests.model import models
from tests.model.models import FIRST, MLP, SECOND, assert_close, normal, settle

X = normal(3, 64)


def test_new_weights_reach_every_program_without_compiling():
    model, first = nativert.load(MLP), (-FIRST).astype(np.float64)
    settle(model, {"x": X})
    model.run({"x": X}, ["hidden"])
    model.update_weights({"first": first})
    first[:] = 0  # the model has its own copy
    model.update_weights({"second": SECOND * 2})
    assert_close(model(X), models.mlp(X, -FIRST, SECOND * 2))
    assert_close(model.run({"x": X}, ["hidden"])["hidden"], np.maximum(X @ -FIRST, 0))
    assert model.statistics().compiles == 2
    assert_close(model.run({"x": X}, ["product"])["product"], X @ -FIRST)


def test_a_wrong_update_changes_nothing(mlp):
    for weights, message in [
        ({"second": -SECOND, "frist": FIRST}, "Did you mean 'first'"),
        ({"second": -SECOND, "first": FIRST.T}, r"must have shape \[64, 256\]"),
    ]:
        with pytest.raises(InputError, match=message):
            mlp.update_weights(weights)
    assert_close(mlp(X), models.mlp(X))
    assert mlp.weights["first"].shape == (64, 256)


def test_no_run_sees_a_mix_of_old_and_new_weights():
    model, done = nativert.load(MLP, fuse=False, warmup=[{"x": X}]), threading.Event()
    versions = [{"first": FIRST, "second": SECOND}, {"first": -FIRST, "second": SECOND * 3}]
    answers = [models.mlp(X, **version) for version in versions]

    def client():
        while not done.is_set():
            result = model(X)
            assert any(np.allclose(result, answer, atol=1e-4) for answer in answers)

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(client) for _ in range(2)]
        try:
            for turn in range(20):
                model.update_weights(versions[turn % 2])
                assert_close(model(X), answers[turn % 2])
        finally:
            done.set()
        assert [each.result() for each in clients] == [None, None]


@pytest.mark.parametrize("is_compiled", [True, False])
def test_a_weight_that_shaped_the_graph_is_never_silently_kept(is_compiled):
    axis = Weight("axis", (), np.dtype("int64"), lambda: np.array(0))
    plain = models.source(lambda x: ops.sum(x, int(ops.concrete(ops.weight(axis)))), x=(2, 2))
    model = nativert.load(Source(plain.inputs, plain.outputs, plain.function, {}, {"axis": axis}))
    if is_compiled:
        model(normal(2, 2))
    with pytest.raises(nativert.UnsupportedError, match="'axis' decide the graph's structure"):
        model.update_weights({"axis": 1})
        model(normal(2, 2))
    model.update_weights({"axis": 0})  # as in a whole checkpoint, where most things are the same
    assert_close(model(normal(2, 2)), normal(2, 2).sum(0))


def answer(model, x):
    return model(x), model.statistics().runs


def test_a_pickle_is_a_reference_with_the_updated_weights(tmp_path):
    (path := tmp_path / "mlp.onnx").write_bytes(MLP)
    model = nativert.load(path, threads=1, workspace=nativert.Workspace())
    early = pickle.dumps(model)
    assert len(early) < 2000
    model.update_weights({"first": -FIRST})
    twin = copy.deepcopy(model)
    model.close()
    assert twin.options.threads == 1
    assert_close(twin(X), models.mlp(X, -FIRST))
    assert_close(pickle.loads(early)(X), models.mlp(X))
    os.utime(path, ns=(0, 0))
    with pytest.raises(nativert.ModelError, match="has changed since"):
        pickle.loads(early)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_worker_loads_a_model_once(mlp, method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        results, runs = zip(*pool.map(answer, [mlp] * 3, [X] * 3), strict=True)
    assert_close(results, [models.mlp(X)] * 3)
    assert runs == (runs[0], runs[0] + 1, runs[0] + 2)


def answer_then_update(model, x):
    result = model(x)
    model.update_weights({"second": SECOND * 2})
    return result


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("weights", [{}, {"first": -FIRST}])
def test_an_update_in_one_task_of_a_pool_does_not_reach_the_next(weights):
    model = nativert.load(MLP)
    model.update_weights(weights)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        results = list(pool.map(answer_then_update, [model] * 2, [X] * 2))
    assert_close(results, [models.mlp(X, **weights)] * 2)


def add_twice(first, second):
    one = np.ones(1, np.float32)
    first, second = pickle.loads(first), pickle.loads(second)
    return [model(one).item() for model in (first, second, first)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_each_copy_of_a_model_with_buffers_starts_from_the_state_at_pickling():
    builder = archives.Builder()
    builder.store("total", np.float32([100]), "buffer")
    builder.input("x", [1])
    builder.call("added", "x", "aten.add_.Tensor", self="total", other="x")
    builder.call("y", "x", "aten.mul.Tensor", self="added", other="x")
    model = nativert.load(builder.archive("y"))
    model(np.float32([10]))
    pickles = [pickle.dumps(model)] * 2
    model(np.float32([1000]))
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        results = list(pool.map(add_twice, pickles, pickles))
    assert [*results, add_twice(*pickles)] == [[111, 111, 112]] * 3
    assert model(np.float32([1])) == 1111
    assert copy.deepcopy(model).stream().run({"x": [1.0]}).popitem()[1] == 101


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_runs_and_compiles_gets_right_answers():
    model, done = nativert.load(MLP, max_programs=1, cache=False), threading.Event()

    def churn():
        while not done.is_set():
            model.run({"x": X}, ["hidden"])
            for rows in range(1, 200, 5):
                model(normal(rows, 64))

    def child():
        assert_close(model(normal(300, 64)), models.mlp(normal(300, 64)))

    model(X)
    with ThreadPoolExecutor(1) as pool:
        churning = pool.submit(churn)
        try:
            for pause in 0.002, 0.02, 0.1:
                time.sleep(pause)
                process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
                process.start()
                process.join(30)
                assert process.exitcode == 0
        finally:
            done.set()
        churning.result()
