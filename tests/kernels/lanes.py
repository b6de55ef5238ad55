"""Runs a function of register values over arrays, and makes arrays that are hard to get right."""

import ctypes

import ml_dtypes
import numpy as np
import pytest

from nativert.ir import dtypes
from nativert.kernels import elements
from nativert_executor.errors import UnsupportedError
from nativert_executor.native.builder import Function
from nativert_executor.native.linker import Library, assemble
from nativert_executor.native.target import current_target
from nativert_executor.native.values import ADDRESS

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [BFLOAT16, *map(np.dtype, ("f2", "f4", "f8"))]
NATIVE = [dtypes.BOOL, *INTEGERS, *FLOATS]


@pytest.fixture(params=["", "x86-64-v3", "x86-64"], ids=lambda name: name or "host")
def cpu(request, monkeypatch):
    if request.param:
        monkeypatch.setenv("NATIVERT_CPU", request.param)
    try:
        current_target()
    except UnsupportedError as error:
        pytest.skip(str(error))


def run(compute, result_dtypes, *arrays, lanes=8):
    """``compute`` gives one value for each result dtype. All are compiled as one kernel."""
    length = len(arrays[0])
    padded = -(-length // lanes) * lanes
    inputs = [np.resize(array, padded) for array in arrays]
    outputs = [np.empty(padded, dtype) for dtype in result_dtypes]
    function = Function(None, *[ADDRESS] * (len(inputs) + len(outputs)))
    places = [
        (address.points_to(elements.storage_type(array.dtype)), array.dtype)
        for address, array in zip(function.parameters, inputs + outputs, strict=True)
    ]
    with function.loop(padded, step=lanes) as i:
        values = [elements.decode(p.load(i, lanes), dtype) for p, dtype in places[: len(inputs)]]
        for (pointer, dtype), value in zip(places[len(inputs) :], compute(*values), strict=True):
            assert value.type == elements.register_type(dtype) * lanes
            pointer.store(i, elements.encode(value, dtype))
    library = Library([assemble([function.finish("f")], current_target())], current_target())
    entry = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(places))(library.address("f"))
    entry(*(array.ctypes.data for array in inputs + outputs))
    return [output[:length] for output in outputs]


def corners(dtype):
    """The values at which operations change their behaviour."""
    if dtype == dtypes.BOOL:
        return np.array([False, True])
    if dtypes.is_integer(dtype):
        info = np.iinfo(dtype)
        small = [*range(-8, 9), 63, 100, info.bits - 1, info.bits, info.bits + 1]
        large = [info.min, info.min + 1, info.max // 3, info.max // 2 + 1, info.max - 1, info.max]
        return np.array([n for n in small + large if n >= info.min], dtype)
    info = ml_dtypes.finfo(dtype)
    limits = [info.smallest_subnormal, info.tiny, info.eps, 1 + info.eps, 1 / info.eps, info.max]
    sizes = np.array([0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 100, *limits, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


def pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def assert_same(actual, expected, label="", *, ulps=0):
    """Floats agree in NaNs, infinities and the signs of zeros, and otherwise within ``ulps``."""
    if not dtypes.is_float(actual.dtype):
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    with np.errstate(all="ignore"):
        expected = np.asarray(expected).astype(actual.dtype)
        a, b = (x.view(f"i{x.itemsize}").astype(np.int64) for x in (actual, expected))
        close = (np.abs(a - b) <= ulps) & ((a < 0) == (b < 0))
        close &= (np.isinf(actual) == np.isinf(expected)) & ~np.isnan(actual)
        wrong = np.flatnonzero(~np.where(np.isnan(expected), np.isnan(actual), close))[:5]
    assert not len(wrong), f"{label} at {wrong}: {actual[wrong]} instead of {expected[wrong]}"
