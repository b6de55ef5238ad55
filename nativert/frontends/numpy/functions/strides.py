"""What sees an array as a run of memory: ``flat``, ``strides`` and ``as_strided``."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nativert import ops
from nativert.frontends.numpy.functions.table import implements
from nativert.frontends.numpy.layouts import UNKNOWN
from nativert.frontends.numpy.numbers import length
from nativert.frontends.numpy.recording import recording, refuse
from nativert.frontends.numpy.symbolic import call
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir import sizes, tracing
from nativert.ir.graph import Array
from nativert.ir.sizes import Shape


class _Flat:
    """``a.flat``. It reads copies, and writes through to the array whatever its layout."""

    def __init__(self, a: Tensor) -> None:
        self._vector = a.alias(a.mutable.reshape((a.read().size,)), UNKNOWN)

    def __getitem__(self, key: Any) -> Any:
        return self._vector[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        call(np.put, self._vector, call(np.arange, self._vector.size)[key], value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._vector)

    def __len__(self) -> int:
        return len(self._vector)

    def _refuse(self, _: Any) -> Any:
        refuse("ndarray.flat can be compiled only to index or iterate", "Use ravel.")

    __getattr__ = __eq__ = __ne__ = _refuse


@implements(np.ndarray.flat)
def _flat(a: Tensor) -> _Flat:
    return _Flat(a)


def _require_dense(a: Tensor, what: str) -> None:
    recording().needs_strides = True
    if not a.layout.is_dense:
        refuse(f"{what} can be compiled only for a C-contiguous array", "Use a .copy() of it.")


@implements(np.ndarray.strides)
def _strides(a: Tensor) -> tuple[Any, ...]:
    _require_dense(a, "ndarray.strides")
    return tuple(length(n * a.dtype.itemsize) for n in sizes.strides_of(a.mutable.shape))


def strided(vector: Array, shape: Shape, steps: Shape, start: int = 0) -> Array:
    """The elements that a view with these strides, counted in elements, has."""
    index = ops.constant(start)
    for axis, step in enumerate(steps):
        index = index + ops.positions(shape, axis) * step
    return ops.gather(vector, [index])


@implements(as_strided)
def _as_strided(
    x: Tensor, shape: Shape, strides: Shape, subok: bool = False, writeable: bool = True
) -> Tensor:
    _require_dense(x, "as_strided")
    if len(shape) != len(strides):
        raise ValueError("mismatch in length of strides and shape")
    width = x.dtype.itemsize
    if not all(tracing.guard(n >= 0) and tracing.guard_equal(n % width, 0) for n in strides):
        refuse("as_strided can be compiled only for strides that go forward by whole elements")
    steps = tuple(n // width for n in strides)
    view = x.mutable.view(lambda base: strided(ops.flatten(base), shape, steps))
    return x.alias(view, UNKNOWN, is_read_only=not writeable)
