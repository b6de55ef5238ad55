"""Branches, loops and forks. The plain function, run outside `jit`, is the reference."""

import numpy as np
import pytest

import nativert
from nativert import cond, fork, wait, while_loop
from tests.frontends.numpy.agreement import agrees, assert_same

X = np.arange(1.0, 7.0, dtype=np.float32)


def holds(function, *calls):
    jitted = nativert.jit(function, debug=True)
    for args in calls:
        agrees(function, *args, compiled=jitted)
    return jitted.statistics()


def test_they_work_outside_jit():
    assert cond(np.float32(1) > 0, lambda a: a + 1, lambda a: a - 1, 5) == 6
    assert while_loop(lambda n, _: n < 4, lambda n, total: (n + 1, total + n), 0, 0) == (4, 6)
    assert wait(fork(lambda a: wait(fork(abs, a)) + 1, -2)) == 3
    future = fork(int, "text")
    with pytest.raises(ValueError, match="invalid literal"):
        wait(future)


def test_a_branch_runs_natively_and_may_give_trees_of_other_lengths():
    def function(x):
        return cond(x.sum() > 0, lambda v: {"v": v[:2], "n": 0}, lambda v: {"v": -v, "n": 1}, x)

    statistics = holds(function, [X], [-X])
    assert (statistics.compiles, statistics.host_steps) == (1, 0)


def test_a_python_number_in_one_branch_takes_the_others_dtype():
    function = nativert.jit(lambda x: cond(x[0] > 0, lambda: 0.5, lambda: x[1]))
    assert_same([function(X), function(-X)], [np.float32(0.5), -X[1]])


def test_a_loop_runs_until_the_data_says():
    def root(x):
        def far(guess, _):
            return np.abs(guess * guess - x).max() > 1e-3

        return while_loop(far, lambda guess, n: ((guess + x / guess) / 2, n + 1), x, 0)

    assert holds(root, [X], [X * 100], [X * 0 + 1]).compiles == 1


def test_blocks_nest_and_write_to_outer_arrays():
    def function(x):
        out = np.zeros_like(x)

        def keep(i):
            out[i] = x[i] + out[i - 1]

        def step(i, total):
            cond(x[i] % 2 == 0, keep, lambda i: x.fill(2), i)
            return i + 1, total + x[i]

        return while_loop(lambda i, _: i < len(x), step, 1, 0.0), out

    holds(function, [X], [X + 1], [np.tile(X, 2)])


def test_a_loops_state_may_grow_and_be_written():
    def grow(v):
        v[0] += 1
        return np.append(v, v[-2:].sum())

    holds(lambda x: while_loop(lambda v: v[-1] < 100, grow, x), [X], [X * 50])


def test_forks_nest_and_work_inside_blocks():
    def tower(x):
        inner = fork(np.cumsum, x)
        doubled = x * 2
        return {"sum": doubled + wait(inner), "view": doubled[1:], "whole": doubled, "given": x}

    def function(x):
        left, _unawaited = fork(tower, x), fork(np.exp, x)
        right = while_loop(lambda v: v[0] < 9, lambda v: wait(fork(np.add, v, 1)) * 2, x)
        results = wait(left)
        results["view"] += 1
        return results, right

    holds(function, [X], [X[:4]], [X[:5]])


def test_a_forks_fault_surfaces_and_the_function_stays_usable():
    function = nativert.jit(lambda x, i: wait(fork(np.take, x, i)) + 1)
    with pytest.raises(nativert.ExecutionError, match=r"np.take at .*test_control.py"):
        function(X, np.array([0, 6]))
    assert_same(function(X, np.array([0, 5])), X[[0, 5]] + 1)


def leaks(x):
    kept = []
    wait(fork(lambda: kept.append(x + 1)))
    return kept[0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: cond(x[0] > 0, lambda: x, lambda: (x, x)), "same structure"),
        (lambda x: while_loop(lambda v: v[0] > 0, lambda v: v.astype(int), x), "agree in dtype"),
        (lambda x: wait(fork(x.fill, 0)), "a fork writes"),
        (leaks, "used outside"),
    ],
)
def test_blocks_that_cannot_be_compiled_say_why(function, message):
    with pytest.raises(nativert.UnsupportedError, match=message):
        nativert.jit(function)(X.copy())


def counts_passes(x):
    passes = 0

    def halve(value):
        nonlocal passes
        passes += 1
        return value / 2

    return nativert.while_loop(lambda value: value.max() > 1, halve, x), passes


def appends_in_a_branch(x):
    notes = []
    nativert.cond(x[0] > 0, notes.append, lambda _: None, "positive")
    return len(notes)


def sets_an_item_in_a_branch(x):
    settings = {"gain": 1}

    def adjust():
        settings["gain"] = 2
        x[0] = 0  # the branch is traced again, and must not be compared with its first trace

    nativert.cond(x[0] > 0, adjust, lambda: None)
    return x * settings["gain"]


def advances_an_iterator(x):
    rates = iter([1.0, 2.0, 3.0])
    return nativert.while_loop(lambda value: value[0] < 2, lambda value: value + next(rates), x)


def sets_an_attribute(x):
    class Settings:
        gain = 1

    settings = Settings()
    nativert.cond(x[0] > 0, lambda: setattr(settings, "gain", 2), lambda: None)
    return x * settings.gain


@pytest.mark.parametrize(
    "function",
    [
        counts_passes,
        appends_in_a_branch,
        sets_an_item_in_a_branch,
        advances_an_iterator,
        sets_an_attribute,
    ],
)
def test_a_python_effect_in_a_block_is_refused(function):
    with pytest.raises(nativert.UnsupportedError, match=r"a branch or a loop .* from outside it"):
        nativert.jit(function)(np.arange(6.0))
