"""Generates the worker pool: sharing out a kernel, spinning, sleeping and waking.

A run never waits for a worker to arrive. It posts a job, does its own share, and steals whatever
nobody else has claimed. A worker touches a run's memory only while it holds a claim.
"""

from __future__ import annotations

from nativert_executor.native.builder import Definition, Function
from nativert_executor.native.fields import Fields, break_if, return_if
from nativert_executor.native.records import MOST_LANES, Cursor, FrameRecord, Pool, Team, Worker
from nativert_executor.native.target import Target
from nativert_executor.native.values import ADDRESS, I32, I64, Pointer, Value

HELPER = 1 << 32
"""One wanted helper, in the pool's ``load``."""

_GRANULES = 64  # a lane's share is claimed in at most this many parts
_LEAST_CLAIM = 2_000  # this and the rest are nanoseconds
_YIELD_AFTER = 50_000
_NAP_AFTER = 3_000_000
_SPIN_BETWEEN_RUNS = 300_000
_SPIN_IN_A_RUN = 2_000_000


def definitions(target: Target) -> list[Definition]:
    functions = [_now(), _spin(target), _wake(), _open_team(), _take_part(), _share_out()]
    return [*functions, _help(), _take_offer(), _worker()]


def spare_cores(pool: Fields) -> Value:
    """The cores that no caller's own thread is using."""
    return pool["cores"] - (pool.at("load").atomic_load() & HELPER - 1)


class Spinner:
    """Waits busily, then more and more politely."""

    def __init__(self, pool: Fields) -> None:
        self._pool = pool
        self._state = pool.address.function.array(I64, 2)
        self.reset()

    def reset(self) -> None:
        self._state.store(0, 0)

    def spin(self) -> Value:
        """Now and then gives the nanoseconds waited so far, and otherwise 0."""
        pool = self._pool.address
        return pool.function.call("spin", I64, pool, self._state.address)


def unseen_jobs(f: Function) -> Pointer:
    """Room for the last job that a helper has seen at each team."""
    seen = f.array(I64, MOST_LANES)
    with f.loop(MOST_LANES) as index:
        seen.store(index, 0)
    return seen


def _now() -> Definition:
    f = Function(I64, ADDRESS)
    pool, time = Fields(Pool, f.parameters[0]), f.array(I64, 2)
    pool.run("clock_gettime", pool["clock"].to(I32), time.address)
    f.give(time.load(0) * 1_000_000_000 + time.load(1))
    return f.finish("now")


def _spin(target: Target) -> Definition:
    f = Function(I64, ADDRESS, ADDRESS)
    pool, state = Fields(Pool, f.parameters[0]), f.parameters[1].points_to(I64)
    if target.is_x86:
        f.run("llvm.x86.sse2.pause")
    else:
        f.run("llvm.aarch64.isb", f.constant(I32, 15))  # `yield` does not delay at all
    spins = state.load(0) + 1
    state.store(0, spins)
    return_if(f, (spins & 63).differs(0), 0)
    now = f.call("now", I64, pool.address)
    state.store(1, spins.equals(64).select(now, state.load(1)))
    waited = now - state.load(1)
    with f.when(waited > _NAP_AFTER):
        pool.run("usleep", f.constant(I32, 50))
        f.give(waited)
    # The thread that is being waited for may need this very core.
    with f.when(waited > _YIELD_AFTER):
        pool.run("sched_yield")
    f.give(waited)
    return f.finish("spin")


def _wake() -> Definition:
    """Wakes as many workers as are wanted and have a core, lowest first."""
    f = Function(None, ADDRESS)
    pool = Fields(Pool, f.parameters[0])
    wanted = (pool.at("load").atomic_load() >> 32).minimum(spare_cores(pool))
    count = wanted.minimum(MOST_LANES - 1).maximum(0)
    sleepers = pool.at("asleep").atomic_load(order="seq_cst") & (f.integer(1) << count) - 1
    return_if(f, sleepers.equals(0))
    mine = pool.at("asleep").atomic("and", 0, ~sleepers) & sleepers
    with f.loop(count) as index, f.when((mine >> index & 1).differs(0)):
        pool.run("PyThread_release_lock", pool.element("workers", index)["lock"])
    return f.finish("wake")


