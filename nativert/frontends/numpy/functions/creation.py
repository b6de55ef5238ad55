"""Making arrays, copying them and converting them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.numpy import conversion, layouts
from nativert.frontends.numpy.conversion import promoted, python_type, read
from nativert.frontends.numpy.functions.table import implements, require_cast
from nativert.frontends.numpy.functions.views import copied, in_layout
from nativert.frontends.numpy.numbers import length
from nativert.frontends.numpy.symbolic import Symbolic
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir import sizes
from nativert.ir.dtypes import FLOAT64, INT64, DType
from nativert.ir.graph import Array
from nativert.ir.sizes import Shape, Size
from nativert.ops.indexing import diagonal

creates = partial(implements, gives_scalars=False)


@creates(np.array)
def _array(
    object: Any, dtype: DType | None = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0
) -> Tensor:
    if not isinstance(object, Tensor) or object.is_scalar:
        result = Tensor.new(read(object, dtype))
        result = in_layout(result, order)
    elif copy or (dtype is not None and dtype != object.dtype):
        result = copied(object, order or "K", dtype)
    else:
        result = in_layout(object, order)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@creates(np.asarray, np.asanyarray)
def _asarray(a: Any, dtype: DType | None = None, order: Any = None, *, copy: Any = None) -> Tensor:
    return _array(a, dtype, copy=copy, order=order)


@creates(np.asarray_chkfinite)
def _asarray_chkfinite(a: Any, dtype: DType | None = None, order: Any = None) -> Tensor:
    result = _asarray(a, dtype, order)
    if result.dtype.kind == "f":
        ops.check(ops.all(ops.is_finite(result.read())), "array must not contain infs or NaNs")
    return result


@creates(np.ascontiguousarray)
def _ascontiguousarray(a: Any, dtype: DType | None = None) -> Tensor:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


@creates(np.asfortranarray)
def _asfortranarray(a: Any, dtype: DType | None = None) -> Tensor:
    return _array(a, dtype, copy=None, order="F", ndmin=1)


@creates(np.copy)
def _copy(a: Tensor, order: Any = "K") -> Tensor:
    return copied(a, order)


@creates(np.ndarray.copy)
def _copy_method(a: Any, order: Any = "C") -> Any:
    return a if a.is_scalar else copied(a, order)


@implements(np.astype, np.ndarray.astype)
def _astype(
    x: Any, dtype: DType, order: Any = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Any:
    require_cast(x.dtype, dtype, casting)
    return read(x, dtype) if x.is_scalar else _array(x, dtype, copy=copy, order=order)


@creates(np.ndarray.item)
def _item(x: Array, *index: Any) -> Tensor:
    if index:
        is_flat = len(index) == 1 and not isinstance(index[0], tuple)
        x = read(Tensor.new(ops.flatten(x) if is_flat else x)[index if index[1:] else index[0]])
    if x.dtype.kind in "iu":
        return conversion.python_int(x)
    return Tensor.weak(ops.cast(ops.reshape(x, ()), x.dtype if x.dtype.kind == "b" else FLOAT64))


@creates(np.ndarray.tolist)
def _tolist(x: Any) -> Any:
    return [_tolist(row) for row in x] if x.ndim else _item(x.read())


@creates(np.full)
def _full(shape: Shape, fill_value: Any, dtype: DType | None = None, order: Any = "C") -> Tensor:
    value = read(fill_value, dtype)
    layout = layouts.in_order(shape, range(len(shape))[::-1]) if order == "F" else layouts.DENSE
    return Tensor.new(ops.full(shape, value, value.dtype), layout)


@creates(np.full_like)
def _full_like(
    a: Tensor,
    fill_value: Any,
    dtype: DType | None = None,
    order: Any = "K",
    *,
    shape: Shape | None = None,
) -> Tensor:
    dtype = a.dtype if dtype is None else dtype
    if shape is not None:
        return Tensor.new(
            ops.full(shape, read(fill_value, dtype), dtype), layouts.of_result(shape, [a.layout])
        )
    return Tensor.new(
        ops.full(a.mutable.shape, read(fill_value, dtype), dtype), copied(a, order).layout
    )


def _filled(value: int, shape: Shape, dtype: DType | None = None, order: Any = "C") -> Tensor:
    return _full(shape, value, FLOAT64 if dtype is None else dtype, order)


def _filled_like(
    value: int,
    a: Tensor,
    dtype: DType | None = None,
    order: Any = "K",
    *,
    shape: Shape | None = None,
) -> Tensor:
    return _full_like(a, value, dtype, order, shape=shape)


creates(np.zeros, np.empty)(partial(_filled, 0))
creates(np.ones)(partial(_filled, 1))
creates(np.zeros_like, np.empty_like)(partial(_filled_like, 0))
creates(np.ones_like)(partial(_filled_like, 1))


@creates(np.arange)
def _arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: DType | None = None) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    bounds = start, stop, step
    if all(np.dtype(python_type(x) or x.dtype).kind in "iu" for x in bounds):
        first, last = conversion.size(start), conversion.size(stop)
        return ops.arange(first, last, int(step), INT64 if dtype is None else dtype)
    plain = [x.concrete() if isinstance(x, Symbolic) else x for x in bounds]
    return read(np.arange(*plain, dtype=dtype))


@creates(np.linspace)
def _linspace(
    start: Any, stop: Any, num: Size = 50, endpoint: bool = True, *, dtype: DType | None = None
) -> Array:
    first, last, _ = promoted(start, stop, 1.0)
    span = last - first
    counter = ops.positions((num, *span.shape), 0)
    result = ops.cast(counter, span.dtype) * (span / sizes.maximum(num - endpoint, 1)) + first
    if endpoint:
        result = ops.where(ops.equal(counter, sizes.maximum(num - 1, 1)), last, result)
    if dtype is None:
        return result
    return ops.cast(ops.floor(result) if dtype.kind in "iu" else result, dtype)


@creates(np.logspace)
def _logspace(
    start: Any,
    stop: Any,
    num: Size = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: DType | None = None,
) -> Array:
    exponents = _linspace(start, stop, num, endpoint)
    return read(ops.power(read(base, exponents.dtype), exponents), dtype)


def _above(shape: Shape) -> Array:
    """How far each element of the last two axes is above the diagonal."""
    return ops.positions(shape[-2:], 1) - ops.positions(shape[-2:], 0)


@creates(np.eye)
def _eye(N: Size, M: Size | None = None, k: Size = 0, dtype: DType = FLOAT64) -> Array:
    return ops.cast(ops.equal(_above((N, N if M is None else M)), k), dtype)


@creates(np.identity)
def _identity(n: Size, dtype: DType = FLOAT64) -> Array:
    return _eye(n, dtype=dtype)


@creates(np.tri)
def _tri(N: Size, M: Size | None = None, k: Size = 0, dtype: DType = FLOAT64) -> Array:
    return ops.cast(_above((N, N if M is None else M)) <= k, dtype)


@creates(np.tril)
def _tril(m: Array, k: Size = 0) -> Array:
    return ops.where(_above((m.shape * 2)[-2:]) <= k, m, 0)


@creates(np.triu)
def _triu(m: Array, k: Size = 0) -> Array:
    return ops.where(_above((m.shape * 2)[-2:]) >= k, m, 0)


@creates(np.diag)
def _diag(v: Tensor, k: int = 0) -> Any:
    if v.ndim == 2:
        return np.diagonal(v, k)
    ops.require(v.ndim == 1, "np.diag needs a vector or a matrix")
    row = ops.pad(v.read(), [(max(k, 0), max(-k, 0))])
    return ops.where(ops.equal(_above(row.shape * 2), k), row, 0)


@creates(np.diagflat)
def _diagflat(v: Array, k: int = 0) -> Any:
    return _diag(Tensor.new(ops.flatten(v)), k)


def _indices_from(function: Any, arr: Tensor, k: int = 0) -> Any:
    """Only the array's shape matters."""
    blank = np.empty(tuple(map(int, arr.shape)), "V0")
    return tuple(map(read, function(blank, k) if k else function(blank)))


