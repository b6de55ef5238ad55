"""The tree ensembles of ai.onnx.ml: their lists of nodes, checked and made into a `Forest`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.onnx.operators.predictors import (
    TRANSFORMS,
    as_rows,
    both_classes,
    expect,
    labelled,
    ml_op,
    transformed,
)
from nativert.frontends.onnx.values import Value, one_of
from nativert.ir.dtypes import Data
from nativert.ir.graph import Array
from nativert.ops import trees
from nativert.ops.forests import Forest, Test, with_sets
from nativert.ops.trees import Votes

_MEMBER, _LEAF = len(Test), len(Test) + 1
_MODES = {"LEAF": _LEAF, **{f"BRANCH_{test.name}": test.value for test in Test}}
_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "minimum", "MAX": "maximum"}
"""In the order of TreeEnsemble's codes."""

_MOST_FEATURES, _MOST_IDLE_TARGETS = 1 << 31, 1 << 16


@dataclass(frozen=True)
class _Lists:
    """A node's attributes, read as arrays."""

    attributes: Mapping[str, Any]

    def read(self, name: str, dtype: type, length: int | None = None) -> Data:
        given = self.attributes.get(f"{name}_as_tensor", self.attributes.get(name, ()))
        given = ops.concrete(given) if isinstance(given, Array) else given
        values: Data = np.array(given, dtype).ravel()
        expect(length in (None, len(values)), f"it needs {length} {name}; got {len(values)}")
        return values

    def indices(self, name: str, length: int | None, ends: Data | int) -> Data:
        values = self.read(name, np.int64, length)
        strays = values[(values < 0) | (values >= ends)]
        expect(not strays.size, f"its {name} include {strays[:1].tolist()}, which is out of range")
        return values

    def missing_holds(self, length: int) -> Data:
        name = "nodes_missing_value_tracks_true"
        return (
            self.read(name, bool, length) if self.attributes.get(name) else np.zeros(length, bool)
        )

    def target_count(self, name: str) -> int:
        """``n_targets``, which sizes the result and so may not be far beyond the ids in use."""
        ids = self.attributes.get(name, ())
        count: int = self.attributes.get("n_targets", max(ids, default=0) + 1)
        fits = 0 < count <= len(ids) + _MOST_IDLE_TARGETS
        expect(fits, f"it cannot have {count} targets with {len(ids)} {name}")
        return count


def _listed(lists: _Lists, prefix: str, target_count: int) -> tuple[Forest, Votes]:
    """Reads the older form, which names a node by a tree's id and its own. A root comes first."""
    names = lists.attributes.get("nodes_modes", ())
    expect(count := len(names), "it has no nodes")
    for name in sorted(set(names)):
        one_of("nodes_modes", name, *_MODES)
    modes = np.fromiter(map(_MODES.get, names), np.int64, count)
    tree_ids, node_ids = (lists.read(f"nodes_{k}ids", np.int64, count) for k in ("tree", "node"))
    distinct_trees, roots = np.unique(tree_ids, return_index=True)
    distinct_nodes = np.unique(node_ids)

    def key(tree: Data, node: Data) -> Data:
        return np.searchsorted(distinct_trees, tree) * count + np.searchsorted(distinct_nodes, node)

    keys, places = np.unique(key(tree_ids, node_ids), return_index=True)
    expect(len(keys) == count, "two nodes of one tree have the same id")
    is_branch = modes != _LEAF
    branches = int(is_branch.sum())
    numbers = np.where(is_branch, np.cumsum(is_branch), branches + np.cumsum(~is_branch)) - 1

    def find(name: str, tree: Data, node: Data) -> Data:
        found = places[np.searchsorted(keys, key(tree, node)).clip(max=count - 1)]
        for stray in np.flatnonzero((tree_ids[found] != tree) | (node_ids[found] != node))[:1]:
            expect(False, f"its {name} name node {node[stray]}, which tree {tree[stray]} lacks")
        return numbers[found]  # type: ignore[no-any-return]

    children = [
        find(name, tree_ids[is_branch], lists.read(name, np.int64, count)[is_branch])
        for name in ("nodes_truenodeids", "nodes_falsenodeids")
    ]
    features = lists.read("nodes_featureids", np.int64, count)[is_branch]
    forest = Forest(
        numbers[np.sort(roots)],
        count - branches,
        modes[is_branch],
        _Lists({"nodes_featureids": features}).indices("nodes_featureids", None, _MOST_FEATURES),
        lists.read("nodes_values", np.float64, count)[is_branch],
        lists.missing_holds(count)[is_branch],
        np.stack(children, axis=1),
    )
    targets = lists.indices(f"{prefix}_ids", None, target_count)
    voters = (lists.read(f"{prefix}_{k}ids", np.int64, len(targets)) for k in ("tree", "node"))
    leaves = find(f"{prefix}_nodeids", *voters) - branches
    weights = lists.read(f"{prefix}_weights", np.float64, len(targets))
    kept = leaves >= 0  # old converters gave weights to branches too
    return forest, Votes(target_count, leaves[kept], targets[kept], weights[kept])


def _rows(x: Array) -> Array:
    return as_rows(x, np.float64 if x.dtype == np.float64 else np.float32)


