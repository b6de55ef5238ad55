"""Random graphs go through the compiler, and must give exactly what the oracle gives."""

import ctypes
import math
import mmap
import os
from random import Random
from unittest.mock import patch

import numpy as np

from nativert import ops
from nativert.compiler import compile_graph
from nativert.ir import sizes, tracing
from nativert.ir.dtypes import is_float
from nativert.ir.oracle import Oracle
from nativert.ir.rewriting import live_nodes
from nativert.passes import winograd
from nativert_executor import Error, ExecutionError, Executor
from nativert_executor.native.target import current_target
from tests.fuzz import moves
from tests.native import traced

MOST_ELEMENTS = 150_000


class Builder:
    """A step that is skipped, or that does not apply, passes its operand on. No other changes."""

    def __init__(self, seed, skipped):
        self.seed, self.skipped, self.parts = seed, skipped, {}

    def rng(self, path):
        return Random(f"{self.seed} {path}")

    def keeps(self, part):
        self.parts[part] = None
        return part not in self.skipped

    def block(self, path, pool, length):
        pool, rng = list(pool), self.rng(path)
        # Few kinds of move in each graph meet each other more often than all kinds would.
        menu = self.rng("menu").sample(moves.MOVES, self.rng("kinds").choice([5, 10, 40]))
        controls = [self.cond, self.repeat, self.fork] if path.count(".") < 2 else []
        share = self.rng("control").choice([0, 0, 0.1, 0.25]) * bool(controls)
        for step in (f"{path}.{i}" for i in range(length)):
            x = pool[-1 - min(int(rng.expovariate(0.9)), len(pool) - 1)]
            chosen = rng.choice(controls if rng.random() < share else menu)
            own = step if chosen in controls else self.rng(step)
            try:
                with tracing.origin(f"{chosen.__name__}{step}"):
                    x = x if x.ndim or not self.keeps(f"{step} rank") else moves.with_rank(x, 1)
                    applies = (x.ndim or chosen in controls) and self.keeps(step)
                    y = chosen(own, x, pool) if applies else x
            except Error:
                y = x
            pool.append(y if y.ndim <= 5 and sizes.estimate(y.size, 12) < MOST_ELEMENTS else x)
        return pool

    def results(self, path, pool, like=None):
        """Two arrays from a new block, with the types and ranks of ``like``."""
        rng = self.rng(f"{path} results")
        pool = self.block(path, pool, rng.randint(0, 4))
        results = [pool[-1], rng.choice(pool[-4:])]
        for i, wanted in enumerate(like or ()):
            is_free = rng.random() < 0.3 and results[i].ndim == wanted.ndim
            shape = results[i].shape if is_free else wanted.shape
            results[i] = moves.fitted(rng, results[i], shape, wanted.dtype)
        return results

    def cond(self, path, x, pool):
        rng = self.rng(path)
        like, test = [x, rng.choice(pool)], ops.sum(ops.cast(rng.choice(pool) > 0, "int32")) % 2 < 1
        branches = (lambda side=side: self.results(path + side, [*pool, x], like) for side in "ab")
        first, second = ops.cond(test, *branches)
        pool[rng.randrange(len(pool))] = second
        return first

    def repeat(self, path, x, pool):
        rng = self.rng(path)
        passes, state = ops.constant(rng.randint(0, 3)), [x, rng.choice(pool)]

        def body(_, i, a, b):
            return [i + 1 < passes, i + 1, *self.results(f"{path}r", [*pool, i, b, a], [a, b])]

        first, second = ops.repeat(body, [passes > 0, ops.constant(0), *state])[2:]
        pool[rng.randrange(len(pool))] = second
        return first

    def fork(self, path, x, pool):
        future = ops.fork(lambda: self.results(f"{path}f", [*pool, x]))
        beside, rng = self.results(f"{path}m", [*pool, x]), self.rng(path)
        first, second = ops.wait(future)
        for y in (*beside, second):
            pool[rng.randrange(len(pool))] = y
        return first

    def function(self, *inputs):
        rng = self.rng("outputs")
        pool = self.block("", inputs, rng.choice([3, 5, 8, 12, 20]))
        extra = [rng.choice(pool) for _ in range(rng.choice([0, 0, 1, 3]))]
        for i, x in enumerate(inputs):
            if rng.random() < 0.1 and self.keeps(f"write {i}"):
                tracing.write_back(x, moves.partner(self.rng(i), pool, x.shape, x.dtype))
        return [pool[-1], *(x for i, x in enumerate(extra) if self.keeps(f"output {i}"))]

    def calls(self):
        """The inputs' axes, and the arguments of a few calls."""
        rng = self.rng("inputs")
        lengths = [0, *moves.LENGTHS * 3, 130, 300, 5000]
        fixed = {name: rng.choice(lengths) for name in "klmn"}
        symbolic = [name for name in fixed if rng.random() < 0.5 and self.keeps(name)]
        names = [
            rng.choices("klmn", k=rng.choice([1, 2, 2, 2, 3, 3, 4]))
            for _ in range(rng.randint(1, 3))
        ]
        dtypes, calls = [rng.choice(moves.DTYPES) for _ in names], []
        for call in range(4):
            rng = self.rng(f"call {call}")
            now = fixed | {name: rng.choice(lengths) for name in symbolic if call}
            while max(math.prod(now[n] for n in axes) for axes in names) > MOST_ELEMENTS // 4:
                now[max(symbolic if call else now, key=now.get)] //= 2
            fixed = fixed if call else now
            arrays = [
                moves.whole_numbers(rng, [now[n] for n in axes], t)
                for axes, t in zip(names, dtypes, strict=True)
            ]
            for x in arrays:
                if is_float(x.dtype) and x.size and rng.random() < 0.1:
                    x.flat[rng.randrange(x.size)] = rng.choice([np.nan, np.inf, -np.inf])
            calls.append(arrays)
        return ["".join(n if n in symbolic else "." for n in axes) for axes in names], calls

    def options(self):
        rng = self.rng("options")
        cpu = rng.choice(["", "", "x86-64-v3", "x86-64"]) if current_target().is_x86 else ""
        options = {
            name: rng.random() < 0.8 or not self.keeps(name) for name in ("fuse", "in_place")
        }
        return cpu if self.keeps("cpu") else "", options

    def graph(self):
        axes, calls = self.calls()
        return traced(self.function, calls[0], axes)


