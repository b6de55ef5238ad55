"""Every kind of step gives NumPy's answer: at first, on a plan, and in debug mode."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nativert_executor import (
    Counter,
    ExecutionError,
    Executor,
    Guard,
    InputError,
    Jump,
    MemoryLimitError,
    ModelError,
    OverlapError,
)
from tests.executor.programs import (
    SLOW,
    M,
    N,
    Sketch,
    chain,
    chained,
    counting_loop,
    hosted,
    prefix,
    scalars,
    settle,
    values,
)


@pytest.fixture(params=[False, True], ids=["plain", "debug"])
def debug(request):
    return request.param


def check(program, debug, arrays, expected):
    with Executor(program, debug=debug) as executor:
        assert_array_equal(executor.run(*arrays)[0], expected, strict=True)
        settle(executor, *arrays)
        assert_array_equal(executor.run(*arrays)[0], expected, strict=True)


@pytest.mark.parametrize("size", [0, 1, 65, 100_003])
def test_kernels(size, debug):
    check(chain(), debug, [values(size)], chained(values(size)))


@pytest.mark.parametrize("forked", [False, True])
@pytest.mark.parametrize("limit", [0, 1, 50])
def test_loops(limit, forked, debug):
    check(counting_loop(forked), debug, scalars(0, 1, limit), *scalars(limit))


@pytest.mark.parametrize("forked", [False, True])
def test_host_steps(forked, debug):
    x = values(9)
    check(hosted(np.negative, forked), debug, [x], np.sqrt(x) - 2 * x)


def test_a_host_step_writes_into_planned_memory(debug):
    s, x = Sketch(), values(9)
    a = s.host(lambda x, out: np.exp(x, out=out[0]), s.input("x"), s.tensor("a"), writes_out=True)
    s.kernel("copy", a, s.output("y"))
    check(s.finish(), debug, [x], np.exp(x))


def test_a_host_step_decides_a_size(debug):
    s, x = Sketch(), values(50)
    kept, y = s.tensor("kept", (M,)), s.output("y", (M,))
    binds = (s.tensors[kept].buffer, s.tensors[y].buffer)
    s.host(lambda x: x[x > 0.5], s.input("x"), kept, symbols=(2,), binds=binds)
    s.kernel("add", kept, kept, y, units=M)
    check(s.finish(), debug, [x], 2 * x[x > 0.5])


def test_an_object_cannot_carry_a_view_of_the_arena(debug):
    s, x = Sketch(), values(9)
    given = s.input("x")
    a = s.kernel("copy", given, s.tensor("a"))
    box = s.host(lambda a: {"a": a}, a, s.tensor("box", (), object))
    b = s.kernel("root", given, s.tensor("b"))
    s.host(lambda box, b: box["a"] + b, box, b, s.output("y"))
    check(s.finish(), debug, [x], x + np.sqrt(x))


def test_late_sizes_spill_and_are_then_planned(debug):
    executor = Executor(prefix(), debug=debug)
    x = values(5000) + 1
    for kept in 10, 0, 5000:
        masked = np.where(np.arange(5000) < kept, x, np.float32(-1))
        assert_array_equal(executor.run(masked)[0], 2 * x[:kept])
        settle(executor, masked)
    while executor.statistics().arena_bytes < x.nbytes:
        executor.run(x)
    settle(executor, x)
    before = executor.statistics()
    assert_array_equal(executor.run(x)[0], 2 * x)
    assert executor.statistics().allocations == before.allocations


@pytest.mark.parametrize("cost", [1, SLOW])
def test_forks_nest_and_interleave(cost, debug):
    s, x = Sketch(), values(1000)
    given = s.input("x")

    def outer():
        inner = s.fork(lambda: s.kernel("root", given, s.tensor("a"), cost=cost))
        b = s.kernel("add", given, given, s.tensor("b"), cost=cost)
        return s.kernel("add", s.wait(inner), b, s.tensor("c"), cost=cost)

    first = s.fork(outer)
    second = s.fork(lambda: s.kernel("copy", given, s.tensor("d"), cost=cost))
    s.kernel("add", s.wait(first), s.wait(second), s.output("y"))
    check(s.finish(), debug, [x], np.sqrt(x) + 2 * x + x)


@pytest.mark.parametrize("cost", [1, SLOW])
def test_a_fault_names_its_step_and_the_next_run_works(cost, debug):
    executor, x = Executor(chain(cost), debug=debug), values(1000)
    for place in 0, 500, 999:
        bad = x.copy()
        bad[place] = -1
        with pytest.raises(ExecutionError, match="'make a' failed: a value is negative"):
            executor.run(bad)
        settle(executor, x)
        assert_array_equal(executor.run(x)[0], chained(x))
    assert executor.statistics().busy_frames == 0


@pytest.mark.parametrize("forked", [False, True])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a: 1 / 0, "'call b' failed: ZeroDivisionError"),
        (lambda a: a.fill(0), "read-only"),
        (lambda a: a[1:], r"must return shape \[4\] for 'b'; got \[3\]"),
        (lambda a: a.astype(float), "must return float32"),
        (lambda a: (a, a), "must return 1 results; got 2"),
    ],
)
def test_a_bad_host_step_is_named(function, message, forked):
    executor = Executor(hosted(function, forked))
    with pytest.raises(ExecutionError, match=message):
        executor.run(values(4))
    assert executor.statistics().busy_frames == 0


def test_guards_say_why_they_fail():
    s = Sketch()
    x, pair = s.input("x"), s.input("pair", (("*", 2, N),))
    s.input("axis", (), np.int64, value=np.int64(3).tobytes())
    s.kernel("add", x, pair, s.output("y"))
    executor = Executor(s.finish(guards=(Guard(("<=", N, 8), "n <= 8"),)))
    good = [values(4), values(8), np.array(3)]
    settle(executor, *good)
    assert executor.accepts(*good) and executor.explain(*good) is None
    for arrays, reason in [
        (good[:2], "there must be 3 arguments"),
        ([[1.0], *good[1:]], "'x' must be a NumPy array; got list"),
        ([values(4).astype(">f4"), *good[1:]], "'x' must be float32; got >f4"),
        ([values((4, 1)), *good[1:]], "'x' must have shape [n]; got [4, 1]"),
        ([values(3), *good[1:]], "'pair' must have shape [(2 * n)]; got [8], with n = 3"),
        ([*good[:2], np.array(4)], "'axis' must hold [3]; got [4]"),
        ([values(9), values(18), good[2]], "the guard n <= 8 does not hold, with n = 9"),
    ]:
        assert not executor.accepts(*arrays)
        assert reason in executor.explain(*arrays)
        with pytest.raises(InputError):
            executor.run(*arrays)


def test_strided_unaligned_and_read_only_inputs_equal_a_plain_copy():
    executor, x = Executor(chain()), values(16)
    settle(executor, x)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1)
    for given in x[::-1], values(32)[::2], np.broadcast_to(x[0], 16), unaligned:
        assert_array_equal(executor.run(given)[0], chained(given))


def test_a_written_input_must_be_writable():
    s = Sketch()
    x = s.input("x", written=True)
    s.kernel("add", x, x, x)
    executor, given = Executor(s.finish()), np.zeros(4, np.float32)
    settle(executor, given)
    given += 1
    assert executor.run(given) == ()
    assert_array_equal(given, [2] * 4)
    given.flags.writeable = False
    with pytest.raises(InputError, match="updated in place"):
        executor.run(given)


def test_absurd_sizes_never_reach_a_kernel():
    s = Sketch()
    s.kernel("copy", s.input("x"), s.tensor("huge", (N, N, N, N)))
    with pytest.raises(MemoryLimitError, match=r"about 2\*\*66 bytes"):
        Executor(s.finish()).run(values(1 << 16))


def test_the_counter_starts_from_the_seed_and_can_be_shared():
    s = Sketch()
    counter = s.tensor("counter", (1,), np.int64, "counter")
    s.kernel("draw", counter, s.output("y", (1,), np.int64), units=1, cost=1)
    program, shared = s.finish(), Counter(7)
    first, second = Executor(program, seed=shared), Executor(program, seed=shared)
    assert [e.run()[0].item() for e in (first, second, first)] == [7, 8, 9]
    assert Executor(program, seed=7).run()[0].item() == 7
    assert Executor(program).run()[0].item() != Executor(program).run()[0].item()


def test_a_malformed_program_is_refused():
    program = chain()
    with pytest.raises(ModelError, match="jumps to 9"):
        Executor(replace(program, steps=(Jump(name="far", target=9),)))
    with pytest.raises(OverlapError, match="needs a buffer of its own"):
        Executor(replace(program, outputs=program.outputs * 2))
