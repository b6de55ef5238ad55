"""Faults of memory and arithmetic that runtimes of this kind have shipped."""

import mmap

import numpy as np
import pytest

import nativert
from nativert import ops
from nativert.compiler import compile_graph
from nativert.ir import primitives
from nativert.ir.oracle import evaluate
from nativert_executor import Executor, Kernel
from tests.fuzz.graphs import beside_protected_page
from tests.fuzz.harness import Child
from tests.model.models import from_text, source
from tests.native import assert_close, check, normal, traced, weight


def run_beside_protected_pages():
    def function(x, small):
        rows = ops.reshape(small, (1, -1))
        return [
            ops.tanh(x),
            ops.sum(x),
            ops.flip(x) * 2,
            ops.slice_axis(x, 0, None, None, 3) * 2,
            ops.pad(x, [(2, 3)]) + 1,
            ops.matmul(ops.unsqueeze(x, 1), ops.unsqueeze(x, 0)),
            ops.matmul(rows, ops.full((rows.shape[1], 8), 1, "int8"), "int32"),
        ]

    def inputs(length):
        return normal(length), np.arange(length, dtype="uint8")

    graph = traced(function, inputs(20), ["n", "n"])
    executor = Executor(compile_graph(graph).program)
    for length, at_end in np.ndindex(65, 2):
        arrays = [beside_protected_page(x, at_end) for x in inputs(length + 1)]
        for actual, expected in zip(executor.run(*arrays), evaluate(graph, arrays), strict=True):
            assert_close(actual, np.asarray(expected))


def sum_short_rows_beside_a_protected_page():
    a, b = normal(6, 6), normal(6)
    executor = Executor(compile_graph(traced(ops.matmul, [a, b])).program)
    assert_close(*executor.run(beside_protected_page(a, at_end=True), b), a @ b)


def test_vector_tails_stay_inside_their_arrays():
    with Child() as child:
        assert child.call(run_beside_protected_pages) == (True, None)
        assert child.call(sum_short_rows_beside_a_protected_page) == (True, None)


def test_rows_are_gathered_from_beyond_four_gibibytes():
    rows = 2**22 + 9  # of which only those that are touched take memory
    table = np.frombuffer(mmap.mmap(-1, rows * 1024), "uint8").reshape(rows, 1024)
    indices = np.array([rows - 1, 2**22, 2**21, 0, 8], "int32")
    table[indices] = np.arange(1, 6)[:, None]
    model = nativert.load(
        from_text("g (uint8[n, 1024] x, int32[k] i) => (uint8[k, 1024] y) { y = Gather(x, i) }")
    )
    np.testing.assert_array_equal(model(table, indices), table[indices])


def test_an_empty_inner_dimension_gives_zeros_and_not_what_the_arena_held():
    def function(x):
        kept = ops.gather(x, ops.nonzero(ops.sum(x, 1) > 0))
        return ops.scan("add", ops.matmul(ops.transpose(kept), kept), 0)

    model, x = nativert.load(source(function, x=(9, 20))), np.abs(normal(9, 20))
    assert model(x).all()
    assert not model(-x).any()


def test_a_reinterpreting_view_keeps_its_base_from_being_overwritten():
    def function(x):
        base = ops.scan("add", x, 0)
        bits = primitives.bitcast(ops.flip(base), dtype=np.dtype("int32"))
        later = ops.scan("maximum", ops.scan("add", base, 0), 0)
        return ops.scan("add", bits + ops.cast(later, "int32"), 0)

    check(function, np.arange(50, dtype="float32"))


def test_the_scratch_of_a_large_convolution_is_planned_and_counted():
    filters = normal(32, 32, 3, 3)
    graph = traced(lambda x: ops.convolve(x, weight(filters)), [x := normal(1, 32, 64, 64)])
    program = compile_graph(graph).program
    scratch = [t for step in program.steps if isinstance(step, Kernel) for t in step.scratch]
    assert {program.buffers[program.tensors[t].buffer].kind for t in scratch} == {"arena"}
    with pytest.raises(nativert.MemoryLimitError):
        Executor(program, memory_limit=32 * 62 * 62 * 4 + 1024).run(x)  # the output alone fits


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_division_never_traps(dtype):
    text = f"g ({dtype}[n] a, {dtype}[n] b) => (q, r) {{ q = Div(a, b) r = Mod(a, b) }}"
    least = np.iinfo(dtype).min
    results = nativert.load(from_text(text))(np.array([7, least], dtype), np.array([0, -1], dtype))
    assert [x.tolist() for x in results] == [[0, least], [0, 0]]


def test_the_bits_do_not_depend_on_the_threads_or_the_plan():
    def function(x):
        y = ops.softmax(ops.matmul(x, weight(normal(300, 300))))
        return [y, ops.sum(y * x), ops.sum(y, 0), ops.matmul(ops.transpose(x), y)]

    x = normal(700, 300)
    program = compile_graph(traced(function, [x], ["m."])).program
    seen = set()
    for threads in (1, 2):
        executor = Executor(program, threads=threads)
        for other in (x, normal(2000, 300)):
            executor.run(other)
            seen.add(b"".join(y.tobytes() for y in executor.run(x)))
    assert len(seen) == 1


def growth_over_loads(count):
    import psutil

    content = from_text("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    resident = []
    for _ in range(count):
        with nativert.load(content) as model:
            model(normal(3))
        resident.append(psutil.Process().memory_info().rss)
    return resident[-1] - resident[count // 5]


def test_compiled_code_is_freed():
    with Child() as child:
        returned, growth = child.call(growth_over_loads, 500)
    # Code that stayed would take at least a page for each load.
    assert returned and growth < 400 * mmap.PAGESIZE, growth
