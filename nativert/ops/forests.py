"""The structure of a forest of decision trees, in NumPy. `nativert.ops.trees` evaluates it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from nativert.ir.dtypes import Data
from nativert.ir.tracing import located
from nativert_executor.errors import ModelError

DEEPEST = 10_000
"""The most levels of a tree. Each takes a pass in Python when the forest is checked."""


class Test(IntEnum):
    """How a branch compares a feature with its threshold."""

    LEQ, LT, GTE, GT, EQ, NEQ = range(6)


@dataclass(frozen=True, eq=False)
class Forest:
    """Nodes are numbered with the branches first and the leaves after them. They may be shared.

    All but ``roots`` have an entry for each branch. ``children`` has two columns: where to go if
    the test holds, and if not. With ``missing_holds``, it holds for NaN.
    """

    roots: Data
    leaf_count: int
    tests: Data
    features: Data
    thresholds: Data
    missing_holds: Data
    children: Data

    @cached_property
    def levels(self) -> list[Data]:
        """The branches, each on a later level than all of its parents."""
        count = len(self.children)
        parents = np.bincount(self.children[self.children < count], minlength=count)
        level, levels = np.flatnonzero(parents == 0), list[Data]()
        while level.size and len(levels) < DEEPEST:
            levels.append(level)
            below = self.children[level]
            below, edges = np.unique(below[below < count], return_counts=True)
            parents[below] -= edges
            level = below[parents[below] == 0]
        if level.size:
            raise ModelError(
                located(f"a tree has more than nativert's limit of {DEEPEST:,} levels")
            )
        if parents.any():
            raise ModelError(located("the nodes of a tree form a cycle"))
        return levels

    def greatest(self, of_leaves: Data, per_level: int = 0) -> Data:
        """For each tree, the greatest of a number that each leaf has, plus some for its depth."""
        found = np.concatenate([np.zeros(len(self.children), of_leaves.dtype), of_leaves])
        for level in reversed(self.levels):
            found[level] = found[self.children[level]].max(axis=1) + per_level
        return found[self.roots]


def with_sets(forest: Forest, owners: Data, members: Data) -> Forest:
    """Makes some branches test whether their feature is in a set, by a binary search.

    ``owners`` has the branch of each member. A NaN matches nothing, so it can stand for no members.
    """
    order = np.lexsort((members, owners))
    members = members[order]
    nodes, low = np.unique(owners[order], return_index=True)
    sizes = np.bincount(owners[order][~np.isnan(members)], minlength=len(forest.tests))
    high = low + np.maximum(sizes[nodes] - 1, 0)
    count, added = len(forest.tests), int(2 * (high - low).sum())

    def renumbered(ids: Data) -> Data:
        return np.where(ids < count, ids, ids + added)

    origins, owners = np.pad(np.arange(count), (0, added)), nodes
    tests, thresholds = forest.tests[origins], forest.thresholds[origins]
    outcomes = renumbered(forest.children)
    children, free = outcomes[origins], count
    while nodes.size:
        middle, is_split = (low + high) // 2, low < high
        origins[nodes], thresholds[nodes] = owners, members[middle]
        tests[nodes], children[nodes] = np.where(is_split, Test.LEQ, Test.EQ), outcomes[owners]
        halves = free + np.arange(2 * is_split.sum())
        children[nodes[is_split]] = halves.reshape(2, -1).T
        nodes, owners, free = halves, np.tile(owners[is_split], 2), free + len(halves)
        low, high = np.stack([[low, middle + 1], [middle, high]])[..., is_split].reshape(2, -1)
    features, missing = forest.features[origins], forest.missing_holds[origins]
    return Forest(
        renumbered(forest.roots), forest.leaf_count, tests, features, thresholds, missing, children
    )


def without_chains(forest: Forest) -> Forest:
    """Makes a set of each chain of equality tests, which is how LightGBM's categories come."""
    count, (hit, miss) = len(forest.tests), forest.children.T
    parents = np.bincount(np.append(forest.children, forest.roots))
    after, is_equality = np.minimum(miss, count - 1), forest.tests == Test.EQ
    goes_on = (miss < count) & is_equality & is_equality[after] & (parents[miss] == 1)
    for same in (hit, forest.features, forest.missing_holds):
        goes_on &= same == same[after]
    if not goes_on.any():
        return forest
    heads = np.arange(count)
    for level in forest.levels:
        links = level[goes_on[level]]
        heads[miss[links]] = heads[links]
    chained = np.union1d(np.flatnonzero(goes_on), miss[goes_on])
    ends, children = chained[~goes_on[chained]], forest.children.copy()
    children[heads[ends], 1] = miss[ends]
    return with_sets(replace(forest, children=children), heads[chained], forest.thresholds[chained])
