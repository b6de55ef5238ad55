"""Functions that give another view of an array, or a copy where NumPy could not make one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nativert import ops
from nativert.frontends.numpy import conversion, layouts
from nativert.frontends.numpy.functions.table import implements
from nativert.frontends.numpy.layouts import DENSE, UNKNOWN, Layout
from nativert.frontends.numpy.numbers import length
from nativert.frontends.numpy.recording import refuse
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir.dtypes import Data, DType
from nativert.ir.graph import Array
from nativert.ir.sizes import Shape
from nativert.ops import Axes


def copied(a: Tensor, order: str, dtype: DType | None = None) -> Tensor:
    """A new array in C's order, in Fortran's, or as like the old one as it can be."""
    shape, layout = a.mutable.shape, DENSE
    if a.ndim > 1 and order == "F":
        layout = layouts.in_order(shape, range(a.ndim)[::-1])
    elif a.ndim > 1 and order != "C" and not a.layout.is_dense:
        shadow, layout = a.layout.shadow(shape), UNKNOWN
        if shadow is not None and order == "K":
            strides = shadow.strides
            layout = layouts.in_order(shape, sorted(range(a.ndim), key=lambda i: -abs(strides[i])))
    return Tensor.new(conversion.read(a, dtype), layout)


def _view_or_copy(a: Tensor, shape: Shape, as_view: Callable[[Data], Data | None]) -> Tensor:
    """A reshape. ``as_view`` does it to the array's shadow, or gives None if NumPy would copy."""
    view = a.mutable.reshape(shape)
    a.memory.hangs_on_strides = True
    if a.layout.is_dense:
        return a.alias(view, DENSE)
    a.memory.hangs_on_shapes = True
    shadow = a.layout.shadow(a.mutable.shape)
    is_known = shadow is not None and layouts.hints(view.shape) is not None
    if shadow is not None and is_known and (seen := as_view(shadow)) is not None:
        return a.alias(view, Layout(seen.strides, is_ordered=a.layout.is_ordered))
    result = Tensor.new(ops.reshape(a.read(), shape))
    result.memory.hangs_on_strides = result.memory.hangs_on_shapes = True
    if not is_known:
        result.layout = UNKNOWN
        result.memory.may_be(a.memory)
    return result


def _if_contiguous(shape: Shape, shadow: Data) -> Data | None:
    return shadow.reshape(layouts.hints(shape) or ()) if shadow.flags.c_contiguous else None


def in_layout(a: Tensor, order: str | None) -> Tensor:
    """The array itself if it has this order, or else a copy that has."""
    if order == "F":
        return _transpose(in_layout(_transpose(a), "C"))
    if order != "C":
        return a
    return _view_or_copy(a, a.mutable.shape, partial(_if_contiguous, a.mutable.shape))


def _is_fortran(order: str) -> bool:
    if order not in ("C", "F"):
        refuse(f"the order {order!r} cannot be compiled", "Use 'C' or 'F'.")
    return order == "F"


@implements(np.reshape)
def _reshape(a: Tensor, shape: Shape, order: str = "C", *, copy: Any = None) -> Tensor:
    if _is_fortran(order):
        return _transpose(_reshape(_transpose(a), shape[::-1], copy=copy))
    shape = ops.reshape(a.read(), shape).shape

    def as_view(shadow: Data) -> Data | None:
        try:
            return np.reshape(shadow, layouts.hints(shape) or (), copy=False)
        except ValueError:
            return None

    return _view_or_copy(copied(a, "C") if copy else a, shape, as_view)


@implements(np.ndarray.reshape)
def _reshape_method(a: Tensor, *shape: Any, order: str = "C", copy: Any = None) -> Tensor:
    return _reshape(a, conversion.shape(shape[0] if len(shape) == 1 else shape), order, copy=copy)


@implements(np.ravel)
def _ravel(a: Tensor, order: str = "C") -> Tensor:
    a = _transpose(a) if _is_fortran(order) else a
    shape = (a.read().size,)
    return _view_or_copy(a, shape, partial(_if_contiguous, shape))


@implements(np.ndarray.flatten)
def _flatten(a: Array, order: str = "C") -> Array:
    return ops.flatten(ops.transpose(a) if _is_fortran(order) else a)


def _with_unit_axes(a: Tensor, change: Callable[[Array], Array]) -> Tensor:
    """Adds or drops axes that are 1 long, which is always a view."""
    view = a.mutable.reshaped(change)
    if a.layout.is_dense:
        return a.alias(view, DENSE)
    lengths = layouts.hints(view.shape) or ()
    return a.alias(
        view, a.layout.viewed(a.mutable.shape, lambda x: x.reshape(lengths), keeps_order=True)
    )


@implements(np.squeeze)
def _squeeze(a: Tensor, axis: Axes = None) -> Tensor:
    if axis is None:
        axis = [i for i, n in enumerate(a.shape) if n == 1]
    return _with_unit_axes(a, lambda x: ops.squeeze(x, axis))


