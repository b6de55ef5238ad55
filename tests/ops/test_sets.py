import numpy as np
import pytest

from nativert.ir.oracle import evaluate
from nativert.ir.tracing import Argument, trace
from nativert.ops import sets
from nativert_executor.errors import ExecutionError


def run(function, *arrays, symbolic=True):
    arguments = [
        Argument(f"x{i}", a, (f"n{i}", *a.shape[1:]) if symbolic else a.shape)
        for i, a in enumerate(arrays)
    ]
    graph = trace(lambda *xs: {str(i): y for i, y in enumerate(function(*xs))}, arguments)
    return evaluate(graph, arrays)


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_unique_matches_numpy(axis, is_sorted):
    x = np.random.default_rng(0).integers(0, 3, (20, 2))

    def function(x):
        found = sets.unique(x, axis, is_sorted=is_sorted)
        return found.values, found.indices, found.inverse, found.counts

    values, indices, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(indices)) if is_sorted else np.argsort(indices)
    values, inverse = values.take(order, axis or 0), np.argsort(order)[inverse.ravel()]
    for got, want in zip(
        run(function, x), [values, indices[order], inverse, counts[order]], strict=True
    ):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("x", [[], [np.nan, 1, np.nan, -np.inf, 1]])
def test_unique_takes_nans_and_empty_vectors(x):
    (values,) = run(lambda x: [sets.unique(x).values], np.array(x))
    np.testing.assert_array_equal(values, np.unique(x))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("symbolic", [True, False])
def test_searchsorted_matches_numpy_at_every_length(side, symbolic):
    values = np.array([*np.arange(-1, 9, 0.5), np.nan])
    for length in range(13):
        table = np.array([0, 1, 1, 2, 3, 4, 4, 4, 6, 7, 8, np.nan, np.nan])[:length]
        (found,) = run(
            lambda t, v: [sets.searchsorted(t, v, right=side == "right")],
            table,
            values,
            symbolic=symbolic,
        )
        np.testing.assert_array_equal(found, np.searchsorted(table, values, side))


@pytest.mark.parametrize(("x", "least"), [([3, 1, 3], 0), ([3, 1, 3], 9), ([], 2), ([], 0)])
def test_bincount_matches_numpy(x, least):
    x = np.array(x, int)
    counts, sums = run(
        lambda x, w: [sets.bincount(x, None, least), sets.bincount(x, w, least)], x, x / 2
    )
    np.testing.assert_array_equal(counts, np.bincount(x, None, least), strict=True)
    np.testing.assert_array_equal(sums, np.bincount(x, x / 2, least))


def test_bincount_refuses_negative_values():
    with pytest.raises(ExecutionError, match="not negative"):
        run(lambda x: [sets.bincount(x)], np.array([1, -1]))
