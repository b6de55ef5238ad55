"""Basic, fancy and boolean indexing, to read and to assign."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.mutable import Mutable
from nativert.frontends.numpy import conversion, layouts
from nativert.frontends.numpy.conversion import python_type, read
from nativert.frontends.numpy.functions.table import implements, layout_of, store
from nativert.frontends.numpy.functions.ufuncs import compute
from nativert.frontends.numpy.functions.views import copied
from nativert.frontends.numpy.layouts import DENSE, UNKNOWN, Layout
from nativert.frontends.numpy.probing import probe
from nativert.frontends.numpy.recording import refuse
from nativert.frontends.numpy.symbolic import TABLE
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir import sizes
from nativert.ir.dtypes import BOOL, INT64
from nativert.ir.graph import Array, literal
from nativert.ir.sizes import Shape, Size


@dataclass(frozen=True)
class _Selection:
    """A key, split into a view and the arrays that then index its axes ``axes``.

    The axes that those arrays make go to position ``landing`` of the result.
    """

    view: Tensor
    axes: list[int]
    arrays: list[Array]
    landing: int
    is_element: bool

    def indices(self) -> list[Array]:
        """The arrays as integers: a mask gives one array for each of its axes."""
        groups = [ops.nonzero(x) if x.dtype == BOOL else [x] for x in self.arrays]
        return ops.broadcast_arrays(*(index for group in groups for index in group))

    def fronted(self) -> Mutable:
        """The view with the indexed axes first."""
        rest = [axis for axis in range(self.view.ndim) if axis not in self.axes]
        return self.view.mutable.transpose(self.axes + rest)


def _item(item: Any) -> Any:
    """A key's item as None, an ellipsis, a slice, a size or an Array."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, np.integer) or (python_type(item) is int and not isinstance(item, Tensor)):
        return conversion.size(item)
    index = read(item, INT64 if isinstance(item, Sequence) and not item else None)
    if index.dtype.kind not in "biu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    known = None if _is_fancy(index) else literal(index)
    return index if known is None else known.item()


def _is_fancy(item: Any) -> bool:
    return isinstance(item, Array) and (item.ndim > 0 or item.dtype == BOOL)


def _width(item: Any) -> int:
    """How many of the array's axes an item takes."""
    if isinstance(item, Array) and item.dtype == BOOL:
        return item.ndim
    return item is not None and item is not Ellipsis


def _select(a: Tensor, key: Any) -> _Selection:
    items = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    dots, spare = sum(item is Ellipsis for item in items), a.ndim - sum(map(_width, items))
    if dots > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if spare < 0:
        raise IndexError(f"too many indices for array: array is {a.ndim}-dimensional")
    is_fancy = any(map(_is_fancy, items))
    view, axis = a.mutable, 0
    axes: list[int] = []
    arrays, turns = [], []
    for turn, item in enumerate(items):
        if item is Ellipsis:
            axis += spare
        elif item is None:
            view, axis = _with_axis(view, axis), axis + 1
        elif isinstance(item, slice):
            view, axis = _sliced(view, axis, item), axis + 1
        elif is_fancy:
            index = ops.as_array(item)
            if index.dtype == BOOL and not index.ndim:  # a mask over a new axis
                view, index = _with_axis(view, axis), ops.unsqueeze(index, 0)
            masked = index.shape if index.dtype == BOOL else ()
            for mine, its in zip(view.shape[axis:], masked, strict=False):
                ops.same_size(mine, its, "a boolean index does not match the array's shape")
            axes += range(axis, axis + _width(index))
            axis += _width(index)
            arrays.append(index)
            turns.append(turn)
        else:
            view = _picked(view, axis, item) if isinstance(item, Array) else view.select(axis, item)
    is_together = bool(turns) and turns[-1] - turns[0] == len(turns) - 1
    layout = Layout(is_ordered=a.layout.is_ordered) if is_fancy else _layout(a, items)
    landing = axes[0] if is_together else 0
    return _Selection(a.alias(view, layout), axes, arrays, landing, not (view.ndim or dots))


def _with_axis(view: Mutable, axis: int) -> Mutable:
    return view.reshaped(lambda x: ops.unsqueeze(x, axis))


def _picked(view: Mutable, axis: int, index: Array) -> Mutable:
    """The view of the positions along an axis that are known only at run time."""

    def write(base: Array, value: Array) -> Array:
        rows = ops.move_axes(value, axis, 0) if index.ndim else value
        return ops.move_axes(ops.scatter(ops.move_axes(base, axis, 0), [index], rows), 0, axis)

    return view.view(lambda base: ops.take(base, index, axis), write)


def _depends_on_data(bound: Any) -> bool:
    return isinstance(bound, Tensor) and not bound.is_decidable