@implements(np.expand_dims)
def _expand_dims(a: Tensor, axis: Axes) -> Tensor:
    return _with_unit_axes(a, lambda x: ops.unsqueeze(x, axis or ()))


def at_least(rank: int, *arys: Tensor) -> Any:
    """`np.atleast_1d` and its kin."""
    new = {(3, 1): (0, 2), (3, 2): (2,)}
    results = tuple(
        a if a.ndim >= rank else _expand_dims(a, new.get((rank, a.ndim), range(rank - a.ndim)))
        for a in arys
    )
    return results[0] if len(results) == 1 else results


for _rank, _function in enumerate([np.atleast_1d, np.atleast_2d, np.atleast_3d], 1):
    implements(_function)(partial(at_least, _rank))


@implements(np.transpose, np.permute_dims)
def _transpose(a: Tensor, axes: Axes = None) -> Tensor:
    order = tuple(range(a.ndim))[::-1] if axes is None else ops.all_axes(axes, a.ndim)
    view = a.mutable.transpose(order)
    if order == tuple(range(a.ndim)):
        return a.alias(view, a.layout)
    return a.alias(
        view, a.layout.viewed(a.mutable.shape, lambda x: x.transpose(order), keeps_order=False)
    )


@implements(np.ndarray.transpose)
def _transpose_method(a: Tensor, *axes: Any) -> Tensor:
    order = axes[0] if len(axes) == 1 else axes or None
    return _transpose(a, None if order is None else conversion.axes(order))


def _permuted(a: Tensor, move: Callable[..., Data], *axes: Any) -> Tensor:
    # An array whose axes are as long as their numbers shows where NumPy puts each.
    return _transpose(a, move(np.empty(range(a.ndim)), *axes).shape)


@implements(np.moveaxis)
def _moveaxis(a: Tensor, source: Axes, destination: Axes) -> Tensor:
    return _permuted(a, np.moveaxis, source, destination)


@implements(np.swapaxes)
def _swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    return _permuted(a, np.swapaxes, axis1, axis2)


@implements(np.rollaxis)
def _rollaxis(a: Tensor, axis: int, start: int = 0) -> Tensor:
    return _permuted(a, np.rollaxis, axis, start)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Tensor) -> Tensor:
    return _swapaxes(x, -1, -2)


@implements(np.flip)
def _flip(m: Tensor, axis: Axes = None) -> Any:
    axes = ops.all_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


implements(np.flipud)(partial(_flip, axis=0))
implements(np.fliplr)(partial(_flip, axis=1))


@implements(np.rot90)
def _rot90(m: Tensor, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = conversion.axes(axes)
    for _ in range(k % 4):
        m = _swapaxes(_flip(m, second), first, second)
    return m


@implements(np.broadcast_to, gives_scalars=False)
def _broadcast_to(array: Tensor, shape: Shape) -> Tensor:
    view = array.mutable.broadcast(shape)
    lengths = layouts.hints(view.shape)
    layout = UNKNOWN
    if lengths is not None:
        layout = array.layout.viewed(
            array.mutable.shape, lambda x: np.broadcast_to(x, lengths), keeps_order=False
        )
    return array.alias(view, layout, is_read_only=True)


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Tensor) -> tuple[Tensor, ...]:
    shape = ops.broadcast_shapes(*(a.mutable.shape for a in args))
    return tuple(a if a.mutable.shape == shape else _broadcast_to(a, shape) for a in args)


@implements(np.broadcast_shapes)
def _broadcast_shapes(*args: Shape) -> tuple[Any, ...]:
    return tuple(map(length, ops.broadcast_shapes(*args)))


@implements(np.diagonal)
def _diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    view = a.mutable.diagonal(offset, axis1, axis2)
    layout = a.layout.viewed(
        a.mutable.shape, lambda x: x.diagonal(offset, axis1, axis2), keeps_order=False
    )
    return a.alias(view, layout, is_read_only=True)


@implements(sliding_window_view)
def _sliding_window_view(x: Tensor, window_shape: Shape, axis: Axes = None) -> Tensor:
    axes: Sequence[int] = ops.all_axes(axis, x.ndim)
    if len(axes) != len(window_shape):
        raise ValueError(f"window_shape has {len(window_shape)} lengths for {len(axes)} axes")
    last = range(x.ndim - len(axes), x.ndim)

    def slide(base: Array) -> Array:
        return ops.move_axes(ops.windows(ops.move_axes(base, axes, last), window_shape), last, axes)

    return x.alias(x.mutable.view(slide), UNKNOWN, is_read_only=True)


@implements(np.ndarray.view)
def _view(a: Tensor, dtype: DType | None = None) -> Tensor:
    if dtype is not None and dtype.itemsize != a.dtype.itemsize:
        refuse(f"viewing {a.dtype} as {dtype}, of another width, cannot be compiled")
    return a.alias(a.mutable if dtype is None else a.mutable.bitcast(dtype), a.layout)
