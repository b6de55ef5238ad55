"""Made-up inputs suit a model wherever its declarations or its trace say how."""

import numpy as np
import pytest

import nativert
from nativert.model.samples import Sampler
from tests.model.models import from_text, normal


def shapes(text, sizes=None, **weights):
    model = nativert.load(from_text(text, **weights))
    feeds = Sampler(model, sizes=sizes or {}).accepted()
    model.run(feeds)
    return {name: array.shape for name, array in feeds.items()}


def test_a_mask_covers_the_axis_that_an_output_joins():
    text = """g (float[b, old] past, float[b, new] x, float[b, all] mask)
        => (float[b, "old + new"] y) { joined = Concat<axis = 1>(past, x) y = Mul(joined, mask) }"""
    assert shapes(text, {"old": 5}) == {"past": (1, 5), "x": (1, 16), "mask": (1, 21)}


def test_sizes_that_the_trace_ties_are_equal():
    text = "g (float[a, b] x, float[c, d] w) => (float[a, d] y) { y = MatMul(x, w) }"
    assert shapes(text) == {"x": (1, 16), "w": (16, 16)}
    assert shapes(text, {"c": 3}) == {"x": (1, 3), "w": (3, 16)}


def test_a_signal_grows_until_its_window_fits_unless_its_length_was_given():
    text, window = (
        "g (float[b, 1, n] x) => (float[b, 1, ?] y) { y = Conv(x, w) }",
        normal(1, 1, 200),
    )
    assert shapes(text, w=window) == {"x": (1, 1, 256)}
    with pytest.raises(nativert.InputError, match="does not fit"):
        shapes(text, {"n": 20}, w=window)


def test_given_arrays_are_kept_and_decide_the_sizes_that_they_share():
    text = "g (float[n] x, float[n] z) => (float[n] y) { y = Add(x, z) }"
    feeds = Sampler(nativert.load(from_text(text)), {"x": (x := np.ones(7))}).accepted()
    assert feeds["x"] is x and feeds["z"].shape == (7,)


def test_a_size_that_no_array_could_have_is_refused():
    with pytest.raises(nativert.InputError, match="too large"):
        shapes("g (float[n, 3] x) => (y) { y = Neg(x) }", {"n": 10**20})
