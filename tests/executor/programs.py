"""Small Programs built by hand, and the kernels that they use."""

import time
from dataclasses import replace
from functools import cache

import numpy as np

from nativert_executor import (
    Buffer,
    Fork,
    Host,
    Input,
    Jump,
    Kernel,
    Measure,
    Output,
    Program,
    Tensor,
    Wait,
)
from nativert_executor.native.builder import Function
from nativert_executor.native.linker import assemble
from nativert_executor.native.target import current_target
from nativert_executor.native.values import ADDRESS, F32, I8, I32, I64

N, M = ("symbol", 1), ("symbol", 2)
SLOW = 1_000_000  # a cost that is neither brief nor serial


def _kernel(name, body, *elements):
    """A kernel that calls ``body(f, unit, lane, *arguments)`` for each unit."""
    f = Function(I32, ADDRESS, ADDRESS, I64, I64, I64)
    table, places, begin, end, lane = f.parameters
    arguments = []
    for index, element in enumerate(elements):
        place = places.points_to(I32).load(index).to(I64)
        arguments.append(table.points_to(ADDRESS).load(place).points_to(element))
    with f.loop(end, begin) as unit:
        body(f, unit, lane, *arguments)
    return f.finish(name)


def _root(f, i, lane, x, y):
    with f.when(x.load(i) < 0):
        f.give(1)
    y.store(i, x.load(i).apply("sqrt"))


def _count(f, i, lane, x, total):
    total.store(0, i.equals(0).select(0, total.load()) + (x.load(i) > 0).to(I64))


def _tally(f, i, lane, inside, visits):
    """Counts each unit's visits, and faults if two threads have the same lane."""
    with f.when(inside.atomic("add", lane, 1).differs(0)):
        f.give(1)
    with f.loop(50):
        visits.atomic("add", i, 0)
    visits.atomic("add", i, 1)
    inside.atomic("sub", lane, 1)


def _meet(f, i, lane, arrived):
    """Returns only when a second thread is here too."""
    arrived.atomic("add", 0, 1)
    with f.forever(), f.when(arrived.atomic_load() >= 2):
        f.leave()


@cache
def code():
    kernels = [
        _kernel("add", lambda f, i, _, a, b, c: c.store(i, a.load(i) + b.load(i)), F32, F32, F32),
        _kernel("copy", lambda f, i, _, a, b: b.store(i, a.load(i)), F32, F32),
        _kernel("scale", lambda f, i, _, a, w, b: b.store(i, a.load(i) * w.load()), F32, F32, F32),
        _kernel(
            "below", lambda f, i, _, a, b, c: c.store(0, (a.load() < b.load()).to(I8)), F32, F32, I8
        ),
        _kernel("draw", lambda f, i, _, c, y: y.store(i, c.atomic("add", 0, 1)), I64, I64),
        _kernel("stray", lambda f, i, _, a, b: b.store(i + 100, a.load(i)), F32, F32),
        _kernel("root", _root, F32, F32),
        _kernel("count", _count, F32, I64),
        _kernel("tally", _tally, I64, I64),
        _kernel("meet", _meet, I64),
    ]
    return (assemble(kernels, current_target()),)


