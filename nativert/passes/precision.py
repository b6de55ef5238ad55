"""Runs the products of a float32 model with its weights in fewer bits, when asked to."""

from __future__ import annotations

import numpy as np

from nativert import ops
from nativert.ir import primitives, sizes
from nativert.ir.dtypes import FLOAT32, INT32, DType
from nativert.ir.graph import VIEWS, Array, Graph
from nativert.ir.rewriting import rewrite
from nativert.passes import winograd
from nativert.passes.fusion import is_product

_DEEPEST = (2**31 - 1) // (255 * 127)
"""The most 8-bit products that int32 is sure to hold the sum of."""


def reduce_precision(graph: Graph, precision: str) -> Graph:
    if precision == "int8":
        return rewrite(graph, _in_bytes)
    return _in_bfloat16(graph) if precision == "bfloat16" else graph


def _depth(node: Array) -> int:
    weights = node.operands[1]
    is_matmul = node.primitive == "matmul"
    return sizes.estimate(weights.shape[-2] if is_matmul else sizes.product(weights.shape[1:]))


def _is_worthwhile(node: Array) -> bool:
    """Small products gain nothing, and those on raw inputs are the most sensitive."""
    if not is_product(node) or node.is_static or node.operands[0].dtype != FLOAT32:
        return False
    weights = node.operands[1]
    outputs, inputs = weights.shape[:2] if node.primitive == "convolve" else weights.shape[:-3:-1]
    return weights.is_static and sizes.known(inputs >= 32) and sizes.known(outputs >= 16)


def _again(node: Array, *operands: Array, **changed: object) -> Array:
    return primitives.BUILDERS[node.primitive](*operands, **{**node.attributes, **changed})


def _in_bfloat16(graph: Graph) -> Graph:
    """An array that feeds a product is stored only in bfloat16, and its other readers widen it."""
    import ml_dtypes

    half = np.dtype(ml_dtypes.bfloat16)

    def is_chosen(node: Array) -> bool:
        return _is_worthwhile(node) and not winograd.suits(node)

    sources = {_source(node.operands[0]) for node in graph.body.walk() if is_chosen(node)}
    sources -= {*map(_source, graph.body.results)}

    def rounded(old: Array, new: Array) -> Array:
        if is_chosen(new):
            new = _again(new, *(_narrowed(x, half) for x in new.operands))
        is_rounded = old in sources and old.primitive == "map"
        return ops.cast(ops.cast(new, half), FLOAT32) if is_rounded else new

    return rewrite(graph, then=rounded)


def _source(x: Array) -> Array:
    while x.primitive in VIEWS or x.primitive == "pad":
        x = x.operands[0]
    return x


def _narrowed(x: Array, half: DType) -> Array:
    if x.primitive == "cast" and x.operands[0].dtype == half:
        return x.operands[0]
    if not x.is_static and _source(x) is not x:
        return _again(x, *(_narrowed(operand, half) for operand in x.operands))
    return ops.cast(x, half)


def _in_bytes(node: Array) -> Array | None:
    """Weights get a scale for each output. Each row or image gets its own range as it comes, so
    the rows of a batch stay independent."""
    if not _is_worthwhile(node) or _depth(node) > _DEEPEST:
        return None
    x, weights = node.operands
    is_matmul = node.primitive == "matmul"
    inputs, taps = (-1, -2) if is_matmul else (range(1, x.ndim),) * 2

    def nonzero(scale: Array) -> Array:
        return ops.where(ops.equal(scale, 0), 1, scale)

    low = ops.minimum(ops.min(x, inputs, keepdims=True), 0)
    step = nonzero((ops.maximum(ops.max(x, inputs, keepdims=True), 0) - low) / 255)
    zero = ops.rint(-low / step)
    left = ops.cast(ops.minimum(ops.rint(x * (1 / step)) + zero, 255), np.uint8)
    scales = nonzero(ops.max(ops.absolute(weights), taps, keepdims=True) / 127)
    right = ops.cast(ops.rint(weights / scales), np.int8)
    totals = ops.sum(ops.cast(right, INT32), taps, keepdims=True)
    if not is_matmul:
        scales, totals = (ops.per_channel(y, x.ndim) for y in (scales, totals))
    sums = _again(node, left, right, dtype=INT32) - ops.cast(zero, INT32) * totals
    return ops.cast(sums, FLOAT32) * step * scales
