import ml_dtypes
import numpy as np
import pytest

from nativert import UnsupportedError, ops
from nativert.compiler import compile_graph
from nativert_executor import Executor
from tests.native import check, normal, traced

# Around the sizes of a register, a block of them, and the first few merges.
LENGTHS = [1, 2, 15, 33, 64, 65, 128, 129, 256, 257, 700, 1024, 5003]
DTYPES = ["bool", "int8", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]


def awkward(dtype, length):
    """Two rows with many ties, and with the values that a sort might mistake for its padding."""
    rng, dtype = np.random.default_rng(length), np.dtype(dtype)
    if dtype.kind in "iu":
        odd = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]
    else:
        odd = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    plain = rng.integers(-99, 99, (2, length)).astype(dtype)
    return np.where(rng.random(plain.shape) < 0.3, rng.choice(np.array(odd, dtype), length), plain)


def compiled(function, x):
    return Executor(compile_graph(traced(function, [x], ["mn"])).program, threads=2)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sorts_agree_with_numpy_at_every_length(dtype):
    executor = compiled(lambda x: [ops.sort(x), ops.argsort(x)], awkward(dtype, 9))
    for x in (awkward(dtype, length) for length in LENGTHS):
        values, order = executor.run(x)
        np.testing.assert_array_equal(values, np.sort(x))
        np.testing.assert_array_equal(order, np.argsort(x, stable=True))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", ml_dtypes.bfloat16])
def test_the_first_few_are_those_of_a_whole_sort(dtype):
    def first(x):
        values = ops.narrow(ops.sort(x, descending=True), 1, 0, 7)
        return [values, *ops.top_k(x, 7), ops.argsort(x, first=100)]

    rising = np.arange(8000).reshape(2, -1).astype(dtype)
    others = [[awkward(dtype, length)] for length in (100, 224, 225, 3201)]
    check(first, awkward(dtype, 500), axes=["mn"], then=[*others, [rising]])


def test_a_sort_of_values_keeps_each_sign_of_zero():
    (values,) = compiled(ops.sort, normal(1, 4)).run(np.float32([[0.0, -0.0, 1, -0.0]]))
    assert np.signbit(values).tolist() == [[True, True, False, False]]


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_nonzero_at_any_density(share):
    executor = compiled(lambda x: ops.flat_nonzero(x < share), normal(2, 9))
    for length in LENGTHS:
        x = np.random.default_rng(length).random((2, length), np.float32)
        np.testing.assert_array_equal(executor.run(x)[0], np.flatnonzero(x < share))


@pytest.mark.parametrize("function", [ops.sort, ops.argsort, ops.max])
def test_types_that_kernels_cannot_compare_are_refused(function):
    with pytest.raises(UnsupportedError, match="float8_e4m3fn"):
        traced(function, [np.ones(4, ml_dtypes.float8_e4m3fn)])


def test_empty_rows():
    check(lambda x: [ops.sort(x), ops.argsort(x), ops.flat_nonzero(x)], normal(3, 0), axes=["mn"])
