"""Forests of decision trees. All rows go down all trees together, a level at a time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nativert import limits
from nativert.ir.broadcasting import as_array, broadcast_to
from nativert.ir.dtypes import Data, DType
from nativert.ir.effects import repeat, require
from nativert.ir.graph import Array
from nativert.ir.primitives import constant
from nativert.ir.tracing import describe, located
from nativert.ops import reductions
from nativert.ops.forests import Forest, Test, without_chains
from nativert.ops.indexing import gather, scatter
from nativert.ops.pointwise import bitcast, cast, equal, is_nan, minimum, not_equal, where
from nativert.ops.shapes import full, positions

_UNROLLED = 64
"""The levels that fuse into one kernel. A loop takes the rest, and stores a state for every row."""

_NAN_FIRST, _IS_EQUALITY, _FLAG_BITS = 1, 2, 2
_IDENTITIES = {"add": 0.0, "minimum": np.inf, "maximum": -np.inf}


@dataclass(frozen=True, eq=False)
class Votes:
    """The weights that leaves give to targets. A leaf may have any number of votes."""

    target_count: int
    leaves: Data
    targets: Data
    weights: Data


def scores(forest: Forest, votes: Votes, x: Array, operation: str = "add") -> Array:
    """``[rows, targets]``: the add, minimum or maximum of the votes for each, or 0 if it has none.

    ``x`` is ``[rows, features]``, of float32 or float64. The result has its dtype.
    """
    needed = int(forest.features.max(initial=0)) + 1
    message = f"the trees read {needed} features; got rows of shape {describe(x.shape)}"
    require(x.shape[1] >= needed, message)
    forest = without_chains(forest)
    if (grid := _trees_by_target(forest, votes)) is not None:
        values = _table(forest.leaf_count + 1, 1, votes.leaves, 0, votes.weights, operation)
        result = reductions.reduce(operation, _descend(forest, grid, x, values[:, 0])[1], 2)
    else:
        leaves, _ = _descend(forest, forest.roots, x, np.zeros(forest.leaf_count))
        result = _combined(forest, votes, leaves, operation, x.dtype)
    identity = _IDENTITIES[operation]
    return result if operation == "add" else where(equal(result, identity), 0, result)


def _trees_by_target(forest: Forest, votes: Votes) -> Data | None:
    """A row of roots for each target, if each tree serves just one, as in boosting.

    Short rows are filled with a leaf after the last, which has no vote.
    """
    bounds = np.full((2, forest.leaf_count), -votes.target_count)
    np.maximum.at(bounds[0], votes.leaves, votes.targets)
    np.maximum.at(bounds[1], votes.leaves, -votes.targets)
    highest, lowest = forest.greatest(bounds[0]), -forest.greatest(bounds[1])
    targets = np.maximum(highest, 0)
    places = _places_among_equals(targets)
    width = places.max() + 1
    if (lowest < highest).any() or width * votes.target_count > 2 * len(targets):
        return None
    grid = np.full((votes.target_count, width), len(forest.children) + forest.leaf_count)
    grid[targets, places] = forest.roots
    return grid


def _combined(forest: Forest, votes: Votes, leaves: Array, operation: str, dtype: DType) -> Array:
    """For leaves that vote for several targets: whole rows of them, or scattered if few."""
    slots = _places_among_equals(votes.leaves)
    width, count = int(slots.max(initial=0)) + 1, votes.target_count
    if count <= 16 * width:
        rows = _table(
            forest.leaf_count, count, votes.leaves, votes.targets, votes.weights, operation
        )
        return reductions.reduce(operation, gather(constant(rows, dtype), [leaves]), 1)
    weights = _table(forest.leaf_count, width, votes.leaves, slots, votes.weights, operation)
    targets = _table(forest.leaf_count, width, votes.leaves, slots, votes.targets, "add")
    chosen = gather(constant(targets, np.int32), [leaves])
    start = full((leaves.shape[0], count), _IDENTITIES[operation], dtype)
    updates = gather(constant(weights, dtype), [leaves])
    return scatter(start, [positions(chosen.shape, 0), chosen], updates, operation)


def _table(
    height: int, width: int, rows: Data, columns: Data | int, values: Data, operation: str
) -> Data:
    limits.within_growth(8 * height * width, values.nbytes, located("the table of its leaves"))
    table = np.full(height * width, _IDENTITIES[operation])
    with np.errstate(invalid="ignore"):
        getattr(np, operation).at(table, rows * width + columns, values.astype(table.dtype))
    return table.reshape(height, width)


def _places_among_equals(keys: Data) -> Data:
    """For each key, how many equal ones come before it."""
    order, places = np.argsort(keys, kind="stable"), np.empty_like(keys)
    places[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return places


def _plain_tests(forest: Forest, dtype: DType) -> tuple[Data, Data, Data]:
    """Thresholds, flags and children with which each test is ``<=`` or ``==`` in ``dtype``."""
    tests, exact = forest.tests, forest.thresholds
    is_equality = np.isin(tests, (Test.EQ, Test.NEQ))
    with np.errstate(over="ignore"):
        near = exact.astype(dtype)
        is_above = np.where(np.isin(tests, (Test.LT, Test.GTE)), near >= exact, near > exact)
        thresholds = np.where(is_above, np.nextafter(near, dtype.type(-np.inf)), near)
    thresholds[np.where(is_equality, near != exact, is_above & (near == -np.inf))] = np.nan
    # No number passes an ordering test against NaN, whichever way it points.
    is_swapped = (np.isin(tests, (Test.GT, Test.GTE)) & ~np.isnan(exact)) | (tests == Test.NEQ)
    nan_first = (forest.missing_holds | (tests == Test.NEQ)) ^ is_swapped
    children = np.where(is_swapped[:, None], forest.children[:, ::-1], forest.children)
    return thresholds, nan_first * _NAN_FIRST + is_equality * _IS_EQUALITY, children


def _descend(forest: Forest, roots: Data, x: Array, values: Data) -> tuple[Array, Array]:
    """``[rows, *roots.shape]``: the leaf that each row reaches from each root, and its value.

    Gathers are the whole cost, so a level makes only two where it can: one for the feature, and one
    for a word that holds all there is to know about the child. A leaf's value is its threshold.
    """
    branches = len(forest.children)
    depth = int(forest.greatest(np.zeros(forest.leaf_count, int), per_level=1).max())
    thresholds, flags, children = _plain_tests(forest, x.dtype)
    feature_bits = int(forest.features.max(initial=0)).bit_length()
    shift, nodes = feature_bits + _FLAG_BITS, branches + len(values)
    codes = np.arange(nodes) << shift
    codes[:branches] |= forest.features << _FLAG_BITS | flags
    with np.errstate(over="ignore"):
        fields = [codes, np.concatenate([thresholds, values.astype(x.dtype)])]
    if is_packed := x.dtype == np.float32 and nodes << shift <= 1 << 32:
        fields = [codes.astype(np.uint64) << 32 | fields[1].view(np.uint32)]
    tables = [constant(field[children.ravel()]) for field in fields]
    shape, low = (x.shape[0], *roots.shape), 32 * is_packed

    def node_of(state: list[Array]) -> Array:
        return state[0] >> (low + shift)

    def threshold_of(state: list[Array]) -> Array:
        return bitcast(cast(state[0], np.uint32), x.dtype) if is_packed else state[1]

    def step(state: list[Array]) -> list[Array]:
        word, node, threshold = state[0], node_of(state), threshold_of(state)
        feature = (word >> (low + _FLAG_BITS)) & ((1 << feature_bits) - 1)
        value = gather(x, [positions(shape, 0), feature])
        holds = value <= threshold
        if (flags & _IS_EQUALITY).any():
            holds &= equal(word & (_IS_EQUALITY << low), 0) | equal(value, threshold)
        if (flags & _NAN_FIRST).any():
            holds |= not_equal(word & (_NAN_FIRST << low), 0) & is_nan(value)
        edge = minimum(node, branches - 1) * 2 + cast(~holds, node.dtype)
        pairs = zip(tables, state, strict=True)
        return [where(node < branches, gather(table, [edge]), old) for table, old in pairs]

    def steps(_: Array, *before: Array) -> list[Array]:
        state = step(step(list(before)))
        return [reductions.min(node_of(state)) < branches, *state]

    state = [broadcast_to(constant(field[roots]), shape) for field in fields]
    for _ in range(min(depth, _UNROLLED)):
        state = step(state)
    if depth > _UNROLLED:
        state = repeat(steps, [as_array(True), *state])[1:]
    return node_of(state) - branches, threshold_of(state)
