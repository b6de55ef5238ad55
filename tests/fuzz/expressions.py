"""Formulas on sizes, as an archive's guards. Whole ones must mean what they do in Python."""

from random import Random

import numpy as np

import nativert
from nativert.frontends.pt2 import read
from tests.frontends.onnx.harness import traced
from tests.frontends.pt2.archives import Builder, symbol
from tests.fuzz.damage import ODD_INTEGERS, damaged_bytes

SIZES = ["L['x'].size()[0]", "L['x'].size()[1]"]
PLAIN = ["({} + {})", "({} - {})", "({} * {})", "max({}, {})", "min({}, {})", "abs({})", "(-{})"]
PLAIN += [
    f"({{}} {sign} {by})" for sign in ("//", "%") for by in (*SIZES, 2, 6, -4, "(2*max({}, 1))")
]
ODD = [
    "({} ** {})",
    "({} ** 16)",
    "({} << {})",
    "({} >> {})",
    "({} / {})",
    "({} // {})",
    "({} % {})",
]
ODD += ["math.sqrt({})", "math.floor({})", "round({}, {})", "Float('{}')", "({} and {})", "Pow({})"]
ODD_LEAVES = [*ODD_INTEGERS, 10**30, 0.5, "1e999", "inf", "True", "s0", "s9", "L['y']", "'a'"]


def _formula(rng, forms, leaves, depth):
    if depth == 0 or rng.random() < 0.15:
        return str(rng.choice(leaves))
    form = rng.choice(forms)
    return form.format(*(_formula(rng, forms, leaves, depth - 1) for _ in range(form.count("{}"))))


def _accepts(guard, x):
    builder = Builder(guards=[guard])
    builder.input("x", [symbol("s0"), symbol("s1")])
    builder.call("y", "x", "aten.neg.default", self="x")
    try:
        traced(read(builder.archive("y")), {"x": x})
    except nativert.InputError:
        return False
    return True


def attempt(seed):
    rng = Random(seed)
    x, leaves = (
        np.zeros((rng.randint(2, 9), rng.randint(2, 9)), "float32"),
        [*SIZES * 3, 1, 2, 3, -5],
    )
    if rng.random() < 0.5:
        text = _formula(rng, PLAIN, leaves, rng.randint(1, 4))
        value = eval(text.replace(".size()", ".shape"), {"L": {"x": x}})
        assert _accepts(f"{text} == {value}", x), text
        assert not _accepts(f"{text} == {value + 1}", x), text
        return "right"
    text = _formula(rng, PLAIN + ODD * 2, leaves * 3 + ODD_LEAVES, rng.randint(1, 6))
    text += rng.choice(["", " > 0", " == 4"])
    if rng.random() < 0.3:
        text = damaged_bytes(rng, text.encode()).decode("latin-1")
    try:
        return "accepted" if _accepts(text, x) else "InputError"
    except nativert.Error as error:
        return type(error).__name__
