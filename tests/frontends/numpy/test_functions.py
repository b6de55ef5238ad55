"""Rows of NumPy code, on ``x`` float32 [3, 4], ``y`` float64 [4] and ``n`` int32 [3, 4]."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import nativert
from nativert.frontends.numpy.functions.ufuncs import MATHS
from tests.frontends.numpy.agreement import agrees, interpreted

# NumPy's `where` wraps a number that does not fit, until 2.5 refuses it.
LAST_BYTE = -1 if np.lib.NumpyVersion(np.__version__) < "2.5.0" else 255

rng = np.random.default_rng(0)
X, Y = rng.standard_normal((3, 4), np.float32), rng.standard_normal(4)
N = rng.integers(0, 3, (3, 4), np.int32)


def assigns(x, y, n):
    x[1:] += x[:-1]
    x[0, ::2] = y[:2]
    x[x > 1] = 0
    x[n == 1] *= 2
    n[[0, 0], [1, 1]] += 1
    y[...] = n[0]
    x[:, n[0, 0]] = 7


def scatters(x, y, n):
    np.add.at(y, n[0], x[0])
    np.maximum.at(x, (n, n), 0.5)
    np.fill_diagonal(n, 9)
    np.copyto(x, y, where=n > 1)
    np.putmask(y, y > 0, [1, 2])


def writes_by_function(x, y, n):
    np.put(x, [0, 7], 3)
    np.put_along_axis(x, n, 5, 1)
    x.sort(0)
    y.fill(2)
    np.exp(x, x)
    n.T[1:3].T[0] = 4
    np.clip(x, 0, 2, out=x)
    np.sum(x, 0, out=y)


def writes_through_reshapes(x, y, n):
    x.T.reshape(-1)[0] = 9
    x[1:].reshape(-1)[0] = 8
    x[:, ::2].reshape(-1)[1] = 7
    x[:, :3].ravel()[2] = 6
    results = [x[:, [0, 1]], x.T + 1, np.sort(x.T), np.concatenate([x.T, n.T])]
    for result in results:
        result.reshape(-1)[0] = 5
    y[n.max() :] = 0
    x[:, y > 0] = y[y > 0]
    return results


def writes_flat(x, y, n):
    x.T.flat[::3] += 1
    n.flat[:5] = [7, 8]
    np.place(x, n > 0, y[:3].astype(x.dtype))
    zeros = np.zeros(4)
    view = as_strided(zeros, (2,), (16,))
    zeros += y
    return view


ROWS = [
    lambda x, y, n: (x + y, x * 2, 2.5 - n, n / 2, n // 2, n % 2, -n, abs(x), x**2, n**3, 2**x),
    lambda x, y, n: (n << 2, ~n, n & 1),
    lambda x, y, n: (x * np.float64(2), n * np.int8(2), n + True, (n > 0) + (n > 1), (n > 0) * 1.5),
    lambda x, y, n: np.add(x, [1, 2, 3, 4]),
    lambda x, y, n: (n.astype(np.uint8) < 300, n.astype(np.uint64) > n - 1, n.astype("u1") + 254),
    lambda x, y, n: (divmod(n, 2), np.modf(x)),
    lambda x, y, n: (np.add(n, n, dtype=np.float32), np.add(x, 1, out=x, where=n > 0)),
    lambda x, y, n: np.multiply.outer(y, y),
    lambda x, y, n: (np.maximum.accumulate(x, 1), np.add.reduce(n)),
    lambda x, y, n: np.logical_and.reduce(n > 0, axis=1),
    lambda x, y, n: (x.sum(), n.sum(0), (n > 0).sum(1, keepdims=True), x.prod(-1), x.max((0, 1))),
    lambda x, y, n: (n.min(), x.any(), n.all(0)),
    lambda x, y, n: (np.sum(x, where=n > 0), np.max(x, 1, initial=0.5), n.sum(dtype=np.int8)),
    lambda x, y, n: (np.ptp(x, 0), np.count_nonzero(n, 1)),
    lambda x, y, n: (x.mean(), n.mean(0), x.astype("f2").mean(1), x.var(1, ddof=1), n.std()),
    lambda x, y, n: (np.average(x, 1, y), np.average(n)),
    lambda x, y, n: (x.argmax(), x.argmin(1), np.argmax(n, 0, keepdims=True), x.cumsum()),
    lambda x, y, n: (n.cumprod(1), np.cumulative_sum(y, include_initial=True)),
    lambda x, y, n: [
        f(np.log(x + 0.6), axis=0)
        for f in (np.nansum, np.nanmean, np.nanmax, np.nanstd, np.nanargmin, np.nancumsum)
    ],
    lambda x, y, n: ([np.linalg.norm(x, o, 1) for o in (None, 0, 1, 3, np.inf)], np.linalg.norm(n)),
    lambda x, y, n: np.linalg.norm(x, 1),
    lambda x, y, n: (np.cov(x), np.cov(y), np.corrcoef(x, rowvar=False), np.trapezoid(x, y)),
    lambda x, y, n: (np.gradient(x), np.diff(n, 2), np.diff(y, prepend=0)),
    lambda x, y, n: (x @ y, x.T @ x, n @ n.T, (n > 0) @ (n > 1).T, np.dot(y, y), x.dot(2)),
    lambda x, y, n: (np.inner(x, x), np.outer(y, n), np.vdot(x, n)),
    lambda x, y, n: (np.einsum("ij,kj->ik", x, n), np.einsum("ij->", x)),
    lambda x, y, n: (np.einsum("ii->i", x[:, :3]), np.tensordot(x, n, 2), np.vecdot(x, y)),
    lambda x, y, n: (np.kron(n, y), np.cross(x[:, :3], y[1:]), np.trace(n, 1)),
    lambda x, y, n: (np.linalg.matrix_power(x[:, 1:], 3), np.linalg.multi_dot([x, x.T, x])),
    lambda x, y, n: [
        f(a, b, m)
        for f in (np.convolve, np.correlate)
        for m in ("full", "same", "valid")
        for a, b in [(y, y[:2]), (y[:2], y), (y[1:], y)]
    ],
    lambda x, y, n: (np.where(x > 0, x, 0), np.where(n, 1, 2.0), np.where(n > 1)),
    lambda x, y, n: np.select([n == 0, n == 1], [x, 1], -1),
    lambda x, y, n: (np.clip(x, -0.5, y), n.clip(max=1), np.clip(n.astype("u1"), -1, 300)),
    lambda x, y, n: (x.round(1), np.round(n * 17, -1), round(x.sum())),
    lambda x, y, n: (np.nan_to_num(np.log(x) / n), np.isclose(x, x + 1e-7), np.allclose(x, n)),
    lambda x, y, n: (np.array_equal(n, n + 0), np.sinc(n / 2)),
    lambda x, y, n: (np.polyval([1, 2, 3], x), np.interp(x, [-1, 0, 1], y[1:])),
    lambda x, y, n: (np.interp(y, np.sort(y)[1:], y[1:], left=9), np.isneginf(np.log(n))),
    lambda x, y, n: (x.reshape(2, -1), x.reshape((4, 3), order="F"), x.T.ravel(), x.flatten("F")),
    lambda x, y, n: (x[None].squeeze(), np.expand_dims(x, (0, 2))),
    lambda x, y, n: (np.moveaxis(x[None], 0, 2), x.swapaxes(0, 1), x.mT, x.transpose(1, 0)),
    lambda x, y, n: (np.flip(x), np.fliplr(x), np.rot90(x, 3), np.atleast_3d(y)),
    lambda x, y, n: (np.broadcast_to(y, (2, 4)), np.broadcast_arrays(x, y), x.diagonal(1)),
    lambda x, y, n: (np.diag(y, -1), np.diag(y, 2), np.diag(x), x.view(np.int32)),
    lambda x, y, n: (sliding_window_view(y, 2), sliding_window_view(x, 2, axis=0), np.triu(x, 1)),
    lambda x, y, n: (np.tril(n), np.ascontiguousarray(x.T)),
    lambda x, y, n: (np.concatenate([x, n]), np.concatenate((x, y), None), np.stack([x, x], -1)),
    lambda x, y, n: (np.vstack([x, y]), np.hstack([y, 1]), np.dstack([x, n])),
    lambda x, y, n: (np.column_stack([y, x.T]), np.append(y, 2), np.r_[y, 0, y], np.c_[y, y]),
    lambda x, y, n: (np.split(x, 2, 1), np.array_split(y, 3), np.hsplit(x, [1]), np.unstack(x)),
    lambda x, y, n: (np.tile(y, (2, 2)), np.repeat(x, 2, 1), np.repeat(y, n[0]), np.roll(x, 5)),
    lambda x, y, n: (np.roll(x, (1, -1), (0, 1)), np.roll(y, n.sum()), np.delete(x, 1, 1)),
    lambda x, y, n: [
        np.pad(x, ((1, 4), (0, 2)), m) for m in ("constant", "edge", "reflect", "symmetric", "wrap")
    ],
    lambda x, y, n: np.pad(n, 1, constant_values=(7, 8)),
    lambda x, y, n: (np.zeros(x.shape), np.ones(len(x), int), np.full((2, 2), y[0])),
    lambda x, y, n: (np.zeros_like(n, bool), np.full_like(x, 2), np.eye(len(y), k=1), np.tri(3)),
    lambda x, y, n: (np.arange(x.size), np.arange(9, len(y), -2), np.arange(0, 1, 0.3)),
    lambda x, y, n: (np.linspace(0, y[0], len(y)), np.logspace(0, 1, 3), np.indices(x.shape)),
    lambda x, y, n: (np.meshgrid(y, n[:, 0]), np.mgrid[:2, :3]),
    lambda x, y, n: (np.fromfunction(lambda i, j: i - j, x.shape), np.hanning(4) * x),
    lambda x, y, n: np.array([y[0], 1, n.sum()]),
    lambda x, y, n: (x[1], x[-1, 2], x[1:, ::-2], x[..., None, 0], x[5:], x[:, -9:2], x[n[0, 0]]),
    lambda x, y, n: (x[n[0, 0], n[1, 1]], y[n.max() :], y[: -n.max()], y[n.max() :: -1]),
    lambda x, y, n: (x[[2, 0]], x[:, [1, -1]], x[n, n], x[np.arange(3), n[:, 0]]),
    lambda x, y, n: (x[None, n[0], None, 1], x[None][0, :, n[0]], x[np.ix_([0, 2], y > 0)], x[[]]),
    lambda x, y, n: (x[x > 0], x[n[:, 0] > 0], x[:, y < 0], x[x > 9].sum(), x[x > 0].mean()),
    lambda x, y, n: (len(x[x > 0]), x.nonzero(), np.argwhere(n), np.flatnonzero(n)),
    lambda x, y, n: (x.take([0, 5]), np.take(x, n * 3, 1, mode="clip")),
    lambda x, y, n: (np.take_along_axis(x, n, 1), np.compress(y > 0, x, 1)),
    lambda x, y, n: np.unravel_index(x.argmax(), x.shape),
    lambda x, y, n: (np.sort(x), np.argsort(n, 0, kind="stable"), np.sort(x, None)[::-1]),
    lambda x, y, n: (np.partition(y, 2)[2], np.lexsort((x[0], n[0])), y[np.argsort(-y)[:2]]),
    lambda x, y, n: (np.median(x), np.median(n, 0), np.percentile(x, [10, 75], 1)),
    lambda x, y, n: (np.quantile(n, 0.3), np.quantile(x, 0.4, 0, method="lower", keepdims=True)),
    lambda x, y, n: (np.searchsorted(np.sort(y), x), np.digitize(x, [1, 0, -1])),
    lambda x, y, n: (np.isin(n, [0, 2]), np.isin(n, np.arange(1, 50)), np.setdiff1d(n, [1])),
    lambda x, y, n: np.union1d(n, y),
    lambda x, y, n: (np.unique(n, True, True, True), np.unique(n[:, :1], axis=0)),
    lambda x, y, n: (np.bincount(n[0], y, 5), np.histogram(x, 3)),
    lambda x, y, n: np.histogram(x, [-1, 0, 2], density=True),
    lambda x, y, n: (x.sum().item(), float(y[0]) * x, int(y[0] * 9), n.tolist(), bool(n.any())),
    lambda x, y, n: (np.float32(y), x.dtype.type(2) * n, np.finfo(x.dtype).eps + x),
    lambda x, y, n: (x.shape, x.ndim, x.size // 5, x / math.sqrt(x.shape[1]), x * len(x) ** -0.5),
    lambda x, y, n: (min(x.shape), max(y[0], y[1]), math.exp(y[0]), sum(x), f"{len(x)}"),
    lambda x, y, n: (isinstance(x, np.ndarray), isinstance(len(x), int), type(y[0]) is np.float64),
    lambda x, y, n: (x.dtype == np.float32, np.issubdtype(n.dtype, np.integer), np.isscalar(y[0])),
    lambda x, y, n: (np.block([[x, n], [y, y]]), np.resize(y, (3, 3)), np.choose(n, [x, 1, y])),
    lambda x, y, n: (np.insert(y, 1, 5), np.insert(x, -1, y, 0), np.insert(n, 2, [7, 8, 9], 1)),
    lambda x, y, n: (np.ravel_multi_index((n, n), x.shape), np.apply_along_axis(np.diag, 0, x)),
    lambda x, y, n: (x[x.sum() > 0], y[True], x[np.array(1)], y[0].T, y[0][...]),
    lambda x, y, n: (x == None, y != "auto", any(y > 0), all(y > 0), np.iterable(y[0])),  # noqa: E711
    lambda x, y, n: (hasattr(x, "read"), getattr(x, "layout", 3), x.__class__.__name__),
    lambda x, y, n: (x.item(5), n.item(1, 2), x.T.flat[1:5], x.strides, np.r_[0:2, y]),
    lambda x, y, n: (np.diagflat(y), x[np.triu_indices_from(x, 1)], np.asarray_chkfinite(x)),
    lambda x, y, n: np.where(x > 0, n.astype(np.uint8), LAST_BYTE),
    lambda x, y, n: as_strided(y, (len(y) - 1, 2), y.strides * 2),
    lambda x, y, n: np.nanmedian(np.where(n > 0, x, np.nan), axis=1, keepdims=True),
    lambda x, y, n: (np.nanpercentile(np.where(n > 0, x, np.nan), [10, 75], 0), np.nanmedian(n)),
    writes_flat,
    assigns,
    scatters,
    writes_by_function,
    writes_through_reshapes,
]


@pytest.mark.filterwarnings("ignore:All-NaN slice")
@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"line {row.__code__.co_firstlineno}")
def test_each_use_matches_numpy(row):
    agrees(row, X, Y, N)
    agrees(row, X, Y, N, compiled=interpreted(row, symbolic=True))


UFUNCS = [getattr(np, name) for name in MATHS if isinstance(getattr(np, name, None), np.ufunc)]


@pytest.mark.parametrize("ufunc", [f for f in UFUNCS if not f.signature], ids=lambda f: f.__name__)
def test_each_ufunc_matches_numpy_on_special_values(ufunc):
    floats = np.array([0.0, -0.0, 0.5, -2.5, 3, np.inf, -np.inf, np.nan], np.float32)
    for values in floats, np.array([0, 1, 2, 7], np.int16), np.array([True, False]):
        operands = [values[:, None], values][: ufunc.nin]
        try:
            with np.errstate(all="ignore"):
                ufunc(*operands)
        except TypeError:
            with pytest.raises(TypeError):
                interpreted(ufunc)(*operands)
        else:
            agrees(ufunc, *operands, compiled=interpreted(ufunc))


def test_scipy_functions_match():
    special = pytest.importorskip("scipy.special")

    def function(x):
        return (
            special.softmax(x, -1),
            special.logsumexp(x, 0),
            special.expit(x),
            special.erf(x),
            special.ndtr(x),
        )

    agrees(function, X)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30, np.uint64(2**63)])
def test_a_python_int_that_needs_more_than_64_bits_fails_rather_than_wraps(value):
    function = nativert.jit(lambda x: int(x[0]))
    assert function(np.full(1, 3, type(value))) == 3
    with pytest.raises(nativert.ExecutionError, match=r"failed: a NaN.*Python int"):
        function(np.array([value]))
