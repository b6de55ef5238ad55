"""Rewrites that give the same values in a form that makes better kernels."""

from __future__ import annotations

import math
import operator
from functools import reduce

from nativert import ops
from nativert.ir import primitives, sizes
from nativert.ir.dtypes import identity
from nativert.ir.graph import Array, Graph, uniform
from nativert.ir.rewriting import rewrite

POINTWISE = frozenset({"map", "cast", "bitcast"})
_BLOCK = 4096
_FEW = 128


def simplify(graph: Graph) -> Graph:
    rules = (
        _thin_product,
        _thin_convolution,
        _first_of_a_sort,
        _MapsBeforeViews(),
        _reduce_in_blocks,
    )
    return rewrite(graph, *rules)


def _first_of_a_sort(node: Array) -> Array | None:
    """A sort of which only the start is read can stop there."""
    if node.primitive != "slice" or node.operands[0].primitive not in ("argsort", "sort"):
        return None
    (whole,), starts, steps = node.operands, node.attributes["starts"], node.attributes["steps"]
    count = starts[-1] + node.shape[-1]
    if steps[-1] != 1 or sizes.estimate(count) > min(_FEW, sizes.estimate(whole.shape[-1]) // 4):
        return None
    build = primitives.BUILDERS[whole.primitive]
    first = build(*whole.operands, descending=whole.attributes["descending"], count=count)
    return primitives.slice_(first, **node.attributes)


def _thin_product(node: Array) -> Array | None:
    """One column would fill one lane of each vector; a dot product fills them all."""
    if node.primitive != "matmul" or node.is_static:
        return None
    a, b = (ops.cast(x, node.dtype) for x in node.operands)
    if node.shape[-1] == 1:
        terms = a * ops.swap_axes(b, -1, -2)
        return _reduced(primitives.reduce(terms, operation="add", axes=(node.ndim - 1,)))
    if node.shape[-2] == 1 and not b.is_static:
        return primitives.reduce(ops.swap_axes(a, -1, -2) * b, operation="add", axes=(b.ndim - 2,))
    # A few rows would not repay packing a large transposed matrix, so the factors change places.
    is_turned = b.primitive == "transpose" and b.ndim == 2 and not b.is_static
    if is_turned and sizes.known(node.shape[0] <= 16) and sizes.estimate(node.shape[1]) >= 256:
        left, right = (ops.transpose(x) for x in node.operands[::-1])
        return ops.transpose(primitives.matmul(left, right, dtype=node.dtype))
    return None


def _thin_convolution(node: Array) -> Array | None:
    """A few outputs would leave most lanes idle. Each tap of the last axis gets outputs of its
    own instead, which are then shifted and added."""
    if node.primitive != "convolve" or node.is_static or node.attributes["groups"] != 1:
        return None
    (x, weights), options = node.operands, node.attributes
    if not weights.is_static or options["strides"][-1] != 1:
        return None
    outputs, channels, *others, taps = map(sizes.estimate, weights.shape)
    if not (
        0 < outputs <= 8
        and 1 < taps <= min(16, 64 // outputs)
        and channels * math.prod(others) >= 32
    ):
        return None
    by_tap = ops.reshape(ops.move_axes(weights, -1, 0), (taps * outputs, channels, *others, 1))
    parts, gap = primitives.convolve(x, by_tap, **options), options["dilations"][-1]
    own = (ops.narrow(parts, 1, tap * outputs, outputs) for tap in range(taps))
    shifted = (ops.narrow(y, -1, tap * gap, node.shape[-1]) for tap, y in enumerate(own))
    return reduce(operator.add, shifted)


def _reduced(node: Array) -> Array:
    blocked = _reduce_in_blocks(node)
    return node if blocked is None else blocked


def _reduce_in_blocks(node: Array) -> Array | None:
    """A long reduction goes in two steps, for more threads and less rounding."""
    if node.primitive != "reduce" or node.is_static:
        return None
    (x,), operation, axes = node.operands, node.attributes["operation"], node.attributes["axes"]
    length, after = ops.count(x, axes), sizes.product(x.shape[axes[-1] + 1 :])
    block = _BLOCK if after == 1 else _BLOCK // 16
    if sizes.known(length <= block):
        return None
    for first in range(len(axes) - 1, 0, -1):
        inner = ops.count(x, axes[first:])
        if sizes.estimate(inner) >= 32 or (len(axes) == 2 and not sizes.known(node.size <= 4)):
            rows = primitives.reduce(x, operation=operation, axes=axes[first:])
            return primitives.reduce(rows, operation=operation, axes=axes[:first])
    is_run = all(x.shape[axis] == 1 for axis in range(axes[0], axes[-1]) if axis not in axes)
    before = sizes.product(x.shape[: axes[0]])
    if not (is_run and sizes.known(before <= 4) and sizes.estimate(after) <= 256):
        return None
    blocks, each = sizes.ceil_divide(length, block), sizes.minimum(length, block)
    rows = primitives.reshape(x, shape=(before, length, after))
    fill = ops.constant(identity(operation, x.dtype), x.dtype)
    rows = primitives.pad(rows, fill, before=(0, 0, 0), shape=(before, blocks * each, after))
    partial = primitives.reshape(rows, shape=(before, blocks, each, after))
    for axis in (2, 1):
        partial = primitives.reduce(partial, operation=operation, axes=(axis,))
    return primitives.reshape(partial, shape=node.shape)


class _MapsBeforeViews:
    """Moves pointwise work up to the product that it follows, where it becomes an epilogue."""

    def __init__(self) -> None:
        self._after_product: set[Array] = set()

    def __call__(self, node: Array) -> Array | None:
        if node.primitive in ("matmul", "convolve") and not node.is_static:
            self._after_product.add(node)
        if node.primitive not in POINTWISE:
            return None
        if not self._after_product.isdisjoint(node.operands):
            self._after_product.add(node)
            return None
        for view in node.operands:
            if self._leads_to_product(view):
                sources = [self._undone(view, x) for x in node.operands]
                if all(x is not None for x in sources):
                    moved = primitives.BUILDERS[node.primitive](*sources, **node.attributes)
                    further = self(moved)
                    moved = moved if further is None else further
                    return primitives.BUILDERS[view.primitive](moved, **view.attributes)
        return None

    def _leads_to_product(self, x: Array) -> bool:
        while x.primitive in ("reshape", "transpose"):
            x = x.operands[0]
        return x in self._after_product

    @staticmethod
    def _undone(view: Array, x: Array) -> Array | None:
        """``x`` as it would be before the view, unless that would scatter its reads."""
        source = view.operands[0]
        if view.primitive == "reshape":
            is_same = x.primitive == "reshape" and x.operands[0].shape == source.shape
            if is_same or uniform(x) is not None or source.shape[-1:] == view.shape[-1:]:
                return primitives.reshape(x, shape=source.shape)
        elif uniform(x) is not None or x.attributes == view.attributes:
            order = view.attributes["order"]
            return primitives.transpose(x, order=tuple(map(order.index, range(view.ndim))))
        return None
