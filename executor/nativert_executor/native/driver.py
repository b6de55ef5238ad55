"""Generates the driver: one interpreter for the step tables of all Programs.

All of a branch's progress is in its cursor, so the driver can stop before any step and go on
later, on any thread.
"""

from __future__ import annotations

from nativert_executor.native.builder import Definition, Function
from nativert_executor.native.fields import Fields, break_if, return_if
from nativert_executor.native.pool import HELPER, Spinner, come_home, spare_cores, unseen_jobs
from nativert_executor.native.records import (
    MOST_LANES,
    TOTAL_COST,
    WIDEST_COST,
    Cursor,
    FrameRecord,
    Operation,
    Pool,
    SeatRecord,
    Status,
    StepRecord,
    Team,
)
from nativert_executor.native.values import ADDRESS, I8, I32, I64, Value

# All in nanoseconds. Below these estimates, another thread costs more than it saves.
_PARALLEL_STEP = 3_000
_PARALLEL_RUN = 10_000
_PARALLEL_BRANCH = 5_000
# The main thread pauses this often for signals. Estimates only decide when to read the clock.
_PAUSE_EVERY = 40_000_000
_CLOCK_EVERY = 200_000
_LEAST_STEP = 5_000


def definitions() -> list[Definition]:
    return [_is_overdue(), _offer(), _recall(), _walk(), _lead(), _drive(), _drain(), _claim()]


def _is_overdue() -> Definition:
    """Whether to pause. ``deadline`` is null on threads that never do, and is set at first use."""
    f = Function(I64, ADDRESS, ADDRESS)
    pool, deadline = f.parameters[0], f.parameters[1].points_to(I64)
    return_if(f, deadline.address.equals(0), 0)
    now = f.call("now", I64, pool)
    with f.when(deadline.load().equals(0)):
        deadline.store(0, now + _PAUSE_EVERY)
    f.give((now > deadline.load()).to(I64))
    return f.finish("is_overdue")


def _offer() -> Definition:
    """Lets a worker take a branch, if there is a core for it. If not, it runs at its wait."""
    f = Function(None, ADDRESS, ADDRESS)
    pool, branch = Fields(Pool, f.parameters[0]), Fields(Cursor, f.parameters[1])
    frame = branch.follow("frame", FrameRecord)
    is_full = frame.at("away").atomic_load() + 1 >= frame["lanes"]
    return_if(f, is_full | (spare_cores(pool) <= 0))
    branch["away"] = 1
    frame.at("away").atomic("add", 0, 1)
    pool.at("load").atomic("add", 0, HELPER)
    with f.loop(MOST_LANES) as index:
        branch["offer"] = index
        with f.when(pool.at("offers").replace(index, 0, branch.address)):
            pool.at("offered").atomic("add", 0, 1)
            f.run("wake", pool.address)
            f.give()
    come_home(pool, branch)
    return f.finish("offer")


def _recall() -> Definition:
    """Withdraws a branch's offer, or helps with its kernels until it is back; 0 if overdue."""
    f = Function(I64, ADDRESS, ADDRESS, ADDRESS)
    pool, branch = Fields(Pool, f.parameters[0]), Fields(Cursor, f.parameters[1])
    return_if(f, branch.at("away").atomic_load().equals(0), 1)
    with f.when(pool.at("offers").replace(branch["offer"], branch.address, 0)):
        pool.at("offered").atomic("sub", 0, 1)
        come_home(pool, branch)
        f.give(1)
    seen, spinner = unseen_jobs(f), Spinner(pool)
    table = branch.follow("frame", FrameRecord)["table"]
    with f.forever():
        return_if(f, branch.at("away").atomic_load().equals(0), 1)
        helped = f.call("help", I64, pool.address, seen.address, f.integer(0), table).differs(0)
        with f.when(helped):
            spinner.reset()
        with f.when(helped | (spinner.spin() > 0)):
            return_if(f, f.call("is_overdue", I64, pool.address, f.parameters[2]).differs(0), 0)
    return f.finish("recall")


