"""Equal packed weights are held once, in memory and on disk."""

import gc
import weakref

import ml_dtypes
import numpy as np
import psutil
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
    assert kept[1].ctypes.data == kept[5].ctypes.data


@pytest.mark.parametrize("cache", [True, False])
def test_a_closed_models_arrays_go_though_another_has_their_content(path, cache):
    staying, leaving = (nativert.load(path, cache=cache, warmup={"x": X}) for _ in range(2))
    expected, arrays = leaving(X), list(map(weakref.ref, largest_weights(leaving)))
    leaving.close()
    gc.collect()
    assert [array() for array in arrays] == [None]
    np.testing.assert_array_equal(staying(X), expected)


def test_a_weight_that_lives_on_does_not_keep_its_neighbours_memory():
    given = [normal(3000), np.broadcast_to(np.float32(7), 8 << 20), normal(5000)]
    first, large, last = keep([Pending.of(array) for array in given])
    view = large[1:-1].view(np.int32)
    del large
    assert (view.view(np.float32).min(), view.view(np.float32).max()) == (7, 7)
    before = psutil.Process().memory_info().rss
    del view
    assert psutil.Process().memory_info().rss < before - (24 << 20)
    np.testing.assert_array_equal(first, given[0])
    np.testing.assert_array_equal(last, given[2])


def test_a_part_or_another_order_of_a_held_weight_is_a_weight_of_its_own():
    (held,) = keep([Pending.of(normal(6, 6))])
    for view in held.T, held[:3], held[::-1], held.view(np.int32):
        np.testing.assert_array_equal(keep([Pending.of(view)])[0], view, strict=True)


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
