"""The layout manager's states, and memory that follows the traffic up and down."""

import logging
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from nativert_executor import (
    Executor,
    InputError,
    LayoutSettings,
    MemoryLimitError,
    Window,
    Workspace,
)
from tests.executor.programs import (
    SLOW,
    Sketch,
    chain,
    chained,
    hosted,
    prefix,
    settle,
    until,
    values,
)


@pytest.fixture(autouse=True)
def without_guard_bytes(monkeypatch):
    monkeypatch.delenv("NATIVERT_DEBUG", raising=False)


def state_after(executor, x):
    assert_array_equal(executor.run(x)[0], chained(x))
    return executor.statistics().state


def test_three_states_then_an_overflow_and_a_swap(caplog):
    caplog.set_level(logging.INFO, "nativert.layout")
    executor, small, large = Executor(chain()), values(1024), values(4096)
    assert state_after(executor, small) == "waiting"
    until(lambda: executor.statistics().plan_version == 1)
    assert [state_after(executor, small) for _ in range(3)] == ["allocating", "running", "running"]
    statistics = executor.statistics()
    assert statistics.arena_bytes == statistics.live_bytes == 3 * small.nbytes
    assert (statistics.runs, statistics.frames, statistics.overflow_runs) == (4, 1, 0)
    assert (statistics.planned_tensors, statistics.unplanned_tensors) == (3, 1)

    assert state_after(executor, large) == "waiting"
    assert executor.statistics().overflow_runs == 1
    until(lambda: executor.statistics().plan_version == 2)
    assert [state_after(executor, x) for x in (small, large)] == ["allocating", "running"]
    assert "frame 0 of the model went from allocating to running" in caplog.messages
    assert "frame 0 of the model swapped to plan 2, of 49152 bytes" in caplog.messages


def test_a_steady_run_allocates_only_its_outputs():
    executor, x = Executor(chain()), values(100_000)
    settle(executor, x)
    before = executor.statistics().allocations
    tracemalloc.start()
    executor.run(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.nbytes <= peak < 1.5 * x.nbytes
    assert executor.statistics().allocations == before


def test_resident_memory_falls_back_after_one_huge_request():
    executor, small, huge = Executor(chain()), values(16), values(10_000_000)
    settle(executor, small)
    resident = psutil.Process().memory_info().rss
    executor.run(huge)
    assert psutil.Process().memory_info().rss > resident + 2 * huge.nbytes
    until(lambda: executor.statistics().arena_bytes > huge.nbytes)
    for _ in range(1500):
        executor.run(small)
    until(lambda: executor.statistics().held_bytes < 4096)
    assert psutil.Process().memory_info().rss < resident + huge.nbytes / 2
    assert_array_equal(executor.run(small)[0], chained(small))


def test_an_idle_executor_gives_everything_back():
    executor = Executor(chain(), layout=LayoutSettings(window=Window(seconds=0.1)))
    settle(executor, values(1000))
    until(lambda: executor.statistics().frames == 0)
    assert executor.statistics().held_bytes == 0
    settle(executor, values(1000))


def test_native_runs_keep_their_sizes_in_the_history():
    executor = Executor(chain(), layout=LayoutSettings(window=Window(runs=40)))
    small, large = values(16), values(1024)
    settle(executor, large)
    for _ in range(100):
        for x in [small] * 9 + [large]:
            executor.run(x)
    statistics = executor.statistics()
    assert statistics.native_runs > 900
    assert (statistics.plan_version, statistics.overflow_runs) == (1, 0)


def test_sizes_that_creep_upward_seldom_reallocate():
    executor, x = Executor(chain()), values(64_000)
    for length in range(1, 1001):
        executor.run(x[: 64 * length])
    assert executor.statistics().allocations <= 40


def test_reserve_and_trim():
    executor, x = Executor(chain()), values(1024)
    assert executor.reserve(x) == ((1024,),)
    assert Executor(prefix()).reserve(x) == (None,)
    assert [state_after(executor, x[:size]) for size in (1, 1024)] == ["allocating", "running"]
    executor.trim()
    statistics = executor.statistics()
    assert (statistics.held_bytes, statistics.frames, statistics.arena_bytes) == (0, 0, 0)
    assert state_after(executor, x) == "waiting"


def test_freeing_between_runs():
    executor = Executor(chain(), layout=LayoutSettings(free_between_runs=True))
    executor.reserve(values(1024))
    for _ in range(3):
        assert state_after(executor, values(1024)) == "allocating"
        assert executor.statistics().held_bytes == 0


def test_the_memory_limit_refuses_before_allocating():
    executor = Executor(chain(), memory_limit=4 * 4096)
    with pytest.raises(MemoryLimitError, match=r"needs 32,768 bytes .* memory_limit is 16,384"):
        executor.run(values(2048))
    assert executor.statistics().allocations == 0
    for size in range(16, 1025, 16):  # a creep, whose headroom must not pass the limit
        state_after(executor, values(size))
        assert executor.statistics().held_bytes <= 4 * 4096


def test_the_memory_limit_covers_late_sizes():
    executor, x = Executor(prefix(), memory_limit=4096), values(4096) + 1
    assert executor.run(-x)[0].size == 0
    with pytest.raises(MemoryLimitError):
        executor.run(x)


def test_models_that_run_in_turn_share_one_buffer():
    workspace, small, large = Workspace(), values(1024), values(8192)
    first, second = (Executor(chain(), workspace=workspace) for _ in range(2))
    settle(first, small)
    settle(second, large)
    for _ in range(3):
        assert state_after(first, small) == state_after(second, large) == "running"
    assert workspace.nbytes == 3 * large.nbytes
    second.close()
    assert workspace.nbytes == 3 * small.nbytes
    state_after(first, small)
    del first
    until(lambda: workspace.nbytes == 0)


def test_memory_is_freed_when_the_run_that_was_using_it_ends():
    workspace, inside, leave = Workspace(), threading.Event(), threading.Event()
    big = Executor(chain(), workspace=workspace)
    big.run(values(100_000))
    slow = Executor(hosted(lambda a: (inside.set(), leave.wait(), a)[2]), workspace=workspace)
    with ThreadPoolExecutor() as threads:
        result = threads.submit(slow.run, values(4))
        inside.wait()
        big.close()
        leave.set()
    assert_array_equal(result.result()[0], 2 * values(4) + np.sqrt(values(4)))
    assert workspace.nbytes < 4096


@pytest.mark.parametrize("frames", [None, 1, 2])
def test_threads_share_executors_and_a_workspace(frames):
    options = {"workspace": Workspace(), "layout": LayoutSettings(frames=frames)}
    executors = [Executor(chain(), **options), Executor(chain(SLOW), **options)]

    def client(seed):
        for size in np.random.default_rng(seed).choice([3, 500, 20_000], 100):
            x = values(size, seed)
            assert np.array_equal(executors[seed % 2].run(x)[0], chained(x))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(client, range(8)))
    for executor in executors:
        assert executor.statistics().runs == 400
        assert executor.statistics().frames <= (frames or 8)


