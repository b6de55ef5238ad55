"""Holds a jitted function to the plain one: results, dtypes, types and what each writes."""

import copy

import numpy as np

import nativert
from nativert.frontends.numpy import places
from nativert.frontends.numpy.capture import capture
from nativert.frontends.numpy.recording import Call, History, native
from nativert.ir.oracle import evaluate


def assert_same(got, want):
    assert type(got) is type(want), (got, want)
    if isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()))
    elif isinstance(want, list | tuple):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, np.ndarray | np.generic | float) and np.asarray(want).dtype.kind == "f":
        tolerance = {2: 5e-3, 4: 1e-4, 8: 1e-5}[np.asarray(want).itemsize]
        np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)
    elif isinstance(want, np.ndarray | np.generic):
        np.testing.assert_array_equal(got, want, strict=True)
    else:
        assert got == want


class _AllVary(History):
    def varies(self, *_):
        return True


def interpreted(function, *, symbolic=False):
    """The function through its graph and the oracle, which is far quicker than compiling."""

    def run(*args, **kwargs):
        known = {places.ARGS: args, places.KWARGS: kwargs}
        found = capture(function, (), Call(known, _AllVary() if symbolic else History(), "float32"))
        inputs = places.binder(found.checks, found.inputs)(args, kwargs)
        results = [np.array(x) for x in evaluate(found.graph, [native(x) for x in inputs])]
        for index, value in zip(
            found.graph.written, results[len(found.graph.outputs) :], strict=True
        ):
            inputs[index][...] = value
        return places.presenter(found.result)(results, args, kwargs)

    return run


def agrees(function, *args, compiled=None, **kwargs):
    """Calls both on copies of the arguments. ``compiled`` is a new jitted one by default."""
    mine, theirs = copy.deepcopy((args, kwargs)), copy.deepcopy((args, kwargs))
    with np.errstate(all="ignore"):
        want = function(*theirs[0], **theirs[1])
    assert_same((compiled or nativert.jit(function))(*mine[0], **mine[1]), want)
    assert_same(mine, theirs)
