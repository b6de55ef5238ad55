"""The pure primitives: for each one, its type rule and the clean-ups that need no context.

Nothing here broadcasts, wraps a negative axis or checks a user's sizes: `nativert.ops` does that.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from nativert.ir import sizes
from nativert.ir.definitions import compute
from nativert.ir.dtypes import BOOL, INT64, Data, DType, is_float, is_integer, is_native
from nativert.ir.graph import VIEWS, Array, Weight, literal, number, uniform
from nativert.ir.scalars import SCALARS
from nativert.ir.sizes import Polynomial, Shape, Size
from nativert.ir.tracing import add_node, located
from nativert_executor.errors import ModelError, UnsupportedError

FOLDED_AT_ONCE = 1024
"""Constants up to this many elements are folded as the graph is built, so front ends see them."""

BUILDERS: dict[str, Callable[..., Array]] = {}
"""By primitive: the function that makes it again from its operands and attributes."""

_Builder = TypeVar("_Builder", bound=Callable[..., Array])


def _primitive(function: _Builder) -> _Builder:
    BUILDERS[function.__name__.rstrip("_")] = function
    return function


def _emit(
    primitive: str, operands: Sequence[Array], shape: Shape, dtype: DType, /, **attributes: Any
) -> Array:
    folded = _fold(primitive, operands, shape, dtype, attributes)
    return add_node(primitive, operands, shape, dtype, **attributes) if folded is None else folded


def _fold(
    primitive: str, operands: Sequence[Array], shape: Any, dtype: DType, attributes: dict[str, Any]
) -> Array | None:
    lengths = [n for group in (shape, *attributes.values()) if type(group) is tuple for n in group]
    if not all(isinstance(n, int) for n in lengths) or sizes.product(shape) > FOLDED_AT_ONCE:
        return None
    if 0 in shape:
        return constant(np.empty(shape, dtype))
    values: list[Any] = []
    for operand in operands:
        values.append(literal(operand))
        if values[-1] is None:
            return None
    try:
        if all(value.dtype != object for value in values):
            return constant(compute(primitive, values, shape, dtype, attributes))
        result = _fold_sizes(primitive, values, shape, dtype, attributes)
    except IndexError:
        return None  # an error only if the node ever runs
    return None if result is None else constant(result, dtype)


def _fold_sizes(
    primitive: str, values: list[Any], shape: Any, dtype: DType, attributes: dict[str, Any]
) -> Data | None:
    """Shape arithmetic on symbolic values, which is what makes it vanish from the graph."""
    if not (is_integer(dtype) or dtype == BOOL):
        return None  # a size can choose between floats, but cannot be one
    if primitive == "gather" and all(index.dtype != object for index in values[1:]):
        return compute(primitive, values, shape, np.dtype(object), attributes)
    values = [value.astype(object) for value in values]
    if primitive in VIEWS or primitive in ("concat", "pad"):
        return compute(primitive, values, shape, np.dtype(object), attributes)
    if primitive == "cast" and is_integer(dtype) and dtype.itemsize >= 4:
        return values[0]  # type: ignore[no-any-return]
    if primitive == "cast" and dtype == BOOL:
        rule: Any = lambda size: 1 - sizes.equal(size, 0)  # noqa: E731
    elif primitive not in ("map", "reduce") or not (
        rule := SCALARS[attributes["operation"]].on_sizes
    ):
        return None
    function = np.frompyfunc(rule, 2 if primitive == "reduce" else len(values), 1)
    if primitive == "reduce":
        result = values[0]
        for axis in attributes["axes"]:
            result = function.reduce(result, axis, keepdims=True)
    else:
        result = np.asarray(function(*values), object)
    return None if any(item is None for item in result.ravel()) else result


# Sources


def constant(value: Any, dtype: DTypeLike | None = None) -> Array:
    """A copy of an array, a number, a size or nested lists of those."""
    data = np.array(value)
    if data.dtype == object and any(isinstance(item, Polynomial) for item in data.ravel()):
        to = np.dtype(INT64 if dtype is None else dtype)
        if not (is_integer(to) or to == BOOL):
            return cast(constant(data), dtype=to)
        items = [item if isinstance(item, Polynomial) else int(item) for item in data.ravel()]
        data = np.array(items, object).reshape(data.shape)
    else:
        to = np.dtype(dtype) if dtype is not None else INT64 if data.dtype == object else data.dtype
        with np.errstate(all="ignore"):
            data = data.astype(to, copy=False)
        raw = data.tobytes()
        if data.ndim and data.size and raw == raw[: to.itemsize] * data.size:
            return broadcast(constant(data.reshape(-1)[:1].reshape(())), shape=data.shape)
    data.flags.writeable = False
    return add_node("constant", (), data.shape, to, value=data)


@_primitive
def weight(*, source: Weight) -> Array:
    return add_node("weight", (), source.shape, source.dtype, source=source)


@_primitive
def iota(*, shape: tuple[Size]) -> Array:
    """0, 1, 2 and so on. It is never folded, so that kernels can see a gather by it is regular."""
    return add_node("iota", (), shape, INT64, shape=shape)


# Pointwise


@_primitive
def map_(*operands: Array, operation: str) -> Array:
    """One of `SCALARS` on operands of one shape and, but for the condition of where, one dtype."""
    scalar, shape, dtype = SCALARS[operation], operands[0].shape, operands[-1].dtype
    assert all(x.shape == shape for x in operands), operands
    assert all(x.dtype == dtype for x in operands[operation == "where" :]), (operation, operands)
    kind = "f" if is_float(dtype) else "i" if is_integer(dtype) else dtype.kind
    if kind not in scalar.kinds or not is_native(dtype):
        raise UnsupportedError(located(f"{operation} is not defined for {dtype}"))
    if (simpler := _identities(operation, operands)) is not None:
        return simpler
    if (small := _before_broadcast(operands)) is not None:
        return broadcast(map_(*small, operation=operation), shape=shape)
    return _emit("map", operands, shape, BOOL if scalar.gives_bool else dtype, operation=operation)


def _identities(operation: str, operands: Sequence[Array]) -> Array | None:
    """Only those that hold for NaN, infinities and the sign of zero."""
    first, last = operands[0], operands[-1]
    exact = not is_float(last.dtype)
    if operation == "where":
        if number(first) is not None:
            return operands[1 if number(first) else 2]
        return last if operands[1] is last else None
    if operation in ("divide", "power", "floor_divide", "trunc_divide") and number(last) == 1:
        return first if exact or operation != "floor_divide" else None
    if operation == "subtract" and exact and number(last) == 0:
        return first
    for x, other in ((first, last), (last, first)):
        match operation, number(other):
            case ("multiply", 1):
                return x
            case ("add" | "bitwise_or" | "bitwise_xor", 0) if exact:
                return x
            case ("multiply" | "bitwise_and", 0) if exact:
                return other
            case ("bitwise_and", True):
                return x
    return None


def _before_broadcast(operands: Sequence[Array]) -> list[Array] | None:
    """The operands without the axes that all of them merely repeat along, if there are any."""
    if any(x.primitive != "broadcast" for x in operands):
        return None
    sources = [x.operands[0] for x in operands]
    if all(source.ndim == 0 for source in sources):
        return sources
    shape = tuple(
        1 if all(x.ndim == 0 or x.shape[axis] == 1 for x in sources) else length
        for axis, length in enumerate(operands[0].shape)
    )
    return None if shape == operands[0].shape else [broadcast(x, shape=shape) for x in sources]


@_primitive
def cast(x: Array, *, dtype: DType) -> Array:
    """As NumPy's ``astype``."""
    if x.dtype == dtype:
        return x
    if x.primitive == "broadcast":
        return broadcast(cast(x.operands[0], dtype=dtype), shape=x.shape)
    if not (x.is_static or (is_native(x.dtype) and is_native(dtype))):
        raise UnsupportedError(located(f"kernels cannot convert {x.dtype} to {dtype}"))
    return _emit("cast", [x], x.shape, dtype, dtype=dtype)


