import numpy as np
import pytest

from nativert import ops
from nativert.compiler import compile_graph
from nativert.ops import padding
from nativert_executor import ExecutionError, Executor
from tests.native import check, normal, traced, weight

MATRIX_FUNCTIONS = {
    "pointwise": lambda x: ops.gelu(x) * ops.tanh(x) + 1,
    "softmax": ops.softmax,
    "softmax down": lambda x: ops.softmax(x, 0),
    "layer norm": lambda x: ops.layer_norm(x, -1, 1e-5),
    "sum": ops.sum,
    "extremes": lambda x: [ops.max(x, 0), ops.min(x, 1), ops.any(x > 2, 1), ops.all(x < 2)],
    "argmax": lambda x: [ops.argmax(x, 0), ops.argmin(x, 1)],
    "transpose": ops.transpose,
    "flat transpose": lambda x: ops.flatten(ops.transpose(x * 2)),
    "flip": lambda x: ops.flip(x) - x,
    "strided": lambda x: [ops.slice_axis(x, 1, None, None, step) for step in (2, 3, 11, -2)],
    "pad": lambda x: ops.pad(ops.exp(x), [(1, 2), (3, 1)], 7),
    "concat": lambda x: ops.concat([ops.softmax(x), x, ops.sum(x, 1, keepdims=True)], 1) * 2,
    "stack": lambda x: ops.stack([x, -x, x * x], -1),
    "tile": lambda x: ops.tile(x, (2, 3)) + ops.repeat_each(ops.repeat_each(x, 2, 0), 3, 1),
    "scan": lambda x: [ops.scan("add", x, 0), ops.scan("maximum", x, 1)],
    "sort": lambda x: [ops.argsort(ops.rint(x * 3)), ops.sort(x, 0, descending=True)],
    "top": lambda x: [*ops.top_k(ops.rint(x), 1), ops.narrow(ops.argsort(x), 1, 0, 1)],
    "nonzero": lambda x: [*ops.nonzero(x > 0.5), ops.sum(ops.gather(x, ops.nonzero(x > 9)))],
    "casts": lambda x: [ops.cast(x * 9, dtype) for dtype in ("int8", "float16", "float64", "bool")],
    "positions": lambda x: ops.where(ops.positions(x.shape, 0) < ops.positions(x.shape, 1), x, 0),
}


@pytest.mark.parametrize("name", MATRIX_FUNCTIONS)
def test_one_program_serves_every_size(name):
    others = [[normal(*shape)] for shape in [(1, 1), (2, 16), (70, 3), (3, 129), (130, 515)]]
    check(MATRIX_FUNCTIONS[name], normal(5, 19), axes=["mn"], then=others, tolerance=1e-4)


@pytest.mark.parametrize("shape", [(37, 3), (4, 70), (64, 128)])
@pytest.mark.parametrize("name", MATRIX_FUNCTIONS)
def test_fixed_sizes(name, shape):
    check(MATRIX_FUNCTIONS[name], normal(*shape), tolerance=1e-4)


def test_special_values_pass_through_reductions_and_sorts():
    x = normal(4, 70)
    x[0, 69], x[1, 3], x[2], x[3, :2] = np.nan, np.inf, -np.inf, (0.0, -0.0)
    check(lambda x: [ops.max(x, 1), ops.softmax(x), ops.argmax(x, 1), ops.argsort(x)], x)


def test_empty_axes():
    x = np.zeros((3, 0), np.float32)
    check(lambda x: [ops.sum(x, 1), x + 1, ops.matmul(x, ops.transpose(x))], x, axes=["mn"])


def test_a_long_sum_keeps_its_accuracy():
    check(ops.mean, np.full(3_000_000, 0.1, np.float32), axes=["n"], tolerance=1e-6)


def test_channels_in_any_layout():
    check(
        lambda x: ops.transpose((ops.cast(x, "float32") - weight(normal(3))) / 255, (2, 0, 1)),
        np.random.default_rng(0).integers(0, 256, (9, 21, 3), dtype=np.uint8),
        axes=["hw."],
    )
    check(
        lambda x: ops.max(ops.windows(ops.pad(x, [(1, 1)] * 2), (3, 3), (2, 2)), (-1, -2)),
        normal(2, 5, 9, 40),
    )


def test_gather_and_scatter():
    table, indices = normal(50, 40), np.array([[3, -1, 3], [49, 0, -50]])

    def function(table, i):
        rows = ops.take(table, i)
        return [rows, ops.take(table, i % 40, 1), ops.scatter(table, [i], rows * 2, "add")]

    check(function, table, indices, axes=["..", "mn"])


@pytest.mark.parametrize("bad", [50, -51, 2**40])
@pytest.mark.parametrize("width", [1, 40])
def test_a_bad_index_is_a_fault(bad, width):
    indices = np.zeros(3000, np.int64)
    indices[-1] = bad
    with pytest.raises(ExecutionError, match="out of range for an axis 50 long"):
        check(ops.take, normal(50, width), indices)


def test_sums_and_products_of_bools_are_any_and_all():
    check(lambda x: [ops.scan(name, x, 1) for name in ("add", "multiply")], normal(5, 9) > 0)


@pytest.mark.parametrize("mode", padding.MODES)
def test_padding_with_an_array_s_own_elements(mode):
    x = normal(5, 70)
    graph = traced(lambda x: padding.extend(x, [(2, 0), (19, 3)], mode), [x], ["mn"])
    (result,) = Executor(compile_graph(graph).program).run(x)
    np.testing.assert_array_equal(result, np.pad(x, [(2, 0), (19, 3)], mode))


def test_long_reductions_reach_their_last_element():
    others = [[np.arange(n, dtype=np.float32).reshape(-1, 4)] for n in (4096, 4100, 16388, 50_000)]
    check(lambda x: [ops.max(x), ops.max(x, 0), ops.sum(x)], normal(9, 4), axes=["n."], then=others)


def test_a_sum_down_long_columns_keeps_its_accuracy():
    check(lambda x: ops.sum(x, 1), np.full((5, 4000, 16), 0.1, np.float32), tolerance=3e-6)
