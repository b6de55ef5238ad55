"""Lowers matrix products and convolutions: picks a tiling, and lays their factors out for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nativert import ops
from nativert.ir import primitives, sizes
from nativert.ir.dtypes import INT32, DType
from nativert.ir.graph import Array
from nativert.ir.loops import (
    Counter,
    Element,
    Expression,
    Guarded,
    Product,
    Storage,
    Sum,
    Tiling,
    counters_in,
    lookups_in,
    stride_along,
    unflatten,
)
from nativert.ir.sizes import Shape, Size
from nativert.passes.indexing import Indexer, counters, element, window_index
from nativert_executor.native.target import Target

Keep = Callable[[Array, tuple[int, ...]], Storage]


def choose_tiling(node: Array, columns: Size, target: Target) -> Tiling:
    """The widest panel that wastes few lanes, and as many rows as the registers then hold."""
    (left, right), is_matmul = (x.dtype for x in node.operands), node.primitive == "matmul"
    lanes = target.vector_bytes // node.dtype.itemsize
    widest = 4 if target.vector_registers == 32 else 2
    # The many small matrices of a batch may each have only a few columns.
    vectors = 2 if sizes.product(node.operands[1].shape[:-2]) != 1 and is_matmul else widest
    if isinstance(columns, int):
        needed = max(1, -(-columns // lanes))
        choices = range(min(widest, needed), min(2, needed) - 1, -1)
        vectors = min(choices, key=lambda n: -(-needed // n) * (n + 0.25))
    rows = min(12 if is_matmul else 8, target.vector_registers * 3 // 4 // vectors)

    def tiling(instruction: str, left: DType, right: DType, group: int) -> Tiling:
        return Tiling(instruction, left, right, group, lanes, vectors, rows)  # type: ignore[arg-type]

    if node.dtype == INT32 and left.itemsize == 1 and target.is_x86:
        if (left.name, right.name) == ("uint8", "int8") and "avx512vnni" in target.features:
            return tiling("bytes", left, right, 4)
        return tiling("words", np.dtype("int16"), np.dtype("int16"), 2)
    if left.name == "bfloat16" and "avx512bf16" in target.features:
        return tiling("halves", left, right, 2)
    return tiling("plain", node.dtype, node.dtype, 1)


def result_order(node: Array) -> tuple[int, ...]:
    """Convolutions give their channels last."""
    return (0, *range(2, node.ndim), 1) if node.primitive == "convolve" else (*range(node.ndim),)


@dataclass(frozen=True)
class _Factors:
    loops: tuple[Counter, ...]
    index: Shape
    depth: tuple[Counter, ...]
    left: Expression
    right: Callable[[Counter, Counter], tuple[Expression, bool]]


def lower_product(
    node: Array, end: Array, result: Storage, indexer: Indexer, keep: Keep, target: Target
) -> Product:
    """The stage that stores ``end``, the last array of the product's epilogue."""
    is_matmul = node.primitive == "matmul"
    columns = node.shape[-1] if is_matmul else node.shape[1] // node.attributes["groups"]
    tiling = choose_tiling(node, columns, target)
    factors = (_matmul if is_matmul else _convolution)(node, tiling, indexer, keep)
    panel, column = Counter(sizes.ceil_divide(columns, tiling.width)), Counter(tiling.width)
    right, is_packed = factors.right(panel, column)
    indexer.known[node, factors.index] = Sum(node.dtype)
    values = indexer.compute(end, factors.index), factors.left, right
    return Product(
        node.origin or node.primitive,
        factors.loops,
        (element(result, factors.index),),
        values,
        factors.depth,
        panel,
        column,
        tiling,
        is_packed,
    )


def _matmul(node: Array, tiling: Tiling, indexer: Indexer, keep: Keep) -> _Factors:
    a, b = node.operands
    # Trailing batch axes that the right factor does not have are just more rows.
    split = max((axis + 1 for axis in range(b.ndim - 2) if b.shape[axis] != 1), default=0)
    batch, loops = counters(node.shape[:split])
    row, column = Counter(sizes.product(node.shape[split:-1])), Counter(node.shape[-1])
    outer = (*batch, *unflatten(row.size, node.shape[split:-1]))
    k = Counter(sizes.ceil_divide(a.shape[-1], tiling.group))

    def own(x: Array, index: Shape) -> Shape:
        return tuple(0 if length == 1 else i for i, length in zip(index, x.shape, strict=False))

    a = _whole_groups(ops.cast(a, tiling.left), -1, tiling)
    at = (*own(a, outer), k.size * tiling.group)
    is_usable = a.dtype == node.operands[0].dtype and _lies_in_groups(indexer, a, at, -1, tiling)
    left = indexer.read(a, at) if is_usable else None
    if left is None or not _runs_along(left, k, tiling.group if tiling.group > 1 else None):
        left = element(keep(a, tuple(range(a.ndim))), at)

    def right(panel: Counter, inside: Counter) -> tuple[Expression, bool]:
        rows = sizes.estimate(row.extent)
        is_small = sizes.known(node.shape[-1] <= 128) or rows < 32
        if not b.is_static and b.dtype == tiling.right and tiling.group == 1 and is_small:
            at = (*own(b, outer[:-1]), k.size, panel.size * tiling.width + inside.size)
            direct = indexer.read(b, at)
            if _runs_along(direct, inside, 1) and _runs_along(direct, k, None):
                return direct, False
        at = (*own(b, outer[:-1]), panel.size, k.size, inside.size, 0)
        return element(packed(b, tiling, keep), at), True

    return _Factors((*loops, row, column), (*outer, column.size), (k,), left, right)