@_primitive
def bitcast(x: Array, *, dtype: DType) -> Array:
    """The same bits as another type of the same width."""
    assert x.dtype.itemsize == dtype.itemsize
    return x if x.dtype == dtype else _emit("bitcast", [x], x.shape, dtype, dtype=dtype)


# Views


def _view(primitive: str, x: Array, shape: Shape, /, **attributes: Any) -> Array:
    if (scalar := uniform(x)) is not None:
        return broadcast(scalar, shape=shape)
    return _emit(primitive, [x], shape, x.dtype, **attributes)


@_primitive
def reshape(x: Array, *, shape: Shape) -> Array:
    if x.primitive == "reshape":
        x = x.operands[0]
    return x if x.shape == shape else _view("reshape", x, shape, shape=shape)


@_primitive
def transpose(x: Array, *, order: tuple[int, ...]) -> Array:
    if x.primitive == "transpose":
        x, order = x.operands[0], tuple(x.attributes["order"][axis] for axis in order)
    if order == tuple(range(x.ndim)):
        return x
    return _view("transpose", x, tuple(x.shape[axis] for axis in order), order=order)


@_primitive
def broadcast(x: Array, *, shape: Shape) -> Array:
    """Repeats a scalar, or the axes that are 1 long, whether that is known now or at run time."""
    assert x.ndim in (0, len(shape))
    if x.primitive == "broadcast":
        x = x.operands[0]
    return x if x.shape == shape else add_node("broadcast", [x], shape, x.dtype, shape=shape)