def test_outputs_go_to_the_callers_buffers_unless_they_overlap():
    s = Sketch()
    given = s.input("x")
    s.kernel("root", given, s.output("y"))
    s.kernel("scale", given, s.weight(2), s.output("z"))
    executor, x, memory = Executor(s.finish()), values(4), np.zeros(8, np.float32)
    y = memory[:4]
    assert executor.run(x, out=[y, None])[0] is y
    assert_array_equal(memory, [*np.sqrt(x), 0, 0, 0, 0])
    for out, message in [
        ([x, None], "overlaps input 'x'"),
        ([y, memory[3:7]], "overlaps the buffer for output 'y'"),
        ([executor.program.weights[0], None], "overlaps the model's weights"),
        ([memory, None], r"must have shape \[4\]; got \[8\]"),
        ([memory[::2], None], "C-contiguous"),
        ([np.zeros(4), None], "float32; got float64"),
        ([y], "each of 2 outputs"),
    ]:
        with pytest.raises(InputError, match=message):
            executor.run(x, out=out)


def test_each_run_sees_one_set_of_weights_and_old_ones_are_freed():
    s = Sketch()
    a = s.kernel("scale", s.input("x"), s.weight(1), s.tensor("a"))
    s.kernel("scale", a, s.weight(1), s.output("y"))
    executor, x = Executor(s.finish()), values(20_000)
    executor.swap_weights([np.float32([1]), np.float32([1])])
    settle(executor, x)
    first = weakref.ref(executor.program.weights[0])
    with ThreadPoolExecutor(3) as threads:
        runs = [threads.submit(executor.run, x) for _ in range(300)]
        for index, run in enumerate(runs):
            factor = np.float32([2.0 ** (index % 9)])
            executor.swap_weights([factor, 1 / factor])
            assert np.array_equal(run.result()[0], x)
    assert first() is None
    executor.swap_weights([np.float32([2]), np.float32([4])])
    assert_array_equal(executor.run(x)[0], 8 * x)
    with pytest.raises(InputError, match="weight 1 must be float32"):
        executor.swap_weights([np.float32([2]), np.float64([4])])
