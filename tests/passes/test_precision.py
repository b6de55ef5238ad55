import numpy as np
import pytest

from nativert import ops
from nativert.compiler import compile_graph
from nativert.ir.oracle import evaluate
from nativert_executor import Executor
from nativert_executor.native.target import current_target
from tests.native import normal, traced, weight


def network(x):
    y = ops.relu(
        ops.convolve(x, weight(normal(48, 32, 3, 3)), strides=(2, 2), padding=[(1, 1)] * 2)
    )
    y = ops.relu(ops.convolve(y, weight(normal(48, 48, 1, 1) / 7)) + y)
    return ops.matmul(ops.mean(y, (2, 3)), weight(normal(48, 100)))


@pytest.mark.parametrize(
    ("precision", "feature", "shrinks"),
    [("bfloat16", "avx512bf16", 1.7), ("int8", "avx512vnni", 3)],
)
def test_weights_are_smaller_where_the_cpu_can_multiply_them_as_they_are(
    precision, feature, shrinks
):
    if feature not in current_target().features:
        pytest.skip(f"without {feature} the weights are widened when they are packed")
    graph = traced(network, [normal(3, 32, 9, 9)])
    full, reduced = (compile_graph(graph, precision=p).program for p in ("float32", precision))
    assert sum(w.nbytes for w in full.weights) > shrinks * sum(w.nbytes for w in reduced.weights)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_results_are_close_and_rows_stay_apart(precision):
    x = normal(3, 32, 9, 9)
    graph = traced(network, [x], ["b..."])
    run = Executor(compile_graph(graph, precision=precision).program, debug=True).run
    (actual,), (expected,) = run(x), evaluate(graph, [x])
    assert 1e-5 < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 0.02

    x[1, 0, 4, 4], x[2] = np.nan, x[2] * 1000
    (disturbed,) = run(x)
    assert np.isnan(disturbed[1]).all()
    np.testing.assert_array_equal(disturbed[0], actual[0])
