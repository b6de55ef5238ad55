import ml_dtypes
import numpy as np
import pytest

from nativert.ir import dtypes
from nativert.kernels import elements
from nativert_executor.native.builder import Function
from tests.kernels.lanes import BFLOAT16, NATIVE, assert_same, corners, cpu, run  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
HALVES = [np.dtype("float16"), BFLOAT16]


def converted(array, targets, lanes=8):
    def compute(value):
        return [elements.convert(value, array.dtype, target) for target in targets]

    return run(compute, targets, array, lanes=lanes)


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize("source", NATIVE, ids=str)
def test_conversions_are_numpys(source):
    x = corners(source)
    for target, actual in zip(NATIVE, converted(x, NATIVE), strict=True):
        defined = np.ones(len(x), bool)
        if dtypes.is_float(source) and dtypes.is_integer(target):
            wide = x.astype(np.float64)
            defined = (wide >= np.iinfo(target).min) & (wide < np.iinfo(target).max)
        assert_same(actual[defined], x.astype(target)[defined], str(target))


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize("lanes", [1, 2, 32])
@pytest.mark.parametrize("half", HALVES, ids=str)
def test_every_half_value_widens_exactly_and_ties_round_to_even(half, lanes):
    every = np.arange(1 << 16, dtype=np.uint16).view(half)
    assert_same(converted(every, [dtypes.FLOAT32], lanes)[0], every.astype(np.float32))
    for wide in (np.float32, np.float64):
        ties = every[:-1].astype(wide) / 2 + every[1:].astype(wide) / 2
        x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        x = np.append(x, np.array([65519.99, 65520], wide))
        assert_same(converted(x, [half], lanes)[0], x.astype(half))


@pytest.mark.parametrize("dtype", ["i4", "i8", "u8"])
def test_an_integer_beside_a_tie_is_rounded_once(dtype):
    shifts = range(1, np.iinfo(dtype).bits - 10)
    steps, signs = (-1, 0, 1), (1,) if dtype == "u8" else (1, -1)
    x = [sign * ((257 << shift) + step) for sign in signs for shift in shifts for step in steps]
    expected = [sign * (n << shift) for sign in signs for shift in shifts for n in (256, 256, 258)]
    assert converted(np.array(x, dtype), [BFLOAT16])[0].astype(float).tolist() == expected


def test_a_negative_float_wraps_into_an_unsigned_integer():
    targets = [np.dtype(f"u{size}") for size in (1, 2, 4, 8)]
    results = converted(np.array([-1.5], np.float32), targets)
    assert [result[0] for result in results] == [np.iinfo(target).max for target in targets]


def test_any_byte_but_zero_is_true():
    x = np.arange(256, dtype=np.uint8)
    assert converted(x.view(bool), [dtypes.INT32])[0].tolist() == [0] + [1] * 255


@pytest.mark.parametrize(
    ("source", "target"), [("f2", "i2"), ("f2", BFLOAT16), ("i4", "f4"), ("f8", "c8"), ("?", "i1")]
)
def test_reinterpreting_keeps_the_bits(source, target):
    x, target = corners(np.dtype(source)), np.dtype(target)
    (actual,) = run(lambda value: [elements.reinterpret(value, x.dtype, target)], [target], x)
    assert actual.tobytes() == x.tobytes()


@pytest.mark.parametrize("dtype", [*NATIVE, "c8", ml_dtypes.float8_e5m2], ids=str)
def test_literals_hold_their_arrays_element(dtype):
    dtype = np.dtype(dtype)
    x = corners(dtype) if dtypes.is_native(dtype) else np.array([-1.5, 3], dtype)

    def compute(value):
        return [elements.literal(value.function, x[i, ...]) for i in range(len(x))]

    assert_same(np.concatenate(run(compute, [dtype] * len(x), x[:1], lanes=1)), x)


def test_a_converted_constant_is_still_a_constant():
    value = elements.literal(Function(None), np.array(-1, np.int32))
    assert elements.convert(value, dtypes.INT32, np.dtype("uint32")).number == 2**32 - 1
