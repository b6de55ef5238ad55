"""Indexing by tensors, and embeddings."""

from __future__ import annotations

from collections.abc import Sequence

from nativert import ops
from nativert.frontends.pt2.aten.promotion import operand, with_axis
from nativert.frontends.pt2.aten.registry import aten
from nativert.ir import sizes
from nativert.ir.dtypes import BOOL, INT64, identity, is_float, widened
from nativert.ir.graph import Array, Operand
from nativert.ir.sizes import Size
from nativert.ir.tracing import describe
from nativert.ops import sets

Indices = Sequence[Array | None]

_OPERATIONS = {
    **dict.fromkeys(["sum", "add", "mean"], "add"),
    **dict.fromkeys(["prod", "multiply"], "multiply"),
    "amax": "maximum",
    "amin": "minimum",
}


def _from_front(index: Array) -> Array:
    """Where torch refuses a negative index, it must fault and not count from the end."""
    index = ops.cast(index, INT64)
    return ops.where(index < 0, sizes.LARGEST, index)


def _is_mask(index: Array | None) -> bool:
    return index is not None and index.dtype.name in ("bool", "uint8")


def _by_axis(x: Array, indices: Indices) -> dict[int, Array]:
    """Integer indices, by the axis that they index. A mask becomes one for each of its axes."""
    found: dict[int, Array] = {}
    axis = 0
    for index in indices:
        if index is not None and _is_mask(index):
            message = f"the mask {describe(index.shape)} does not fit {describe(x.shape)}"
            for offset, length in enumerate(index.shape):
                ops.same_size(length, x.shape[axis + offset], message)
            found.update(enumerate(ops.nonzero(index), axis))
            axis += index.ndim
        else:
            found.update({} if index is None else {axis: index})
            axis += 1
    return found


def _result_axes(found: dict[int, Array]) -> tuple[range, range]:
    """The axes that the indices make in a gather's result, and in torch's."""
    rank, first = max(index.ndim for index in found.values()), min(found)
    start = first if max(found) - first + 1 == len(found) else 0
    return range(rank), range(start, start + rank)


def _without_scalar_masks(x: Array, indices: Indices) -> tuple[Array, Indices]:
    """A mask with no axes indexes a new axis of length 1."""
    axis, result = 0, []
    for index in indices:
        if index is not None and _is_mask(index) and index.ndim == 0:
            x, index = ops.unsqueeze(x, axis), with_axis(index)
        axis += index.ndim if index is not None and _is_mask(index) else 1
        result.append(index)
    return x, result


@aten("index.Tensor _unsafe_index")
def index(x: Array, indices: Indices) -> Array:
    x, indices = _without_scalar_masks(x, indices)
    found = _by_axis(x, indices)
    picked = ops.gather(ops.move_axes(x, list(found), range(len(found))), list(found.values()))
    return ops.move_axes(picked, *_result_axes(found))


@aten("index_put _unsafe_index_put")
def index_put(x: Array, indices: Indices, values: Array, accumulate: bool = False) -> Array:
    values, shape = ops.cast(values, x.dtype), x.shape
    x, indices = _without_scalar_masks(x, indices)
    (axis, mask), *others = [(i, given) for i, given in enumerate(indices) if given is not None]
    if _is_mask(mask) and not others and values.size == 1 and not accumulate:
        # One value for all: no need to count the elements, which would end a segment.
        mask = ops.reshape(mask, (*mask.shape, *[1] * (x.ndim - axis - mask.ndim)))
        return ops.reshape(ops.where(mask, ops.reshape(values, ()), x), shape)
    found = _by_axis(x, indices)
    front, (gathered, shown) = range(len(found)), _result_axes(found)
    rank = x.ndim - len(found) + len(gathered)
    lengths = (*[1] * rank, *values.shape)[values.ndim :]
    updates = ops.move_axes(ops.reshape(values, lengths), shown, gathered)
    operation = ("maximum" if x.dtype == BOOL else "add") if accumulate else None
    stored = ops.scatter(
        ops.move_axes(x, list(found), front), [*found.values()], updates, operation
    )
    return ops.reshape(ops.move_axes(stored, front, list(found)), shape)


@aten("index_select")
def index_select(x: Array, dim: int, index: Array) -> Array:
    return ops.take(with_axis(x), _from_front(with_axis(index)), dim)


@aten("take")
def take(x: Array, index: Array) -> Array:
    return ops.take(ops.flatten(x), index)


@aten("gather")
def gather(x: Array, dim: int, index: Array, sparse_grad: bool = False) -> Array:
    if index.size == 0:
        return index
    return ops.take_along_axis(with_axis(x), _from_front(with_axis(index)), dim)


@aten("take_along_dim")
def take_along_dim(x: Array, indices: Array, dim: int | None = None) -> Array:
    if dim is None:
        return take(x, ops.flatten(indices))
    axis = ops.one_axis(dim, x.ndim)
    shape = ops.broadcast_shapes(*(ops.with_length(y.shape, axis, 1) for y in (x, indices)))
    x, indices = (
        ops.broadcast_to(y, ops.with_length(shape, axis, y.shape[axis])) for y in (x, indices)
    )
    return ops.take_along_axis(x, indices, axis)


