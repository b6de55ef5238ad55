import numpy as np
import pytest

from nativert.ir import dtypes
from nativert.ir.scalars import SCALARS
from nativert.kernels import arithmetic, elements, maths
from tests.kernels.lanes import NATIVE, assert_same, corners, cpu, pairs, run  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DIVISIONS = ["floor_divide", "remainder", "trunc_divide", "fmod"]


def arity(name):
    return 1 if name == "erf" else getattr(SCALARS[name].compute, "nin", 2)


def check(name, actual, *operands):
    dtype = operands[0].dtype
    is_inexact = dtypes.is_float(dtype) and name in maths.FUNCTIONS
    working = dtypes.FLOAT64 if is_inexact else dtypes.widened(dtype)
    expected = SCALARS[name].compute(*(operand.astype(working) for operand in operands))
    if name in ("maximum", "minimum") and dtypes.is_float(dtype):
        # Which of two zeros NumPy picks depends on the CPU.
        actual, expected = actual + dtype.type(0), expected + 0
    assert_same(actual, expected, name, ulps=is_inexact * (4 if dtype.itemsize > 2 else 1))


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize("dtype", NATIVE, ids=str)
def test_every_operation_agrees_with_numpy_at_the_corners(dtype):
    kind = "f" if dtypes.is_float(dtype) else dtype.kind.replace("u", "i")
    names = [name for name, scalar in SCALARS.items() if kind in scalar.kinds and name != "where"]
    operands = pairs(corners(dtype))

    def compute(*values):
        return [arithmetic.apply(name, dtype, *values[: arity(name)]) for name in names]

    types = [dtypes.BOOL if SCALARS[name].gives_bool else dtype for name in names]
    for name, actual in zip(names, run(compute, types, *operands, lanes=4), strict=True):
        check(name, actual, *operands[: arity(name)])


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", [*map(np.dtype, ["i1", "u1", "i4", "i8", "u8", "f4"])], ids=str)
def test_a_constant_operand_changes_no_result(dtype, lanes):
    x = corners(dtype)
    if dtypes.is_float(dtype):
        names, numbers = ["maximum", "minimum", "multiply"], [0, 1, np.inf, np.nan]
    else:
        names, numbers = [*DIVISIONS, "power", "right_shift"], [0, 1, 4, 7, -1, -3, x.min()]
    cases = [(name, np.array(n).astype(dtype)) for name in names for n in numbers]

    def compute(value):
        for name, constant in cases:
            yield arithmetic.apply(name, dtype, value, elements.literal(value.function, constant))
        for name in names:
            yield arithmetic.apply(name, dtype, elements.literal(value.function, x[-1, ...]), value)

    results = run(compute, [dtype] * (len(cases) + len(names)), x, lanes=lanes)
    for (name, constant), actual in zip(cases, results, strict=False):
        check(name, actual, x, np.full_like(x, constant))
    for name, actual in zip(names, results[len(cases) :], strict=True):
        check(name, actual, np.full_like(x, x[-1]), x)


@pytest.mark.parametrize("dtype", [*map(np.dtype, ["i2", "u2", "i4", "u4"])], ids=str)
def test_dividing_through_floats_is_exact(dtype):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    a, b = rng.integers(info.min, info.max, (2, 50_000), dtype)
    b >>= rng.integers(info.bits, size=len(b), dtype=dtype)
    a = a // b * b - rng.integers(2, size=len(b), dtype=dtype)

    def compute(*values):
        return [arithmetic.apply(name, dtype, *values) for name in DIVISIONS]

    for name, actual in zip(DIVISIONS, run(compute, [dtype] * 4, a, b, lanes=32), strict=True):
        check(name, actual, a, b)


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize("dtype", [*map(np.dtype, ["i8", "u8"])], ids=str)
def test_dividing_by_a_constant_through_its_reciprocal_is_exact(dtype):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    divisors = np.array([3, 7, 1000, 2**32 - 1, 2**32 + 1, 2**62 + 1, info.max], dtype)
    x = rng.integers(info.min, info.max, 500, dtype)
    x = np.concatenate([corners(dtype), x, x >> rng.integers(64, size=len(x), dtype=dtype)])
    x = np.concatenate([x, *(x // d * d - less for d in divisors for less in (0, 1))])
    cases = [(name, divisor) for name in DIVISIONS for divisor in divisors]

    def compute(value):
        return [arithmetic.apply(name, dtype, value, value.like(int(d))) for name, d in cases]

    for (name, divisor), actual in zip(cases, run(compute, [dtype] * len(cases), x), strict=True):
        check(name, actual, x, np.full_like(x, divisor))


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize("dtype", [*map(np.dtype, ["f4", "f8"])], ids=str)
def test_float_remainders_are_exact_for_small_and_huge_quotients(dtype):
    rng, count, names = np.random.default_rng(0), 5000, ["fmod", "remainder", "floor_divide"]
    anything = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    whole, info = np.rint(2 ** rng.uniform(-2, 60, count)), np.finfo(dtype)
    denormal = rng.uniform(-1, 1, count) * info.tiny
    b = np.concatenate([anything, rng.normal(size=count), denormal, info.max / whole], dtype=dtype)
    # Next to a multiple, the rounded quotient may be one too many.
    multiples = (b * np.tile(whole, 4)).astype(dtype)
    neighbours = [np.nextafter(multiples, dtype.type(toward)) for toward in (0, np.inf)]
    a = np.concatenate([multiples, *neighbours, multiples * dtype.type(-0.77)])
    b = np.tile(b, 4)

    def compute(*values):
        return [arithmetic.apply(name, dtype, *values) for name in names]

    for name, actual in zip(names, run(compute, [dtype] * 3, a, b), strict=True):
        check(name, actual, a, b)


def test_half_results_are_rounded_at_each_step():
    x = np.array([2048, 60000], np.float16)

    def compute(value):
        grown = arithmetic.apply("add", x.dtype, value, value.like(1))
        return [arithmetic.apply("subtract", x.dtype, grown, value)]

    assert run(compute, [x.dtype], x)[0].tolist() == [0, 0]


def test_where_takes_any_mix_of_scalars_and_vectors():
    x = np.arange(8, dtype=np.float32)

    def compute(value):
        first, last = value.lane(0), value.lane(7)
        mixes = [(value < 3, first, last), (first < 3, last, value), (last < 3, last, value)]
        return [arithmetic.apply("where", x.dtype, *mix) for mix in mixes]

    results = [result.tolist() for result in run(compute, [x.dtype] * 3, x)]
    assert results == [[0] * 3 + [7] * 5, [7] * 8, x.tolist()]
