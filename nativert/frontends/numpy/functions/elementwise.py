"""Functions that work element by element but are not ufuncs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.numpy.conversion import common, promoted, python_int, python_type, read
from nativert.frontends.numpy.functions.table import implements, store
from nativert.frontends.numpy.functions.ufuncs import compute, elementwise
from nativert.frontends.numpy.recording import refuse
from nativert.frontends.numpy.symbolic import Symbolic
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir.dtypes import BOOL, FLOAT64, is_float
from nativert.ir.graph import Array
from nativert.ops import Axes
from nativert.ops.sets import searchsorted


def floating(x: Array) -> Array:
    return x if is_float(x.dtype) else ops.cast(x, FLOAT64)


@implements(np.where, gives_scalars=False)
def _where(condition: Array, *choices: Any) -> Any:
    if not choices:
        return tuple(ops.nonzero(condition))
    dtype = promoted(*(0 if python_type(x) is int else x for x in choices))[0].dtype
    # Unlike a ufunc, it wraps a Python int that the dtype cannot hold.
    return ops.where(condition, *(ops.cast(read(x), dtype) for x in choices))


@implements(np.select, gives_scalars=False)
def _select(condlist: list[Array], choicelist: Any, default: Any = 0) -> Array:
    *choices, result = promoted(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = ops.where(condition, choice, result)
    return result


@implements(np.clip, np.ndarray.clip)
def _clip(
    a: Tensor,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Tensor:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype.kind in "iu":  # a Python int beyond the dtype's range is no limit at all
        limits = np.iinfo(a.dtype)
        low = None if python_type(low) is int and _holds(low <= limits.min) else low
        high = None if python_type(high) is int and _holds(high >= limits.max) else high
    x, *bounds = promoted(a, *(bound for bound in (low, high) if bound is not None))
    x = ops.clip(x, None if low is None else bounds[0], None if high is None else bounds[-1])
    return elementwise(x, a, low, high) if out is None else store(out, x)


def _holds(condition: Any) -> bool:
    return not isinstance(condition, Symbolic) and bool(condition)


@implements(np.round, np.around)
def _round(a: Array, decimals: int = 0) -> Array:
    if decimals >= 0 and not is_float(a.dtype):
        return ops.cast(a, np.float16) if a.dtype == BOOL else a
    x, scale = floating(a), 10.0 ** abs(decimals)
    rounded = ops.rint(x * scale) / scale if decimals >= 0 else ops.rint(x / scale) * scale
    return ops.cast(rounded, a.dtype)


@implements(round)
def _python_round(number: Any, ndigits: int | None = None) -> Any:
    if ndigits is None:
        return python_int(_round(read(number)))
    if python_type(number):  # Python rounds the decimal value exactly
        return round(number.concrete(), ndigits)
    return _round(read(number), ndigits)


def _extreme(beats: Any, first: Any, *others: Any) -> Any:
    """Python's rule: the first stays unless another beats it, which a NaN never does."""
    best, *rest = promoted(first, *others)
    for other in rest:
        best = ops.where(compute(beats, other, best), other, best)
    return Tensor.weak(best) if all(map(python_type, (first, *others))) else best


@implements(max)
def _python_max(*values: Any) -> Any:
    return _extreme(np.greater, *values)


@implements(min)
def _python_min(*values: Any) -> Any:
    return _extreme(np.less, *values)


@implements(np.fix)
def _fix(x: Array) -> Any:
    return compute(np.trunc, x)


@implements(np.real)
def _real(val: Tensor) -> Tensor:
    return val


@implements(np.isposinf)
def _is_positive_infinity(x: Array) -> Array:
    return ops.equal(floating(x), math.inf)


@implements(np.isneginf)
def _is_negative_infinity(x: Array) -> Array:
    return ops.equal(floating(x), -math.inf)


