"""Nothing is left behind by traffic, or by loading and closing."""

import anyio
import numpy as np
import pytest

import nativert
from benchmarks import endurance
from tests.fuzz.harness import Child
from tests.model.models import MLP, assert_close, from_text, normal


def test_mixed_traffic_gets_right_answers_while_models_are_replaced(tmp_path):
    service = endurance.Service(endurance.built_in(tmp_path, np.random.default_rng(0)), seed=0)
    for backend in ["trio", "asyncio"] * 2:
        anyio.run(service.round, backend=backend)
    assert set(service.outcomes) - {"closed"} == {"right", "refused", "cancelled", "loads"}
    assert not any(model.statistics().busy_frames for model in service.models)


def test_growth_is_told_from_warming_up_and_from_a_spike():
    samples = [{"leak": n, "warming": min(n, 9), "spike": 99 * (n == 25)} for n in range(30)]
    assert endurance.growth(samples) == {"leak": 10, "warming": 0, "spike": 0}


def load_and_close(tmp_path, cache):
    weights, x, path = normal(64, 4096), normal(3, 64), tmp_path / "model.onnx"
    path.write_bytes(
        from_text("g (float[n, 64] x) => (float[n, m] y) {y = MatMul(x, w)}", w=weights)
    )

    def cycle(times):
        closed = []
        for _ in range(times):
            with nativert.load(path, cache=cache, threads=1) as model:
                assert_close(model(x), x @ weights)
            closed.append(model)  # closing must be enough, without the last reference going
        return endurance.held()

    # The planner's thread, which has a few files of its own, starts with the first plan.
    with nativert.load(MLP) as first:
        while not first.statistics().plan_version:
            first(x)
    before, after = cycle(2), cycle(20)
    assert after["files"] <= before["files"]
    assert after.get("mappings", 0) < before.get("mappings", 0) + 15
    assert after["resident MB"] < before["resident MB"] + 10


@pytest.mark.parametrize("cache", [False, True])
def test_a_closed_model_frees_its_code_weights_and_files(tmp_path, cache):
    # In a new process: the kernel refills, as huge pages, the heap that other tests have left.
    with Child() as child:
        assert child.call(load_and_close, tmp_path, cache) == (True, None)
