import ml_dtypes
import numpy as np
import pytest

from nativert import ops
from nativert_executor import Executor
from tests.native import check, normal, weight


@pytest.mark.parametrize(("depth", "columns"), [(1, 5), (13, 1), (64, 40), (70, 100), (700, 192)])
def test_weights_with_an_epilogue(depth, columns):
    w, bias = normal(columns, depth), normal(columns)
    others = [[normal(1, rows, depth)] for rows in (1, 2, 3, 5, 11, 23, 301)]
    program = check(
        lambda x: ops.gelu(ops.linear(x, weight(w), weight(bias))),
        normal(2, 7, depth),
        axes=["bs."],
        then=others,
    )
    assert len(program.steps) == 1


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_two_inputs_of_any_size(dtype):
    def pair(m, k, n):
        return [(normal(2, m, k) * 5).astype(dtype), (normal(2, k, n) * 5).astype(dtype)]

    def function(a, b):
        return [ops.matmul(a, b), ops.matmul(ops.swap_axes(b, 1, 2), ops.swap_axes(a, 1, 2))]

    others = [pair(1, 1, 1), pair(13, 33, 65), pair(100, 7, 130)]
    check(function, *pair(4, 5, 6), axes=[".mk", ".kn"], then=others)


@pytest.mark.parametrize("types", [("uint8", "int8"), ("int8", "int8"), ("uint8", "uint8")])
@pytest.mark.parametrize("depth", [7, 64])
def test_bytes_are_summed_exactly(types, depth):
    rng = np.random.default_rng(0)
    a, b = (
        rng.integers(0, 256, s).astype(t)
        for s, t in zip([(9, depth), (depth, 70)], types, strict=True)
    )
    x, w = (
        rng.integers(0, 256, (1, depth, 5, 5)).astype(types[0]),
        np.tile(b.T[..., None, None], (2, 2)),
    )
    check(lambda a, b: ops.matmul(a, b, "int32"), a, b, axes=["m.", ".."])
    check(lambda x: ops.convolve(x, weight(w), padding=[(1, 0)] * 2, dtype="int32"), x)


def test_bfloat16_is_summed_in_float32():
    a, b = normal(9, 33, dtype=ml_dtypes.bfloat16), normal(33, 20, dtype=ml_dtypes.bfloat16)
    check(lambda a: ops.matmul(a, weight(b), "float32"), a)


@pytest.mark.parametrize(
    ("channels", "outputs", "window", "options"),
    [
        (3, 20, (7, 7), {"strides": (2, 2), "padding": [(3, 3)] * 2}),
        (32, 64, (3, 3), {"padding": [(1, 1)] * 2}),
        (16, 48, (1, 1), {"strides": (2, 2)}),
        (32, 32, (3, 2), {"groups": 2, "dilations": (2, 1), "padding": [(2, 0), (1, 3)]}),
        (48, 48, (5, 5), {"groups": 48, "padding": [(2, 2)] * 2}),
        (8, 16, (3, 3), {"groups": 8}),
        (20, 1, (3, 3), {"padding": [(1, 1)] * 2}),
        (1, 10, (1, 4), {"strides": (1, 2)}),
    ],
)
def test_convolutions(channels, outputs, window, options):
    w = normal(outputs, channels // options.get("groups", 1), *window)

    def function(x):
        y = ops.relu(ops.convolve(x, weight(w), weight(normal(outputs)), **options))
        return ops.convolve(y, weight(normal(outputs, outputs, 1, 1))) + y

    others = [[normal(1, channels, 23, 17)]]
    check(function, normal(2, channels, 9, 11), axes=["b.hw"], then=others)


def test_attention_is_one_kernel_after_the_keys_are_packed():
    def function(x, mask):
        heads = ops.transpose(ops.reshape(x, (*x.shape[:2], 4, 32)), (0, 2, 1, 3))
        return ops.attention(heads, heads, heads, ops.unsqueeze(mask, (1, 2)), 0.2)

    def feeds(batch, length):
        return [normal(batch, length, 128), normal(batch, length)]

    program = check(function, *feeds(2, 9), axes=["bs.", "bs"], then=[feeds(1, 1), feeds(3, 131)])
    assert len(program.steps) == 2


@pytest.mark.parametrize("axes", ["...", ".s."])
def test_long_causal_attention_stores_no_square_array(axes):
    def function(x):
        square = (x.shape[1],) * 2
        return ops.attention(x, x, x, ops.positions(square, 1) <= ops.positions(square, 0), 0.1)

    x = normal(2, 1500, 64)
    executor = Executor(check(function, x, axes=[axes]), threads=2)
    executor.reserve(x)
    assert 0 < executor.statistics().arena_bytes < 1500 * 1500 * 4 // 2


@pytest.mark.parametrize(
    ("window", "dilations"),
    [((3, 3), (1, 1)), ((5, 3), (1, 2)), ((1, 3), (1, 1)), ((5, 1), (3, 1)), ((1, 7), (1, 2))],
)
def test_winograd_matches_the_direct_sum_even_for_nan_and_infinity(window, dilations):
    w, padding = normal(40, 24, *window), [(n // 2, n // 2) for n in window]

    def function(x):
        y = ops.convolve(ops.relu(x), weight(w), padding=padding, dilations=dilations)
        return ops.leaky_relu(y + weight(normal(40, 1, 1)), 0.1)

    spoilt = normal(2, 24, 21, 14)
    spoilt[0, 3, 7, 7], spoilt[1, 0, 0, 13] = np.nan, np.inf
    others = [[spoilt], [normal(1, 24, 9, 7)]]
    program = check(function, normal(1, 24, 16, 16), axes=["b.hw"], then=others, tolerance=5e-6)
    assert any("transformed" in tensor.name for tensor in program.tensors)


def test_a_few_rows_by_a_large_transposed_input_need_no_copy_of_it():
    rows, table = normal(3, 40), normal(900, 40)
    program = check(lambda q, w: ops.matmul(q, ops.transpose(w)), rows, table)
    arena = [buffer.size for buffer in program.buffers if buffer.kind == "arena"]
    assert sum(size for size in arena if isinstance(size, int)) < table.nbytes / 4


@pytest.mark.parametrize(("outputs", "window"), [(1, (1, 7)), (3, (3, 3)), (8, (2, 5))])
def test_a_convolution_with_few_outputs_keeps_nan_in_its_windows(outputs, window):
    w, x = normal(outputs, 32, *window), normal(2, 32, 9, 21)
    x[0, 5, 4, 10] = np.nan
    options = {"padding": [(1, 0), (3, 2)], "strides": (2, 1), "dilations": (1, 2)}
    others = [[normal(1, 32, 5, 70)]]
    check(lambda x: ops.convolve(x, weight(w), **options), x, axes=["n.hw"], then=others)