def _sliced(view: Mutable, axis: int, item: slice) -> Mutable:
    step, ends = 1 if item.step is None else operator.index(item.step), (item.start, item.stop)
    if not any(map(_depends_on_data, ends)):
        start, stop = (None if end is None else conversion.size(end) for end in ends)
        return view if start is stop is None and step == 1 else view.slice(axis, start, stop, step)
    length = view.shape[axis]
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def bound(end: Any, default: Size) -> Array:
        at = ops.constant(default) if end is None else read(end, INT64)
        return at if end is None else ops.clip(ops.where(at < 0, at + length, at), low, high)

    first, last = (
        bound(ends[0], low if step > 0 else high),
        bound(ends[1], high if step > 0 else low),
    )
    count = ops.measure(ops.relu(-((first - last) // step)), length)
    return _picked(view, axis, ops.iota(count) * step + first)


def _layout(a: Tensor, items: list[Any]) -> Layout:
    """That of the view which a basic key gives."""
    rest = [item for item in items if item is not None]
    while rest and not isinstance(rest[0], slice) and rest[0] is not Ellipsis:
        rest.pop(0)
    if rest and isinstance(rest[0], slice) and rest[0].step is None:
        rest.pop(0)
    is_whole = (
        x is Ellipsis or (isinstance(x, slice) and x.start is x.stop is x.step) for x in rest
    )
    if a.layout.is_dense and all(is_whole):
        return DENSE
    key: list[Any] = []
    for item in items:
        if isinstance(item, slice):
            ends = [x for x in (item.start, item.stop) if x is not None]
            if any(map(_depends_on_data, ends)) or layouts.hints(conversion.shape(ends)) is None:
                return Layout(is_ordered=a.layout.is_ordered)
            first, last = (
                x if x is None else sizes.hint(conversion.size(x)) for x in (item.start, item.stop)
            )
            item = slice(first, last, item.step)
        key.append(item if item is None or item is Ellipsis or isinstance(item, slice) else 0)
    key += [] if any(item is Ellipsis for item in key) else [Ellipsis]
    return a.layout.viewed(a.mutable.shape, lambda x: x[tuple(key)], keeps_order=True)


@implements(operator.getitem, gives_scalars=False)
def _getitem(a: Tensor, key: Any) -> Any:
    chosen = _select(a, key)
    value, items = chosen.view.read(), key if isinstance(key, tuple) else (key,)
    if chosen.is_element:
        return Tensor.new(value, is_scalar=True)
    if not chosen.arrays:  # an array with no axes indexes like an integer, but gives a copy
        is_view = all(x.is_scalar for x in items if isinstance(x, Tensor))
        return chosen.view if is_view else copied(chosen.view, "K")
    indices = chosen.indices()
    rank = indices[0].ndim
    if len(indices) == 1:
        result = ops.take(value, indices[0], chosen.axes[0])
    else:
        result = ops.gather(chosen.fronted().read(), indices)
        result = ops.move_axes(result, range(rank), range(chosen.landing, chosen.landing + rank))
    if chosen.landing:
        return Tensor.new(result, probe(operator.getitem, (a, key), {}, result.shape))
    return Tensor.new(result, layout_of(operator.getitem, (a, key), {}, result.shape))


def _fitted(value: Array, rank: int) -> Array:
    """Assignment drops the leading axes that the target lacks, if they are 1 long."""
    return ops.squeeze(value, range(max(value.ndim - rank, 0)))


def _scatter(chosen: _Selection, value: Array, operation: str | None = None) -> None:
    target, indices = chosen.view.alias(chosen.fronted(), UNKNOWN), chosen.indices()
    picked, rest = indices[0].shape, target.mutable.shape[len(indices) :]
    shape: Shape = (*rest[: chosen.landing], *picked, *rest[chosen.landing :])
    value = ops.broadcast_to(_fitted(value, len(shape)), shape)
    landed = range(chosen.landing, chosen.landing + len(picked))
    value = ops.move_axes(value, landed, range(len(picked)))
    target.write(ops.scatter(target.read(), indices, value, operation))


def _setitem(a: Tensor, key: Any, value: Any) -> None:
    if a.is_scalar:
        a.write(a.read())  # which raises NumPy's error
    chosen, new = _select(a, key), read(value, a.dtype)
    if not chosen.arrays:
        chosen.view.write(_fitted(new, chosen.view.ndim))
        return
    mask, later = chosen.arrays[0], chosen.view.ndim - chosen.axes[-1] - 1
    if len(chosen.arrays) == 1 and mask.dtype == BOOL and new.ndim <= later:
        # The same value goes wherever the mask is set, so nothing needs counting.
        mask = ops.reshape(mask, mask.shape + (1,) * later)
        chosen.view.write(ops.where(mask, new, chosen.view.read()))
    else:
        _scatter(chosen, new)


TABLE[operator.setitem] = _setitem


@implements(np.ufunc.at)
def _at(ufunc: Any, a: Tensor, indices: Any, b: Any) -> None:
    chosen, name = _select(a, indices), ufunc.__name__
    if not chosen.arrays:
        chosen.view.write(compute(ufunc, chosen.view, b))
        return
    is_exact = a.dtype.kind == "f" or (a.dtype != BOOL and read(b).dtype.kind != "f")
    if name not in ("add", "subtract", "multiply", "maximum", "minimum") or not is_exact:
        refuse(f"np.{name}.at cannot be compiled for these dtypes")
    value = read(b, a.dtype)
    _scatter(chosen, *((-value, "add") if name == "subtract" else (value, name)))


@implements(np.ndarray.fill)
def _fill(a: Tensor, value: Any) -> None:
    a.write(read(value, a.dtype))


@implements(np.copyto)
def _copyto(dst: Tensor, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    value = conversion.promoted(src, dst)[0] if python_type(src) else _fitted(read(src), dst.ndim)
    before = dst.read()
    store(dst, value, casting)
    dst.write(ops.where(read(where), dst.read(), before))


@implements(np.putmask)
def _putmask(a: Tensor, mask: Array, values: Any) -> None:
    old, pool = a.read(), ops.flatten(read(values, a.dtype))
    cycled = ops.reshape(ops.gather(pool, [ops.iota(old.size) % pool.size]), old.shape)
    a.write(ops.where(ops.reshape(mask, old.shape), cycled, old))


@implements(np.place)
def _place(arr: Tensor, mask: Array, vals: Any) -> None:
    old, pool = ops.flatten(arr.read()), ops.flatten(read(vals, arr.dtype))
    chosen = ops.reshape(ops.cast(mask, BOOL), old.shape)
    turns = ops.scan("add", ops.cast(chosen, INT64), 0) - 1
    new = ops.where(chosen, ops.gather(pool, [turns % pool.size]), old)
    arr.write(ops.reshape(new, arr.mutable.shape))


@implements(np.put, np.ndarray.put)
def _put(a: Tensor, ind: Array, v: Any) -> None:
    pool = ops.flatten(read(v, a.dtype))
    cycled = ops.gather(pool, [ops.iota(ind.size) % pool.size])
    flat = ops.scatter(ops.flatten(a.read()), [ops.flatten(ind)], cycled)
    a.write(ops.reshape(flat, a.mutable.shape))


@implements(np.take)
def _take(a: Array, indices: Array, axis: int | None = None, *, mode: str = "raise") -> Array:
    a, axis = (ops.flatten(a), 0) if axis is None else (a, axis)
    indices, length = ops.cast(indices, INT64), a.shape[ops.one_axis(axis, a.ndim)]
    if mode != "raise":
        indices = indices % length if mode == "wrap" else ops.clip(indices, 0, length - 1)
    return ops.take(a, indices, axis)


def _along(arr: Array, indices: Array, axis: int) -> list[Array]:
    ops.require(indices.ndim == arr.ndim, "the indices must have as many axes as the array")
    axis = ops.one_axis(axis, arr.ndim)
    return [indices if i == axis else ops.positions(arr.shape, i) for i in range(arr.ndim)]


@implements(np.take_along_axis)
def _take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    arr = ops.flatten(arr) if axis is None else arr
    return ops.gather(arr, _along(arr, indices, axis or 0))


@implements(np.put_along_axis)
def _put_along_axis(arr: Tensor, indices: Array, values: Any, axis: int | None) -> None:
    old = ops.flatten(arr.read()) if axis is None else arr.read()
    new = ops.scatter(old, _along(old, indices, axis or 0), read(values, arr.dtype))
    arr.write(ops.reshape(new, arr.mutable.shape))


@implements(np.nonzero)
def _nonzero(a: Array) -> tuple[Array, ...]:
    return tuple(ops.nonzero(a))


@implements(np.flatnonzero)
def _flatnonzero(a: Array) -> Array:
    return ops.flat_nonzero(a)


@implements(np.argwhere)
def _argwhere(a: Array) -> Tensor:
    return Tensor.new(ops.stack(ops.nonzero(a), 1), UNKNOWN)


@implements(np.compress)
def _compress(condition: Array, a: Array, axis: int | None = None) -> Array:
    return _take(a, ops.flat_nonzero(condition), axis)


@implements(np.extract)
def _extract(condition: Array, arr: Array) -> Array:
    return _compress(condition, arr)


@implements(np.choose)
def _choose(a: Array, choices: Any) -> Array:
    options = conversion.promoted(*choices)
    ops.check(ops.all((a >= 0) & (a < len(options))), "an entry of the choice array is invalid")
    result = ops.broadcast_arrays(a, *options)[1]
    for number, option in enumerate(options[1:], 1):
        result = ops.where(ops.equal(a, number), option, result)
    return result


@implements(np.ravel_multi_index)
def _ravel_multi_index(multi_index: list[Array], dims: Shape) -> Array:
    flat = ops.constant(0)
    for index, length in zip(multi_index, dims, strict=True):
        index = ops.cast(index, INT64)
        ops.check(ops.all((index >= 0) & (index < length)), "an index is out of bounds")
        flat = flat * length + index
    return flat


@implements(np.unravel_index)
def _unravel_index(indices: Array, shape: Shape) -> tuple[Array, ...]:
    flat = ops.cast(indices, INT64)
    ops.check(ops.all((flat >= 0) & (flat < sizes.product(shape))), "an index is out of bounds")
    return tuple(
        flat // stride % n for stride, n in zip(sizes.strides_of(shape), shape, strict=True)
    )
