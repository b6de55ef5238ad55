"""Arrays as people really make them give the same answers; wrong ones get a clear error."""

import ml_dtypes
import numpy as np
import pytest

import nativert
from nativert import InputError, TensorInfo
from nativert.ir import tracing
from nativert.model.conversion import converted
from tests.model import models
from tests.model.models import TABLE, assert_close, from_text, normal, settle, source

X = normal(5, 64)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        unaligned,
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float64),
        lambda x: x.tolist(),
        lambda x: list(x),
        lambda x: np.ma.masked_array(x),
        memoryview,
        OnlyDLPack,
    ],
)
def test_any_form_of_an_array_gives_the_same_bits(mlp, form):
    settle(mlp, {"x": X})
    np.testing.assert_array_equal(mlp(form(X)), mlp(X))


def test_a_broadcast_and_a_read_only_map_are_plain_arrays(mlp, tmp_path):
    np.save(tmp_path / "x.npy", X)
    result = mlp(np.load(tmp_path / "x.npy", mmap_mode="r"))
    assert type(result) is np.ndarray
    assert_close(result, models.mlp(X))
    assert_close(mlp(np.broadcast_to(X[0], X.shape)), models.mlp(X[[0] * 5]))


@pytest.mark.torch
def test_torch_tensors_are_arrays(mlp):
    import torch

    tensor = torch.from_numpy(X.copy()).requires_grad_()
    np.testing.assert_array_equal(mlp(tensor), mlp(X))
    np.testing.assert_array_equal(mlp(tensor.bfloat16()), mlp(X.astype(ml_dtypes.bfloat16)))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.array([1, -2], np.int32), "int64"),
        (np.array([1, 127], np.uint64), "int8"),
        (np.array([True, False]), "int64"),
        ([1, 0], "bool"),
        ([[1, 2]], "float32"),
        (3, "float16"),
        ([], "int64"),
        (np.array([np.inf, np.nan, 1e-300]), "float32"),
        (np.array([0.5, np.inf], np.float32), ml_dtypes.bfloat16),
    ],
)
def test_a_dtype_is_converted_within_its_kind(value, dtype):
    result = converted(value, np.dtype(dtype), "x")
    assert result.dtype == dtype
    assert result.tobytes() == np.asarray(value).astype(dtype).tobytes()


@pytest.mark.parametrize(
    ("value", "dtype", "message"),
    [
        (np.array([1.0]), "int64", "must be int64; got float64"),
        ([1.5], "int64", "must be int64; got float64"),
        (np.array([255], np.uint8), "float32", r"astype\('float32'\)"),
        (np.array([2**31]), "int32", "cannot hold its value 2147483648"),
        (np.array([-1]), "uint64", "cannot hold its value -1"),
        (np.array([2**63], np.uint64), "int64", "cannot hold"),
        ([2**70], "int64", "numbers that fit int64"),
        ([0, 2], "bool", "cannot hold its value 2"),
        (np.array([np.inf, 1e300]), "float32", r"cannot hold its value 1e\+300"),
        ([70000], "float16", "cannot hold its value 70000"),
        (np.array([1e300]), ml_dtypes.bfloat16, "cannot hold"),
        (np.array([1j]), "float32", "got complex128"),
        ("text", "float32", "got 'text'"),
        ([[1.0], [1.0, 2.0]], "float32", "cannot be made into an array"),
        (np.ma.masked_array([1.0], [True]), "float32", "masked"),
    ],
)
def test_a_conversion_that_would_change_values_is_refused(value, dtype, message):
    with pytest.raises(InputError, match=message):
        converted(value, np.dtype(dtype), "x")


