"""Tree ensembles run natively, agree with onnxruntime, and refuse damaged lists of nodes."""

import numpy as np
import pytest
from onnx import numpy_helper

import nativert
from nativert import ModelError
from tests.frontends.onnx.classical import MODES, forest, rows, single
from tests.frontends.onnx.harness import assert_like_onnxruntime, assert_same, run, run_onnxruntime

LEAVES = {
    "one target": (1, lambda random, tree: [0]),
    "a target for each tree": (4, lambda random, tree: [tree % 4]),
    "all targets": (3, lambda random, tree: range(3)),
    "few of many targets": (90, lambda random, tree: random.choice(90, 2, replace=False)),
}


def first(random, tree):
    return [0]


def regressor(x, **changes):
    attributes = {"n_targets": 1, **forest("target", first), **changes}
    return single("TreeEnsembleRegressor", x, **attributes)


def stump(x, mode, threshold):
    """Gives 1 where the test holds, and 0 elsewhere."""
    return single(
        "TreeEnsemble",
        x[:, None],
        opset=5,
        n_targets=1,
        tree_roots=[0],
        nodes_modes=numpy_helper.from_array(np.uint8([mode])),
        nodes_featureids=[0],
        nodes_splits=numpy_helper.from_array(np.float64([threshold])),
        nodes_truenodeids=[1],
        nodes_trueleafs=[1],
        nodes_falsenodeids=[0],
        nodes_falseleafs=[1],
        leaf_targetids=[0, 0],
        leaf_weights=numpy_helper.from_array(np.float64([0, 1])),
    )


