import numpy as np
import pytest

from nativert import ops
from nativert_executor import Fork, Kernel
from tests.native import check, normal, weight


def count_to(limit, step, *state):
    def body(_, i, *rest):
        return [i + 1 < limit, i + 1, *step(i, *rest)]

    return ops.repeat(body, [ops.as_array(limit) > 0, ops.constant(0), *state])[2:]


def test_branches_may_give_different_lengths():
    def function(x):
        y = ops.softmax(x)
        results = ops.cond(ops.sum(x) > 0, lambda: [y * 2, x], lambda: [ops.concat([y, x], 0), y])
        return [results[0] + 1, results[1]]

    x = normal(3, 20)
    check(function, x, axes=["m."], then=[[-x], [normal(9, 20)]])


def test_state_that_swaps_and_shifts():
    def step(_, a, b, c):
        return [b, a, ops.flip(c) + ops.matmul(a, weight(normal(20, 20) / 9))]

    x = normal(7, 20)
    others = [[x, np.array(n)] for n in (0, 1)]
    check(lambda x, n: count_to(n, step, x, x * 2, x), x, np.array(4), axes=["m.", ""], then=others)


def test_state_that_grows():
    def step(_, seen, last):
        return [ops.concat([seen, last], 0), ops.tanh(last) + ops.sum(seen, 0)]

    check(lambda x: count_to(5, step, x, x), normal(2, 5), axes=["m."], then=[[normal(3, 5)]])


def test_rows_scattered_in_a_loop_are_not_copied_on_each_pass():
    def function(x):
        def step(i, rows):
            return [ops.scatter(rows, [i], ops.take(x, i) * 2)]

        return count_to(x.shape[0], step, ops.full(x.shape, 0, "float32"))

    program = check(function, normal(6, 20), axes=["m."])
    (place,) = [i for i, step in enumerate(program.steps) if getattr(step, "kind", "") == "scatter"]
    rows = program.tensors[program.steps[place].writes[0]].buffer
    writers = [s for s in program.steps if rows in [program.tensors[t].buffer for t in s.writes]]
    assert len(writers) == 2


def test_sizes_from_data_inside_a_loop():
    def step(i, total, x):
        kept = ops.gather(x, ops.nonzero(x > ops.cast(i, "float32")))
        return [total + ops.sum(ops.softmax(kept) * kept), x]

    check(lambda x: count_to(6, step, ops.constant(0, "float32"), x), normal(100), axes=["n"])


def test_forks_nest_and_share_the_arena():
    w = normal(300, 300) / 17

    def tower(x):
        for _ in range(4):
            x = ops.tanh(ops.matmul(x, weight(w)))
        return x

    def function(x):
        y = ops.softmax(x)

        def outer():
            inner = ops.fork(lambda: [tower(y * 3)])
            return [tower(y) + ops.wait(inner)[0]]

        future = ops.fork(outer)
        return tower(y + x) * ops.wait(future)[0]

    check(function, normal(40, 300), axes=["m."])


def test_host_results_of_unknown_length():
    def function(x):
        (kept,) = ops.host(lambda a: [a[a > 0]], [ops.transpose(x) * 2], [([None], x.dtype)])
        return ops.softmax(kept)

    check(function, normal(4, 9), axes=["mn"], then=[[normal(30, 9)]])


@pytest.mark.parametrize("transposed", [False, True])
def test_in_place_only_where_each_element_is_read_before_it_is_written(transposed):
    def function(x):
        y = ops.matmul(x, weight(normal(300, 300)))
        z = ops.matmul(x, weight(normal(300, 300, seed=1)))
        return ops.matmul(ops.scan("add", y, 0) + (ops.transpose(y) if transposed else y), z)

    program = check(function, normal(300, 300), fuse=False)
    kernels = [step for step in program.steps if isinstance(step, Kernel)]
    reused = {program.tensors[old].name for step in kernels for old, _ in step.in_place}
    assert reused <= {"scan", "matmul"} - ({"matmul"} if transposed else set())


@pytest.mark.parametrize("chained", [False, True])
def test_loops_run_side_by_side_unless_one_needs_the_other(chained):
    def recur(x, seed):
        w = weight(normal(20, 20, seed=seed) / 5)
        return count_to(50, lambda _, h: [ops.tanh(ops.matmul(h, w))], x)[0]

    def function(x):
        forward = ops.softmax(recur(x, 0))
        return forward + recur(forward if chained else ops.flip(x), 1)

    program = check(function, normal(3, 20), tolerance=1e-3)
    assert sum(isinstance(step, Fork) for step in program.steps) == (0 if chained else 1)
