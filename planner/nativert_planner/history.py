"""Size history: the largest that each buffer has been lately, and room for those that creep up."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from nativert_planner.plan import Sizes, covers
from nativert_planner.work import Work, finish

_CREEP_RISES = 3  # so many rises in a row are a trend
_LOOK_AHEAD = 32  # headroom lasts for this many rises, or for as many as there have been
_BACKLOG = 256  # new sightings that may pile up between reviews


@dataclass(frozen=True, slots=True)
class Window:
    """How long a peak is remembered: until it has not been seen for `runs` runs or `seconds`.

    Either limit may be None, to go by the other alone.
    """

    runs: int | None = 1000
    seconds: float | None = 60.0

    def __post_init__(self) -> None:
        for name, limit in ("runs", self.runs), ("seconds", self.seconds):
            if limit is not None and not limit > 0:
                raise ValueError(f"a window's {name} must be above 0, or None; got {limit}")


@dataclass(slots=True, eq=False)
class _Sighting:
    """When one tuple of sizes was last seen."""

    sizes: Sizes
    run: int = 0
    time: float = 0.0


@dataclass(frozen=True, slots=True)
class _Creep:
    """An unbroken series of small rises in the maxima."""

    origin: Sizes
    rises: int
    run: int  # of the last rise
    patience: int  # how many runs without a rise end it

    def ahead(self, maxima: Sizes) -> Sizes:
        """Where the sizes are heading, but no more than three times `maxima`."""
        rises = max(self.rises, _LOOK_AHEAD)
        return tuple(
            size + min(max(size - first, 0) * rises // self.rises, 2 * size)
            for size, first in zip(maxima, self.origin, strict=True)
        )


class SizeHistory:
    """The historical maximum of each of `count` buffers. Any thread may record.

    With `window=None` nothing is forgotten, and what `wanted` returns only grows.
    """

    def __init__(
        self,
        count: int,
        window: Window | None = Window(),
        *,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._count = count
        self._clock = clock
        self._run_limit = (window and window.runs) or math.inf
        self._time_limit = (window and window.seconds) or math.inf
        self._lock = threading.RLock()
        self._epoch = 0  # changes when a review under way would be out of date
        self.runs = 0
        """How many runs have been recorded."""
        self._by_value: dict[Sizes, _Sighting] = {}
        # A sighting keeps its tuple alive, so these ids cannot be reused.
        self._by_identity: dict[int, _Sighting] = {}
        self._peaks: list[_Sighting] = []  # the sightings that the maxima rest on
        self._floor: Sizes | None = None  # what never lapses
        self._maxima: Sizes | None = None
        self._roomy: Sizes | None = None  # the maxima with headroom, during a creep
        self._renew_at: Sizes = ()  # the maxima past which the headroom is extended
        self._ever_wanted: Sizes | None = None  # without a window, even headroom is kept
        self._creep: _Creep | None = None
        self._next_run = math.inf  # nothing can lapse before this run
        self._backlog = 0

    def record(self, sizes: Sizes, runs: int = 1) -> bool:
        """Note `runs` runs with these sizes, and return whether `wanted` may have changed.

        Pass the same tuple object for equal runs: it is then found without being read.
        """
        if runs < 1:
            return False
        with self._lock:
            self.runs += runs
            sighting = self._by_identity.get(id(sizes))
            news = False
            if sighting is None:
                sighting, news = self._admit(sizes)
            sighting.run = self.runs
            sighting.time = self._clock()
            if self.runs >= self._next_run:
                self._next_run = self._first_lapse()
                return news or self.runs >= self._next_run
            return news

    def reserve(self, sizes: Sizes) -> None:
        """Keep room for `sizes`, whatever the window, until `forget`."""
        self._validate(sizes)
        with self._lock:
            self._floor = _larger(self._floor, sizes)
            self._maxima = _larger(self._maxima, sizes)
            self._roomy = self._roomy and _larger(self._roomy, sizes)
            self._epoch += 1

    def forget(self) -> None:
        """Forget everything now, reservations too."""
        with self._lock:
            self._by_value, self._by_identity, self._peaks = {}, {}, []
            self._floor = self._maxima = self._roomy = self._ever_wanted = self._creep = None
            self._next_run = math.inf
            self._epoch += 1

    def maxima(self) -> Sizes | None:
        """The largest size of each buffer within the window, or None if nothing is remembered."""
        self.wanted()
        return self._maxima

    def wanted(self) -> Sizes | None:
        """The sizes to plan for: the maxima, with headroom while they creep upward."""
        return finish(self.review())

    def headroom(self) -> Sizes | None:
        """While sizes creep upward, the maxima with their headroom. Otherwise None."""
        return self._roomy

    def next_expiry(self) -> float:
        """The clock's time when a peak lapses unless it is seen again. Infinite if none will."""
        return min((peak.time for peak in self._peaks), default=math.inf) + self._time_limit

    def review(self) -> Work[Sizes | None]:
        """`wanted`, as work that can be paused. It drops the sightings that no longer matter."""
        with self._lock:
            epoch, runs, before, maxima = self._epoch, self.runs, self._maxima, self._floor
            oldest_run, oldest_time = runs - self._run_limit, self._clock() - self._time_limit
            seen = [(sighting.run, sighting) for sighting in self._by_value.values()]
            self._backlog = 0
        # Newest first: a sighting that newer ones cover will lapse before they do.
        seen.sort(key=lambda pair: pair[0], reverse=True)
        spent = []
        for run, sighting in seen:
            lapsed = sighting.run <= oldest_run or sighting.time <= oldest_time
            if lapsed or (maxima is not None and covers(maxima, sighting.sizes)):
                spent.append((run, sighting))
            else:
                maxima = _larger(maxima, sighting.sizes)
            yield
        with self._lock:
            if epoch == self._epoch:
                self._conclude(spent, maxima, before, runs)
            return self._ever_wanted or self._roomy or self._maxima

    def after_fork(self) -> None:
        """Replace the lock, which a thread that the child lacks may hold."""
        self._lock = threading.RLock()

    def _conclude(
        self,
        spent: list[tuple[int, _Sighting]],
        maxima: Sizes | None,
        before: Sizes | None,
        runs: int,
    ) -> None:
        """Apply a review that began at `runs` with the maxima `before`, and what came since."""
        for run, sighting in spent:
            if sighting.run == run:
                self._by_identity.pop(id(sighting.sizes), None)
                del self._by_value[sighting.sizes]
        self._peaks = list(self._by_value.values())
        if self._maxima is not before:
            maxima = self._maxima
        elif maxima != before:
            for peak in self._peaks:
                if peak.run > runs:
                    maxima = _larger(maxima, peak.sizes)
        self._maxima = maxima
        if maxima is not None and self._run_limit == self._time_limit == math.inf:
            self._floor = maxima
            self._ever_wanted = _larger(self._ever_wanted, self._roomy or maxima)
        creep = self._creep
        if creep and (not self._peaks or self.runs >= creep.run + creep.patience):
            self._roomy = None
        self._next_run = self._first_lapse()
        self._epoch += 1

    def _first_lapse(self) -> float:
        """The run at which a peak or the headroom lapses, if nothing renews it."""
        run = min((peak.run for peak in self._peaks), default=math.inf) + self._run_limit
        if self._roomy and self._creep:
            return min(run, self._creep.run + self._creep.patience)
        return run

    def _admit(self, sizes: Sizes) -> tuple[_Sighting, bool]:
        """Find or make the sighting for a tuple object that is new, and say whether it is news."""
        sighting = self._by_value.get(sizes)
        if sighting is not None:
            self._by_identity.pop(id(sighting.sizes), None)
            sighting.sizes = sizes
            self._by_identity[id(sizes)] = sighting
            return sighting, False
        self._validate(sizes)
        sighting = self._by_value[sizes] = self._by_identity[id(sizes)] = _Sighting(sizes)
        self._backlog += 1
        outgrown = (self._maxima is None or not covers(self._maxima, sizes)) and self._rise(sizes)
        return sighting, outgrown or self._backlog >= _BACKLOG

    def _rise(self, sizes: Sizes) -> bool:
        """Raise the maxima, and return whether that changes what is wanted."""
        before = self._maxima
        maxima = self._maxima = _larger(before, sizes)
        creep = self._creep = self._follow(before, maxima)
        if creep.rises < _CREEP_RISES:
            self._roomy = None
        elif self._roomy and covers(self._renew_at, maxima):
            return False
        else:
            self._roomy = _larger(self._roomy, creep.ahead(maxima))
            # Before it runs out, so that the next plan is ready before a run overflows this one.
            pairs = zip(maxima, self._roomy, strict=True)
            self._renew_at = tuple((size + 7 * room) // 8 for size, room in pairs)
        return True

    def _follow(self, before: Sizes | None, maxima: Sizes) -> _Creep:
        """The creep that this rise continues, or else a new one that starts from it."""
        creep = self._creep
        if creep and before:
            gap, old, new = self.runs - creep.run, sum(before), sum(maxima)
            # Lengths that are padded, or streams that take turns, rise only every few runs. Such
            # rises must be slight, or a caller who tries a few sizes in turn would get headroom.
            if (gap == 1 and new <= 2.5 * old) or (gap <= 64 and new <= 1.25 * old):
                return replace(creep, rises=creep.rises + 1, run=self.runs, patience=2 * gap - 1)
        return _Creep(maxima, rises=0, run=self.runs, patience=1)

    def _validate(self, sizes: Sizes) -> None:
        if len(sizes) != self._count:
            raise ValueError(f"there must be {self._count} sizes, one a buffer; got {len(sizes)}")
        if min(sizes, default=0) < 0:
            raise ValueError(f"sizes must be 0 or more; got {min(sizes)}")


def _larger(first: Sizes | None, second: Sizes) -> Sizes:
    if first is None:
        return second
    return tuple([a if a > b else b for a, b in zip(first, second, strict=True)])
