"""The worker pool, signals and ``os.fork``."""

import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from nativert_executor import (
    Cancellation,
    ExecutionError,
    Executor,
    RunCancelledError,
    loops,
    requests,
)
from nativert_executor.native import driver, entry, pool
from nativert_executor.native.cores import available_cores
from nativert_executor.native.linker import assemble
from nativert_executor.native.runtime import runtime
from nativert_executor.native.target import Target
from tests.executor.programs import (
    SLOW,
    Sketch,
    chain,
    counting_loop,
    hosted,
    scalars,
    settle,
    until,
    values,
)


@pytest.fixture(autouse=True)
def five_cores(monkeypatch):
    """More lanes than most test machines have cores, so workers are often late or descheduled."""
    monkeypatch.setattr(requests, "available_cores", lambda: 5)
    monkeypatch.setattr(runtime().pool, "cores", 5)


def tally(s, name, size):
    inside = s.input(f"inside {name}", (8,), np.int64, written=True)
    return s.kernel(
        "tally", inside, s.input(name, (size,), np.int64, written=True), units=size, cost=SLOW
    )


@pytest.mark.parametrize("threads", [2, 3, 5])
def test_each_unit_is_done_once_and_no_lane_is_shared(threads):
    s, sizes = Sketch(), (1, 2, 7, 1000)
    fork = s.fork(lambda: [tally(s, f"left {size}", size) for size in sizes])
    for size in sizes:
        tally(s, f"right {size}", size)
    s.wait(fork)
    executor = Executor(s.finish(), threads=threads)

    def client(_):
        arrays = [np.zeros(n, np.int64) for size in sizes * 2 for n in (8, size)]
        for _ in range(100):
            executor.run(*arrays)
        return arrays

    with ThreadPoolExecutor(2) as clients:
        for arrays in [*clients.map(client, range(2)), client(2)]:
            assert_array_equal(np.concatenate(arrays[1::2]), 100)


@pytest.mark.parametrize("forked", [False, True])
@pytest.mark.parametrize("debug", [False, True])
def test_two_threads_are_in_a_run_at_once(forked, debug):
    s = Sketch()
    arrived = s.input("arrived", (1,), np.int64, written=True)
    if forked:
        fork = s.fork(lambda: s.kernel("meet", arrived, units=1, cost=SLOW))
    s.kernel("meet", arrived, units=1 if forked else 2, cost=SLOW)
    if forked:
        s.wait(fork)
    executor, given = Executor(s.finish(), threads=2, debug=debug), np.zeros(1, np.int64)
    for _ in range(5):
        given[0] = 0
        rescue = threading.Timer(10, given.fill, [99])
        rescue.start()
        executor.run(given)
        rescue.cancel()
        assert given[0] == 2


def test_models_share_one_pool_which_sleeps_when_idle():
    settle(Executor(chain(SLOW)), values(1000))
    native_threads = psutil.Process().num_threads() - threading.active_count()
    for _ in range(3):
        settle(Executor(chain(SLOW)), values(1000))
    assert psutil.Process().num_threads() - threading.active_count() <= native_threads
    until(lambda: runtime().pool.asleep & 0b1111 == 0b1111)
    assert (runtime().pool.load, runtime().pool.offered) == (0, 0)


@pytest.mark.parametrize("bad", [0, 1])
def test_a_failed_fork_is_raised_once_its_sibling_has_stopped(bad):
    s = Sketch()
    forks = [
        s.fork(lambda name=name: s.kernel("root", s.input(name), s.output(f"{name}'"), cost=SLOW))
        for name in "ab"
    ]
    for fork in forks:
        s.wait(fork)
    executor, arrays = Executor(s.finish()), [values(50_000), values(50_000)]
    settle(executor, *arrays)
    arrays[bad][0] = -1
    for _ in range(20):
        with pytest.raises(ExecutionError, match=f"make {'ab'[bad]}'"):
            executor.run(*arrays)
        assert runtime().pool.load == 0


@pytest.mark.parametrize("forked", [False, True])
@pytest.mark.parametrize("is_settled", [False, True])
def test_ctrl_c_stops_an_endless_loop(forked, is_settled):
    executor = Executor(counting_loop(forked))
    if is_settled:
        settle(executor, *scalars(0, 1, 5))

    def interrupt():
        until(lambda: runtime().pool.load)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt).start()
        executor.run(*scalars(0, 0, 5))
    signal.signal(signal.SIGINT, previous)
    assert (executor.statistics().busy_frames, runtime().pool.load) == (0, 0)
    assert executor.run(*scalars(0, 1, 5))[0] == 5


