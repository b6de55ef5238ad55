"""Graphs at the edge of what each pass may assume."""

import time

import ml_dtypes
import numpy as np
import pytest

from nativert import ops
from nativert.compiler import compile_graph
from nativert_executor import ExecutionError, Executor, InputError, ModelError
from tests.native import check, normal, traced, weight
from tests.passes.test_control import count_to


@pytest.mark.parametrize(
    "view",
    [
        lambda x: ops.slice_axis(x, 1, None, 17),
        lambda x: ops.pad(ops.slice_axis(x, 1, None, 17), [(0, 3)]),
        lambda x: ops.flatten(ops.flip(ops.reshape(x, (5, 6, 4)), 2), 1),
        lambda x: ops.flatten(ops.flip(ops.reshape(x, (5, 12, 2)), 2), 1),
    ],
)
@pytest.mark.parametrize("types", [("uint8", "int8", "int32"), (*[ml_dtypes.bfloat16] * 2, "f4")])
def test_narrow_factors_are_read_in_groups_only_where_they_lie_in_groups(view, types):
    def function(x):
        w = weight(np.ones((view(x).shape[1], 8), types[1]).cumsum(0).astype(types[1]))
        image, filters = ops.unsqueeze(view(x), 2), ops.unsqueeze(ops.transpose(w), 2)
        return [ops.matmul(view(x), w, types[2]), ops.convolve(image, filters, dtype=types[2])]

    x = np.arange(120).reshape(5, 24).astype(types[0])
    x[0, 17] = 9 if x.dtype == np.uint8 else np.nan
    check(function, x)


def test_a_factor_keeps_its_strides_when_it_is_also_concatenated():
    def function(x):
        column = ops.sum(x, 1, keepdims=True)
        return [ops.matmul(column, ops.transpose(column)), ops.concat([column, x], 1)]

    check(function, normal(9, 5))


def test_two_states_of_a_loop_stay_apart_when_they_get_one_value():
    def step(_, a, b):
        return [ops.scan("add", a - b * 2, 0)] * 2

    def function(x):
        return count_to(2, lambda i, a, b: step(i, ops.flip(a), ops.flip(b)), x, x * 3)

    check(function, normal(40))
    check(lambda x: count_to(2, lambda _, a, b: [a * 2] * 2, x, x * 3), normal(40))
    check(lambda x: count_to(2, lambda _, a, b: [a - b] * 2, x, x * 3), normal(40))


def test_state_is_not_overwritten_by_a_part_that_was_made_before_a_host_call():
    def step(_, state):
        head = ops.scan("add", ops.slice_axis(state, 0, 20, None), 0)
        (tail,) = ops.host(lambda a: [a[:20]], [state], [((20,), state.dtype)])
        return [ops.concat([head, tail], 0)]

    check(lambda x: count_to(2, step, x), normal(40))


def positives(x):
    return ops.gather(x, ops.nonzero(x > 0))


def test_a_part_is_not_written_at_a_place_that_is_not_known_yet():
    def function(x):
        part = ops.scan("add", x, 0)
        (count,) = positives(part).shape
        return ops.concat(
            [ops.narrow(x, 0, 0, count), part, ops.narrow(x, 0, count, 40 - count)], 0
        )

    check(function, normal(40, seed=3), then=[[-normal(40, seed=3)]])


def test_a_part_of_a_part_is_not_written_before_the_whole_has_a_size():
    def function(x):
        part = ops.scan("add", x, 0)
        late = positives(x)
        return ops.concat([late, ops.concat([part, x], 0)], 0)

    check(function, normal(40))


def test_a_part_is_not_written_before_the_sizes_around_it_are_checked():
    def function(x):
        (count,) = positives(x).shape
        part = ops.scan("add", x, 0)
        return ops.concat([ops.full([(count - 30) * 10**5], 0, x.dtype), part], 0)

    executor = Executor(compile_graph(traced(function, [normal(40)])).program)
    with pytest.raises(ExecutionError, match="negative length"):
        executor.run(normal(40))


def test_a_factor_keeps_its_strides_when_what_it_is_part_of_is_concatenated():
    def function(x):
        column = ops.sum(x, 1, keepdims=True)
        inner = ops.concat([column, column * 2], 0)
        square = ops.matmul(column, ops.transpose(column))
        return [square, ops.concat([inner, ops.concat([x, x], 0)], 1)]

    check(function, normal(9, 5))