class Sketch:
    """Collects tensors and steps. A tensor is a vector of N floats unless said otherwise."""

    def __init__(self):
        self.tensors, self.buffers, self.steps = [], [], []
        self.inputs, self.outputs, self.weights = [], [], []

    def tensor(self, name, shape=(N,), dtype=np.float32, kind="arena", index=0):
        dtype = np.dtype(dtype)
        kind = "object" if dtype.hasobject else kind
        self.buffers.append(Buffer(kind, ("*", dtype.itemsize, *shape), index=index))
        strides = tuple(("*", *shape[axis + 1 :]) for axis in range(len(shape)))
        self.tensors.append(Tensor(name, dtype, shape, strides, len(self.buffers) - 1))
        return len(self.tensors) - 1

    def alias(self, name, of, **changes):
        self.tensors.append(replace(self.tensors[of], name=name, **changes))
        return len(self.tensors) - 1

    def input(self, name, shape=(N,), dtype=np.float32, **options):
        tensor = self.tensor(name, shape, dtype, "input", len(self.inputs))
        self.inputs.append(Input(name, tensor, **options))
        return tensor

    def output(self, name, shape=(N,), dtype=np.float32):
        tensor = self.tensor(name, shape, dtype, "output", len(self.outputs))
        self.outputs.append(Output(name, tensor))
        return tensor

    def weight(self, value):
        self.weights.append(np.array([value], np.float32))
        return self.tensor("weight", (1,), kind="weight", index=len(self.weights) - 1)

    def add(self, step):
        self.steps.append(step)
        return len(self.steps) - 1

    def kernel(self, function, *tensors, units=N, cost=N, **options):
        """Reads all its tensors but the last, which it writes and returns."""
        self.add(
            Kernel(
                name=f"make {self.tensors[tensors[-1]].name}",
                function=function,
                arguments=tuple(self.tensors[tensor].buffer for tensor in tensors),
                reads=tensors[:-1],
                writes=tensors[-1:],
                units=units,
                cost=cost,
                faults=("a value is negative",),
                **options,
            )
        )
        return tensors[-1]

    def host(self, function, *tensors, **options):
        name = f"call {self.tensors[tensors[-1]].name}"
        self.add(
            Host(name=name, function=function, reads=tensors[:-1], writes=tensors[-1:], **options)
        )
        return tensors[-1]

    def measure(self, scalar, *late):
        binds = tuple(self.tensors[tensor].buffer for tensor in late)
        self.add(Measure(name="measure", reads=(scalar,), symbols=(2,), binds=binds))

    def fork(self, body):
        at = self.add(None)
        result = body()
        self.steps[at] = Fork(name=f"fork {at}", end=len(self.steps))
        return at, result

    def wait(self, fork):
        self.add(Wait(name="wait", fork=fork[0]))
        return fork[1]

    def repeat(self, test, body):
        head = len(self.steps)
        condition = test()
        leave = self.add(None)
        body()
        self.add(Jump(name="again", target=head))
        self.steps[leave] = Jump(name="while", reads=(condition,), target=len(self.steps))

    def finish(self, **options):
        uses = {}
        for at, step in enumerate(self.steps):
            for tensor in step.reads + step.writes:
                uses.setdefault(self.tensors[tensor].buffer, []).append(at)
        regions = [(s.fork, at) for at, s in enumerate(self.steps) if isinstance(s, Wait)]
        regions += [(s.target, at) for at, s in enumerate(self.steps) if s.name == "again"]
        buffers = list(self.buffers)
        for buffer, places in uses.items():
            ends = [end for r in regions if any(r[0] <= at <= r[1] for at in places) for end in r]
            buffers[buffer] = replace(
                buffers[buffer], lower=min(places + ends), upper=max(places + ends) + 1
            )
        return Program(
            *map(tuple, (self.inputs, self.outputs, self.steps, self.tensors, buffers)),
            symbols=("lanes", "n", "m"),
            code=code(),
            weights=tuple(self.weights),
            **options,
        )


def chain(cost=N, **options):
    """y = 6 * sqrt(x), by way of three tensors in the arena."""
    s = Sketch()
    a = s.kernel("root", s.input("x"), s.tensor("a"), cost=cost)
    b = s.kernel("add", a, a, s.tensor("b"), cost=cost)
    c = s.kernel("add", a, b, s.tensor("c"), cost=cost)
    s.kernel("scale", c, s.weight(2), s.output("y"), cost=cost)
    return s.finish(**options)


def chained(x):
    root = np.sqrt(x)
    return (root + (root + root)) * np.float32(2)


def counting_loop(forked=False):
    """Adds ``step`` to x until it reaches ``limit``. With a step of 0 it never ends."""
    s = Sketch()
    x, step, limit = (s.input(name, (1,)) for name in ("x", "step", "limit"))
    one = {"units": 1, "cost": 10}
    state, flag = s.tensor("state", (1,)), s.tensor("flag", (), bool)

    def body():
        following = s.kernel("add", state, step, s.tensor("following", (1,)), **one)
        s.kernel("copy", following, state, **one)

    def loop():
        s.kernel("copy", x, state, **one)
        s.repeat(lambda: s.kernel("below", state, limit, flag, **one), body)

    if forked:
        s.wait(s.fork(loop))
    else:
        loop()
    s.kernel("copy", state, s.output("y", (1,)), **one)
    return s.finish()


def prefix():
    """Twice the first m elements of x, where m counts the positive ones."""
    s = Sketch()
    x = s.input("x")
    total = s.kernel("count", x, s.tensor("total", (), np.int64), cost=0)
    head, y = s.tensor("head", (M,)), s.output("y", (M,))
    s.measure(total, head, y)
    s.kernel("copy", x, head, units=M, cost=M)
    s.kernel("add", head, head, y, units=M, cost=M)
    return s.finish()


def hosted(function, forked=False):
    """y = function(2x) + sqrt(x), with the two halves side by side if ``forked``."""
    s = Sketch()
    x = s.input("x")

    def half():
        return s.host(function, s.kernel("add", x, x, s.tensor("a")), s.tensor("b"))

    left = s.fork(half) if forked else half()
    right = s.kernel("root", x, s.tensor("c"))
    s.kernel("add", s.wait(left) if forked else left, right, s.output("y"))
    return s.finish()


def values(size, seed=0):
    return np.random.default_rng(seed).random(size, np.float32)


def scalars(*numbers):
    return [np.array([number], np.float32) for number in numbers]


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.002)


def settle(executor, *arrays):
    """Runs until these arguments run on a published plan, by the native entry where they can."""

    def is_running():
        executor.run(*arrays)
        return executor.statistics().state == "running"

    until(is_running)
    executor.run(*arrays)