class _Walk:
    """Writes ``walk(pool, cursor, team, deadline)``, which runs steps until it has to stop."""

    def __init__(self) -> None:
        self.f = f = Function(I64, ADDRESS, ADDRESS, ADDRESS, ADDRESS)
        self.pool, self.cursor = Fields(Pool, f.parameters[0]), Fields(Cursor, f.parameters[1])
        self.team, self.deadline = f.parameters[2:]
        self.frame = self.cursor.follow("frame", FrameRecord)
        self.table, self.values = self.frame["table"], self.frame["values"].points_to(I64)
        self.at, self.spent = f.variable(self.cursor["at"]), f.variable(f.integer(0))
        self.status = f.variable(f.integer(Status.DONE))

    def stop_if(self, condition: Value, status: Value | int) -> None:
        with self.f.when(condition):
            self.status.value = status
            self.f.leave()

    def kernel(self, step: Fields) -> None:
        f, pool = self.f, self.pool
        units, cost = self.values.load(step["units"]), self.values.load(step["cost"])
        kernel, arguments = step["function"], step["arguments"]
        self.spent.value += cost
        lanes, fault = f.variable(units.minimum(1)), f.variable(f.integer(0))
        with f.when(self.team.differs(0) & (cost >= _PARALLEL_STEP)):
            # Branches divide a capped share between them. Uncapped, the pool's size is the limit.
            most, branches = self.frame["lanes"], self.frame.at("away").atomic_load() + 1
            share = (most < pool["cores"]).select((most + branches - 1) // branches, most)
            lanes.value = (spare_cores(pool) > 0).select(share, 1).minimum(units)
        with f.when(lanes.value.equals(1)):
            zero = f.integer(0)
            fault.value = f.call(kernel, I32, self.table, arguments, zero, units, zero).to(I64)
        with f.when(lanes.value > 1):
            job = (kernel, self.table, arguments, units, cost, lanes.value)
            fault.value = f.call("share_out", I64, pool.address, self.team, *job)
        with f.when(fault.value.differs(0)):
            self.cursor["fault_step"], self.cursor["fault"] = self.at.value, fault.value
        self.stop_if(fault.value.differs(0), Status.FAULT)
        self.at.value += 1

    def jump(self, step: Fields) -> None:
        following = self.at.value + 1
        self.at.value = step["target"]
        with self.f.when(step["slot"] >= 0):
            buffer = self.table.points_to(ADDRESS).load(step["slot"]).points_to(I8)
            holds = buffer.load(self.values.load(step["units"])).differs(0)
            self.at.value = holds.select(following, self.at.value)

    def fork(self, step: Fields) -> None:
        branch = self.frame.follow("cursors", Cursor) + step["slot"]
        branch["at"], branch["end"] = self.at.value + 1, step["target"]
        branch["status"] = Status.PAUSED
        with self.f.when(self.values.load(step["cost"]) >= _PARALLEL_BRANCH):
            self.f.run("offer", self.pool.address, branch.address)
        self.at.value = step["target"]

    def wait(self, step: Fields) -> None:
        f, pool = self.f, self.pool.address
        branch = self.frame.follow("cursors", Cursor) + step["slot"]
        is_back = f.call("recall", I64, pool, branch.address, self.deadline)
        self.stop_if(is_back.equals(0), Status.PAUSED)
        with f.when(branch["status"].equals(Status.PAUSED)):
            f.call("walk", I64, pool, branch.address, self.team, self.deadline)
        self.cursor["fault_step"], self.cursor["fault"] = branch["fault_step"], branch["fault"]
        self.stop_if(branch["status"].differs(Status.DONE), branch["status"])
        self.at.value += 1


def _walk() -> Definition:
    walk = _Walk()
    f, cursor = walk.f, walk.cursor
    steps, end = walk.frame.follow("steps", StepRecord), cursor["end"]
    cases = {Operation.KERNEL: walk.kernel, Operation.JUMP: walk.jump}
    cases |= {Operation.FORK: walk.fork, Operation.WAIT: walk.wait}
    with f.forever():
        break_if(f, walk.at.value >= end)
        is_cancelled = walk.frame.at("cancelled").atomic_load(order="monotonic").differs(0)
        walk.stop_if(is_cancelled, Status.CANCELLED)
        with f.when(walk.spent.value > _CLOCK_EVERY):
            walk.spent.value = 0
            is_overdue = f.call("is_overdue", I64, walk.pool.address, walk.deadline)
            walk.stop_if(is_overdue.differs(0), Status.PAUSED)
        walk.spent.value += _LEAST_STEP
        step = steps + walk.at.value
        operation = step["operation"]
        walk.stop_if(operation.equals(Operation.PYTHON), Status.PYTHON)
        for case, write in cases.items():
            with f.when(operation.equals(case)):
                write(step)
    cursor["at"], cursor["status"] = walk.at.value, walk.status.value
    f.give(walk.status.value)
    return f.finish("walk")


def _lead() -> Definition:
    """Walks a branch, with a team if it has use for one. ``callers`` is 0 on a worker."""
    f = Function(I64, ADDRESS, ADDRESS, I64, ADDRESS)
    pool, cursor = Fields(Pool, f.parameters[0]), Fields(Cursor, f.parameters[1])
    callers, deadline = f.parameters[2:]
    frame = cursor.follow("frame", FrameRecord)
    values, helpers = frame["values"].points_to(I64), frame["lanes"] - 1
    found = f.variable(f.constant(ADDRESS, 0))
    is_long = values.load(TOTAL_COST) >= _PARALLEL_RUN
    with f.when((helpers > 0) & is_long & (values.load(WIDEST_COST) >= _PARALLEL_STEP)):
        found.value = f.call("open_team", ADDRESS, pool.address)
    team = Fields(Team, found.value)
    has_team = team.address.differs(0)
    load = has_team.select(helpers * HELPER, 0) + callers
    pool.at("load").atomic("add", 0, load)
    with f.when(has_team):
        f.run("wake", pool.address)
    status = f.call("walk", I64, pool.address, cursor.address, team.address, deadline)
    pool.at("load").atomic("sub", 0, load)
    with f.when(has_team):
        team.at("taken").atomic_store(0, 0)
    f.give(status)
    return f.finish("lead")


def _drive() -> Definition:
    """What a caller's thread calls to go on with a branch."""
    f = Function(I64, ADDRESS, ADDRESS)
    pool, deadline = Fields(Pool, f.parameters[0]), f.array(I64, 1)
    deadline.store(0, 0)
    is_main = pool.call("PyThread_get_thread_ident", I64).equals(pool["main_thread"])
    f.give(f.call("lead", I64, *f.parameters, f.integer(1), is_main.select(deadline.address, 0)))
    return f.finish("drive")


def _drain() -> Definition:
    """Stops a run that ended early, and returns when no worker is left in it."""
    f = Function(I64, ADDRESS, ADDRESS)
    pool, frame = f.parameters[0], Fields(FrameRecord, f.parameters[1])
    frame.at("cancelled").atomic_store(0, 1)
    # A branch comes before those that it forks, so none can be offered behind this loop's back.
    with f.loop(frame["cursor_count"], 1) as index:
        branch = frame.follow("cursors", Cursor) + index
        f.call("recall", I64, pool, branch.address, f.constant(ADDRESS, 0))
    return f.finish("drain")


def _claim() -> Definition:
    """Takes a seat if it is free, in one step that the entry cannot come between."""
    f = Function(I64, ADDRESS)
    f.give(Fields(SeatRecord, f.parameters[0]).at("busy").replace(0, 0, 1).to(I64))
    return f.finish("claim")