def _combine(
    x: Array, places: list[Array], src: Array, reduce: str | None, include_self: bool = True
) -> Array:
    if reduce is None:
        return ops.scatter(x, places, src)
    operation = _OPERATIONS[reduce]
    if x.dtype == BOOL:
        operation = {"add": "maximum", "multiply": "minimum"}.get(operation, operation)
    x, src = ops.cast(x, widened(x.dtype)), ops.cast(src, widened(x.dtype))
    x = x if include_self else ops.scatter(x, places, identity(operation, x.dtype))
    total = ops.scatter(x, places, src, operation)
    if reduce != "mean":
        return total
    counts = ops.maximum(ops.scatter(ops.full(x.shape, include_self, x.dtype), places, 1, "add"), 1)
    return total / counts if is_float(x.dtype) else total // counts


@aten("scatter scatter_reduce")
def scatter(
    x: Array,
    dim: int,
    index: Array,
    src: Array | None = None,
    value: Operand = 0,
    reduce: str | None = None,
    include_self: bool = True,
) -> Array:
    x, index = with_axis(x), _from_front(with_axis(index))
    if index.size == 0:
        return x
    updates = operand(value if src is None else src, x.dtype)
    # The source may be larger than the index.
    for axis, length in enumerate(index.shape if updates.ndim else ()):
        message = f"the source {describe(updates.shape)} is smaller than {describe(index.shape)}"
        ops.require(length <= updates.shape[axis], message)
        updates = ops.narrow(updates, axis, 0, length)
    return _combine(x, ops.along_axis(x, index, dim), updates, reduce, include_self)


@aten("scatter_add")
def scatter_add(x: Array, dim: int, index: Array, src: Array) -> Array:
    return scatter(x, dim, index, src, reduce="add")


@aten("index_reduce index_copy")
def index_reduce(
    x: Array,
    dim: int,
    index: Array,
    source: Array,
    reduce: str | None = None,
    include_self: bool = True,
) -> Array:
    rows, updates = (ops.move_axes(with_axis(y), dim, 0) for y in (x, ops.cast(source, x.dtype)))
    places = [_from_front(with_axis(index))]
    return ops.move_axes(_combine(rows, places, updates, reduce, include_self), 0, dim)


@aten("index_add")
def index_add(x: Array, dim: int, index: Array, source: Array, alpha: float = 1) -> Array:
    scaled = source & bool(alpha) if x.dtype == BOOL else source * alpha
    return index_reduce(x, dim, index, scaled, "add")


@aten("index_fill")
def index_fill(x: Array, dim: int, index: Array, value: Operand) -> Array:
    rows = ops.move_axes(with_axis(x), dim, 0)
    return ops.move_axes(ops.scatter(rows, [index], operand(value, x.dtype)), 0, dim)


@aten("nonzero argwhere")
def nonzero(x: Array) -> Array:
    return ops.narrow(ops.stack(ops.nonzero(with_axis(x)), 1), 1, 0, x.ndim)


@aten("nonzero_static")
def nonzero_static(x: Array, size: Size, fill_value: int = -1) -> Array:
    found = nonzero(x)
    return ops.pad(found, [(0, size - found.shape[0]), (0, 0)], fill_value)


@aten("nonzero_numpy where.default")
def nonzero_by_axis(x: Array) -> list[Array]:
    return ops.nonzero(with_axis(x))


@aten("masked_select")
def masked_select(x: Array, mask: Array) -> Array:
    x, mask = ops.broadcast_arrays(x, mask)
    return ops.take(ops.flatten(x), ops.flat_nonzero(mask))


@aten("masked_scatter")
def masked_scatter(x: Array, mask: Array, source: Array) -> Array:
    x, mask = ops.broadcast_arrays(x, mask)
    seen = ops.reshape(ops.scan("add", ops.flatten(ops.cast(mask, INT64)), 0), x.shape)
    # A spare first element serves the places that the mask leaves alone.
    padded = ops.pad(ops.flatten(source), [(1, 0)])
    return ops.where(mask, ops.take(padded, seen), x)


@aten("embedding")
def embedding(
    weight: Array,
    indices: Array,
    padding_idx: Size = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Array:
    return ops.gather(weight, [_from_front(indices)])


@aten("embedding_bag _embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    weight: Array,
    indices: Array,
    offsets: Array,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Array | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Array]:
    """The results after the first serve only the gradient."""
    (count,), bags = indices.shape, offsets.shape[0] - include_last_offset
    rows = ops.cast(embedding(weight, indices), widened(weight.dtype))
    if per_sample_weights is not None:
        rows = rows * ops.cast(ops.unsqueeze(per_sample_weights, 1), rows.dtype)
    bag = sets.searchsorted(ops.cast(offsets, INT64), ops.iota(count), right=True) - 1
    # Padding, and whatever lies past the last offset, goes to a spare bag at the end.
    if padding_idx is not None and padding_idx >= 0:
        bag = ops.where(ops.equal(indices, padding_idx), bags, bag)
    empty = ops.full([bags + 1, weight.shape[1]], 0, rows.dtype)
    pooled = _combine(empty, [bag], rows, ("sum", "mean", "amax")[mode], include_self=mode == 0)
    return (ops.narrow(pooled, 0, 0, bags),)