def test_a_size_from_a_fork_and_one_from_beside_it():
    def slowly(x):
        time.sleep(0.02)
        return [x[x > 0]]

    def function(x):
        future = ops.fork(lambda: ops.host(slowly, [x], [([None], x.dtype)]))
        beside = positives(-x)
        return ops.scan("add", ops.concat([ops.wait(future)[0], beside], 0), 0) * 2

    check(function, normal(400))


def test_loops_merge_only_if_they_do_for_every_index_in_the_data():
    def function(x, index):
        # Row 1 lies within one row of the slice, and row 2 does not.
        rows = ops.reshape(ops.slice_axis(x, 1, None, 15), (-1, 6))
        return ops.reshape(ops.transpose(ops.take(rows, index)), (2, 3))

    check(function, normal(2, 20), np.array(2))


def test_debug_mode_lets_a_loop_overwrite_what_each_pass_writes_in_parts():
    def step(_, x):
        sums = ops.scan("add", ops.concat([x, x], 0), 0)
        return [ops.slice_axis(sums, 0, None, None, 2) / 9]

    check(lambda x: count_to(2, step, x), normal(40), fuse=False)


@pytest.mark.parametrize(("wide", "narrow"), [("i8", "i4"), ("i4", "u1"), ("f4", "i2")])
def test_the_last_narrowed_element_is_stored_narrow(wide, narrow):
    check(lambda x: ops.cast(x, narrow), np.arange(33).astype(wide))


def test_an_empty_weight_of_integers():
    check(lambda x: ops.matmul(x, weight(np.ones((0, 3), "i4"))), np.ones((5, 0), "i4"))


@pytest.mark.parametrize(
    "function", [lambda x, y: ops.pad(x, [(1, 1)], y), lambda x, y: ops.scatter(x, [x], y)]
)
def test_elements_of_another_type_are_never_put_into_an_array(function):
    with pytest.raises(ModelError, match="must be int64, like the data; got float32"):
        traced(function, [np.arange(3), normal()])


def test_an_empty_array_is_reshaped():
    check(lambda x: ops.reshape(x, (3, 0, 5)), normal(2, 0, 4), axes=["n.."])
    check(lambda x: ops.reshape(x, (x.shape[0], 3, 0, 5)), normal(2, 7, 0, 4), axes=["n..."])


def test_a_convolution_whose_stride_never_reaches_its_padding():
    options = {"strides": [3], "padding": [(0, 1)]}
    check(lambda x: ops.convolve(x, weight(normal(4, 16, 2)), **options), normal(1, 16, 15))


def test_debug_mode_does_not_carry_a_concatenation_that_its_own_step_reads():
    def step(_, a, b):
        first = ops.wait(ops.fork(lambda: [a, b]))
        joined = ops.wait(ops.fork(lambda: [ops.concat([a, first[1] * 2], 0)] * 2))[0]
        return [ops.slice_axis(joined, 0, None, None, 2), a]

    check(lambda x: count_to(2, step, x, x), normal(40))


def test_a_convolution_cannot_pad_its_channels():
    with pytest.raises(InputError, match="padded on 2 axes"):
        traced(lambda x: ops.convolve(x, x, padding=[(-1, -1)] * 2), [normal(1, 4, 6)])


def test_a_loop_state_that_one_kernel_makes_and_then_copies_is_not_live_before():
    def body(_, i, a, b):
        (place,) = ops.as_sizes(i % 2)
        parts = [ops.narrow(a * 2, 0, 0, place), a, ops.narrow(a * 2, 0, place, 1 - place)]
        peak = ops.max(ops.concat(parts, 0), 0, keepdims=True)
        return [i < 2, i + 1, peak, ops.cast(peak, b.dtype)]

    def function(a, b):
        return ops.repeat(body, [ops.constant(True), ops.constant(0), a, b])[3]

    check(function, np.int64([3]), normal(1), in_place=False)


def test_a_small_constant_factor_may_be_padded_to_whole_groups():
    left = np.arange(6, dtype=np.uint8).reshape(2, 3)
    check(lambda x: ops.matmul(ops.constant(left), x, "int32"), np.ones((3, 5), np.int8))


def test_sizes_may_lie_in_an_array_with_more_axes_than_flat_can_walk():
    def function(x):
        return ops.reshape(ops.constant([*x.shape, 2]), (2, *[1] * 39))

    check(function, normal(3), axes=["n"])
