from nativert import ops
from nativert_executor import Executor
from tests.native import check, normal, weight


def large(seed):
    """A product whose weights are too large for it to join a group."""
    return lambda x: ops.matmul(x, weight(normal(x.shape[-1], 400, seed=seed) / 20))


def live_bytes(program, *arrays):
    with Executor(program, threads=1) as executor:
        executor.reserve(*arrays)
        executor.run(*arrays)
        return executor.statistics().live_bytes


def test_producers_write_straight_into_a_concat():
    program = check(
        lambda x: ops.concat([large(0)(x), large(1)(x)], 1), normal(9, 400), axes=["m."]
    )
    assert [step.kind for step in program.steps] == ["product", "product"]
    assert not [buffer for buffer in program.buffers if buffer.kind == "arena"]


def test_a_residual_is_overwritten_by_its_sum_unless_asked_not_to():
    def function(x):
        y = large(0)(x)
        return large(3)(large(2)(ops.tanh(large(1)(y))) + y)

    x = normal(9, 400)
    reused, apart = (check(function, x, in_place=choice) for choice in (True, False))
    assert (live_bytes(reused, x), live_bytes(apart, x)) == (2 * x.nbytes, 3 * x.nbytes)


def test_a_caller_s_input_is_never_overwritten():
    x = normal(9, 400)
    before = x.copy()
    check(lambda x: large(1)(large(0)(x * 2) + x), x)
    assert (x == before).all()


def test_steps_are_ordered_to_finish_with_one_large_array_before_starting_the_next():
    def function(x):
        wide = [ops.matmul(x, weight(normal(400, 2000, seed=seed) / 20)) for seed in range(4)]
        return [large(seed)(y) for seed, y in enumerate(wide)]

    x = normal(8, 400)
    assert live_bytes(check(function, x), x) == 8 * 2000 * 4


def test_what_passes_inside_a_group_takes_only_a_few_rows():
    x = normal(4000, 256)
    program = check(lambda x: ops.softmax(ops.layer_norm(x, -1, 1e-5)), x, axes=["m."])
    assert len(program.steps) == 1
    assert 0 < live_bytes(program, x) < x.nbytes / 50
