"""Tensors that can be written in place, over a graph whose arrays cannot.

A tensor is a shared `Storage` seen through a chain of views. Reading applies the views to the
storage's present value. Writing undoes them, last first, and replaces that value, so every other
tensor on the storage sees the change.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from nativert import ops
from nativert.ir import primitives
from nativert.ir.dtypes import DType
from nativert.ir.graph import Array
from nativert.ir.sizes import Shape, Size
from nativert.ops.indexing import diagonal, position


@dataclass(eq=False)
class Storage:
    """The cell that aliases share. It has been written if ``value`` is no longer ``first``."""

    value: Array
    first: Array = field(init=False)

    def __post_init__(self) -> None:
        self.first = self.value


@dataclass(frozen=True)
class View:
    """``read(base)`` picks elements, and ``write(base, value)`` is ``base`` with those replaced."""

    read: Callable[[Array], Array]
    write: Callable[[Array, Array], Array]


@dataclass(frozen=True, eq=False)
class Mutable:
    """A storage, seen through views. Methods that return a Mutable return an alias."""

    storage: Storage
    views: tuple[View, ...]
    shape: Shape
    dtype: DType

    @classmethod
    def of(cls, value: Array) -> Mutable:
        """A tensor with a storage of its own."""
        return cls(Storage(value), (), value.shape, value.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def read(self) -> Array:
        """The elements as they are now."""
        return self._stages()[-1]

    def write(self, value: Array) -> None:
        """Replaces the elements. ``value`` is cast and broadcast to fit."""
        value = ops.broadcast_to(ops.cast(value, self.dtype), self.shape)
        *bases, present = self._stages()
        if value is present:  # as in the second half of `x[i] += 1`
            return
        for view, base in zip(reversed(self.views), reversed(bases), strict=True):
            value = view.write(base, value)
        self.storage.value = value

    def _stages(self) -> list[Array]:
        stages = [self.storage.value]
        for view in self.views:
            stages.append(view.read(stages[-1]))
        return stages

    def view(
        self,
        read: Callable[[Array], Array],
        write: Callable[[Array, Array], Array] | None = None,
    ) -> Mutable:
        """Any view: ``read`` must only pick and arrange elements, whatever their dtype.

        Without ``write``, writing is a scatter, and of elements that overlap the last one wins.
        """

        def scatter(base: Array, value: Array) -> Array:
            places = read(ops.reshape(ops.iota(base.size), base.shape))
            return primitives.reshape(
                ops.scatter(ops.flatten(base), [places], value), shape=base.shape
            )

        seen = read(self.read())
        views = (*self.views, View(read, write or scatter))
        return Mutable(self.storage, views, seen.shape, seen.dtype)

    def reshaped(self, function: Callable[[Array], Array]) -> Mutable:
        """The view by a function that keeps the elements' order, such as `ops.squeeze`."""
        return self.view(function, lambda base, value: primitives.reshape(value, shape=base.shape))

    def reshape(self, shape: Sequence[Size]) -> Mutable:
        """One length may be -1."""
        return self.reshaped(lambda x: ops.reshape(x, shape))

    def transpose(self, order: Sequence[int]) -> Mutable:
        axes = ops.all_axes(order, self.ndim)
        back = np.argsort(axes).tolist()
        return self.view(
            lambda x: ops.transpose(x, axes), lambda _, value: ops.transpose(value, back)
        )

    def window(
        self, starts: Sequence[Size], steps: Sequence[int], shape: Sequence[Size]
    ) -> Mutable:
        """Slices every axis at once. The caller has made sure that the elements exist."""
        return self.view(
            lambda x: primitives.slice_(
                x, starts=tuple(starts), steps=tuple(steps), shape=tuple(shape)
            ),
            lambda base, value: ops.update_slice(base, value, starts, steps),
        )

    def narrow(self, axis: int, start: Size, length: Size, step: int = 1) -> Mutable:
        """As `ops.narrow`."""
        axis = ops.one_axis(axis, self.ndim)
        steps = [step if other == axis else 1 for other in range(self.ndim)]
        starts = ops.with_length([0] * self.ndim, axis, start)
        return self.window(starts, steps, ops.with_length(self.shape, axis, length))

    def slice(self, axis: int, start: Size | None, stop: Size | None, step: int = 1) -> Mutable:
        """Python's ``start:stop:step`` on one axis."""
        length = self.shape[ops.one_axis(axis, self.ndim)]
        return self.narrow(axis, *ops.slice_bounds(length, start, stop, step), step)

    def select(self, axis: int, index: Size) -> Mutable:
        """One position of an axis, without the axis."""
        start = position(self.shape, axis, index)
        return self.narrow(axis, start, 1).reshaped(lambda x: ops.squeeze(x, axis))

    def broadcast(self, shape: Sequence[Size]) -> Mutable:
        return self.view(lambda x: ops.broadcast_to(x, shape))

    def diagonal(self, offset: int = 0, first: int = 0, second: int = 1) -> Mutable:
        """The two axes are dropped, and their diagonal becomes the last."""
        return self.view(lambda x: diagonal(x, offset, first, second))

    def bitcast(self, dtype: DType) -> Mutable:
        """The same bits as another type of the same width."""
        return self.view(
            lambda x: ops.bitcast(x, dtype), lambda base, value: ops.bitcast(value, base.dtype)
        )
