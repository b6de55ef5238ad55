"""What a model file says or a request holds cannot make a run use memory that is not its own."""

import numpy as np
import pytest

import nativert
from tests.model.models import assert_close, from_text, normal, settle


@pytest.mark.parametrize("annotation", ["float[2]", "float[n]", "float[n, n]", "int8[900]"])
def test_a_wrong_annotation_of_an_output_or_an_inner_tensor_changes_nothing(annotation):
    text = f"""g (float[n] x) => ({annotation} y) <{annotation} twice, int64 axis = {{0}}> {{
        twice = Concat<axis = 0>(x, x) y = CumSum(twice, axis)
    }}"""
    model = nativert.load(from_text(text), debug=True)
    for x in normal(5), normal(300):
        y = model(x)
        assert (y.shape, y.dtype) == ((2 * len(x),), x.dtype)
        assert_close(y, np.tile(x, 2).cumsum())


def in_a_branch(use, x):
    return nativert.cond(x.sum() > 0, use, lambda: x)


def in_a_loop(use, x):
    return nativert.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y + use()), 0, x)[1]


def in_a_fork(use, x):
    future = nativert.fork(use)
    return np.sort(np.cumsum(np.sort(x * 5))) + nativert.wait(future)


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("block", [in_a_branch, in_a_loop, in_a_fork])
def test_a_value_that_only_a_block_reads_lives_until_the_block_ends(block, debug):
    def function(x):
        early = np.cumsum(x)  # every later tensor has its size, and would fit in its place
        later = np.sort(np.cumsum(np.sort(x + 1)))
        return block(lambda: np.sort(np.cumsum(np.sort(later * 2)) + early), later)

    model, x = nativert.jit(function, threads=2, debug=debug), np.arange(500) % 7
    settle(model, {"x": x})
    np.testing.assert_array_equal(model(x), function(x))


@pytest.mark.parametrize(
    ("node", "shape", "expected"),
    [
        ("Gather(table, i)", "n", lambda table, i: table[i]),
        ("GatherND(table, i)", "n, 1", lambda table, i: table[i[:, 0]]),
        ("GatherElements(table, i)", "n, 64", lambda table, i: np.take_along_axis(table, i, 0)),
    ],
)
def test_a_bad_index_on_any_thread_names_its_node_and_the_next_run_works(node, shape, expected):
    text = f"g (float[40, 64] table, int64[{shape}] i) => (y) {{ [look] y = {node} }}"
    model, table = nativert.load(from_text(text), threads=2), normal(40, 64)
    for rows in 2, 20_000:
        good = np.random.default_rng(0).integers(-40, 40, (rows, *model.inputs[1].shape[1:]))
        settle(model, {"table": table, "i": good})
        for place, value in (0, 40), (rows // 2, -41), (-1, 2**32), (slice(None), -(2**63)):
            bad = good.copy()
            bad[place] = value
            with pytest.raises(nativert.ExecutionError, match="'look'"):
                model(table, bad)
            np.testing.assert_array_equal(model(table, good), expected(table, good))
