"""Gives the expression for one element of an array, by following its index back to storage."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nativert import ops
from nativert.ir import sizes
from nativert.ir.dtypes import BOOL, INT64
from nativert.ir.graph import Array
from nativert.ir.loops import (
    Apply,
    Constant,
    Counter,
    Element,
    Expression,
    Guarded,
    Index,
    Lookup,
    Reduction,
    Storage,
    flatten,
    unflatten,
)
from nativert.ir.scalars import SCALARS
from nativert.ir.sizes import Shape, Size


def counters(shape: Sequence[Size]) -> tuple[Shape, list[Counter]]:
    """An index that ranges over a shape, and its loops. An axis that is 1 long needs none."""
    loops = {axis: Counter(length) for axis, length in enumerate(shape) if length != 1}
    return tuple(loops[a].size if a in loops else 0 for a in range(len(shape))), [*loops.values()]


def element(storage: Storage, index: Sequence[Size]) -> Element:
    return Element(storage.dtype, storage, indices=tuple(index))


class Indexer:
    """Builds the expressions of one stage.

    ``find`` gives the storage of an array that is to be read rather than computed. ``keep`` stores
    an array with its axes in the given order.
    """

    def __init__(
        self,
        find: Callable[[Array], Storage | None],
        keep: Callable[[Array, tuple[int, ...]], Storage],
    ) -> None:
        self._find, self._keep = find, keep
        self.known: dict[tuple[Array, Shape], Expression] = {}
        self._copies: dict[Array, Storage] = {}

    def read_from(self, x: Array, storage: Storage) -> None:
        """From now on ``x`` is read from this copy of it."""
        self._copies[x] = storage
        self.known.clear()

    def read(self, x: Array, index: Sequence[Size]) -> Expression:
        key = x, tuple(index)
        if key not in self.known:
            is_literal = x.primitive == "constant" and x.ndim == 0
            storage = None if is_literal else self._copies.get(x) or self._find(x)
            self.known[key] = self.compute(*key) if storage is None else element(storage, index)
        return self.known[key]

    def compute(self, x: Array, index: Shape) -> Expression:
        if (x, index) in self.known:
            return self.known[x, index]
        attributes = x.attributes
        match x.primitive:
            case "constant":
                return _constant(x, index)
            case "iota":
                return Index(INT64, indices=index)
            case "map" | "cast" | "bitcast":
                operands = tuple(self.read(operand, index) for operand in x.operands)
                return _applied(attributes.get("operation", x.primitive), x, operands)
            case "pad":
                return self._pad(x, index)
            case "gather":
                return self._gather(x, index)
            case "reduce":
                axes = attributes["axes"]
                inner, loops = counters([x.operands[0].shape[axis] for axis in axes])
                at = [inner[axes.index(a)] if a in axes else i for a, i in enumerate(index)]
                body = self.read(x.operands[0], at)
                return Reduction(x.dtype, attributes["operation"], tuple(loops), operands=(body,))
            case "convolve":
                return self.convolve(x, index)
        return self.read(x.operands[0], _source_index(x, index))

    def _pad(self, x: Array, index: Shape) -> Expression:
        source, fill = x.operands
        inside = [i - before for i, before in zip(index, x.attributes["before"], strict=True)]
        conditions = []
        for i, length, padded in zip(inside, source.shape, x.shape, strict=True):
            conditions += [] if length == padded else [i >= 0, i < length]
        if 0 in conditions:
            return self.read(fill, ())
        value, unknown = self.read(source, inside), tuple(c for c in conditions if c != 1)
        if not unknown:
            return value
        return Guarded(x.dtype, operands=(value, self.read(fill, ())), indices=unknown)

    def _gather(self, x: Array, index: Shape) -> Expression:
        source, *indices = x.operands
        places: list[Size] = []
        for array, length in zip(indices, source.shape, strict=False):
            value = self.read(array, index[: array.ndim])
            place = _as_size(value)
            if place is None or not (sizes.known(place >= 0) and sizes.known(place < length)):
                bound = f" {length} long" if isinstance(length, int) else " of the data"
                fault = f"{x.origin or 'gather'}: an index is out of range for an axis{bound}"
                place = Lookup(value, length, fault).size
            places.append(place)
        return self.read(source, [*places, *index[indices[0].ndim :]])

    def convolve(self, x: Array, index: Shape) -> Expression:
        """A convolution as a plain sum."""
        source, weights = x.operands
        batch, output, *position = index
        (*taps, channel), loops = counters([*weights.shape[2:], weights.shape[1]])
        group = output // (weights.shape[0] // x.attributes["groups"])
        at = (batch, group * weights.shape[1] + channel, *window_index(x, position, taps))
        # Weights are laid out like the channels-last data: the axis that vectors follow is last.
        is_wide = sizes.known(weights.shape[0] > 2 * x.attributes["groups"])
        order = (*range(2, x.ndim), *((1, 0) if is_wide or weights.shape[1] == 1 else (0, 1)))
        factor = element(self._keep(ops.cast(weights, x.dtype), order), (output, channel, *taps))
        value = self.read(source, at)
        if value.dtype != x.dtype:
            value = Apply(x.dtype, "cast", operands=(value,))
        term = Apply(x.dtype, "multiply", operands=(value, factor))
        return Reduction(x.dtype, "add", tuple(loops), operands=(term,))


def window_index(x: Array, position: Sequence[Size], taps: Sequence[Size]) -> list[Size]:
    """Where a window at ``position`` reads for one of its taps."""
    steps = zip(position, taps, x.attributes["strides"], x.attributes["dilations"], strict=True)
    return [at * stride + tap * dilation for at, tap, stride, dilation in steps]


def _source_index(view: Array, index: Shape) -> Sequence[Size]:
    source, attributes = view.operands[0], view.attributes
    match view.primitive:
        case "transpose":
            return [index[attributes["order"].index(axis)] for axis in range(view.ndim)]
        case "slice":
            steps = zip(attributes["starts"], attributes["steps"], index, strict=True)
            return [start + i * step for start, step, i in steps]
        case "broadcast":
            axes = zip(index, source.shape, view.shape, strict=False)
            # An axis that may or may not be 1 long is stepped along by 0 or by 1.
            return [i if n == m else i * sizes.minimum(n - 1, 1) for i, n, m in axes]
        case "windows":
            kept = source.ndim - len(attributes["window"])
            position, taps = index[kept : source.ndim], index[source.ndim :]
            return [*index[:kept], *window_index(view, position, taps)]
    assert view.primitive == "reshape", view
    return _reshaped(index, view.shape, source.shape)


def _reshaped(index: Shape, shape: Shape, source: Shape) -> Shape:
    """Cuts the shapes into runs of equal size, to keep each out of the others' divisions."""
    for ours in range(1, len(shape) + 1):
        size = sizes.product(shape[:ours])
        for theirs in range(len(source) + 1):
            is_cut = (ours, theirs) != (len(shape), len(source)) and size != 0
            if is_cut and size == sizes.product(source[:theirs]):
                head = unflatten(flatten(index[:ours], shape[:ours]), source[:theirs])
                return (*head, *_reshaped(index[ours:], shape[ours:], source[theirs:]))
    if shape and source and shape[-1] == source[-1]:
        return (*_reshaped(index[:-1], shape[:-1], source[:-1]), index[-1])
    return unflatten(flatten(index, shape), source)


