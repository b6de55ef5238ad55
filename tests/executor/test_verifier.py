"""Each of debug mode's checks catches the fault that is planted for it."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nativert_executor import Executor, OverlapError
from tests.executor.programs import N, Sketch, chain, chained, hosted, values

X = values(16)


def refused(program, message):
    executor = Executor(program, debug=True)
    with pytest.raises(OverlapError, match=message):
        executor.run(X)
    assert executor.statistics().busy_frames == 0


def with_lifetimes(program, **lifetimes):
    buffers = list(program.buffers)
    for tensor in program.tensors:
        if tensor.name in lifetimes:
            lower, upper = lifetimes[tensor.name]
            buffers[tensor.buffer] = replace(buffers[tensor.buffer], lower=lower, upper=upper)
    return replace(program, buffers=tuple(buffers))


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ((0, 64, 256), r"'make b', on plan 1: tensor 'b' .* overlaps the live tensor 'a'"),
        ((0, 132, 256), "the slot of tensor 'b' is not aligned"),
        ((0, 128, 320), "tensor 'c' lie outside its slot or the arena"),
    ],
)
def test_a_corrupt_plan(offsets, message, monkeypatch):
    monkeypatch.setenv("NATIVERT_DEBUG", "1")
    executor = Executor(chain())
    executor.reserve(X)
    assert_array_equal(executor.run(X)[0], chained(X))
    executor.live_plan.plan = replace(executor.live_plan.plan, offsets=offsets)
    with pytest.raises(OverlapError, match=message):
        executor.run(X)


def test_a_lifetime_that_is_too_short():
    refused(with_lifetimes(chain(), a=(0, 1)), "overlaps the live tensor 'a'")


def test_a_lifetime_that_misses_a_view():
    s = Sketch()
    x = s.input("x")
    a = s.kernel("root", x, s.tensor("a"))
    b = s.kernel("copy", x, s.tensor("b"))
    s.kernel("add", s.alias("view", a, base=a), b, s.output("y"))
    assert_array_equal(Executor(s.finish(), debug=True).run(X)[0], np.sqrt(X) + X)
    refused(with_lifetimes(s.finish(), a=(0, 1)), "'b' .* overlaps the live tensor 'a'")


def test_a_view_with_no_base():
    s = Sketch()
    a = s.kernel("root", s.input("x"), s.tensor("a"))
    s.kernel("copy", s.alias("view", a), s.output("y"))
    refused(s.finish(), "'view' is read, but it is an undeclared alias of tensor 'a'")


def test_a_view_past_the_end_of_its_buffer():
    s = Sketch()
    a = s.kernel("root", s.input("x"), s.tensor("a"))
    s.kernel("copy", s.alias("view", a, base=a, offset=1), s.output("y"))
    refused(s.finish(), "'view' lies outside its slot, at bytes 4 to 68 of a buffer of 64")


def test_a_lifetime_that_misses_the_next_pass_of_a_loop():
    s = Sketch()
    x, flag = s.input("x"), s.tensor("flag", (), bool)
    limit = s.kernel("add", x, x, s.tensor("limit"))
    y = s.kernel("copy", x, s.output("y"))
    s.repeat(
        lambda: s.kernel("below", y, limit, flag, units=1),
        lambda: s.kernel("copy", s.kernel("add", y, x, s.tensor("sum")), y),
    )
    assert_array_equal(Executor(s.finish(), debug=True).run(X)[0], 2 * X)
    program = with_lifetimes(s.finish(), limit=(0, 3), sum=(4, 6))
    refused(program, "'sum' .* overlaps the live tensor 'limit'")


def test_bytes_shared_across_a_fork_whatever_the_schedule():
    s = Sketch()
    x = s.input("x")
    fork = s.fork(lambda: s.kernel("copy", s.kernel("root", x, s.tensor("a")), s.output("y")))
    s.kernel("copy", s.kernel("root", x, s.tensor("b")), s.output("z"))
    s.wait(fork)
    refused(with_lifetimes(s.finish(), a=(1, 3), b=(3, 5)), "on the other side of 'fork 0'")


@pytest.mark.parametrize("fault", [None, "undeclared", "still needed"])
def test_reuse_in_place(fault):
    s = Sketch()
    a = s.kernel("root", s.input("x"), s.tensor("a"))
    b = s.alias("b", a)
    s.kernel("add", a, a, b, in_place=() if fault == "undeclared" else ((a, b),))
    s.kernel("add", a if fault == "still needed" else b, b, s.output("y"))
    if fault:
        refused(s.finish(), "'b' .* overlaps the live tensor 'a'")
    else:
        executor = Executor(s.finish(), debug=True)
        assert_array_equal(executor.run(X)[0], 4 * np.sqrt(X))
        assert executor.statistics().reused_tensors == 1


@pytest.mark.parametrize("make", [Sketch.tensor, Sketch.output])
def test_an_overrun(make):
    s = Sketch()
    s.kernel("copy", s.input("x"), make(s, "a", (("+", N, -1),)))
    refused(s.finish(), "the guard bytes after tensor 'a' were overwritten")


@pytest.mark.parametrize("is_reused", [False, True])
def test_a_write_to_dead_memory(is_reused):
    s = Sketch()
    x, wide = s.input("x"), s.tensor("wide", (200,))
    s.kernel("copy", x, wide)
    s.kernel("stray", x, s.tensor("a"))
    if is_reused:
        s.kernel("copy", x, s.tensor("b", (200,)))
    refused(s.finish(), "byte 400 of the .* was written while no tensor had it")


def test_memory_that_is_not_written_reads_as_poison():
    s = Sketch()
    a = s.kernel("copy", s.input("x"), s.tensor("a"), units=1)
    s.kernel("copy", a, s.output("y"))
    assert_array_equal(Executor(s.finish(), debug=True).run(X)[0], [X[0]] + [np.nan] * 15)


def test_an_output_that_is_never_written_and_an_input_that_is():
    s = Sketch()
    x = s.input("x")
    s.output("y")
    refused(s.finish(), "no step has written output 'y'")
    s.kernel("root", x, x)
    refused(s.finish(), "'x' is written, but lies in a read-only input")


def test_a_host_step_that_keeps_a_view_of_the_arena():
    kept = []
    refused(hosted(lambda a: kept.append(a) or a), "'call b' has kept one of its arguments")
