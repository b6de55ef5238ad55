"""How NumPy would lay an array out, which decides whether a reshape of it is a view or a copy.

The graph has no strides. They matter only if the function then writes to one of the two arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nativert.ir import sizes
from nativert.ir.dtypes import Data
from nativert.ir.sizes import Shape


@dataclass(frozen=True)
class Layout:
    """``strides`` count elements, at this call's sizes, and are None if they are not known.

    At every size, a dense array is C-contiguous and an ordered one has its axes in C's order.
    """

    strides: tuple[int, ...] | None = None
    is_dense: bool = False
    is_ordered: bool = False

    def shadow(self, shape: Shape) -> Data | None:
        """An array with these strides and no memory, to ask NumPy about. It must not be read."""
        lengths = hints(shape)
        strides = sizes.strides_of(lengths or ()) if self.is_dense else self.strides
        if lengths is None or strides is None:
            return None
        return as_strided(np.empty(1, np.uint8), lengths, strides)  # type: ignore[arg-type]

    def viewed(self, shape: Shape, view: Callable[[Data], Data], *, keeps_order: bool) -> Layout:
        """The layout of a view of an array of this shape."""
        shadow = self.shadow(shape)
        strides = None if shadow is None else view(shadow).strides
        return Layout(strides, is_ordered=self.is_ordered and keeps_order)


DENSE, UNKNOWN = Layout(is_dense=True, is_ordered=True), Layout()


def hints(shape: Shape) -> tuple[int, ...] | None:
    """The lengths in this call, unless one depends on data."""
    found = tuple(n for size in shape if (n := sizes.hint(size)) is not None)
    return found if len(found) == len(shape) else None


def of_array(array: Data) -> Layout:
    if array.flags.c_contiguous:
        return DENSE
    is_whole = all(stride % array.itemsize == 0 for stride in array.strides)
    return Layout(tuple(s // array.itemsize for s in array.strides)) if is_whole else UNKNOWN


def in_order(shape: Shape, order: Sequence[int]) -> Layout:
    """A new array whose axes lie in this order, the slowest first."""
    lengths = hints(shape)
    if lengths is None:
        return UNKNOWN
    strides = dict(zip(order, sizes.strides_of(tuple(lengths[a] for a in order)), strict=True))
    return Layout(tuple(sizes.estimate(strides[axis]) for axis in range(len(shape))))


def of_result(shape: Shape, operands: Sequence[Layout]) -> Layout:
    """NumPy's functions give C's order to operands that have it; otherwise each has its own way."""
    return DENSE if len(shape) < 2 or all(x.is_ordered for x in operands) else UNKNOWN


def of_elementwise(shape: Shape, operands: Sequence[tuple[Layout, Shape]]) -> Layout:
    """A ufunc's result follows its operands, as NumPy's iterator decides."""
    if of_result(shape, [layout for layout, _ in operands]).is_dense:
        return DENSE
    shadows = [x for layout, own in operands if (x := layout.shadow(own)) is not None]
    if len(shadows) < len(operands):
        return UNKNOWN
    corners = [x[(slice(2),) * x.ndim] if x.ndim else x for x in shadows]
    strides = np.nditer([*corners, None], ["zerosize_ok"]).operands[-1].strides
    if len(strides) != len(shape):
        return UNKNOWN
    return in_order(shape, sorted(range(len(shape)), key=lambda axis: -strides[axis]))
