"""Compiled formulas agree with their definition."""

import math
import random

from nativert_executor.formulas import compile_formulas

DEFINITIONS = {
    "+": sum,
    "*": math.prod,
    "min": min,
    "max": max,
    "//": lambda pair: pair[0] // max(pair[1], 1),
    "==": lambda pair: int(pair[0] == pair[1]),
    "!=": lambda pair: int(pair[0] != pair[1]),
    "<=": lambda pair: int(pair[0] <= pair[1]),
}


def random_formula(rng, symbols, depth):
    """A formula and its value."""
    if depth == 0:
        index, literal = rng.randrange(len(symbols)), rng.randint(-3, 9)
        return rng.choice([(("symbol", index), symbols[index]), (literal, literal)])
    operator = rng.choice(list(DEFINITIONS))
    count = rng.randint(1, 3) if operator in ("+", "*", "min", "max") else 2
    formulas, values = zip(
        *(random_formula(rng, symbols, rng.randrange(depth)) for _ in range(count)), strict=True
    )
    return (operator, *formulas), DEFINITIONS[operator](values)


def test_random_formulas():
    rng, symbols = random.Random(0), (0, 7, 1 << 40)
    formulas, values = zip(*(random_formula(rng, symbols, 4) for _ in range(500)), strict=True)
    assert compile_formulas([list(formulas), []], 3)(*symbols) == (values, ())