def test_a_cancellation_stops_a_run_from_another_thread():
    executor, cancellation = Executor(counting_loop(forked=True)), Cancellation()
    threading.Timer(0.02, cancellation.cancel).start()
    with pytest.raises(RunCancelledError):
        executor.run(*scalars(0, 0, 5), cancellation=cancellation)
    assert runtime().pool.load == 0


def test_a_forked_host_step_overlaps_its_parent_even_with_one_thread():
    both, s = threading.Barrier(2, timeout=10), Sketch()
    x = s.input("x")
    fork = s.fork(lambda: s.host(lambda x: (both.wait(), x)[1], x, s.output("y")))
    s.host(lambda x: (both.wait(), -x)[1], x, s.output("z"))
    s.wait(fork)
    assert_array_equal(Executor(s.finish(), threads=1).run(values(3)), [values(3), -values(3)])


def test_a_fork_that_gets_no_thread_fails_and_the_next_run_works(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    executor, x = Executor(hosted(np.negative, forked=True)), values(9)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="new thread"):
        patch.setattr(loops, "start_thread", refuse)
        executor.run(x)
    assert executor.statistics().busy_frames == 0
    assert_array_equal(executor.run(x)[0], np.sqrt(x) - 2 * x)


def test_a_branch_keeps_its_frame_when_ctrl_c_ends_the_wait_for_it():
    has_left, seen, main = threading.Event(), [], threading.main_thread().ident

    def waiting_function():
        names = [frame.name for frame in traceback.extract_stack(sys._current_frames()[main])]
        return names[-3] if names[-2:] == ["wait", "wait"] else None

    def linger(a):
        if not has_left.is_set():
            # The first stops the run, and the second ends its wait for this branch.
            for place in "wait", "_thread_group":
                until(lambda place=place: waiting_function() == place)
                time.sleep(0.01)
                signal.pthread_kill(main, signal.SIGINT)
            until(lambda: seen)
            seen.append(a.copy())
        return a

    executor, x = Executor(hosted(linger, forked=True), debug=False), values(9)
    executor.reserve(x)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        executor.run(x)
    signal.signal(signal.SIGINT, previous)
    has_left.set()
    seen.append(executor.run(x + 1))
    until(lambda: len(seen) == 2 and not executor.statistics().busy_frames)
    assert_array_equal(seen[1], 2 * x)


def test_a_host_step_may_call_its_own_executor():
    executor = Executor(hosted(lambda a: np.append(*executor.run(a[1:]), a[0]) if a.size else a))
    assert_array_equal(executor.run(np.zeros(3, np.float32))[0], [0, 0, 0])
    assert executor.statistics().frames == 4


def test_a_child_forked_at_any_moment_runs_and_exits(request):
    script = """
import asyncio, os, signal, threading, time, warnings
from nativert_executor import Executor, LayoutSettings
from tests.executor.programs import *
warnings.simplefilter("ignore")
executor = Executor(chain(SLOW), layout=LayoutSettings(frames=1))
values(1)  # or a child might inherit half of the import of numpy.random
async def traffic():
    for size in range(10**6):
        await executor.run_async(values(size % 50 * 1000))
        executor.run(values(50_000))
        if size % 7 == 0:
            executor.trim()
threading.Thread(target=asyncio.run, args=[traffic()], daemon=True).start()
for _ in range(6):
    time.sleep(0.013)
    if (child := os.fork()) == 0:
        signal.alarm(30)
        x = values(70_000)
        settle(executor, x)
        assert (asyncio.run(executor.run_async(x))[0] == chained(x)).all()
        raise SystemExit
    assert os.waitpid(child, 0)[1] == 0
"""
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, timeout=100)
    assert (result.returncode, result.stderr.decode()) == (0, "")


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "250000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        ({"a/cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_cores_follow_the_affinity_and_the_quota(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**files, "proc/self/cgroup": "3:cpu,cpuacct:/c\n0::/a/b"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_cores(tmp_path) == cores


def test_the_driver_compiles_for_aarch64_with_ordered_accesses():
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = Target("aarch64-unknown-linux-gnu", "generic", frozenset())
    definitions = [*pool.definitions(target), *driver.definitions(), *entry.definitions()]
    listing = assemble(definitions, target, listing=True)
    assert b"ldar" in listing and b"stlr" in listing and b"__aarch64" not in listing
