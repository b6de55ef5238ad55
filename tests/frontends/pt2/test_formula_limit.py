"""A short formula that multiplies out to a very long one is refused before that is done."""

import numpy as np
import pytest

import nativert
from tests.frontends.pt2.archives import Builder, symbol


def run(inner, outer):
    total = " + ".join(f"L['x'].size()[{axis}]" for axis in range(4))
    builder = Builder(guards=[f"(({total} + 1)**{inner})**{outer} > 0"])
    builder.input("x", [symbol(f"s{axis}") for axis in range(4)])
    builder.call("y", "x", "aten.neg.default", self="x")
    return nativert.load(builder.archive("y"))(np.ones((2, 3, 4, 5), np.float32))


def test_the_terms_of_a_formula_are_counted():
    assert (run(2, 2) == -1).all()
    with pytest.raises(nativert.UnsupportedError, match=r"terms of a formula.*limit of 10,000"):
        run(16, 16)
