"""NumPy's broadcasting over symbolic shapes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nativert.ir import primitives, sizes
from nativert.ir.dtypes import BOOL, DType
from nativert.ir.effects import require
from nativert.ir.graph import Array, Operand
from nativert.ir.sizes import Shape, Size
from nativert.ir.tracing import can_guard, describe, guard_equal, located
from nativert_executor.errors import InputError, ModelError


def same_size(a: Size, b: Size, message: str) -> Size:
    """Requires two sizes to be equal, and gives the simpler."""
    if not can_guard(a, b):
        require(sizes.equal(a, b), message)
    elif not guard_equal(a, b):
        raise InputError(located(message))
    return min(a, b, key=lambda n: (not can_guard(n), len(str(n)) if sizes.symbols(n) else 0))


def with_shape(x: Array, shape: Shape) -> Array:
    """Relabels ``x`` with sizes that are known, by guard or by check, to equal its own."""
    return primitives.slice_(x, starts=(0,) * x.ndim, steps=(1,) * x.ndim, shape=shape)


def _is_one(length: Size) -> bool:
    return sizes.hint(length) == 1 and guard_equal(length, 1)


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    rank = max(map(len, shapes), default=0)
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, b in enumerate(shape, rank - len(shape)):
            a = result[axis]
            if a == 1 or b in (a, 1):
                result[axis] = b if a == 1 else a
                continue
            message = f"cannot broadcast the shapes {' and '.join(map(describe, shapes))}"
            if not can_guard(a, b):
                result[axis] = sizes.broadcast(a, b)
                require(
                    sizes.maximum(*(sizes.equal(*p) for p in [(a, b), (a, 1), (b, 1)])), message
                )
            elif sizes.hint(a) != sizes.hint(b) and (_is_one(a) or _is_one(b)):
                result[axis] = b if sizes.hint(a) == 1 else a
            else:
                result[axis] = same_size(a, b, message)
    return tuple(result)


def broadcast_to(x: Array, shape: Sequence[Size]) -> Array:
    shape = tuple(shape)
    if x.shape == shape:
        return x
    message = f"cannot broadcast the shape {describe(x.shape)} to {describe(shape)}"
    require(x.ndim <= len(shape), message)
    if x.ndim == 0:
        return primitives.broadcast(x, shape=shape)
    x = primitives.reshape(x, shape=(1,) * (len(shape) - x.ndim) + x.shape)
    source = list(x.shape)
    for axis, (have, want) in enumerate(zip(x.shape, shape, strict=True)):
        if have in (1, want):
            continue
        if not can_guard(have, want):
            require(sizes.maximum(sizes.equal(have, want), sizes.equal(have, 1)), message)
        elif sizes.hint(want) != 1 and _is_one(have):
            source[axis] = 1
        else:
            same_size(have, want, message)
            source[axis] = want
    return primitives.broadcast(with_shape(x, tuple(source)), shape=shape)


def as_array(x: Operand, dtype: DType | None = None) -> Array:
    return x if isinstance(x, Array) else primitives.constant(x, dtype)


def apply(operation: str, *operands: Operand) -> Array:
    """A scalar operation on arrays that broadcast together."""
    values = operands[operation == "where" :]
    dtypes = {x.dtype for x in values if isinstance(x, Array)}
    if len(dtypes) > 1:
        names = " and ".join(sorted(map(str, dtypes)))
        raise ModelError(located(f"{operation} needs operands of one type; got {names}"))
    dtype = dtypes.pop() if dtypes else np.result_type(*(as_array(x).dtype for x in values))
    arrays = [as_array(x, dtype) for x in values]
    if operation == "where":
        arrays.insert(0, primitives.cast(as_array(operands[0]), dtype=BOOL))
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return primitives.map_(*(broadcast_to(x, shape) for x in arrays), operation=operation)