for _function in (np.triu_indices_from, np.tril_indices_from, np.diag_indices_from):
    creates(_function)(partial(_indices_from, _function))


@creates(np.fill_diagonal)
def _fill_diagonal(a: Tensor, val: Any) -> None:
    ops.require(a.ndim == 2, "np.fill_diagonal can be compiled only for a matrix")
    fill = read(val, a.dtype)
    if fill.ndim:
        cycled = ops.gather(ops.flatten(fill), [ops.iota(diagonal(a.read()).size) % fill.size])
        a.alias(a.mutable.diagonal(), layouts.UNKNOWN).write(cycled)
    else:
        a.write(ops.where(ops.equal(_above(a.mutable.shape), 0), fill, a.read()))


@creates(np.meshgrid)
def _meshgrid(*xi: Array, indexing: str = "xy", sparse: bool = False) -> tuple[Array, ...]:
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [
        ops.reshape(x, ops.with_length([1] * len(xi), axis, x.size))
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(grids if sparse else ops.broadcast_arrays(*grids))


@creates(np.ix_)
def _ix(*args: Array) -> tuple[Array, ...]:
    indices = [ops.flat_nonzero(x) if x.dtype.kind == "b" else x for x in args]
    return _meshgrid(*indices, indexing="ij", sparse=True)


@creates(np.indices)
def _indices(dimensions: Shape, dtype: DType = INT64, sparse: bool = False) -> Any:
    counters = [ops.cast(ops.iota(n), dtype) for n in dimensions]
    grids = _meshgrid(*counters, indexing="ij", sparse=sparse)
    return grids if sparse else ops.stack(grids)


@creates(np.fromfunction)
def _fromfunction(function: Any, shape: Shape, *, dtype: DType = FLOAT64) -> Any:
    return function(*Tensor.new(_indices(shape, dtype)))


@creates(np.shape)
def _shape(a: Tensor) -> Any:
    return a.shape


@creates(np.ndim)
def _ndim(a: Tensor) -> int:
    return a.ndim


@creates(np.size)
def _size(a: Array, axis: int | None = None) -> Any:
    return length(a.size if axis is None else a.shape[axis])


@creates(np.isscalar)
def _isscalar(element: Any) -> bool:
    return (
        element.is_scalar
        if isinstance(element, Tensor)
        else isinstance(element, Symbolic) or np.isscalar(element)
    )


@creates(np.iterable)
def _iterable(y: Any) -> bool:
    return bool(getattr(y, "ndim", 0)) if isinstance(y, Symbolic) else np.iterable(y)


@creates(np.result_type)
def _result_type(*values: Any) -> DType:
    return np.result_type(
        *(
            kind() if (kind := python_type(x)) else x.dtype if isinstance(x, Tensor) else x
            for x in values
        )
    )
