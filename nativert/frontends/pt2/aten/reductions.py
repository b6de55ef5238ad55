"""Reductions, scans and distances."""

from __future__ import annotations

import math

from nativert import ops
from nativert.frontends.pt2.aten.creation import triangle_indices
from nativert.frontends.pt2.aten.promotion import Dims, Pair, operand, reduced, with_axis
from nativert.frontends.pt2.aten.registry import PROMOTED, WIDENED, aten
from nativert.ir import sizes
from nativert.ir.dtypes import BOOL, INT64
from nativert.ir.graph import Array
from nativert.ir.tracing import can_guard, guard, located
from nativert.ops.indexing import diagonal
from nativert_executor.errors import UnsupportedError


def _plain(names: str, operation: str) -> None:
    @aten(names, PROMOTED)
    def adapter(x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
        return ops.reduce(operation, x, reduced(x, dim), keepdim)


def _logical(name: str, operation: str) -> None:
    @aten(name)
    def adapter(x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
        # Unlike the other reductions, these take an empty list to mean no axes.
        return ops.reduce(operation, ops.cast(with_axis(x), BOOL), dim, keepdim)


def _extremes(name: str, operation: str) -> None:
    @aten(f"arg{name}")
    def position(x: Array, dim: int | None = None, keepdim: bool = False) -> Array:
        if dim is not None:
            return ops.arg_extreme(operation, with_axis(x), dim, keepdim)
        found = ops.arg_extreme(operation, ops.flatten(x), 0)
        return ops.reshape(found, [1] * (x.ndim * keepdim))

    @aten(f"{name}.dim")
    def both(x: Array, dim: int, keepdim: bool = False) -> Pair:
        return ops.reduce(operation, with_axis(x), dim, keepdim), position(x, dim, keepdim)

    @aten(f"cum{name}")
    def running(x: Array, dim: int) -> Pair:
        x = with_axis(x)
        best = ops.scan(operation, x, dim)
        places = ops.where(ops.equal(x, best) | ops.is_nan(x), ops.positions(x.shape, dim), 0)
        return best, ops.scan("maximum", places, dim)


_plain("sum", "add")
_plain("prod", "multiply")
_plain("amax max.default", "maximum")
_plain("amin min.default", "minimum")
_logical("any", "maximum")
_logical("all", "minimum")
_extremes("max", "maximum")
_extremes("min", "minimum")


@aten("mean", PROMOTED)
def mean(x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    return ops.mean(x, reduced(x, dim), keepdim)


@aten("nansum", PROMOTED)
def nansum(x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    return ops.sum(ops.where(ops.is_nan(x), 0, x), reduced(x, dim), keepdim)


@aten("nanmean", WIDENED)
def nanmean(x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    return nansum(x, dim, keepdim) / nansum(ops.cast(~ops.is_nan(x), x.dtype), dim, keepdim)


@aten("trace", PROMOTED)
def trace(x: Array) -> Array:
    return ops.sum(diagonal(x))


@aten("count_nonzero")
def count_nonzero(x: Array, dim: Dims = None) -> Array:
    return ops.sum(ops.cast(ops.cast(x, BOOL), INT64), reduced(x, dim))


@aten("aminmax")
def aminmax(x: Array, dim: Dims = None, keepdim: bool = False) -> Pair:
    return ops.min(x, reduced(x, dim), keepdim), ops.max(x, reduced(x, dim), keepdim)


@aten("logsumexp special_logsumexp", WIDENED)
def logsumexp(x: Array, dim: Dims, keepdim: bool = False) -> Array:
    return ops.log_sum_exp(x, reduced(x, dim), keepdim)


def _spread(suffix: str, *, is_root: bool, with_mean: bool) -> None:
    @aten(("std" if is_root else "var") + suffix, WIDENED)
    def adapter(
        x: Array,
        dim: Dims = None,
        unbiased: bool = True,
        keepdim: bool = False,
        correction: float | None = None,
    ) -> Array | Pair:
        axes, lost = reduced(x, dim), int(unbiased) if correction is None else correction
        spread = ops.variance(x, axes, keepdim, int(lost) if lost % 1 == 0 else 0)
        if lost % 1:
            count = operand(ops.count(x, axes), x.dtype)
            spread = spread * count / ops.maximum(count - lost, 0)
        spread = ops.sqrt(spread) if is_root else spread
        return (spread, ops.mean(x, axes, keepdim)) if with_mean else spread


for _is_root in (False, True):
    _spread("", is_root=_is_root, with_mean=False)
    _spread("_mean", is_root=_is_root, with_mean=True)


@aten("linalg_vector_norm", WIDENED)
def vector_norm(x: Array, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> Array:
    axes = reduced(x, dim)
    if ord == 0:
        return ops.sum(ops.cast(ops.not_equal(x, 0), x.dtype), axes, keepdim)
    if math.isinf(ord):
        return (ops.max if ord > 0 else ops.min)(ops.absolute(x), axes, keepdim)
    powers = ops.power(x if ord == 2 else ops.absolute(x), ord)
    return ops.power(ops.sum(powers, axes, keepdim), 1 / ord)


@aten("norm", WIDENED)
def norm(x: Array, p: float | None = None, dim: Dims = None, keepdim: bool = False) -> Array:
    return vector_norm(x, 2 if p is None else p, dim, keepdim)


@aten("linalg_norm.default", WIDENED)
def linalg_norm(
    x: Array, ord: float | None = None, dim: Dims = None, keepdim: bool = False
) -> Array:
    axes = reduced(x, dim)
    if ord is None or len(axes) == 1:
        return norm(x, ord, dim, keepdim)
    if abs(ord) == 2:
        raise UnsupportedError(located("this matrix norm needs singular values"))
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    best = (ops.max if ord > 0 else ops.min)(ops.sum(ops.absolute(x), summed, True), compared, True)
    return best if keepdim else ops.squeeze(best, axes)


@aten("linalg_matrix_norm linalg_norm.ord_str", WIDENED)
def matrix_norm(
    x: Array, ord: float | str = "fro", dim: Dims = None, keepdim: bool = False
) -> Array:
    order = {"fro": None, "nuc": 2}[ord] if isinstance(ord, str) else ord
    return linalg_norm(x, order, dim or (-2, -1), keepdim)


@aten("cosine_similarity", WIDENED)
def cosine_similarity(x1: Array, x2: Array, dim: int = 1, eps: float = 1e-8) -> Array:
    a, b = (
        x / ops.maximum(vector_norm(x, 2, dim, True), eps)
        for x in ops.broadcast_arrays(with_axis(x1), x2)
    )
    return ops.sum(a * b, dim)


@aten("pairwise_distance", WIDENED)
def pairwise_distance(
    x1: Array, x2: Array, p: float = 2, eps: float = 1e-6, keepdim: bool = False
) -> Array:
    return vector_norm(x1 - x2 + eps, p, -1, keepdim)


@aten("cdist _cdist_forward", WIDENED)
def cdist(x1: Array, x2: Array, p: float = 2, compute_mode: int | None = None) -> Array:
    return vector_norm(ops.unsqueeze(x1, -2) - ops.unsqueeze(x2, -3), p, -1)


@aten("pdist _pdist_forward", WIDENED)
def pdist(x: Array, p: float = 2) -> Array:
    rows, columns = triangle_indices(x.shape[0], x.shape[0], 1, is_upper=True)
    return vector_norm(ops.take(x, rows) - ops.take(x, columns), p, -1)


@aten("cumsum", PROMOTED)
def cumsum(x: Array, dim: int) -> Array:
    return ops.scan("add", with_axis(x), dim)


@aten("cumprod", PROMOTED)
def cumprod(x: Array, dim: int) -> Array:
    return ops.scan("multiply", with_axis(x), dim)


@aten("diff", PROMOTED)
def diff(
    x: Array, n: int = 1, dim: int = -1, prepend: Array | None = None, append: Array | None = None
) -> Array:
    x = ops.concat([part for part in (prepend, x, append) if part is not None], dim) if n else x
    if n > 1 and can_guard(x.shape[dim]) and guard(x.shape[dim] <= n):
        return ops.narrow(x, dim, 0, 0)
    for _ in range(n):
        length = sizes.maximum(x.shape[dim] - 1, 0)
        later, earlier = (ops.narrow(x, dim, at, length) for at in (x.shape[dim] - length, 0))
        x = later ^ earlier if x.dtype == BOOL else later - earlier
    return x
