"""The maths of classical models: transforms of scores, and support vector machines."""

from __future__ import annotations

import math

import numpy as np

from nativert.ir.broadcasting import as_array
from nativert.ir.dtypes import INT64
from nativert.ir.effects import repeat
from nativert.ir.graph import Array
from nativert.ir.primitives import constant
from nativert.ops import reductions
from nativert.ops.indexing import narrow, select, take
from nativert.ops.pointwise import absolute, cast, equal, exp, log, sign, sqrt, where
from nativert.ops.shapes import concat, full, iota, unsqueeze


def probit(p: Array) -> Array:
    """The normal quantile by Winitzki's approximation, as ONNX's implementations have it."""
    centred, a = p * 2 - 1, 0.147
    logarithm = log((1 - centred) * (1 + centred))
    middle = logarithm * 0.5 + 2 / (math.pi * a)
    return sign(centred) * sqrt(sqrt(middle * middle - logarithm / a) - middle) * math.sqrt(2)


def softmax_of_nonzero(x: Array) -> Array:
    """Along the last axis. Scores of zero take no share."""
    is_zero = absolute(x) <= 1e-7
    peak = reductions.max(where(is_zero, -math.inf, x), -1, keepdims=True)
    powers = where(is_zero, 0, exp(x - peak))
    return powers / reductions.sum(powers, -1, keepdims=True)


def squared_distances(x: Array, points: Array) -> Array:
    """``[rows, points]``, from ``[rows, features]`` and ``[features, points]``.

    A matrix product would be quicker, but it cancels for data far from the origin.
    """
    differences = unsqueeze(x, 2) - points
    return reductions.sum(differences * differences, 1)


def _by_opponent(wins: Array, losses: Array, classes: int) -> Array:
    """``[rows, class, opponent]``, with zeros on the diagonal.

    The operands have a column for each pair ``i < j``: what is ``i``'s, and what is ``j``'s.
    """
    first, second = np.triu_indices(classes, 1)
    places = np.full((classes, classes), 2 * len(first))
    places[first, second] = np.arange(len(first))
    places[second, first] = np.arange(len(first)) + len(first)
    columns = concat([wins, losses, full((wins.shape[0], 1), 0, wins.dtype)], 1)
    return take(columns, constant(places), 1)


def most_wins(decisions: Array, classes: int) -> Array:
    """The class that wins most pairs. A positive decision is for the first of its pair."""
    wins = cast(decisions > 0, np.int32)
    return reductions.argmax(reductions.sum(_by_opponent(wins, 1 - wins, classes), 2), 1)


def coupled(pairwise: Array, classes: int) -> Array:
    """Each class's probability, from that of the first in each pair.

    This is Wu, Lin and Weng's second method. It stops where libsvm does, which shows in the result.
    """
    wins, losses = (_by_opponent(p, 1 - p, classes) for p in (pairwise, 1 - pairwise))
    each = iota(classes)
    squares = reductions.sum(losses * losses, 2, keepdims=True)
    form = where(equal(unsqueeze(each, 1), each), squares, -wins * losses)

    def residuals(p: Array) -> Array:
        product = reductions.sum(form * unsqueeze(p, 1), 2)
        return reductions.sum(product * p, 1, keepdims=True) - product

    def improve(_: Array, turn: Array, is_open: Array, p: Array) -> list[Array]:
        one, errors = turn % classes, residuals(p)
        is_far = reductions.max(absolute(errors), 1, keepdims=True) >= 0.005 / classes
        is_open = where(equal(one, 0), is_far, is_open)
        change = take(errors / select(squares, 2, 0), unsqueeze(one, 0), 1)
        p = where(is_open, (p + where(equal(each, one), change, 0)) / (1 + change), p)
        return [reductions.any(is_open) & (turn + 1 < 100 * classes), turn + 1, is_open, p]

    even = full((pairwise.shape[0], classes), 1 / classes, pairwise.dtype)
    return repeat(improve, [as_array(True), as_array(0, INT64), narrow(even, 1, 0, 1) > 0, even])[3]
