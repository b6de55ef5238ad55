"""`verify` passes a sound model, and names the step where a planted fault starts."""

from dataclasses import replace

import numpy as np
import pytest

import nativert
from nativert import compiler
from nativert.model.conditioning import relative_error
from nativert.model.verification import verify
from tests.model.models import MLP, from_text, normal

CASES = [{"x": normal(rows, 64)} for rows in (2, 30)]


def first_failure(monkeypatch, damage, source=None, cases=CASES):
    sound = compiler.compile_graph

    def faulty(*args, **kwargs):
        compiled = sound(*args, **kwargs)
        return replace(compiled, program=damage(compiled.program))

    monkeypatch.setattr(compiler, "compile_graph", faulty)
    model = nativert.load(source) if source else nativert.load(MLP, fuse=False, in_place=False)
    return str(next(check.failure for check in verify(model, cases) if check.failure))


def test_a_sound_model_passes_in_every_state():
    checks = list(verify(nativert.load(MLP, fuse=False), CASES + CASES[:1]))
    assert {check.state for check in checks} == {"waiting", "allocating", "running"}
    assert all(c.failure is None and c.tensors == 3 and c.error < 1e-5 for c in checks)


def test_a_wrong_step_is_named_and_not_those_around_it(monkeypatch):
    def skewed(program):
        return replace(program, weights=(program.weights[0], program.weights[1] * np.float32(1.01)))

    assert first_failure(monkeypatch, skewed) == (
        "step 2 (MatMul 'down') differs from NumPy by 0.01 in relative norm"
    )


VARIANCE = from_text(
    """g (float[n, 512] x) => (float[n, 1] y) {
        squares = Mul(x, x)
        second = ReduceMean(squares, last)
        first = ReduceMean(x, last)
        square = Mul(first, first)
        variance = Sub(second, square)
        y = Mul(variance, scale)
    }""",
    last=np.array([1]),
    scale=np.ones(1, np.float32),
)


def test_a_step_that_cancels_is_allowed_its_rounding_and_no_more(monkeypatch):
    cancelling = {"x": normal(8, 512) + 100}
    check = next(verify(nativert.load(VARIANCE), [cancelling]))
    assert check.error > 1e-4 and check.failure is None

    def skewed(factor):
        return lambda p: replace(p, weights=tuple(w * np.float32(factor) for w in p.weights))

    with monkeypatch.context() as patch:
        assert first_failure(patch, skewed(2), VARIANCE, [cancelling]).startswith("step")
    # What the first row is allowed does not hide a small fault in the others.
    mixed = {"x": np.concatenate([cancelling["x"][:1], normal(7, 512)])}
    assert first_failure(monkeypatch, skewed(1.001), VARIANCE, [mixed]).startswith("step")


def test_a_fault_just_past_the_tolerance_is_found_in_a_deep_product(monkeypatch):
    def skewed(program):
        return replace(program, weights=(program.weights[0] * np.float32(1.0003),))

    text = "g (float[n, 4096] x) => (float[n, 16] y) { y = MatMul(x, w) }"
    deep, cases = from_text(text, w=normal(4096, 16)), [{"x": normal(4, 4096)}]
    assert "by 0.0003" in first_failure(monkeypatch, skewed, deep, cases)


def test_a_lifetime_that_is_too_short_names_both_tensors_and_the_step(monkeypatch):
    def shortened(program):
        cut = (replace(b, upper=b.lower + 1) if b.kind == "arena" else b for b in program.buffers)
        return replace(program, buffers=tuple(cut))

    failure = first_failure(monkeypatch, shortened)
    assert failure.startswith("debug mode found") and "'up'" in failure and "'relu'" in failure


def test_the_first_nan_is_named():
    text = "g (float[n] x) => (float[n] y) { a = Neg(x) [root] b = Sqrt(a) y = Exp(b) }"
    model = nativert.load(from_text(text), fuse=False)
    assert str(next(verify(model, [{"x": [1.0]}])).failure) == (
        "step 1 (Sqrt 'root') is the first to make a NaN"
    )
    assert next(verify(model, [{"x": [np.nan]}])).failure is None


def test_relative_error_sees_shapes_and_nans():
    assert relative_error([3.0, 4.5, np.nan], [3.0, 4.0, np.nan]) == pytest.approx(0.1)
    for actual in [1.0], [1.0, np.nan], [1.0, -np.inf]:
        assert relative_error(actual, [1.0, np.inf]) == np.inf
