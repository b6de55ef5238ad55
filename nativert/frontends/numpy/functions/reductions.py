"""Reductions, statistics and cumulative functions."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.numpy.conversion import common, read
from nativert.frontends.numpy.functions.elementwise import floating
from nativert.frontends.numpy.functions.table import implements, result_dtype
from nativert.frontends.numpy.functions.ufuncs import compute
from nativert.frontends.numpy.recording import refuse
from nativert.frontends.numpy.symbolic import TABLE
from nativert.ir.dtypes import BOOL, FLOAT64, INT64, DType, identity, is_float, widened
from nativert.ir.graph import Array
from nativert.ops import Axes

_ON_BOOLS = {
    **dict.fromkeys(["add", "maximum", "logical_or", "bitwise_or"], "maximum"),
    **dict.fromkeys(["multiply", "minimum", "logical_and", "bitwise_and"], "minimum"),
}


def _operation(ufunc: Any, dtype: DType) -> str:
    name: str = ufunc.__name__
    if dtype == BOOL and name in _ON_BOOLS:
        return _ON_BOOLS[name]
    if name not in ("add", "multiply", "maximum", "minimum"):
        refuse(f"reducing {dtype} by np.{name} cannot be compiled")
    return name


@implements(np.ufunc.reduce)
def _reduce(
    ufunc: Any,
    a: Array,
    axis: Axes = 0,
    dtype: DType | None = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Array | None = None,
) -> Array:
    dtype = result_dtype(ufunc.reduce, a, dtype=dtype)
    x, operation = ops.cast(a, dtype), _operation(ufunc, dtype)
    axis = None if not a.ndim and axis in (0, (0,), (-1,)) else axis
    if ufunc.identity is None and initial is None:
        if where is not None:
            raise ValueError(f"to use a where mask with {operation}, one has to specify 'initial'")
        ops.require(ops.count(x, axis) >= 1, f"an array with no elements has no {operation}")
    if where is not None:
        x = ops.where(ops.broadcast_to(where, x.shape), x, identity(operation, dtype))
    result = ops.reduce(operation, x, axis, keepdims)
    return result if initial is None else compute(ufunc, result, read(initial, dtype))


def _whole(ufunc: Any, a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    if args and ufunc not in (np.add, np.multiply):
        refuse("out and keepdims must be given by name", "Write keepdims=True.")
    return TABLE[np.ufunc.reduce](ufunc, a, axis, *args, **kwargs)


_WHOLE: dict[Any, list[Any]] = {
    np.add: [np.sum],
    np.multiply: [np.prod],
    np.maximum: [np.max, np.amax],
    np.minimum: [np.min, np.amin],
    np.logical_or: [np.any],
    np.logical_and: [np.all],
}
for _ufunc, _functions in _WHOLE.items():
    TABLE.update(dict.fromkeys(_functions, partial(_whole, _ufunc)))


@implements(np.ptp)
def _ptp(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    high, low = (_reduce(f, a, axis, keepdims=keepdims) for f in (np.maximum, np.minimum))
    return compute(np.subtract, high, low)


@implements(np.count_nonzero)
def _count_nonzero(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return ops.sum(ops.cast(ops.cast(a, BOOL), INT64), axis, keepdims)


def _count(x: Array, axis: Axes, keepdims: bool, where: Array | None) -> Array:
    if where is None:
        return ops.cast(ops.constant(ops.count(x, axis)), x.dtype)
    counted = _count_nonzero(ops.broadcast_to(where, x.shape), axis, keepdims=keepdims)
    return ops.cast(counted, x.dtype)


@implements(np.mean)
def _mean(
    a: Array,
    axis: Axes = None,
    dtype: DType | None = None,
    *,
    keepdims: bool = False,
    where: Array | None = None,
) -> Array:
    dtype = result_dtype(np.mean, a, dtype=dtype)
    total = floating(_reduce(np.add, a, axis, widened(dtype), keepdims=keepdims, where=where))
    return ops.cast(total / _count(ops.cast(a, total.dtype), axis, keepdims, where), dtype)


@implements(np.var)
def _var(
    a: Array,
    axis: Axes = None,
    dtype: DType | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Array | None = None,
    correction: float = 0,
) -> Array:
    dtype = result_dtype(np.var, a, dtype=dtype)
    x = floating(ops.cast(a, widened(dtype)))
    centred = x - _mean(x, axis, keepdims=True, where=where)
    total = _reduce(np.add, centred * centred, axis, keepdims=keepdims, where=where)
    return ops.cast(
        total / ops.relu(_count(x, axis, keepdims, where) - (ddof or correction)), dtype
    )


@implements(np.average)
def _average(
    a: Array, axis: Axes = None, weights: Array | None = None, *, keepdims: bool = False
) -> Array:
    if weights is None:
        return _mean(a, axis, keepdims=keepdims)
    a, weights = common(floating(a), weights)
    if weights.ndim != a.ndim:
        spread = ops.reshape(weights, weights.shape + (1,) * (a.ndim - weights.ndim))
        weights = ops.move_axes(spread, range(weights.ndim), axis)
    total = ops.sum(ops.broadcast_to(weights, a.shape), axis, keepdims)
    ops.check(ops.all(total), "the weights sum to zero")
    return ops.sum(a * weights, axis, keepdims) / total


@implements(np.ufunc.accumulate)
def _accumulate(ufunc: Any, array: Array, axis: int = 0, dtype: DType | None = None) -> Array:
    dtype = result_dtype(ufunc.accumulate, array, dtype=dtype)
    return ops.scan(_operation(ufunc, dtype), ops.cast(array, dtype), axis)


def _cumulative(ufunc: Any, a: Array, axis: int | None = None, dtype: DType | None = None) -> Array:
    return _accumulate(ufunc, ops.flatten(a) if axis is None or not a.ndim else a, axis or 0, dtype)


def _with_initial(
    ufunc: Any,
    x: Array,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Array:
    result = _cumulative(ufunc, x, axis, dtype)
    later = result.ndim - 1 - ops.one_axis(axis or 0, result.ndim)
    return ops.pad(result, [(int(include_initial), 0), *[(0, 0)] * later], ufunc.identity)


def _arg(operation: str, a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    if axis is not None and a.ndim:
        return ops.arg_extreme(operation, a, axis, keepdims)
    found = ops.arg_extreme(operation, ops.flatten(a), 0)
    return ops.reshape(found, (1,) * a.ndim) if keepdims else found


implements(np.cumsum)(partial(_cumulative, np.add))
implements(np.cumprod)(partial(_cumulative, np.multiply))
implements(np.cumulative_sum)(partial(_with_initial, np.add))
implements(np.cumulative_prod)(partial(_with_initial, np.multiply))
implements(np.argmax)(partial(_arg, "maximum"))
implements(np.argmin)(partial(_arg, "minimum"))


# These are written on traced arrays, in terms of the functions above.


def _root(variance: Any, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    return np.sqrt(TABLE[variance](*args, **kwargs), out=out)


def _filling_nan(function: Any, fill: float, a: Any, *args: Any, **kwargs: Any) -> Any:
    x = read(a)
    return TABLE[function](
        ops.where(ops.is_nan(x), fill, x) if is_float(x.dtype) else x, *args, **kwargs
    )


def _skipping_nan(function: Any, a: Any, *args: Any, where: Any = True, **kwargs: Any) -> Any:
    return TABLE[function](a, *args, where=~ops.is_nan(read(a)) & read(where, BOOL), **kwargs)


def _nan_extreme(ufunc: Any, a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    if not is_float(a.dtype):
        return _reduce(ufunc, a, axis, keepdims=keepdims)
    filled = ops.where(ops.is_nan(a), identity(ufunc.__name__, a.dtype), a)
    result = _reduce(ufunc, filled, axis, keepdims=keepdims)
    return ops.where(ops.all(ops.is_nan(a), axis, keepdims), math.nan, result)


def _nan_arg(operation: str, a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    ops.check(~ops.any(ops.all(ops.is_nan(a), axis)), "a slice has nothing but NaN")
    filled = ops.where(ops.is_nan(a), identity(operation, a.dtype), a)
    return _arg(operation, filled, axis, keepdims=keepdims)


TABLE.update(
    {
        np.std: partial(_root, np.var),
        np.nanstd: partial(_root, np.nanvar),
        np.nanmean: partial(_skipping_nan, np.mean),
        np.nanvar: partial(_skipping_nan, np.var),
        np.nansum: partial(_filling_nan, np.sum, 0),
        np.nanprod: partial(_filling_nan, np.prod, 1),
        np.nancumsum: partial(_filling_nan, np.cumsum, 0),
        np.nancumprod: partial(_filling_nan, np.cumprod, 1),
    }
)
implements(np.nanmax)(partial(_nan_extreme, np.maximum))
implements(np.nanmin)(partial(_nan_extreme, np.minimum))
implements(np.nanargmax)(partial(_nan_arg, "maximum"))
implements(np.nanargmin)(partial(_nan_arg, "minimum"))


@implements(np.linalg.vector_norm)
def _vector_norm(x: Array, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    x = floating(x)
    if ord == 2:
        return ops.sqrt(ops.sum(x * x, axis, keepdims))
    if ord == 0:
        return ops.cast(_count_nonzero(x, axis, keepdims=keepdims), x.dtype)
    if math.isinf(ord):
        ufunc, initial = (np.maximum, 0) if ord > 0 else (np.minimum, None)
        return _reduce(ufunc, ops.absolute(x), axis, keepdims=keepdims, initial=initial)
    return ops.power(ops.sum(ops.power(ops.absolute(x), ord), axis, keepdims), 1 / ord)


@implements(np.linalg.norm)
def _norm(x: Array, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    axes = ops.all_axes(axis, x.ndim)
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1:
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=float(ord))
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        refuse(f"np.linalg.norm of order {ord} over {len(axes)} axes cannot be compiled")
    sums = ops.sum(ops.absolute(floating(x)), axes[0 if abs(ord) == 1 else 1], keepdims=True)
    return (ops.max if ord > 0 else ops.min)(sums, axes, keepdims)


@implements(np.trapezoid)
def _trapezoid(y: Array, x: Array | None = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = ops.move_axes(y, axis, -1)
    if x is not None:
        x = ops.move_axes(x, axis, -1) if x.ndim > 1 else x
        dx = ops.slice_axis(x, -1, 1, None) - ops.slice_axis(x, -1, None, -1)
    heights = ops.slice_axis(y, -1, 1, None) + ops.slice_axis(y, -1, None, -1)
    return ops.sum(compute(np.divide, compute(np.multiply, dx, heights), 2.0), -1)


@implements(np.cov, gives_scalars=False)
def _cov(
    m: Array,
    y: Array | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
) -> Array:
    parts = [ops.cast(x, FLOAT64) for x in (m, y) if x is not None]
    rows = [ops.unsqueeze(x, 0) if x.ndim < 2 else x if rowvar else ops.transpose(x) for x in parts]
    x = ops.concat(rows, 0)
    centred = x - ops.mean(x, 1, keepdims=True)
    freedom = ops.relu(
        ops.constant(x.shape[1] - (int(not bias) if ddof is None else ddof), FLOAT64)
    )
    return ops.squeeze(ops.matmul(centred, ops.transpose(centred)) / freedom)


@implements(np.corrcoef)
def _corrcoef(x: Array, y: Array | None = None, rowvar: bool = True) -> Array:
    c = _cov(x, y, rowvar)
    if not c.ndim:
        return c / c
    spread = ops.sqrt(ops.einsum("ii->i", c))
    return ops.clip(c / ops.unsqueeze(spread, 1) / spread, -1, 1)
