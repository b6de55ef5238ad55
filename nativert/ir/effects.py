"""Primitives that are more than a function of their operands: control flow, hosts and checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nativert.ir import primitives, sizes
from nativert.ir.dtypes import BOOL, INT64, DType
from nativert.ir.graph import Array, Block, number
from nativert.ir.sizes import Shape, Size, Symbol
from nativert.ir.tracing import (
    add_node,
    can_guard,
    current,
    describe,
    guard,
    join_forks,
    located,
    nested,
    parameter,
)
from nativert_executor.errors import InputError, UnsupportedError

Type = tuple[Shape, DType]
_SEVERAL = np.dtype("V")  # the dtype of a node that has results


def check(condition: Array, message: str) -> None:
    """Fails the run with ExecutionError unless a bool scalar is true."""
    shared, key = current().shared, ("check", condition)
    if number(condition) is not True and not any(key in table for table in shared):
        shared[-1][key] = add_node("check", [condition], (), BOOL, message=message)


def require(condition: Size, message: str) -> None:
    """States a condition on sizes: an InputError now, or a check if it depends on data."""
    if not can_guard(condition):
        check(primitives.constant(condition, BOOL), message)
    elif not guard(condition):
        raise InputError(located(message))


def measure(x: Array, ceiling: Size | None = None) -> Size:
    """Makes a size of an integer scalar, which must lie between 0 and ``ceiling``."""
    symbol = Symbol("n", ceiling=ceiling)
    node = add_node("measure", [primitives.cast(x, dtype=INT64)], (), INT64, symbol=symbol)
    return node.attributes["symbol"].size  # type: ignore[no-any-return]


def draw() -> Array:
    """A uint64 scalar that is different each time it is run: the key of a random array."""
    return add_node("draw", (), (), np.dtype("uint64"))


def _with_results(
    primitive: str, operands: Sequence[Array], types: Sequence[Type], **attributes: Any
) -> list[Array]:
    node = add_node(primitive, operands, (), _SEVERAL, types=tuple(types), **attributes)
    return _results(node, types)


def _results(node: Array, types: Sequence[Type]) -> list[Array]:
    return [add_node("result", [node], *type, index=i) for i, type in enumerate(types)]


def _open_axes(shape: Sequence[Size | None], symbols: list[Symbol]) -> Shape:
    """Gives a new symbol, noted in ``symbols``, to each axis that is None."""
    result = []
    for length in shape:
        if length is None:
            symbols.append(Symbol("n"))
        result.append(symbols[-1].size if length is None else length)
    return tuple(result)


def host(
    function: Callable[..., Any],
    operands: Sequence[Array],
    types: Sequence[tuple[Sequence[Size | None], DType]],
    *,
    writes_out: bool = False,
) -> list[Array]:
    """Calls Python at run time, as `nativert_executor.program.Host` describes.

    An axis given as None is learnt from the result. ``((), object)`` is any Python object, which
    only other host calls can use.
    """
    symbols: list[Symbol] = []
    resolved = [(_open_axes(shape, symbols), np.dtype(dtype)) for shape, dtype in types]
    options = {"function": function, "writes_out": writes_out, "symbols": tuple(symbols)}
    return _with_results("host", operands, resolved, **options)


def _block(function: Callable[..., Sequence[Array]], types: Sequence[Type] = ()) -> Block:
    with nested() as block:
        block.results = list(function(*(parameter("state", *type) for type in types)))
        join_forks()
    return block


def _shared_shape(a: Array, b: Array, what: str) -> list[Size | None]:
    if a.dtype != b.dtype or a.ndim != b.ndim:
        raise UnsupportedError(
            located(
                f"{what} must agree in dtype and rank; got {a.dtype} {describe(a.shape)} "
                f"and {b.dtype} {describe(b.shape)}"
            )
        )
    return [m if m == n else None for m, n in zip(a.shape, b.shape, strict=True)]


def cond(
    predicate: Array,
    if_true: Callable[[], Sequence[Array]],
    if_false: Callable[[], Sequence[Array]],
) -> list[Array]:
    """Runs one of two blocks. Their results may differ in length, but not in rank or dtype."""
    if (known := number(predicate)) is not None:
        return list(if_true() if known else if_false())
    blocks = _block(if_true), _block(if_false)
    symbols: list[Symbol] = []
    types = [
        (_open_axes(_shared_shape(a, b, "the results of the two branches"), symbols), a.dtype)
        for a, b in zip(blocks[0].results, blocks[1].results, strict=True)
    ]
    return _with_results("cond", [predicate], types, blocks=blocks, symbols=tuple(symbols))


def repeat(body: Callable[..., Sequence[Array]], state: Sequence[Array]) -> list[Array]:
    """Does ``state = body(*state)`` while ``state[0]``, a bool scalar, is true.

    The body is traced again, with a symbol on each axis that it turns out to change.
    """
    shapes: list[list[Size | None]] = [list(x.shape) for x in state]

    def types(symbols: list[Symbol]) -> list[Type]:
        return [(_open_axes(s, symbols), x.dtype) for s, x in zip(shapes, state, strict=True)]

    while True:
        block, before = _block(body, types([])), shapes
        shapes = []
        for shape, old, new in zip(before, block.parameters, block.results, strict=True):
            same = _shared_shape(old, new, "a loop's state before and after a pass")
            shapes.append([None if m is None else n for m, n in zip(shape, same, strict=True)])
        if shapes == before:
            symbols: list[Symbol] = []
            final = types(symbols)
            return _with_results("repeat", state, final, blocks=(block,), symbols=tuple(symbols))


@dataclass(eq=False)
class Future:
    """A block that has been started."""

    node: Array
    owner: Block
    results: list[Array] | None = None


def fork(function: Callable[[], Sequence[Array]]) -> Future:
    """Starts a block beside the current one."""
    return Future(
        add_node("fork", (), (), _SEVERAL, blocks=(_block(function),)), current().blocks[-1]
    )


def wait(future: Future) -> list[Array]:
    if future.results is None:
        if current().blocks[-1] is not future.owner:
            raise UnsupportedError(
                located("a fork must first be waited for in the block that started it")
            )
        types = [(x.shape, x.dtype) for x in future.node.blocks[0].results]
        future.results = _results(add_node("wait", [future.node], (), _SEVERAL), types)
    return future.results


def is_late(size: Size) -> bool:
    """Whether a size depends on data."""
    return sizes.hint(size) is None