IDS, ROWS = np.array([3, 0, 39]), normal(3, 32)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"id": IDS, "x": ROWS}, "no input 'id'.*Did you mean 'ids'"),
        ({"ids": IDS, "x": ROWS, "extra": 1}, "no input 'extra'"),
        ({"ids": IDS}, r"no value for input 'x' \(float32 with shape \[batch, 32\]\)"),
        ({"ids": IDS, "x": None}, "no value for input 'x'"),
        ({"ids": [3], "x": ROWS[0]}, r"got shape \[32\].\nAdd a batch axis: x\[None\]"),
        ({"ids": IDS, "x": ROWS[:, :5]}, r"shape \[batch, 32\]; got shape \[3, 5\]"),
        ({"ids": IDS[:2], "x": ROWS}, "'batch' is 2 in input 'ids' but 3 in input 'x'"),
        ([IDS, ROWS], r"run takes a dict.*model\(x\)"),
    ],
)
def test_wrong_feeds_are_explained_and_the_model_still_works(lookup, feeds, message):
    settle(lookup, {"ids": IDS, "x": ROWS})
    with pytest.raises(InputError, match=message):
        lookup.run(feeds)
    assert_close(lookup.run({"x": ROWS, "ids": IDS})["sum"], TABLE[IDS] + ROWS)
    assert lookup.statistics().compiles == 1


def test_a_bad_index_names_its_node_and_the_model_still_works(lookup):
    settle(lookup, {"ids": IDS, "x": ROWS})
    with pytest.raises(nativert.ExecutionError, match="'look'"):
        lookup(IDS + 1, ROWS)
    assert_close(lookup(IDS, ROWS)[1], TABLE[IDS])


def test_a_call_goes_by_position_or_name(lookup):
    settle(lookup, {"ids": IDS, "x": ROWS})
    for total, rows in lookup(IDS, ROWS), lookup(IDS, x=ROWS), lookup(x=ROWS, ids=IDS):
        assert_close((total, rows), (TABLE[IDS] + ROWS, TABLE[IDS]))
    for args, kwargs in ((IDS, ROWS, ROWS), {}), ((IDS, ROWS), {"x": ROWS}):
        with pytest.raises(InputError, match=r"takes the inputs \(ids, x\)"):
            lookup(*args, **kwargs)
    with pytest.raises(InputError, match=r"model\.run"):
        lookup({"ids": IDS, "x": ROWS})


def test_an_input_with_a_default_may_be_left_out():
    text = "g (float[n] x, float[1] bias) => (float[n] y) { y = Add(x, bias) }"
    model, x = nativert.load(from_text(text, bias=np.float32([10]))), normal(3)
    for _ in range(2):
        settle(model, {"x": x})
        assert_close(model(x), x + 10)
        assert_close(model(x, [1.0]), x + 1)
        assert_close(model(x, None), x + 10)


def test_strings_and_sequences_pass_through():
    text = """g (string[n] words, seq(float[2]) parts) => (string[n] twice, float[m] joined) {
        twice = StringConcat(words, words)
        joined = ConcatFromSequence<axis = 0>(parts)
    }"""
    twice, joined = nativert.load(from_text(text))(["a", "bé"], [np.float32([1, 2]), [3, 4]])
    assert (twice.tolist(), joined.tolist()) == (["aa", "bébé"], [1, 2, 3, 4])


@pytest.fixture(scope="module")
def accumulator():
    def add_to(total, x):
        tracing.write_back(total, total + x)
        return total * x

    return nativert.load(source(add_to, mutated=["total"], total=("n",), x=("n",)))


def test_a_mutated_input_is_updated_whatever_its_strides(accumulator):
    whole, x = np.ones(6, np.float32), normal(3)
    assert_close(accumulator(whole[::2], x), x)
    assert_close((whole[::2], whole[1::2]), (1 + x, np.ones(3)))
    accumulator.profile({"total": whole[:3], "x": x})
    assert_close(whole[::2], 1 + x)


def test_a_mutated_input_that_would_lose_its_update_is_refused(accumulator):
    x = normal(3)
    for total, message in [
        (np.ones(3), "must be an array of float32; got float64"),
        (list(x), "must be an array of float32; got list"),
        (np.broadcast_to(np.float32(1), 3), "read-only"),
        (x[::-1], "overlaps input 'x'"),
    ]:
        with pytest.raises(InputError, match=message):
            accumulator(total, x)


def test_channels_last_gets_a_hint():
    image = TensorInfo("x", models.FLOAT, ("n", 3, 8, 8))
    with pytest.raises(InputError, match=r"x\.transpose\(0, 3, 1, 2\)"):
        nativert.load(source(lambda x: x, x=image))(normal(1, 8, 8, 3))
