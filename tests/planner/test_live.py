"""A live plan follows its traffic, wherever the planner is hosted."""

import gc
import os
import subprocess
import sys
import threading
import time
import weakref
from itertools import pairwise

import pytest
import trio

from nativert_planner import LivePlan, Planner, PlanSettings, Window
from nativert_planner.packing import FIRST_PASS
from tests.planner import graphs

CHAIN = [(0, 2), (1, 3), (2, 4)]
SMALL, LARGE = (64, 64, 64), (6400, 6400, 6400)


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def settles_at(live, total):
    eventually(lambda: (plan := live.plan) and plan.total == total)


def lifetimes(buffers):
    return [(buffer.lower, buffer.upper) for buffer in buffers]


def sizes_of(buffers):
    return tuple(buffer.size for buffer in buffers)


def test_a_run_never_waits_for_a_plan_and_one_follows():
    live = LivePlan(CHAIN)
    for version, (sizes, total) in enumerate([((1, 2, 3), 128), (LARGE, 12800)], 1):
        layout = live.layout(sizes)
        assert (layout.version, layout.total, live.live_bytes(sizes)) == (0, total, total)
        live.record(sizes)
        settles_at(live, total)
        assert live.layout(sizes) is live.plan
        assert live.plan.version == version


def test_a_program_without_buffers_gets_a_plan():
    live = LivePlan([])
    live.record(())
    settles_at(live, 0)


@pytest.mark.parametrize("interval", [0, 0.2])
def test_a_plan_is_improved_to_the_bound_in_few_steps(interval):
    buffers, plans = graphs.inception(30, seed=4), []
    settings = PlanSettings(min_interval=interval, budget=20)
    live = LivePlan(lifetimes(buffers), settings=settings, on_publish=plans.append)
    live.record(sizes_of(buffers))
    eventually(lambda: plans and plans[-1].total == graphs.most_live(buffers))
    assert 2 <= len(plans) <= 3
    assert all(graphs.is_safe(buffers, plan) for plan in plans)
    assert all(new.total < old.total for old, new in pairwise(plans))


def test_plans_are_held_back_for_the_least_interval():
    live = LivePlan(CHAIN, settings=PlanSettings(min_interval=1000))
    live.record(SMALL)
    settles_at(live, 128)
    live.record(LARGE)
    eventually(lambda: live.due > time.monotonic())
    assert live.plan.total == 128


def test_a_peak_is_forgotten_after_a_thousand_runs():
    expired = threading.Event()
    live = LivePlan(CHAIN, on_expire=expired.set)
    live.record(LARGE)
    settles_at(live, 12800)
    for _ in range(25):
        live.record(SMALL, runs=40)
    assert expired.wait(20)
    assert live.plan.total == 128


def test_an_idle_program_loses_its_plan_and_the_planner_sleeps():
    expired = threading.Event()
    live = LivePlan(CHAIN, settings=PlanSettings(window=Window(seconds=0.3)), on_expire=expired.set)
    live.record(LARGE)
    assert expired.wait(20)
    assert live.plan is None
    eventually(lambda: live.due == float("inf"))
    live.record(LARGE)
    settles_at(live, 12800)


def test_runs_reported_by_the_flush_hook_keep_their_peak():
    flushes, expiries = [], []

    def flush():
        flushes.append(live.record(LARGE, runs=3))

    settings = PlanSettings(window=Window(seconds=0.2))
    live = LivePlan(CHAIN, settings=settings, flush=flush, on_expire=lambda: expiries.append(1))
    live.record(LARGE)
    eventually(lambda: len(flushes) > 30)
    assert (live.plan.version, expiries) == (1, [])
    live.close()


def test_reserve_plans_at_once_and_forget_undoes_it():
    live = LivePlan(CHAIN)
    assert live.reserve(LARGE) is live.plan
    live.record(SMALL, runs=5000)
    eventually(lambda: live.due > time.monotonic())
    assert live.plan.total == 12800
    live.forget()
    assert live.plan is None
    live.record(SMALL)
    settles_at(live, 128)