def with_sets(x, **changes):
    members = [1, -2, 40, 2, 7, np.nan, 0, np.nan, 1, -1, np.nan]
    attributes = {
        "n_targets": 2,
        "tree_roots": [0, 3],
        "nodes_modes": numpy_helper.from_array(np.uint8([6, 1, 6, 6])),
        "nodes_featureids": [0, 1, 2, 3],
        "nodes_splits": numpy_helper.from_array(np.array([0, 0.5, 0, 0], x.dtype)),
        "nodes_missing_value_tracks_true": [1, 0, 0, 0],
        "membership_values": numpy_helper.from_array(np.array(members, x.dtype)),
        "nodes_truenodeids": [1, 0, 2, 4],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 5],
        "nodes_falseleafs": [0, 1, 1, 1],
        "leaf_targetids": [0, 1, 0, 1, 0, 0],
        "leaf_weights": numpy_helper.from_array(np.array([1, 2, 4, 8, 16, 32], x.dtype)),
    }
    return single("TreeEnsemble", x, opset=5, **attributes | changes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("missing", [False, True])
def test_every_mode_sends_ties_and_missing_values_the_right_way(dtype, missing):
    attributes = forest("target", first, trees=20, missing=missing)
    assert set(attributes["nodes_modes"]) > set(MODES)
    assert_like_onnxruntime(*regressor(rows(dtype=dtype), **attributes))


@pytest.mark.parametrize("threshold", [0.1, -np.inf, np.nan, 1e300])
def test_a_double_threshold_is_not_rounded_for_floats(threshold):
    near = np.float32(0.1)
    x = np.float32([near, np.nextafter(near, -near), -np.inf, np.inf, 3e38, np.nan])
    tests = np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal
    for mode, test in enumerate(tests):
        (y,) = run(*stump(x, mode, threshold), host_ops=False)
        assert y[:, 0].tolist() == test(x.astype(np.float64), threshold).tolist(), test


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("leaves", LEAVES)
def test_votes_are_aggregated(leaves, aggregate):
    count, targets = LEAVES[leaves]
    base = (
        None if count > 4 else [1.0, 2.0, 3.0, 4.0][:count]
    )  # onnxruntime drops it without a vote
    options = {"aggregate_function": aggregate, "base_values": base}
    attributes = forest("target", targets, depth=2)
    assert_like_onnxruntime(*regressor(rows(), n_targets=count, **options, **attributes))


@pytest.mark.parametrize("name", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
def test_scores_are_transformed(name):
    """A class that has no vote does not win, though the others' scores are negative."""
    attributes = forest("class", lambda random, _: [random.integers(4)], trees=2, depth=2)
    options = {"classlabels_int64s": [9, 3, 5, 7], "post_transform": name}
    assert_like_onnxruntime(*single("TreeEnsembleClassifier", rows(), **options, **attributes))


@pytest.mark.parametrize(
    ("named", "low", "base", "transform"),
    [
        (0, 0, None, "NONE"),
        (0, -1, None, "NONE"),
        (0, -1, [0.1], "LOGISTIC"),
        (0, -1, None, "SOFTMAX"),
        (1, 0, None, "NONE"),
    ],
)
def test_one_score_decides_between_two_classes(named, low, base, transform):
    attributes = forest("class", lambda *_: [named], trees=3, low=low)
    options = {"classlabels_int64s": [3, 7], "base_values": base, "post_transform": transform}
    x = rows(dtype=np.int64)
    assert_like_onnxruntime(*single("TreeEnsembleClassifier", x, **options, **attributes))


@pytest.mark.parametrize(("named", "transform"), [([0], "LOGISTIC"), ([0, 1], "NONE")])
def test_the_label_is_the_likelier_class_when_no_weight_is_negative(named, transform):
    """Here onnxruntime's labels disagree with its own scores."""
    attributes = forest("class", lambda *_: named, trees=3, low=0)
    options = {"classlabels_int64s": [3, 7], "post_transform": transform}
    model, feeds = single("TreeEnsembleClassifier", rows(), **options, **attributes)
    scores = run_onnxruntime(model, feeds)[1]
    assert_same(run(model, feeds), [np.int64([3, 7])[scores.argmax(1)], scores], 1e-5)


def test_string_labels_are_given_and_all_batches_take_one_compile():
    attributes = forest("class", LEAVES["all targets"][1])
    model, _ = single("TreeEnsembleClassifier", rows(), classlabels_strings=[*"abé"], **attributes)
    with nativert.load(model, cache=False) as loaded:
        for count in (1, 300, 7):
            feeds = {"x0": rows(count)}
            assert_same(list(loaded.run(feeds).values()), run_onnxruntime(model, feeds), atol=1e-6)
        assert loaded.statistics().compiles == 1


@pytest.mark.parametrize("run_length", [1, 7, 200])
def test_a_deep_chain_with_shared_leaves_is_followed_to_its_end(run_length):
    """Neighbours that share a leaf become one test of membership."""
    depth, x = 101, np.arange(-1, 103, dtype=np.float32)[:, None]
    chain = {
        "nodes_treeids": [0] * (depth + 3),
        "nodes_nodeids": range(depth + 3),
        "nodes_modes": ["BRANCH_EQ"] * depth + ["LEAF"] * 3,
        "nodes_featureids": [0] * (depth + 3),
        "nodes_values": np.arange(depth + 3.0).tolist(),
        "nodes_truenodeids": [depth + 1 + i // run_length % 2 for i in range(depth + 3)],
        "nodes_falsenodeids": range(1, depth + 4),
        "target_treeids": [0] * 3,
        "target_nodeids": range(depth, depth + 3),
        "target_ids": [0] * 3,
        "target_weights": [5.0, 6.0, 7.0],
    }
    (y,) = run(*single("TreeEnsembleRegressor", x, n_targets=1, **chain), host_ops=False)
    assert_same(y, np.where((x < 0) | (x >= depth), 5, 6 + x // run_length % 2))


def test_a_tree_may_be_a_single_leaf():
    assert_like_onnxruntime(*regressor(rows(), **forest("target", first, depth=0)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_membership_of_sets(dtype):
    """A fraction is in no set, like 3. onnxruntime would cut it to a whole number."""
    x = rows(300, dtype)
    whole = np.where((x == np.floor(x)) | np.isnan(x) | (np.arange(5) == 1), x, 3)
    assert_same(run(*with_sets(x), host_ops=False), run_onnxruntime(*with_sets(whole)))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_falsenodeids", 999, "node 999, which tree 0 lacks"),
        ("nodes_nodeids", 1, "same id"),
        ("nodes_featureids", -1, "out of range"),
        ("nodes_featureids", 2**62, "out of range"),
        ("nodes_modes", "BRANCH", "nodes_modes must be"),
        ("target_ids", 1, "out of range"),
        ("target_treeids", -4, "tree -4 lacks"),
    ],
)
def test_a_damaged_entry_is_refused(name, value, message):
    with pytest.raises(ModelError, match=message):
        run(*regressor(rows(), **{name: [value, *forest("target", first)[name][1:]]}))


@pytest.mark.parametrize("name", forest("target", first))
def test_a_short_list_is_refused(name):
    with pytest.raises(ModelError, match=r"it needs \d+ \w+; got \d+"):
        run(*regressor(rows(), **{name: forest("target", first)[name][1:]}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_targets": 2**40}, "cannot have"),
        ({"tree_roots": [4]}, "tree_roots include"),
        ({"nodes_truenodeids": [1, 6, 2, 4]}, "out of range"),
        ({"nodes_falsenodeids": [0, 1, 3, 5]}, "cycle"),
        ({"membership_values": None}, "3 sets"),
        ({"aggregate_function": -1}, "0 to 3"),
    ],
)
def test_a_damaged_tree_ensemble_is_refused(changes, message):
    with pytest.raises(ModelError, match=message):
        run(*with_sets(rows(), **changes))


def test_too_few_features_are_refused():
    with pytest.raises(nativert.Error, match="read 5 features"):
        run(*regressor(rows()[:, :4].copy()))
