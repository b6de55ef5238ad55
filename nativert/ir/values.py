"""Getting at the values of arrays while a graph is being built."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from nativert.ir import primitives, sizes
from nativert.ir.dtypes import INT64, Data
from nativert.ir.effects import check, measure
from nativert.ir.graph import Array, Block, ancestors, literal
from nativert.ir.oracle import Oracle, require_foldable
from nativert.ir.sizes import Polynomial, Size
from nativert.ir.tracing import can_guard, current, located, specialise
from nativert_executor.errors import UnsupportedError

GUARDED_ELEMENTS = 64
"""The most elements that an input guarded by value may have."""


def _sizes_in(node: Array) -> list[Size]:
    """The symbolic sizes that a node's value depends on."""
    value = literal(node) if node.primitive == "constant" else None
    groups = [node.shape, () if value is None or value.dtype != object else tuple(value.ravel())]
    groups += [group for group in node.attributes.values() if isinstance(group, tuple)]
    return [size for group in groups for size in group if isinstance(size, Polynomial)]


def is_decidable(x: Array, kinds: str = "biuf") -> bool:
    """Whether `concrete` can give ``x``, looking only at small inputs of these dtype kinds."""
    examples = current().examples
    for node in ancestors(x):
        if node.primitive == "parameter":
            if node not in examples or node.dtype.kind not in kinds:
                return False
            if examples[node].size > GUARDED_ELEMENTS:
                return False
        elif node.blocks or node.primitive in ("draw", "host") or not can_guard(*_sizes_in(node)):
            return False
    return True


def concrete(x: Array) -> Data:
    """The value of ``x`` in this call. A call in which it could differ compiles again."""
    value = literal(x)
    if value is not None and value.dtype != object:
        return value
    if not is_decidable(x):
        raise UnsupportedError(
            located("this value decides the graph's structure, so it cannot depend on the data")
        )
    state, oracle = current(), Oracle()
    for node in ancestors(x):
        if node.primitive == "parameter":
            oracle.values[node] = state.examples[node]
            state.values[node] = state.examples[node].tobytes()
        elif node.primitive == "weight":
            state.baked.add(node.attributes["source"])
        for size in _sizes_in(node):
            specialise(size)
    require_foldable(x)
    return oracle.value(x)  # type: ignore[no-any-return]


def example(x: Array) -> Any:
    """The value of ``x`` in this call, with no guard. Earlier host calls are run to get it.

    Inside a loop it is None.
    """
    state, oracle = current(), Oracle()
    oracle.values = state.examples.copy()
    for block in state.blocks:
        for node in block.nodes:
            if node.primitive == "parameter" and node not in oracle.values:
                return None
            oracle.value(node)
            if node is x:
                return oracle.values[x]
    return None


def examples(arrays: Sequence[Array], firsts: Mapping[Array, Array]) -> list[Any]:
    """The arrays' values in this call, with no guard. All the graph so far is run, hosts too.

    ``firsts`` has the array that each parameter of an open loop starts from.
    """
    state, oracle = current(), Oracle()
    for node in (node for block in state.blocks for node in block.nodes):
        if node.primitive != "parameter":
            oracle.value(node)
            continue
        value = oracle.value(firsts[node]) if node in firsts else state.examples[node]
        oracle.run(Block([node]), [value[()] if node.dtype.hasobject else value])
    return [oracle.values[x] for x in arrays]


def as_sizes(x: Array) -> list[Size]:
    """The elements of a small integer array as sizes, without guarding on their values.

    Those that depend on data end a segment, and fail the run if they are negative.
    """
    value = literal(x)
    if value is None and x.is_static:
        value = concrete(x)
    if value is not None:
        return [item if isinstance(item, Polynomial) else int(item) for item in value.ravel()]
    count = specialise(x.size)
    flat = primitives.reshape(x, shape=(count,))
    result = []
    for index in range(count):
        item = primitives.slice_(flat, starts=(index,), steps=(1,), shape=(1,))
        if literal(item) is not None:
            result += as_sizes(item)
            continue
        scalar = primitives.cast(primitives.reshape(item, shape=()), dtype=INT64)
        check((scalar >= 0) & (scalar <= sizes.LARGEST), "a size is negative or absurdly large")
        result.append(measure(scalar))
    return result
