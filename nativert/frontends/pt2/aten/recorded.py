"""What export recorded of a node beyond its arguments, and the operators that look at strides.

nativert lays tensors out as it likes. Where a program's meaning hangs on torch's layout, that
layout is rebuilt from the recorded strides.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from nativert import ops
from nativert.frontends.mutable import Mutable
from nativert.frontends.pt2.aten.registry import VIEWED, aten
from nativert.frontends.pt2.expressions import Expression
from nativert.frontends.pt2.schema import TensorMeta
from nativert.ir import sizes
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ir.tracing import located
from nativert_executor.errors import UnsupportedError


@dataclass(frozen=True)
class Recorded:
    """An adapter gets this if it has a parameter ``recorded``.

    ``source`` describes its first argument, and ``base`` the tensor ``owner`` whose storage that
    views. ``results`` counts the node's results, and ``size`` evaluates a recorded formula.
    """

    source: TensorMeta
    base: TensorMeta
    owner: Mutable
    results: int
    size: Callable[[Expression], Size]

    def storage(self) -> Mutable:
        """The owner's elements in the order that torch keeps them in memory."""
        strides = [self.size(stride) for stride in self.base.strides]
        order = sorted(
            range(len(strides)), key=lambda axis: -(self.base.strides[axis].hint or 2**62)
        )
        dense = self.owner.transpose(order)
        for axis, length, stride in zip(
            order, dense.shape, sizes.strides_of(dense.shape), strict=True
        ):
            if length != 1 and sizes.hint(strides[axis]) != sizes.hint(stride):
                raise UnsupportedError(
                    located("as_strided needs a tensor with no gaps; export with contiguous inputs")
                )
        return dense.reshaped(ops.flatten)


@aten("as_strided", VIEWED)
def as_strided(
    x: Mutable,
    size: Sequence[Size],
    stride: Sequence[Size],
    storage_offset: Size | None = None,
    *,
    recorded: Recorded,
) -> Mutable:
    start = recorded.size(recorded.source.offset) if storage_offset is None else storage_offset
    return strided(recorded.storage(), size, stride, start - recorded.size(recorded.base.offset))


def strided(flat: Mutable, size: Sequence[Size], stride: Sequence[Size], start: Size) -> Mutable:
    places = ops.full(size, start, "int64")
    for axis, step in enumerate(stride):
        places = places + ops.positions(size, axis) * step
    return flat.view(lambda y: ops.gather(y, [places]))


@aten("as_strided_scatter")
def as_strided_scatter(
    x: Array,
    src: Array,
    size: Sequence[Size],
    stride: Sequence[Size],
    storage_offset: Size | None = None,
    *,
    recorded: Recorded,
) -> Array:
    copy = Mutable.of(x)
    alone = replace(recorded, base=recorded.source, owner=copy)
    as_strided(copy, size, stride, storage_offset, recorded=alone).write(src)
    return copy.read()


@aten("sym_stride.int")
def sym_stride(x: Array, dim: int, *, recorded: Recorded) -> Size:
    return recorded.size(recorded.source.strides[dim])


@aten("sym_storage_offset")
def sym_storage_offset(x: Array, *, recorded: Recorded) -> Size:
    return recorded.size(recorded.source.offset)


@aten("sym_is_contiguous")
def sym_is_contiguous(x: Array, *, recorded: Recorded) -> Size:
    triples = zip(x.shape, recorded.source.strides, sizes.strides_of(x.shape), strict=True)
    fits = [sizes.maximum(n <= 1, sizes.equal(recorded.size(a), b)) for n, a, b in triples]
    return sizes.minimum(1, *fits)
