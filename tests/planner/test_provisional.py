"""Provisional layouts are safe, and close to the run's own live bytes."""

from dataclasses import replace
from itertools import permutations
from random import Random

from nativert_planner import pack, provisional
from tests.planner import graphs


def test_any_old_plan_gives_a_safe_layout():
    for seed in range(60):
        buffers, random = graphs.random_buffers(seed, count=seed), Random(seed)
        resized = [replace(buffer, size=random.randint(0, 150)) for buffer in buffers]
        assert graphs.is_safe(resized, provisional(resized, pack(buffers, "skyline")))


def test_a_layout_takes_at_most_half_as_much_again_as_the_live_bytes():
    shapes = [(1, 1), (1, 16), (64, 4), (8, 128), (1, 2048)]
    for old, new in permutations([graphs.transformer(6, *shape) for shape in shapes], 2):
        for plan in None, pack(old, "skyline"), pack(old, "bump"):
            assert provisional(new, plan).total <= 1.5 * graphs.most_live(new)


def test_the_stacking_order_is_kept():
    buffers = graphs.transformer(3, 1, 16)
    plan = pack(buffers)
    doubled = [replace(buffer, size=2 * buffer.size) for buffer in buffers]
    assert provisional(doubled, plan).offsets == tuple(2 * offset for offset in plan.offsets)
