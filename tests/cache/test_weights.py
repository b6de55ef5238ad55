"""Equal packed weights are held once, in memory and on disk."""

import ml_dtypes
import numpy as np
import pytest

import nativert
from nativert.cache import codec, entries, weights
from nativert.cache.folder import Folder
from nativert.cache.weights import Pending, keep
from tests.cache.models import X, save, weight
from tests.model.models import normal


def largest_weights(model):
    programs = [variant.executor.program for variant in model._programs.variants]
    return [max(program.weights, key=np.size) for program in programs]


@pytest.mark.parametrize("cache", [True, False])
def test_programs_and_models_share_a_weight(path, cache_folder, cache):
    other = save(path.with_name("other.onnx"), weight(), tail="Neg", external=False)
    models = [nativert.load(file, cache=cache) for file in (path, other)]
    for model in models:
        model.run({"x": X})
        model.run({"x": X}, ["p"])
    arrays = [array for model in models for array in largest_weights(model)]
    assert len(arrays) == 4
    assert len({array.ctypes.data for array in arrays}) == 1
    stored = sum(file.stat().st_size for file in cache_folder.iterdir())
    assert stored // weight().nbytes == cache


@pytest.mark.parametrize("on_disk", [True, False])
def test_weights_come_back_aligned_and_in_order(on_disk, monkeypatch):
    monkeypatch.setattr(weights, "_PIECE", 1000)
    big = normal(3, 500, 401, seed=on_disk)
    given = [
        np.array(3, np.int8),
        big.transpose(0, 2, 1),
        np.zeros((0, 4), np.float32),
        big[:, ::-2, :7].astype(ml_dtypes.bfloat16),
        np.broadcast_to(np.float32(2), (300, 5)),
        big.transpose(0, 2, 1).copy(),
    ]
    kept = keep([Pending.of(array) for array in given], Folder.chosen() if on_disk else None)
    for array, original in zip(kept, given, strict=True):
        np.testing.assert_array_equal(array, original, strict=True)
        assert array.flags.c_contiguous and not array.flags.writeable
        assert array.ctypes.data % 64 == 0
    assert kept[1] is kept[5]


def test_an_entry_keeps_values_that_compare_equal_apart():
    plain = [
        1,
        1.0,
        True,
        0.0,
        -0.0,
        float("inf"),
        2**70,
        "1",
        "a\nb\udc80",
        b"\n1",
        None,
        (1,),
        [1],
    ]
    value = {"plain": plain, 3: frozenset({"a"}), "type": np.dtype(ml_dtypes.bfloat16)}
    folder, array = Folder.chosen(), np.full((2, 3), 10, np.uint8).T
    found, same, none = entries.unpack(folder, entries.pack(folder, (value, array, array[:0])))
    assert repr(found) == repr(value)
    np.testing.assert_array_equal(same, array, strict=True)
    assert none.shape == (0, 2)
    with pytest.raises(codec.UnstorableError):
        entries.pack(folder, [print])
