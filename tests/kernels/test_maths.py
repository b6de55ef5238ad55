import numpy as np
import pytest

from nativert.ir.scalars import SCALARS
from nativert.kernels.maths import FUNCTIONS
from tests.kernels.lanes import assert_same, corners, cpu, run  # noqa: F401

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("dtype", [*map(np.dtype, ["f4", "f8"])], ids=str),
]
ULPS = {"exp": 2, "exp2": 2, "expm1": 2, "log": 2, "log2": 2, "log10": 2, "log1p": 2}
ULPS |= {"sin": 3, "cos": 3, "tanh": 5, "erf": 5}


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


@pytest.mark.usefixtures("cpu")
def test_functions_are_within_a_few_ulp_everywhere(dtype):
    x = samples(dtype, 10_000)
    for name, actual in zip(ULPS, evaluated(ULPS, x), strict=True):
        assert_same(actual, SCALARS[name].compute(x.astype(np.float64)), name, ulps=ULPS[name])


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
    assert [y[0] for y in evaluated(["exp", "cos"], n)] == [1, 1]


@pytest.mark.usefixtures("cpu")
def test_masked_scores_vanish_and_sigmoids_level_off_at_exactly_one(dtype):
    far = np.array([800, 1e4, 1e9, 3e38, np.inf], dtype)
    assert [set(y) for y in evaluated(["exp", "tanh", "erf"], -far)] == [{0}, {-1}, {-1}]
    assert np.abs(evaluated(["tanh", "erf"], np.linspace(-25, 25, 100_000, dtype=dtype))).max() == 1


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize("lanes", [2, 16, 64])
def test_every_width_gives_the_same_bits(dtype, lanes):
    x, names = samples(dtype, 500), [*ULPS, "tan"]
    for name, *results in zip(
        names, *(evaluated(names, x, lanes=n) for n in (lanes, 1)), strict=True
    ):
        assert_same(*results, name)
    y = np.random.default_rng(1).permutation(x)
    assert_same(*(evaluated(["power"], x, y, lanes=n)[0] for n in (lanes, 1)))
