"""Learns how a NumPy function lays out its result, by calling it on zeros with the same strides."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nativert.frontends.numpy import layouts
from nativert.frontends.numpy.conversion import Outside
from nativert.frontends.numpy.layouts import DENSE, UNKNOWN, Layout
from nativert.frontends.numpy.numbers import Number
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir.sizes import Shape

_LARGEST = 2**18
"""The most elements that a probe may handle. Past it, the layout stays unknown."""


def probe(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], shape: Shape
) -> Layout:
    """The layout of the call's result, which has this shape."""
    lengths = layouts.hints(shape)
    if len(shape) < 2:
        return DENSE
    if lengths is None or math.prod(lengths) > _LARGEST:
        return UNKNOWN
    try:
        with np.errstate(all="ignore"):
            result = function(*_zeros(args), **{name: _zeros(x) for name, x in kwargs.items()})
    except Exception:  # there is no stand-in for an argument, or zeros do not suit the function
        return UNKNOWN
    if not isinstance(result, np.ndarray) or result.shape != lengths:
        return UNKNOWN
    return Layout(tuple(stride // result.itemsize for stride in result.strides))


def _zeros(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_zeros, value))
    if isinstance(value, slice):
        return slice(*_zeros([value.start, value.stop, value.step]))
    if isinstance(value, Tensor):
        shadow = value.layout.shadow(value.mutable.shape)
        if shadow is None:
            raise LookupError
        low, high = byte_bounds(shadow)
        if max(high - low, shadow.size) > _LARGEST:
            raise LookupError
        size = value.dtype.itemsize
        memory, strides = np.zeros(high - low, value.dtype), [s * size for s in shadow.strides]
        return np.ndarray(
            shadow.shape, value.dtype, memory, (shadow.ctypes.data - low) * size, strides
        )
    if isinstance(value, Number):
        return value.example()
    if isinstance(value, Outside) and value.__kind__ is not type:
        raise LookupError
    return value