def _open_team() -> Definition:
    """Takes the first free team, which is where workers from the last run are still looking."""
    f = Function(ADDRESS, ADDRESS)
    pool = Fields(Pool, f.parameters[0])
    with f.loop(MOST_LANES) as index:
        team = pool.element("teams", index)
        with f.when(team.at("taken").replace(0, 0, 1)):
            with f.when(pool.at("teams_used").atomic_load() <= index):
                pool.at("teams_used").atomic("max", 0, index + 1)
            f.give(team.address)
    return f.finish("open_team")


def _take_part() -> Definition:
    """Works on a job as its leader (``helper`` is negative) or as a helper; 0 if there is no lane.

    A thread claims half of what is left of a share at a time: of its own from the front, then of
    the others' from the back.
    """
    f = Function(I64, ADDRESS, I64, I64)
    team, job, helper = Fields(Team, f.parameters[0]), *f.parameters[1:]
    names = ("function", "table", "arguments", "units", "granules", "lanes", "least")
    kernel, table, arguments, units, granules, lanes, least = (
        team.at(name).atomic_load() for name in names
    )
    return_if(f, team.at("job").atomic_load().differs(job), 0)

    chosen = f.variable(f.integer(0))
    with f.when(helper >= 0):
        with f.loop(lanes - 1) as attempt:
            candidate = (helper + attempt) % (lanes - 1) + 1
            entered = team.element("shares", candidate).at("entered")
            last = entered.atomic_load()
            with f.when(last < job), f.when(entered.replace(0, last, job)):
                chosen.value = candidate
                f.leave()
        return_if(f, chosen.value.equals(0), 0)
    lane = chosen.value
    own = team.element("shares", lane)

    done, fault = f.variable(f.integer(0)), f.variable(f.integer(0))
    with f.loop(lanes) as distance:
        owner = (lane + distance) % lanes
        first = owner * granules // lanes
        count = (owner + 1) * granules // lanes - first
        claimed = team.element("shares", owner).at("claimed")
        with f.forever():
            word = claimed.atomic_load()
            return_if(f, word >> 16 > job, 1)
            taken = (word >> 16).equals(job).select(word & 0xFFFF, 0)
            front, back = taken >> 8, taken & 0xFF
            left = count - front - back
            break_if(f, left <= 0)
            size = (left + 1 >> 1).maximum(least)
            size = ((left - size) * 2 < least).select(left, size)  # leaves no crumb
            is_own = distance.equals(0)
            after = job << 16 | taken + is_own.select(size << 8, size)
            with f.when(claimed.replace(0, word, after)):
                start = first + is_own.select(front, count - back - size)
                begin, end = start * units // granules, (start + size) * units // granules
                code = f.call(kernel, I32, table, arguments, begin, end, lane)
                fault.value = fault.value.maximum(code.to(I64))
                done.value += size
                own.at("fault").atomic_store(0, fault.value, "monotonic")
                own.at("finished").atomic_store(0, job << 16 | done.value)
    f.give(1)
    return f.finish("take_part")


def _share_out() -> Definition:
    """Runs a kernel on up to ``lanes`` threads, at least 2, and gives its fault or 0."""
    f = Function(I64, ADDRESS, ADDRESS, ADDRESS, ADDRESS, ADDRESS, I64, I64, I64)
    pool, team = Fields(Pool, f.parameters[0]), Fields(Team, f.parameters[1])
    kernel, table, arguments, units, cost, lanes = f.parameters[2:]
    granules = units.minimum(lanes * _GRANULES)
    least = (granules * _LEAST_CLAIM + cost - 1) // cost
    job = team.at("job").atomic_load() + 2
    posting = {"function": kernel, "table": table, "arguments": arguments, "units": units}
    posting |= {"granules": granules, "lanes": lanes, "least": least, "job": job}
    team.at("job").atomic_store(0, job - 1)
    for name, value in posting.items():
        team.at(name).atomic_store(0, value)
    f.run("wake", pool.address)
    f.call("take_part", I64, team.address, job, f.integer(-1))

    spinner = Spinner(pool)
    with f.forever():
        done, fault = f.variable(f.integer(0)), f.variable(f.integer(0))
        with f.loop(lanes) as lane:
            share = team.element("shares", lane)
            word = share.at("finished").atomic_load()
            with f.when((word >> 16).equals(job)):
                done.value += word & 0xFFFF
                fault.value = fault.value.maximum(share.at("fault").atomic_load())
        return_if(f, done.value.equals(granules), fault.value)
        spinner.spin()
    return f.finish("share_out")