def _constant(x: Array, index: Shape) -> Expression:
    value = x.attributes["value"]
    if value.dtype != object and value.size:
        return Constant(x.dtype, value.reshape(()))
    flat = flatten(index, x.shape)
    choices = (sizes.equal(flat, place) * item for place, item in enumerate(value.ravel()))
    return Index(x.dtype, indices=(sizes.total(choices),))


def _as_size(x: Expression) -> Size | None:
    """Narrow integers wrap, and so do products of huge ones; sizes do not."""
    if x.dtype not in (INT64, BOOL):
        return None
    if isinstance(x, Constant) and abs(int(x.value)) < np.iinfo(np.int32).max:
        return int(x.value)
    return x.indices[0] if isinstance(x, Index) else None


def _applied(operation: str, x: Array, operands: tuple[Expression, ...]) -> Expression:
    """Arithmetic on loop variables stays symbolic, so that a gather by it is as good as a view."""
    rule = SCALARS[operation].on_sizes if x.primitive == "map" else None
    values = [_as_size(operand) for operand in operands]
    if rule is not None and all(v is not None and len(sizes.terms(v)) < 8 for v in values):
        result = rule(*values)
        if result is not None and all(map(_is_tame, sizes.terms(result).items())):
            return Index(x.dtype, indices=(result,))
    return Apply(x.dtype, operation, operands=operands)


def _is_tame(term: tuple[sizes.Monomial, int]) -> bool:
    monomial, factor = term
    return abs(factor) < 2**31 and len(set(monomial)) == len(monomial) <= 3