@_primitive
def slice_(x: Array, *, starts: Shape, steps: tuple[int, ...], shape: Shape) -> Array:
    """Element ``i`` of an axis is element ``start + i * step`` of ``x``, which must exist."""
    steps = tuple(1 if length == 1 else step for step, length in zip(steps, shape, strict=True))
    if shape == x.shape and all(s == 0 for s in starts) and all(s == 1 for s in steps):
        return x
    if x.primitive == "slice":
        outer = list(zip(x.attributes["starts"], x.attributes["steps"], starts, steps, strict=True))
        starts = tuple(first + start * stride for first, stride, start, _ in outer)
        steps = tuple(stride * step for _, stride, _, step in outer)
        return slice_(x.operands[0], starts=starts, steps=steps, shape=shape)
    if x.primitive == "concat" and steps[axis := x.attributes["axis"]] == 1:
        start = starts[axis]
        for part in x.operands:
            if sizes.known(start >= 0) and sizes.known(start + shape[axis] <= part.shape[axis]):
                inside = (*starts[:axis], start, *starts[axis + 1 :])
                return slice_(part, starts=inside, steps=steps, shape=shape)
            start -= part.shape[axis]
    return _view("slice", x, shape, starts=starts, steps=steps, shape=shape)


def window_counts(
    lengths: Shape, window: Shape, strides: Sequence[int], dilations: Sequence[int]
) -> Shape:
    """How many windows fit along each axis."""
    return tuple(
        (length - (size - 1) * dilation - 1) // stride + 1
        for length, size, stride, dilation in zip(lengths, window, strides, dilations, strict=True)
    )


@_primitive
def windows(
    x: Array, *, window: Shape, strides: tuple[int, ...], dilations: tuple[int, ...]
) -> Array:
    """Slides over the last axes: ``[..., *lengths]`` becomes ``[..., *positions, *window]``."""
    kept = x.ndim - len(window)
    shape = (*x.shape[:kept], *window_counts(x.shape[kept:], window, strides, dilations), *window)
    return _view("windows", x, shape, window=window, strides=strides, dilations=dilations)


# Moving elements


def _require_type_of(x: Array, other: Array, what: str) -> None:
    if other.dtype != x.dtype:
        raise ModelError(located(f"{what} must be {x.dtype}, like the data; got {other.dtype}"))