def _help() -> Definition:
    """Joins each job not seen before, of any run or only of the one with ``table``; 0 if none."""
    f = Function(I64, ADDRESS, ADDRESS, I64, ADDRESS)
    pool, seen = Fields(Pool, f.parameters[0]), f.parameters[1].points_to(I64)
    helper, table = f.parameters[2:]
    helped = f.variable(f.integer(0))
    with f.loop(pool.at("teams_used").atomic_load()) as index:
        team = pool.element("teams", index)
        job = team.at("job").atomic_load()
        with f.when(job.differs(seen.load(index)) & (job & 1).equals(0)):
            seen.store(index, job)
            with f.when(table.equals(0) | table.equals(team.at("table").atomic_load())):
                helped.value |= f.call("take_part", I64, team.address, job, helper)
    f.give(helped.value)
    return f.finish("help")


def come_home(pool: Fields, cursor: Fields) -> None:
    """Gives a branch back to its parent. After this a worker must not touch the run."""
    pool.at("load").atomic("sub", 0, HELPER)
    cursor.follow("frame", FrameRecord).at("away").atomic("sub", 0, 1)
    cursor.at("away").atomic_store(0, 0)


def _take_offer() -> Definition:
    """Runs one forked branch that is on offer; 0 if there is none."""
    f = Function(I64, ADDRESS)
    pool = Fields(Pool, f.parameters[0])
    return_if(f, pool.at("offered").atomic_load() <= 0, 0)
    with f.loop(MOST_LANES) as index:
        offer = pool.at("offers").atomic_load(index)
        with f.when(offer.differs(0)), f.when(pool.at("offers").replace(index, offer, 0)):
            pool.at("offered").atomic("sub", 0, 1)
            f.call("lead", I64, pool.address, offer, f.integer(0), f.constant(ADDRESS, 0))
            come_home(pool, Fields(Cursor, offer))
            f.give(1)
    return f.finish("take_offer")


def _worker() -> Definition:
    f = Function(None, ADDRESS)
    worker = Fields(Worker, f.parameters[0])
    pool, index = worker.follow("pool", Pool), worker["index"]
    seen, spinner, bit = unseen_jobs(f), Spinner(pool), f.integer(1) << index
    with f.forever():
        spinner.reset()
        with f.forever():
            break_if(f, index >= spare_cores(pool))
            worked = f.call("take_offer", I64, pool.address)
            worked |= f.call("help", I64, pool.address, seen.address, index, f.constant(ADDRESS, 0))
            with f.when(worked.differs(0)):
                spinner.reset()
            is_wanted = pool.at("load").atomic_load() >> 32 > index
            patience = is_wanted.select(f.integer(_SPIN_IN_A_RUN), _SPIN_BETWEEN_RUNS)
            break_if(f, spinner.spin() > patience)
        pool.at("asleep").atomic("or", 0, bit)
        # A branch or a job that came just now found this worker awake, and so woke nobody.
        is_missed = f.variable(pool.at("offered").atomic_load(order="seq_cst") > 0)
        with f.loop(pool.at("teams_used").atomic_load()) as team:
            job = pool.element("teams", team).at("job").atomic_load()
            is_missed.value |= job.differs(seen.load(team))
        with f.when(is_missed.value):
            f.run("wake", pool.address)
        pool.run("PyThread_acquire_lock", worker["lock"], f.constant(I32, 1))
    return f.finish("worker")