def _aggregated(forest: Forest, votes: Votes, x: Array, aggregate: str) -> Array:
    operation = _AGGREGATES[one_of("aggregate_function", aggregate, *_AGGREGATES)]
    scores = trees.scores(forest, votes, _rows(x), operation)
    return scores / len(forest.roots) if aggregate == "AVERAGE" else scores


def _based(scores: Array, base: Data) -> Array:
    needed = scores.shape[1]
    expect(len(base) in (0, needed), f"it needs {needed} base_values; got {len(base)}")
    return scores + ops.constant(base, scores.dtype) if base.size else scores


@ml_op("TreeEnsembleRegressor")
def tree_ensemble_regressor(
    x: Array, *, aggregate_function: str = "SUM", post_transform: str = "NONE", **attributes: Any
) -> Array:
    lists = _Lists(attributes)
    forest, votes = _listed(lists, "target", lists.target_count("target_ids"))
    scores = _aggregated(forest, votes, x, aggregate_function)
    scores = _based(scores, lists.read("base_values", np.float64))
    return ops.cast(transformed(scores, post_transform), np.float32)


@ml_op("TreeEnsembleClassifier")
def tree_ensemble_classifier(
    x: Array,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> tuple[Value, Array]:
    lists, labels = _Lists(attributes), classlabels_strings or classlabels_int64s
    expect(labels, "it has no class labels")
    forest, votes = _listed(lists, "class", len(labels))
    base = lists.read("base_values", np.float64)
    if len(labels) == 2 and len(np.unique(votes.targets)) == 1:
        chosen, scores = _binary(forest, votes, x, base, post_transform)
        return labelled(chosen, labels), ops.cast(scores, np.float32)
    if len(labels) == 2 and len(base) == 1:
        base = np.append(base, 0)
    scores = candidates = _based(_aggregated(forest, votes, x, "SUM"), base)
    if not base.size and (votes.weights < 0).any():
        # A class without a vote scores 0, but may not win by that.
        ones = replace(votes, weights=np.ones_like(votes.weights))
        candidates = ops.where(_aggregated(forest, ones, x, "SUM") > 0, scores, -np.inf)
    label = labelled(ops.argmax(candidates, 1), labels)
    return label, ops.cast(transformed(scores, post_transform), np.float32)


def _binary(
    forest: Forest, votes: Votes, x: Array, base: Data, post_transform: str
) -> tuple[Array, Array]:
    """The class and the scores where all votes name one class. They count for the second."""
    named = votes.targets[0]
    single = replace(votes, target_count=1, targets=np.zeros_like(votes.targets))
    score = _based(_aggregated(forest, single, x, "SUM"), base[[named]] if len(base) == 2 else base)
    is_probability = bool((votes.weights >= 0).all()) and post_transform != "LOGISTIC"
    chosen = ops.flatten(score) > (0.5 if is_probability else 0)
    if named:
        return chosen, transformed(ops.pad(score, [(0, 0), (1, 0)]), post_transform)
    return chosen, both_classes(score, post_transform, is_probability=is_probability)


@ml_op("TreeEnsemble", since=5)
def tree_ensemble(
    x: Array, *, aggregate_function: int = 1, post_transform: int = 0, **attributes: Any
) -> Array:
    lists = _Lists(attributes)
    modes, weights = (
        lists.indices("nodes_modes", None, _LEAF),
        lists.read("leaf_weights", np.float64),
    )
    count, target_count = len(modes), lists.target_count("leaf_targetids")
    children = []
    for side in ("true", "false"):
        is_leaf = lists.read(f"nodes_{side}leafs", bool, count)
        ids = lists.indices(f"nodes_{side}nodeids", count, np.where(is_leaf, len(weights), count))
        children.append(ids + is_leaf * count)
    forest = Forest(
        lists.indices("tree_roots", None, count),
        len(weights),
        modes,
        lists.indices("nodes_featureids", count, _MOST_FEATURES),
        lists.read("nodes_splits", np.float64, count),
        lists.missing_holds(count),
        np.stack(children, axis=1),
    )
    expect(forest.roots.size, "it has no tree_roots")
    forest = _with_members(forest, lists.read("membership_values", np.float64))
    targets = lists.indices("leaf_targetids", len(weights), target_count)
    votes = Votes(target_count, np.arange(len(weights)), targets, weights)
    scores = _aggregated(
        forest, votes, x, _named("aggregate_function", aggregate_function, _AGGREGATES)
    )
    return ops.cast(
        transformed(scores, _named("post_transform", post_transform, TRANSFORMS)), x.dtype
    )


def _named(attribute: str, code: int, names: Mapping[str, Any]) -> str:
    expect(0 <= code < len(names), f"its {attribute} must be 0 to {len(names) - 1}; got {code}")
    return list(names)[code]


def _with_members(forest: Forest, members: Data) -> Forest:
    """Gives each test of membership its set. The sets come in order, and each ends in a NaN."""
    nodes, ends = np.flatnonzero(forest.tests == _MEMBER), np.isnan(members)
    fits = ends.sum() == len(nodes) and ends[-1:].all()
    expect(fits, f"its membership_values must be {len(nodes)} sets that each end in NaN")
    return with_sets(forest, nodes[np.cumsum(ends) - ends], members)