@implements(np.nan_to_num)
def _nan_to_num(
    x: Tensor, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    result = value = x.read()
    if is_float(x.dtype):
        limits = np.finfo(x.dtype)
        for found, fill in [
            (ops.is_nan(value), nan),
            (_is_positive_infinity(value), limits.max if posinf is None else posinf),
            (_is_negative_infinity(value), limits.min if neginf is None else neginf),
        ]:
            result = ops.where(found, read(fill, x.dtype), result)
    return result if copy else store(x, result)


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    x, y, _ = promoted(a, b, 1.0)
    allowed = read(atol, y.dtype) + read(rtol, y.dtype) * ops.absolute(y)
    close = ((ops.absolute(x - y) <= allowed) & ops.is_finite(y)) | ops.equal(x, y)
    return close | (ops.is_nan(x) & ops.is_nan(y)) if equal_nan else close


@implements(np.allclose)
def _allclose(*args: Any, **kwargs: Any) -> Tensor:
    return Tensor.weak(ops.all(_isclose(*args, **kwargs)))


@implements(np.array_equal)
def _array_equal(a1: Tensor, a2: Tensor) -> Any:
    return a1.shape == a2.shape and Tensor.weak(ops.all(compute(np.equal, a1, a2)))


@implements(np.sinc)
def _sinc(x: Array) -> Array:
    angle = floating(x) * math.pi
    return ops.where(ops.equal(angle, 0), 1, ops.sin(angle) / angle)


@implements(np.polyval)
def _polyval(p: Tensor, x: Array) -> Array:
    result = ops.full(x.shape, 0, x.dtype)
    for coefficient in p:
        result = compute(np.add, compute(np.multiply, result, x), coefficient)
    return result


@implements(np.interp)
def _interp(x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None) -> Array:
    x, xp, fp = (ops.cast(array, FLOAT64) for array in (x, xp, fp))
    ops.same_size(xp.size, fp.size, "fp and xp are not of the same length")
    after = searchsorted(xp, x, right=True)
    lower, upper = ops.maximum(after - 1, 0), ops.minimum(after, xp.size - 1)
    x0, x1, y0, y1 = (ops.gather(table, [i]) for table in (xp, fp) for i in (lower, upper))
    is_exact = ops.equal(lower, upper) | ops.equal(x, x0)
    result = ops.where(is_exact, y0, (y1 - y0) / (x1 - x0) * (x - x0) + y0)
    if left is not None:
        result = ops.where(x < ops.select(xp, 0, 0), read(left, FLOAT64), result)
    if right is not None:
        result = ops.where(x > ops.select(xp, 0, -1), read(right, FLOAT64), result)
    return ops.where(ops.is_nan(x), x, result)


@implements(np.diff)
def _diff(
    a: Array, n: int = 1, axis: int = -1, prepend: Array | None = None, append: Array | None = None
) -> Array:
    edge = ops.with_length(a.shape, ops.one_axis(axis, a.ndim), 1)
    if n:
        parts = [x for x in (prepend, a, append) if x is not None]
        a = ops.concat(common(*(x if x.ndim else ops.broadcast_to(x, edge) for x in parts)), axis)
    for _ in range(n):
        later, earlier = ops.slice_axis(a, axis, 1, None), ops.slice_axis(a, axis, None, -1)
        a = later ^ earlier if a.dtype == BOOL else later - earlier
    return a


@implements(np.gradient)
def _gradient(f: Array, *spacing: Any, axis: Axes = None) -> Any:
    f, results = floating(f), []
    axes = ops.all_axes(axis, f.ndim)
    steps = spacing * len(axes) if len(spacing) == 1 else spacing or (1,) * len(axes)
    for along, step in zip(axes, steps, strict=True):
        if read(step).ndim:
            refuse("np.gradient can be compiled only for evenly spaced samples")
        ops.require(f.shape[along] >= 2, "a gradient needs at least 2 samples")
        here = ops.iota(f.shape[along])
        after, before = ops.minimum(here + 1, f.shape[along] - 1), ops.maximum(here - 1, 0)
        run = ops.reshape(ops.cast(after - before, f.dtype), ops.positions(f.shape, along).shape)
        rise = ops.take(f, after, along) - ops.take(f, before, along)
        results.append(rise / (run * read(step, f.dtype)))
    return results[0] if len(results) == 1 else tuple(results)
