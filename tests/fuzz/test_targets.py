"""A few seeds of each target. ``python -m tests.fuzz`` runs one for longer."""

import pytest

from tests.fuzz.harness import Child, target

# For each target: how many seeds, and outcomes that they must include.
RUNS = {
    "graphs": (12, {"right"}),
    "operators": (30, {"right"}),
    "onnx_files": (30, {"ran", "ModelError"}),
    "pt2_files": (40, {"ran", "ModelError"}),
    "expressions": (170, {"right", "ModelError"}),
    "tables": (40, {"packed", "refused"}),
    "cache_entries": (8, {"compiled again", "from the cache"}),
}


@pytest.fixture(scope="module")
def child():
    with Child() as child:
        yield child


@pytest.mark.parametrize("name", RUNS)
def test_each_outcome_is_right_or_a_clear_error(child, name):
    count, wanted = RUNS[name]
    results = {seed: child.call(target(name).attempt, seed) for seed in range(count)}
    assert not {seed: text for seed, (passed, text) in results.items() if not passed}
    assert wanted <= {text for _, text in results.values()}
