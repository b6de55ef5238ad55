"""What cannot be followed is refused, with the user's line and what to do instead."""

import logging
import random
import time

import numpy as np
import pytest
import scipy.spatial.distance

import nativert

X, CALLS, TAGS = np.arange(6.0).reshape(2, 3), 0, {"a"}
GENERATOR, LOG, SEEN = np.random.default_rng(0), logging.getLogger(__name__), []


def counts(x):
    global CALLS
    CALLS += 1


def strict(x):
    with np.errstate(divide="raise"):
        return 1 / x


def swallows(x):
    try:
        return x + time.time()
    except Exception:
        return x


def reshapes_blindly(x):
    picked = x[:, x[0] > 0]
    picked.reshape(-1)[0] = 1
    return picked


def writes_under_an_untranslated_view(x):
    zeros = np.zeros(3)
    same = np.real_if_close(zeros)
    zeros += x[0]
    return same


def sets_the_shape(x):
    x.shape = (6,)


def matches_a_class(x):
    match x:
        case np.ndarray():
            return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + np.random.rand(3), r"refusals.py:\d+: .*rand.*nativert.op"),
        (lambda x: x + np.random.default_rng().normal(), "default_rng.*nativert.op"),
        (lambda x: x + GENERATOR.normal(), "GENERATOR.normal.*nativert.op"),
        (lambda x: x + random.random(), "random.*nativert.op"),
        (lambda x: x + time.perf_counter(), "time.perf_counter"),
        (lambda x: print(x), "print"),
        (lambda x: LOG.info("called"), "info"),
        (lambda x: np.load("weights.npy"), "np.load"),
        (lambda x: SEEN.append(x), "changes SEEN"),
        (lambda x: setattr(LOG, "x", x), "changes LOG.x"),
        (lambda x: x if x.sum() > 0 else -x, r"refusals.py:\d+: .*nativert.cond.*while_loop"),
        (lambda x: np.linalg.svd(x), r"refusals.py:\d+: np.linalg.svd cannot be compiled"),
        (lambda x: x.tobytes(), "ndarray.tobytes"),
        (lambda x: x * 1j, "complex128"),
        (lambda x: repr(x), "needs the value of an array"),
        (lambda x: np.nditer(np.zeros(2)), "np.nditer cannot"),
        (lambda x: TAGS.add("b"), "changes TAGS"),
        (lambda x: x.flat == 0, "Use ravel"),
        (lambda x: x.T.strides, "C-contiguous"),
        (lambda x: scipy.spatial.distance.cdist(x, x), r"refusals.py:\d+, which leads to .*scipy"),
        (writes_under_an_untranslated_view, "may or may not have copied"),
        (sets_the_shape, "assigning to ndarray.shape"),
        (matches_a_class, "Use isinstance"),
        (counts, "global variable CALLS"),
        (strict, "floating-point errors"),
        (swallows, "time.time"),
        (reshapes_blindly, "may or may not have copied"),
    ],
)
def test_what_cannot_be_followed_is_refused(function, message):
    with pytest.raises(nativert.UnsupportedError, match=message):
        nativert.jit(function)(X)
    assert (CALLS, SEEN) == (0, [])


def test_a_raising_errstate_around_a_call_is_refused():
    function = nativert.jit(lambda x: 1 / x)
    for _ in range(3):
        function(X)
    with np.errstate(divide="raise"), pytest.raises(nativert.UnsupportedError, match="errstate"):
        function(X)


def test_an_array_of_another_kind_is_refused_for_its_dtype():
    with pytest.raises(nativert.UnsupportedError, match="x cannot be compiled: its dtype"):
        nativert.jit(lambda x: np.sort(x))(np.ones(3, "complex64"))
