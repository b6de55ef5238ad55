import numpy as np
import pytest

from nativert.ir.scalars import SCALARS
from nativert.kernels.maths import FUNCTIONS
from tests.kernels.lanes import assert_same, corners, cpu, pairs, run  # noqa: F401

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("dtype", [*map(np.dtype, ["f4", "f8"])], ids=str),
]
ULPS = {"exp": 2, "exp2": 2, "expm1": 2, "log": 2, "log2": 2, "log10": 2, "log1p": 2}
ULPS |= {"sin": 3, "cos": 3, "tanh": 5, "erf": 5}
ULPS |= {"tan": 3, "arcsin": 2, "arccos": 1, "arctan": 2, "sinh": 2, "cosh": 2, "cbrt": 1}
ULPS |= {"arcsinh": 2, "arccosh": 2, "arctanh": 2}
ULPS_OF_PAIRS = {"arctan2": 2, "hypot": 1}


def samples(dtype, count):
    rng = np.random.default_rng(0)
    any_bits = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    spreads = [rng.uniform(-limit, limit, count) for limit in (1, 4, 12, 160, 1100)]
    near_one = 1 + rng.normal(size=count) * 1e-3
    near_zeros = np.rint(2 ** rng.uniform(0, 32, count)) * (np.pi / 2)
    return np.concatenate([corners(dtype), any_bits, *spreads, near_one, near_zeros], dtype=dtype)


def evaluated(names, *arrays, lanes=8):
    def compute(*values):
        return [FUNCTIONS[name](*values) for name in names]

    return run(compute, [arrays[0].dtype] * len(names), *arrays, lanes=lanes)


def precise(name, *arrays):
    """In more bits than the operands have, where the platform has such a type."""
    wider = np.float64 if arrays[0].itemsize == 4 else np.longdouble
    return SCALARS[name].compute(*(array.astype(wider) for array in arrays))


@pytest.mark.usefixtures("cpu")
def test_functions_are_within_a_few_ulp_everywhere(dtype):
    x = samples(dtype, 5000)
    for name, actual in zip(ULPS, evaluated(ULPS, x), strict=True):
        assert_same(actual, precise(name, x), name, ulps=ULPS[name])


@pytest.mark.usefixtures("cpu")
def test_angles_and_lengths_are_accurate_at_every_scale(dtype):
    x, rng = samples(dtype, 3000), np.random.default_rng(1)
    y = np.concatenate([rng.permutation(x), x * rng.normal(size=len(x))], dtype=dtype)
    x = np.tile(x, 2)
    for name, actual in zip(ULPS_OF_PAIRS, evaluated(ULPS_OF_PAIRS, x, y), strict=True):
        assert_same(actual, precise(name, x, y), name, ulps=ULPS_OF_PAIRS[name])


@pytest.mark.usefixtures("cpu")
def test_results_last_to_both_ends_of_the_range(dtype):
    info, names = np.finfo(dtype), ["exp", "sinh", "cosh"]
    ends = np.log([info.smallest_subnormal, info.tiny, info.max], dtype=np.float64)
    x = np.add.outer(ends, np.linspace(-1, 1, 1000)).astype(dtype).ravel()
    for name, actual in zip(names, evaluated(names, x), strict=True):
        assert_same(actual, precise(name, x), name, ulps=ULPS[name])


@pytest.mark.usefixtures("cpu")
def test_powers_are_accurate_over_the_whole_range_of_results(dtype):
    x, rng = samples(dtype, 10_000), np.random.default_rng(1)
    y = rng.uniform(-1.2, 1.2, len(x)) * np.finfo(dtype).maxexp / np.log2(np.abs(x))
    y = np.where(rng.random(len(x)) < 0.5, y, np.rint(y)).astype(dtype)
    assert_same(evaluated(["power"], x, y)[0], np.power(x, y, dtype=np.float64), ulps=2)


def test_constant_exponents_keep_their_meaning(dtype):
    x, exponents = samples(dtype, 1000), [-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 5]

    def compute(value):
        return [FUNCTIONS["power"](value, value.like(y)) for y in exponents]

    for y, actual in zip(exponents, run(compute, [dtype] * len(exponents), x), strict=True):
        assert_same(actual, np.power(x.astype(np.float64), y), str(y), ulps=3)


@pytest.mark.usefixtures("cpu")
def test_round_answers_are_exact(dtype):
    n = np.arange(11, dtype=dtype)
    tens = (10 ** np.arange(11)).astype(dtype)
    assert_same(evaluated(["log10"], tens)[0], n)
    assert_same(evaluated(["log2"], 2**n)[0], n)
    assert_same(evaluated(["exp2"], n)[0], 2**n)
    assert [y[0] for y in evaluated(["exp", "cos", "cosh"], n)] == [1, 1, 1]
    n = np.arange(-255, 256, dtype=dtype)
    assert_same(evaluated(["cbrt"], n * n * n)[0], n)
    assert_same(evaluated(["hypot"], 3 * n, 4 * n)[0], 5 * abs(n))
    y, x = pairs(np.array([-1, 0, 1], dtype))
    assert_same(evaluated(["arctan2"], y, x)[0], precise("arctan2", y, x))


@pytest.mark.usefixtures("cpu")
def test_masked_scores_vanish_and_sigmoids_level_off_at_exactly_one(dtype):
    far = np.array([800, 1e4, 1e9, 3e38, np.inf], dtype)
    assert [set(y) for y in evaluated(["exp", "tanh", "erf"], -far)] == [{0}, {-1}, {-1}]
    assert np.abs(evaluated(["tanh", "erf"], np.linspace(-25, 25, 100_000, dtype=dtype))).max() == 1


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize("lanes", [2, 16, 64])
def test_every_width_gives_the_same_bits(dtype, lanes):
    # Many registers at once are slow to compile. The first dozen take every path that minds.
    x, names = samples(dtype, 500), [*ULPS][: 12 if lanes == 64 else None]
    for name, *results in zip(
        names, *(evaluated(names, x, lanes=n) for n in (lanes, 1)), strict=True
    ):
        assert_same(*results, name)
    y = np.random.default_rng(1).permutation(x)
    names = ["power", *ULPS_OF_PAIRS]
    for name, *results in zip(
        names, *(evaluated(names, x, y, lanes=n) for n in (lanes, 1)), strict=True
    ):
        assert_same(*results, name)
