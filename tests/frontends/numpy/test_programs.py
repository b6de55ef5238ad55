"""Random programs over a growing pool of arrays, with views, copies and writes."""

import copy
import random
import warnings

import numpy as np
import pytest

import nativert
from tests.frontends.numpy.agreement import agrees, interpreted

# Values stay small whole numbers or halves, so rounding cannot tip a comparison or a cast.
DTYPES = ["float32", "float64", "int32", "int64", "int16", "uint8", "bool"]
NUMBERS = ["2", "-1", "0.5", "True", "np.float32(3)", "np.int8(2)"]
EXPRESSIONS = """
{a} + {b}; {a} - {k}; {k} * {a}; ({a} * {b}) % 5; {a} // 2; np.maximum({a}, {b}); abs({a})
np.where({a} > {k}, {a}, {b}); np.clip({a}, 0, 3); {a}.astype("{dtype}"); {a}.copy(); np.array({a})
{a}.sum({axis}); {a}.max({axis}, keepdims=True); {a}.argmin({axis}); {a}.cumsum({axis})
{a}.any({axis}); {a} > {b}; {a}[{a}.argmax() % 2]; np.einsum("...i->...", {a})
({a} @ {a}.T) % 7; np.sort({a}, {axis}); np.concatenate([{a}, {b}], {axis}); np.zeros_like({a})
np.roll({a}, 1, {axis}); np.full({a}.shape, {k}); {a}[{a} > 1]; {a}[{fancy}]; {a}.flatten()
{a}[{key}]; {a}[{key}]; {a}[{key}]; {a}.T; {a}.T; {a}.swapaxes(0, {axis}); np.flip({a}, {axis})
{a}.reshape(-1); {a}.reshape(2, -1); {a}.reshape(-1, len({a})); {a}.ravel(); {a}[None].squeeze(0)
np.asarray({a}, "{dtype}"); np.ascontiguousarray({a}); np.broadcast_to({a}, (2, *{a}.shape))
"""
STATEMENTS = """
{a} += {b}; {a} -= {k}; {a} *= 2; {a}[{key}] = {k}; {a}[{key}] = {b}[{key}]; {a}[{key}] += 1
{a}[{a} > 1] = {k}; {a}[{fancy}] = {k}; {a}[{fancy}] += 1; {a}[...] = {a}[::-1]; {a}.sort({axis})
np.minimum({a}, {b}, out={a}); {a}[{a} < 2] += 1
"""
ITEMS = ["0", "-1", ":", ":", "1:", ":-1", "::2", "::-1", "1:3", "None", "...", "-2::-2"]


def statement(rng, count):
    text = rng.choice([EXPRESSIONS, EXPRESSIONS, STATEMENTS])
    template = rng.choice(text.strip().replace("\n", "; ").split("; "))
    key = rng.choices(ITEMS, k=rng.randint(1, 3))
    fancy = [*key[:-1], rng.choice(["[1, 0]", "[-1]", "[[0], [1]]"])]
    rng.shuffle(fancy)
    line = template.format(
        a=f"v{max(rng.randrange(count), rng.randrange(count))}",
        b=f"v{rng.randrange(count)}",
        k=rng.choice(NUMBERS),
        axis=rng.choice([0, 1, -1]),
        dtype=rng.choice(DTYPES),
        key=", ".join(key),
        fancy=", ".join(fancy),
    )
    return (f"v{count} = {line}", count + 1) if text is EXPRESSIONS else (line, count)


def program(seed, length=12):
    """Source and arguments. Statements that NumPy itself rejects are left out."""
    rng, values = random.Random(seed), np.random.default_rng(seed)
    shape = rng.choice([(4, 4), (2, 3, 4), (3, 4)])
    arguments = [values.integers(0, 5, s).astype(rng.choice(DTYPES)) for s in (shape, shape[-1:])]
    arguments[0] = np.asarray(arguments[0], order=rng.choice("CCF"))
    lines, count = [], 2
    while len(lines) < length:
        line, after = statement(rng, count)
        scope = dict(zip(["v0", "v1"], copy.deepcopy(arguments), strict=True), np=np)
        try:
            with warnings.catch_warnings(action="error"):
                exec("\n".join([*lines, line]), scope)
        except (ValueError, TypeError, IndexError, OverflowError, AttributeError, Warning):
            continue
        results = [scope[f"v{i}"] for i in range(after)]
        # C leaves a cast of a negative float to an unsigned type undefined.
        if not any(x.dtype.kind == "f" and (x < 0).any() for x in results):
            lines, count = [*lines, line], after
    returned = ", ".join(f"v{i}" for i in range(count))
    return "\n    ".join(["def function(v0, v1):", *lines, f"return {returned}"]), arguments


def check(seed, compile_):
    source, arguments = program(seed)
    scope = {"np": np}
    exec(source, scope)
    print(source, [(x.dtype, x.shape, x.strides) for x in arguments])
    agrees(scope["function"], *arguments, compiled=compile_(scope["function"]))


@pytest.mark.parametrize("seed", range(120))
def test_a_random_program_has_numpys_meaning(seed):
    check(seed, lambda function: interpreted(function, symbolic=seed % 2))


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_a_random_program_compiles_to_numpys_results(seed):
    check(seed, lambda function: nativert.jit(function, debug=True))
