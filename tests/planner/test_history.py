"""Size history remembers peaks for a window, and leaves room for sizes that creep."""

from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from nativert_planner import SizeHistory, Window
from nativert_planner.plan import covers
from nativert_planner.work import finish


def test_maxima_are_those_of_the_runs_in_the_window():
    random, history, runs = Random(0), SizeHistory(3, Window(runs=20)), []
    for _ in range(2000):
        sizes, count = tuple(random.randrange(9) for _ in range(3)), random.choice([1, 1, 7])
        history.record(sizes, runs=count)
        runs += [sizes] * count
        if random.random() < 0.3:
            assert history.maxima() == tuple(map(max, zip(*runs[-20:], strict=True)))


def test_record_reports_every_change_in_what_is_wanted():
    random = Random(1)
    lazy, eager, wanted = SizeHistory(2, Window(runs=30)), SizeHistory(2, Window(runs=30)), None
    for _ in range(3000):
        sizes = 4 ** random.randrange(20), 4 ** random.randrange(20)
        eager.record(sizes)
        if lazy.record(sizes):
            wanted = lazy.wanted()
        if not (lazy.headroom() or eager.headroom()):
            assert wanted == eager.maxima()


def test_a_steady_size_is_never_news_again():
    history, sizes = SizeHistory(1), (5,)
    assert history.record(sizes)
    history.wanted()
    assert not any(history.record(sizes) for _ in range(5000))


def test_a_peak_lapses_after_a_minute():
    now = 0
    history = SizeHistory(2, clock=lambda: now)
    history.record((100, 1))
    now = 30
    history.record((10, 2))
    assert (history.wanted(), history.next_expiry()) == ((100, 2), 60)
    now = 60
    assert (history.wanted(), history.next_expiry()) == ((10, 2), 90)
    now = 90
    assert history.wanted() is None


def test_without_a_window_what_is_wanted_only_grows():
    history, wanted = SizeHistory(1, None), [0]
    for size in [*range(1, 50), 49, 49, *[3] * 2000, 50, 51, 52, 53, 53]:
        history.record((size,))
        wanted += history.wanted()
    assert wanted == sorted(wanted)


def test_without_a_window_creeping_sizes_still_change_the_plan_seldom():
    history, wanted = SizeHistory(2, None), set()
    for length in range(1, 1001):
        history.record((length, length * length))
        wanted.add(history.wanted())
    assert len(wanted) <= 20


def test_a_reservation_during_a_creep_is_wanted():
    history = SizeHistory(1)
    for size in range(100, 110):
        history.record((size,))
    history.reserve((10_000,))
    assert history.wanted() == (10_000,)


def test_a_report_of_no_runs_renews_nothing():
    history = SizeHistory(1)
    history.record((5,), runs=0)
    assert history.wanted() is None


def test_a_reservation_outlasts_the_window_until_forgotten():
    history = SizeHistory(2, Window(runs=5))
    history.reserve((100, 0))
    history.record((1, 7), runs=50)
    assert history.wanted() == (100, 7)
    history.forget()
    assert history.wanted() is None


@pytest.mark.parametrize("jumps", [[100, 101], [100, 10_000], [1, 8, 64, 512, 4096]])
def test_jumps_get_no_headroom(jumps):
    history = SizeHistory(1)
    for size in jumps:
        history.record((size,))
        assert history.wanted() == (size,)


@pytest.mark.parametrize(("first", "padding"), [(1, 1), (500, 1), (1, 16)])
def test_creeping_sizes_get_headroom_until_one_repeats(first, padding):
    history, wanted, changes = SizeHistory(3), (0, 0, 0), 0
    for step in range(first, first + 1000):
        length = -(-step // padding) * padding
        sizes = (4096, 1536 * length, 48 * length * length)
        if history.record(sizes):
            before, wanted = wanted, history.wanted()
            changes += wanted != before
        assert covers(wanted, sizes)
    assert changes <= 20
    assert wanted[0] == 4096
    assert history.record(sizes, runs=2 * padding - 1)
    assert history.wanted() == sizes


def test_a_run_recorded_during_a_review_is_kept():
    history = SizeHistory(1, Window(runs=5))
    history.record((100,))
    history.record((1,), runs=10)
    review = history.review()
    next(review)
    history.record((50,))
    assert finish(review) == (50,)


def test_threads_lose_no_runs():
    history = SizeHistory(2, Window(runs=None))

    def serve(thread):
        for run in range(500):
            history.record((thread, run % 50 * 7 % 50))
            if run % 100 == 0:
                history.wanted()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8)))
    assert (history.runs, history.maxima()) == (4000, (7, 49))


def test_the_wrong_number_of_sizes_is_refused():
    with pytest.raises(ValueError, match="must be 2 sizes, one a buffer; got 1"):
        SizeHistory(2).record((1,))