@_primitive
def pad(x: Array, fill: Array, *, before: Shape, shape: Shape) -> Array:
    """Places ``x`` at ``before`` in an array of ``shape`` that is otherwise the scalar ``fill``."""
    _require_type_of(x, fill, "the padding")
    if shape == x.shape:
        return x
    if 0 in x.shape or uniform(x) is fill:
        return broadcast(fill, shape=shape)
    return _emit("pad", [x, fill], shape, x.dtype, before=before, shape=shape)


@_primitive
def concat(*parts: Array, axis: int) -> Array:
    parts = tuple(part for part in parts if part.shape[axis] != 0) or parts[:1]
    if len(parts) == 1:
        return parts[0]
    first = parts[0].shape
    shape = (*first[:axis], sizes.total(part.shape[axis] for part in parts), *first[axis + 1 :])
    return _emit("concat", parts, shape, parts[0].dtype, axis=axis)


@_primitive
def gather(x: Array, *indices: Array) -> Array:
    """NumPy's ``x[indices]``, for integer arrays of one shape. An index out of range is a fault."""
    return _emit("gather", [x, *indices], indices[0].shape + x.shape[len(indices) :], x.dtype)


@_primitive
def scatter(x: Array, updates: Array, *indices: Array, operation: str | None) -> Array:
    """A copy of ``x`` with ``updates`` stored at ``indices``, or combined there, in order."""
    assert updates.shape == indices[0].shape + x.shape[len(indices) :]
    _require_type_of(x, updates, "the updates")
    return _emit("scatter", [x, updates, *indices], x.shape, x.dtype, operation=operation)


# Combining elements


def _combine(primitive: str, x: Array, shape: Shape, dtype: DType, /, **attributes: Any) -> Array:
    if not is_native(x.dtype):
        raise UnsupportedError(located(f"{primitive} is not defined for {x.dtype}"))
    return _emit(primitive, [x], shape, dtype, **attributes)


@_primitive
def reduce(x: Array, *, operation: str, axes: tuple[int, ...]) -> Array:
    """By add, multiply, maximum or minimum. The axes stay, 1 long."""
    axes = tuple(axis for axis in sorted(axes) if x.shape[axis] != 1)
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    return _combine("reduce", x, shape, x.dtype, operation=operation, axes=axes) if axes else x


@_primitive
def scan(x: Array, *, operation: str, axis: int) -> Array:
    """The running reduction along an axis, each element included in its own."""
    if x.shape[axis] == 1:
        return x
    return _combine("scan", x, x.shape, x.dtype, operation=operation, axis=axis)


@_primitive
def argsort(x: Array, *, descending: bool, count: Size) -> Array:
    """The first ``count`` positions of a stable sort of the last axis, where NaN is greatest."""
    return _combine("argsort", x, (*x.shape[:-1], count), INT64, descending=descending, count=count)


@_primitive
def sort(x: Array, *, descending: bool, count: Size) -> Array:
    """The values that `argsort` finds, except that -0 is less than 0 and all NaNs become one."""
    return _combine("sort", x, (*x.shape[:-1], count), x.dtype, descending=descending, count=count)


@_primitive
def matmul(a: Array, b: Array, *, dtype: DType) -> Array:
    """``[..., m, k]`` by ``[..., k, n]``, summed in ``dtype``. The ranks are equal.

    A batch axis may be 1 on either side. The operands are of ``dtype``, or are 8-bit integers with
    int32 sums, or bfloat16 with float32 sums.
    """
    assert a.ndim == b.ndim >= 2
    batch = (m if n == 1 else n for m, n in zip(a.shape[:-2], b.shape[:-2], strict=True))
    return _emit("matmul", [a, b], (*batch, a.shape[-2], b.shape[-1]), dtype, dtype=dtype)


@_primitive
def convolve(
    x: Array,
    w: Array,
    *,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    groups: int,
    dtype: DType,
) -> Array:
    """``[n, c, *space]`` with ``[o, c / groups, *window]``, unpadded. Types are as for matmul."""
    shape = (x.shape[0], w.shape[0], *window_counts(x.shape[2:], w.shape[2:], strides, dilations))
    options = {"strides": strides, "dilations": dilations, "groups": groups, "dtype": dtype}
    return _emit("convolve", [x, w], shape, dtype, **options)
