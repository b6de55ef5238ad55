"""What each pure primitive means, in NumPy: the constant folder and the oracle both use this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nativert.ir.dtypes import Data, DType, identity, is_float, widened
from nativert.ir.scalars import SCALARS

Ints = tuple[int, ...]
_DEFINITIONS: dict[str, Callable[..., Any]] = {}


def compute(
    primitive: str, operands: Sequence[Data], shape: Ints, dtype: DType, attributes: dict[str, Any]
) -> Data:
    """Applies a primitive. An index out of range raises IndexError."""
    with np.errstate(all="ignore"):
        result = _DEFINITIONS[primitive](*operands, **{"shape": shape, "to": dtype, **attributes})
        return np.asarray(result, dtype)


def _defines(primitive: str) -> Callable[[Callable[..., Any]], None]:
    return lambda function: _DEFINITIONS.update({primitive: function})


_DEFINITIONS.update(
    iota=lambda shape, **_: np.arange(shape[0]),
    map=lambda *operands, operation, **_: SCALARS[operation].compute(*operands),
    cast=lambda x, to, **_: x.astype(to),
    bitcast=lambda x, to, **_: x.view(to),
    reshape=lambda x, shape, **_: x.reshape(shape),
    transpose=lambda x, order, **_: x.transpose(order),
    broadcast=lambda x, shape, **_: np.broadcast_to(x, shape),
    concat=lambda *parts, axis, **_: np.concatenate(parts, axis),
    gather=lambda x, *indices, **_: x[tuple(index.astype(np.int64) for index in indices)],
    scan=lambda x, operation, axis, to, **_: getattr(np, operation).accumulate(x, axis, to),
)


@_defines("slice")
def _slice(x: Data, *, starts: Ints, steps: Ints, shape: Ints, **_: Any) -> Data:
    tails: Any = (*map(slice, starts, [None] * x.ndim, steps), ...)
    heads: Any = (*map(slice, shape), ...)
    return x[tails][heads]  # type: ignore[no-any-return]


@_defines("windows")
def _windows(
    x: Data, *, window: Ints, strides: Ints, dilations: Ints, shape: Ints, **_: Any
) -> Data:
    if 0 in shape:
        return np.empty(shape, x.dtype)
    spans = tuple((k - 1) * d + 1 for k, d in zip(window, dilations, strict=True))
    view: Any = sliding_window_view(x, spans, tuple(range(-len(window), 0)))
    return view[..., *(slice(None, None, step) for step in strides + dilations)]  # type: ignore[no-any-return]


@_defines("pad")
def _pad(x: Data, fill: Data, *, before: Ints, shape: Ints, to: DType, **_: Any) -> Data:
    result = np.full(shape, fill, to)
    result[tuple(slice(low, low + n) for low, n in zip(before, x.shape, strict=True))] = x
    return result


@_defines("scatter")
def _scatter(x: Data, updates: Data, *indices: Data, operation: str | None, **_: Any) -> Data:
    result, where = x.copy(), tuple(index.astype(np.int64) for index in indices)
    if operation is None:
        result[where] = updates
    else:
        getattr(np, operation).at(result, where, updates)
    return result


@_defines("reduce")
def _reduce(x: Data, *, operation: str, axes: Ints, to: DType, **_: Any) -> Any:
    start = identity(operation, to) if x.size == 0 else None
    wide = np.float64 if is_float(to) else to
    return getattr(np, operation).reduce(x, axes, wide, keepdims=True, initial=start)


@_defines("argsort")
def _argsort(x: Data, *, descending: bool, shape: Ints, **_: Any) -> Any:
    x = x.astype(widened(x.dtype))
    if descending:
        order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], stable=True)[..., ::-1]
    else:
        order = np.argsort(x, stable=True)
    return order[..., : shape[-1]]


@_defines("sort")
def _sort(x: Data, *, descending: bool, shape: Ints, **_: Any) -> Any:
    wide = x.astype(widened(x.dtype))
    order = np.lexsort((~np.signbit(wide), wide)) if x.size else np.zeros(x.shape, np.int64)
    return np.take_along_axis(x, order[..., :: -1 if descending else 1][..., : shape[-1]], -1)


def _exact(x: Data, dtype: DType) -> Data:
    """Doubles hold the sums of 8-bit products exactly, and unlike integers they go through BLAS."""
    return x.astype(np.float64 if x.dtype.itemsize == 1 else dtype, copy=False)


@_defines("matmul")
def _matmul(a: Data, b: Data, *, to: DType, **_: Any) -> Data:
    return np.matmul(_exact(a, to), _exact(b, to))  # type: ignore[no-any-return]


@_defines("convolve")
def _convolve(
    x: Data,
    w: Data,
    *,
    strides: Ints,
    dilations: Ints,
    groups: int,
    shape: Ints,
    to: DType,
    **_: Any,
) -> Data:
    x, w, window = _exact(x, to), _exact(w, to), w.shape[2:]
    result = np.zeros(shape, x.dtype)
    if 0 in shape or w.size == 0:
        return result
    patches = _DEFINITIONS["windows"](
        x, window=window, strides=strides, dilations=dilations, shape=shape
    )
    for tap in np.ndindex(window):
        inputs = patches[(..., *tap)].reshape(len(x), groups, w.shape[1], -1)
        result += (w[(..., *tap)].reshape(groups, -1, w.shape[1]) @ inputs).reshape(shape)
    return result
