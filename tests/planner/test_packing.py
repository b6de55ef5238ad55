"""Every algorithm gives safe plans, and the better ones give small plans."""

import subprocess
import sys
from dataclasses import replace
from itertools import permutations

import pytest

from nativert_planner import ALGORITHMS, Buffer, Plan, PlanError, check, lower_bound, pack
from tests.planner import graphs


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_plans_are_safe_and_know_their_bound(algorithm):
    for seed in range(40):
        buffers = graphs.random_buffers(seed, count=seed)
        plan = pack(buffers, algorithm, seconds=0.002)
        assert graphs.is_safe(buffers, plan)
        assert plan.lower_bound == lower_bound(buffers) == graphs.most_live(buffers)


@pytest.mark.parametrize(
    ("algorithm", "total"), [("bump", 21), ("groups", 15), ("greedy", 10), ("skyline", 10)]
)
def test_algorithms_reuse_memory_as_they_are_defined(algorithm, total):
    buffers = [Buffer(0, 1, 10), Buffer(1, 2, 5), Buffer(1, 2, 5), Buffer(2, 3, 1)]
    assert pack(buffers, algorithm).total == total


@pytest.mark.parametrize(
    "buffers",
    [
        graphs.transformer(4, 1, 16),
        graphs.transformer(75, 8, 128),
        graphs.resnet([3, 8, 36, 3]),
        graphs.unet(4, 3),
        graphs.inception(9, seed=6),
        graphs.inception(30, seed=4),
        graphs.inception(100, seed=5),
    ],
)
def test_the_default_reaches_the_bound_on_networks(buffers):
    assert pack(buffers, seconds=30).total == graphs.most_live(buffers)


def test_the_search_solves_tilings_that_the_skyline_does_not():
    tilings = [graphs.tiling(seed, 80) for seed in range(5)]
    assert any(pack(buffers, "skyline").total > 1024 for buffers in tilings)
    assert [pack(buffers, "search", seconds=30).total for buffers in tilings] == [1024] * 5


def smallest_by_trying_every_order(buffers):
    def height(order):
        placed = []
        for new in order:
            under = [top for old, top in placed if old.lower < new.upper and new.lower < old.upper]
            offset = -(-max(under, default=0) // new.alignment) * new.alignment
            placed.append((new, offset + new.size))
        return max(top for _, top in placed)

    return min(map(height, permutations(buffer for buffer in buffers if buffer.size)))


def test_the_search_finds_the_optimum_where_alignment_keeps_it_above_the_bound():
    for seed in range(25):
        buffers = graphs.random_buffers(seed, count=6, steps=8, largest=12)
        assert pack(buffers, "search").total == smallest_by_trying_every_order(buffers)


def test_the_search_without_numba_names_the_extra():
    script = (
        "import sys; sys.modules['numba'] = None\n"
        "import nativert_planner; nativert_planner.pack([], 'search')"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "the search needs numba" in result.stderr


def test_the_checker_agrees_with_comparing_every_pair():
    verdicts = set()
    for seed in range(200):
        buffers = graphs.random_buffers(seed, count=12)
        plan = pack(buffers, "skyline")
        offsets = list(plan.offsets)
        offsets[seed % 12] += seed % 49 - 24
        plan = replace(plan, offsets=tuple(offsets))
        verdicts.add(safe := graphs.is_safe(buffers, plan))
        if safe:
            check(buffers, plan)
        else:
            with pytest.raises(PlanError):
                check(buffers, plan)
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (Plan((0, 4), (8, 8), 16, 16), r"buffer 0 at \[0, 8\) and buffer 1 .* at time 1"),
        (Plan((0, 8), (8, 4), 16, 16), "buffer 1 needs 8 bytes; its slot has 4"),
        (Plan((0, 9), (8, 8), 32, 16), "multiple of 4; got 9"),
        (Plan((0, 8), (8, 8), 15, 16), "outside the arena"),
        (Plan((0,), (8,), 16, 16), "a plan for 2 buffers"),
    ],
)
def test_the_checker_names_the_fault(plan, message):
    with pytest.raises(PlanError, match=message):
        check([Buffer(0, 2, 8), Buffer(1, 3, 8, alignment=4)], plan)


def test_an_unknown_algorithm_is_refused():
    with pytest.raises(ValueError, match=r"one of auto, .*got 'best'"):
        pack([], "best")