def _convolution(node: Array, tiling: Tiling, indexer: Indexer, keep: Keep) -> _Factors:
    x, weights = node.operands
    groups, rank = node.attributes["groups"], node.ndim
    outputs, channels, window = weights.shape[0] // groups, weights.shape[1], weights.shape[2:]
    (group,), loops = counters([groups])
    pixels = (node.shape[0], *node.shape[2:])
    row, column = Counter(sizes.product(pixels)), Counter(outputs)
    image, *position = unflatten(row.size, pixels)
    taps, tap_loops = counters(window)
    k = Counter(sizes.ceil_divide(channels, tiling.group))
    channel = (group * k.extent + k.size) * tiling.group
    at = (image, channel, *window_index(node, position, taps))

    def by_group(y: Array) -> Array:
        split = primitives.reshape(y, shape=(y.shape[0], groups, channels, *y.shape[2:]))
        split = _whole_groups(split, 2, tiling)
        return primitives.reshape(split, shape=ops.with_length(y.shape, 1, groups * split.shape[2]))

    # With few channels, a stored border lets a whole row of the window be one run of memory.
    source, widths = x, None
    is_whole = sizes.known(channels % tiling.group <= 0)
    if x.primitive == "pad" and x.shape[:2] == x.operands[0].shape[:2] and is_whole:
        is_deep = sizes.known(channels >= 16) and sizes.known(channels * tiling.vectors >= 32)
        source, widths = (x.operands[0], x.attributes) if is_deep else (x, None)
    source = by_group(ops.cast(source, tiling.left))
    inside = (
        at if widths is None else tuple(i - n for i, n in zip(at, widths["before"], strict=True))
    )
    is_usable = x.dtype == tiling.left and _lies_in_groups(indexer, source, inside, 1, tiling)
    left = indexer.read(source, inside) if is_usable and is_whole else None
    if left is None or not (_runs_along(left, k, tiling.group) or _is_one_plane(left, k)):
        left = element(keep(source, result_order(node)), inside)
    if widths is not None:
        edges = [(i >= 0, i < n) for i, n in zip(inside[2:], source.shape[2:], strict=True)]
        fill = primitives.broadcast(ops.cast(x.operands[1], tiling.left), shape=(channels,))
        padding = element(keep(fill, (0,)), (k.size * tiling.group,))
        conditions = tuple(c for pair in edges for c in pair if c != 1)
        if conditions:
            left = Guarded(left.dtype, operands=(left, padding), indices=conditions)

    def right(panel: Counter, inside: Counter) -> tuple[Expression, bool]:
        matrix = primitives.reshape(weights, shape=(groups, outputs, channels, *window))
        matrix = _whole_groups(
            primitives.transpose(matrix, order=(0, *range(3, rank + 1), 2, 1)), -2, tiling
        )
        matrix = primitives.reshape(
            matrix, shape=(groups, sizes.product(matrix.shape[1:-1]), outputs)
        )
        step = sizes.total(t * n for t, n in zip(taps, sizes.strides_of(window), strict=True))
        at = (group, panel.size, step * k.extent + k.size, inside.size, 0)
        return element(packed(matrix, tiling, keep), at), True

    index = (image, group * outputs + column.size, *position)
    return _Factors((*loops, row, column), index, (*tap_loops, k), left, right)


def _runs_along(x: Expression, counter: Counter, wanted: int | None) -> bool:
    """Whether ``x`` is plain memory, at one stride along a loop: the wanted one, if there is."""
    if not isinstance(x, Element) or any(map(lookups_in, x.indices)):
        return False
    stride = stride_along(x.storage.offset(x.indices), counter)
    return stride is not None and not counters_in(stride) and wanted in (None, stride)


def _lies_in_groups(indexer: Indexer, x: Array, at: Shape, axis: int, tiling: Tiling) -> bool:
    """Whether the rest of a group, which one load fetches, follows the element ``at`` in memory."""
    if tiling.group == 1:
        return True
    place = Counter(tiling.group)
    index = ops.with_length(at, axis % x.ndim, at[axis] + place.size)
    return _runs_along(indexer.read(x, index), place, 1)


def _is_one_plane(x: Expression, k: Counter) -> bool:
    return k.extent == 1 and x.dtype.itemsize >= 4 and _runs_along(x, k, None)


def _whole_groups(x: Array, axis: int, tiling: Tiling) -> Array:
    return _rounded_up(x, axis % x.ndim, tiling.group)


def _rounded_up(x: Array, axis: int, multiple: int) -> Array:
    shape = ops.with_length(x.shape, axis, sizes.ceil_divide(x.shape[axis], multiple) * multiple)
    return primitives.pad(x, ops.constant(0, x.dtype), before=(0,) * x.ndim, shape=shape)


def packed(b: Array, tiling: Tiling, keep: Keep) -> Storage:
    """``[..., depth, columns]`` as ``[..., panel, step, column, place in the step's group]``."""
    b = _rounded_up(_whole_groups(ops.cast(b, tiling.right), -2, tiling), b.ndim - 1, tiling.width)
    *batch, depth, columns = b.shape
    split = (depth // tiling.group, tiling.group, columns // tiling.width, tiling.width)
    first = len(batch)
    order = (*range(first), first + 2, first, first + 3, first + 1)
    panels = primitives.transpose(primitives.reshape(b, shape=(*batch, *split)), order=order)
    return keep(panels, tuple(range(panels.ndim)))