@pytest.mark.parametrize("planner_keeps_up", [True, False])
def test_decoding_changes_layout_seldom_and_settles_at_the_bound(planner_keeps_up):
    live, layout, changes = LivePlan(lifetimes(graphs.transformer(1, 1, 1))), None, 0
    if not planner_keeps_up:
        live.turn.acquire()
    for length in range(1, 1001):
        buffers = graphs.transformer(1, 1, length)
        sizes = sizes_of(buffers)
        live.record(sizes)
        before, layout = layout, live.layout(sizes)
        changes += layout is not before
        assert graphs.is_safe(buffers, layout)
        assert layout.version or layout.total <= 1.5 * graphs.most_live(buffers)
        if planner_keeps_up:
            eventually(lambda: live.due > time.monotonic())
    assert changes <= 40
    if not planner_keeps_up:
        live.turn.release()
    live.record(sizes)
    settles_at(live, graphs.most_live(buffers))


def test_a_faulty_hook_spares_other_programs(caplog):
    faulty, sound = LivePlan(CHAIN, on_publish=lambda plan: 1 / 0), LivePlan(CHAIN)
    faulty.record(SMALL)
    eventually(lambda: "ZeroDivisionError" in caplog.text)
    sound.record(SMALL)
    settles_at(sound, 128)


def test_an_unsafe_plan_is_never_published(caplog, monkeypatch):
    def all_at_zero(problem):
        yield
        return [0] * len(problem.sizes)

    monkeypatch.setitem(FIRST_PASS, "bump", all_at_zero)
    live = LivePlan(CHAIN, settings=PlanSettings(algorithm="bump"))
    live.record(SMALL)
    eventually(lambda: "PlanError" in caplog.text)
    assert live.plan is None
    live.close()


def test_the_planner_holds_programs_weakly():
    live = LivePlan(CHAIN)
    live.record(SMALL)
    settles_at(live, 128)
    reference = weakref.ref(live)
    del live
    eventually(lambda: gc.collect() >= 0 and reference() is None)


async def test_a_planner_in_a_nursery_serves_many_programs_on_that_loop(nursery):
    planner, threads = Planner(), []
    await nursery.start(planner.run)

    def note_thread(plan):
        threads.append(threading.current_thread())

    programs = [LivePlan(CHAIN, planner=planner, on_publish=note_thread) for _ in range(3)]
    for live in programs:
        await trio.to_thread.run_sync(live.record, SMALL)
    with trio.fail_after(20):
        while len(threads) < 3:
            await trio.sleep(0.002)
    assert threads == [threading.current_thread()] * 3


async def test_blocking_the_planners_loop_does_not_starve_it(nursery):
    planner = Planner()
    await nursery.start(planner.run)
    live = LivePlan(CHAIN, planner=planner)
    live.record(SMALL)
    settles_at(live, 128)


async def test_programs_outlive_their_nursery():
    planner = Planner()
    async with trio.open_nursery() as nursery:
        await nursery.start(planner.run)
        live = LivePlan(CHAIN, planner=planner)
        nursery.cancel_scope.cancel()
    live.record(SMALL)
    settles_at(live, 128)


def run_script(body):
    start = (
        "import os, sys, time\n"
        "from nativert_planner import LivePlan\n"
        "live = LivePlan([(step, step + 2) for step in range(500)])\n"
        "assert 'trio' not in sys.modules\n"
        "live.record((64,) * 500)\n"
    )
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", start + body]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("seconds", [0, 0.06, 0.3])
def test_a_script_exits_quietly_whatever_the_planner_is_doing(seconds):
    run_script(f"time.sleep({seconds})")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_child_gets_plans():
    run_script(
        "children = []\n"
        "for size in range(128, 128 * 7, 128):\n"
        "    live.record((size,) * 500)\n"
        "    if not (child := os.fork()):\n"
        "        live.record((size,) * 500)\n"
        "        while not live.layout((size,) * 500).version:\n"
        "            time.sleep(0.005)\n"
        "        sys.exit()\n"
        "    children.append(child)\n"
        "    time.sleep(0.02)\n"
        "assert all(os.waitpid(child, 0)[1] == 0 for child in children)\n"
    )