class Inexact(Exception):
    """The call has more than one right result, or is too large to be worth running."""


class ExactOracle(Oracle):
    def _evaluate(self, node):
        is_known = all(s in self.symbols for n in node.shape for s in sizes.symbols(n))
        if is_known and math.prod(self._resolve(node.shape)) > 8 * MOST_ELEMENTS:
            raise Inexact
        operands = [self.values[x] for x in node.operands]
        if node.primitive == "cast" and is_float(operands[0].dtype) and node.dtype.kind in "iu":
            x, limits = operands[0].astype("float64"), np.iinfo(node.dtype)
            if not ((x >= limits.min) & (x < limits.max)).all():
                raise Inexact
        if node.primitive in ("matmul", "convolve") and is_float(node.dtype):
            most = 300 if winograd.suits(node) else 20_000
            if math.prod(map(_largest, operands)) > most:
                raise Inexact
        value = super()._evaluate(node)
        if node.primitive in ("reduce", "scan", "map") and is_float(node.dtype):
            is_product = node.primitive != "map" and node.attributes["operation"] == "multiply"
            with np.errstate(all="ignore"):
                growth = np.maximum(np.abs(operands[0].astype("float64")), 1)
                axes = node.attributes.get("axes", node.attributes.get("axis"))
                if _largest(value) > 2**20 or (is_product and (growth.prod(axes) > 2**24).any()):
                    raise Inexact
        return value


def _largest(x):
    x = np.abs(np.asarray(x, "float64"))
    return x[np.isfinite(x)].max(initial=0)


def beside_protected_page(x, at_end):
    """A copy that ends, or starts, where readable memory does."""
    pages = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, pages + mmap.PAGESIZE):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (pages - x.nbytes if at_end else 0)
    copy = memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def _run(executor, graph, arrays, at_end):
    placed = [beside_protected_page(x, at_end) for x in arrays]
    outputs = [*executor.run(*placed), *(placed[i] for i in graph.written)]
    for i, (before, after) in enumerate(zip(arrays, placed, strict=True)):
        assert i in graph.written or before.tobytes() == after.tobytes(), f"input {i} was written"
    return outputs


def _compare(executors, graph, arrays):
    try:
        expected = ExactOracle().run(graph.body, arrays)
    except Inexact:
        return False
    except ExecutionError:
        expected = None  # kernels need not compute the element that is at fault
    seen = set()
    for turn, executor in enumerate(executors * 2):
        where = f"executor {turn % len(executors)}, shapes {[x.shape for x in arrays]}"
        try:
            outputs = _run(executor, graph, arrays, at_end=turn % 2 == 0)
        except ExecutionError:
            if expected is None:
                continue
            raise
        seen.add(b"".join(x.tobytes() for x in outputs))
        assert len(seen) == 1, f"the bits vary: {where}"
        for i, (actual, wanted) in enumerate(zip(outputs, expected or (), strict=False)):
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), where
            if is_float(actual.dtype):
                actual, wanted = actual.astype("float64"), wanted.astype("float64")
            wrong = np.argwhere(
                np.atleast_1d((actual != wanted) & ((actual == actual) | (wanted == wanted)))
            )
            assert not len(wrong), (
                f"output {i} {actual.shape} has {len(wrong)} faults from {wrong[0]}: {where}"
            )
    return expected is not None


@patch.dict(os.environ)
def attempt(seed, skipped=frozenset()):
    builder = Builder(seed, skipped)
    cpu, options = builder.options()
    os.environ["NATIVERT_CPU"] = cpu
    graph, (_, calls) = builder.graph(), builder.calls()
    try:
        program = compile_graph(graph, **options).program
    except ExecutionError:  # an index among the weights is out of range
        assert not _compare([], graph, calls[0])
        return "refused"
    settings = [(2, True), (1, False), (2, False)]
    executors = [Executor(program, threads=n, debug=debug) for n, debug in settings]
    try:
        compared = [_compare(executors, graph, x) for x in calls if executors[0].accepts(*x)]
    finally:
        for executor in executors:
            executor.close()
    assert compared, "the Program refuses the call that it was compiled for"
    return "right" if any(compared) else "not compared"


def parts(seed):
    builder = Builder(seed, frozenset())
    builder.options()
    builder.graph()
    return [*builder.parts]


def describe(seed, skipped):
    builder = Builder(seed, skipped)
    body, names, lines = builder.graph().body, {}, [str(builder.options())]
    live = live_nodes(body)

    def show(block, indent):
        for x in (x for x in block.nodes if x in live):
            hidden = ("shape", "dtype", "blocks", "operation", "source", "types", "function")
            notes = {key: value for key, value in x.attributes.items() if key not in hidden}
            name = names.setdefault(x, f"v{len(names)}")
            lines.append(
                f"{indent}{name} = {x} {' '.join(map(names.get, x.operands))} {notes or ''}"
            )
            for inner in x.blocks:
                show(inner, indent + "    ")
        lines.append(f"{indent}-> {' '.join(map(names.get, block.results))}")

    show(body, "")
    return "\n".join(lines)
