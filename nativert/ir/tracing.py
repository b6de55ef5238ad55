"""The graph being built: where new nodes go, and the guards that building it has needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nativert import limits
from nativert.ir import sizes
from nativert.ir.dtypes import Data, DType
from nativert.ir.graph import Array, Block, Graph, Weight
from nativert.ir.sizes import Polynomial, Shape, Size, Symbol
from nativert_executor.errors import InputError, ModelError, UnsupportedError

_STATEFUL = frozenset({"parameter", "draw", "host", "check", "cond", "repeat", "fork", "wait"})
_EFFECTS = frozenset({"host", "check", "measure", "fork", "wait"})


@dataclass(frozen=True)
class Argument:
    """An input of the call being compiled.

    Each of ``axes`` is a fixed length, or the name of a symbol; axes of one name are equal.
    """

    name: str
    example: Data
    axes: tuple[int | str, ...]


@dataclass
class Trace:
    """The state of one pass over a function.

    ``values_vary`` warns that guards on the values of inputs have kept failing.
    """

    values_vary: bool = False
    blocks: list[Block] = field(default_factory=lambda: [Block()])
    shared: list[dict[Hashable, Array]] = field(default_factory=lambda: [{}])
    origin: str = ""
    count: int = 0
    guards: dict[Polynomial, None] = field(default_factory=dict)
    solved: dict[Symbol, Size] = field(default_factory=dict)
    examples: dict[Array, Any] = field(default_factory=dict)
    values: dict[Array, bytes] = field(default_factory=dict)
    baked: set[Weight] = field(default_factory=set)
    written: dict[Array, Array] = field(default_factory=dict)


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


def is_tracing() -> bool:
    return _current.get() is not None


def current() -> Trace:
    state = _current.get()
    if state is None:
        raise UnsupportedError("a symbolic array was used after its function had been compiled")
    return state


@contextmanager
def building(state: Trace | None) -> Iterator[None]:
    """Sends new nodes to ``state``. With None, code inside runs as if nothing were traced."""
    token = _current.set(state)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def origin(name: str) -> Iterator[None]:
    """Names the source node for the arrays made inside, and for their errors."""
    state = current()
    outer, state.origin = state.origin, name
    try:
        yield
    finally:
        state.origin = outer


@contextmanager
def nested() -> Iterator[Block]:
    """Opens a block inside the current one."""
    state = current()
    limits.within(len(state.blocks), limits.MOST_NESTING, "the depth of blocks in blocks")
    state.blocks.append(Block())
    state.shared.append({})
    try:
        yield state.blocks[-1]
    finally:
        state.blocks.pop()
        state.shared.pop()


def add_node(
    primitive: str, operands: Sequence[Array], shape: Shape, dtype: DType, /, **attributes: Any
) -> Array:
    """Appends a node, or finds the equal one that is already there."""
    state = current()
    key = (primitive, *operands, shape, dtype, *map(_hashable, attributes.values()))
    is_pure = primitive not in _STATEFUL
    if is_pure:
        for table in state.shared:
            if key in table:
                return table[key]
    state.count += 1
    limits.within(state.count, limits.MOST_PRIMITIVES, "the graph's primitives")
    _check_whole(shape, *attributes.values())
    _check_shape(shape)
    is_static = (
        is_pure
        and primitive != "measure"
        and all(operand.is_static for operand in operands)
        and not any(map(_is_symbolic, (shape, *attributes.values())))
    )
    has_effect = primitive in _EFFECTS or any(
        node.has_effect for block in attributes.get("blocks", ()) for node in block.nodes
    )
    # Control flow that defines sizes must run before whatever uses them.
    has_effect |= bool(attributes.get("symbols"))
    node = Array(
        primitive, tuple(operands), attributes, shape, dtype, state.origin, is_static, has_effect
    )
    depth = 0 if is_static else -1
    state.blocks[depth].nodes.append(node)
    if is_pure:
        state.shared[depth][key] = node
    return node


def _check_whole(*groups: Any) -> None:
    """A primitive's numbers are lengths, places and steps. None of them can be a float."""
    for group in groups:
        for n in group if isinstance(group, tuple) else [group]:
            if isinstance(n, float):
                raise ModelError(located(f"a length, a place or a step must be whole; got {n}"))


def _check_shape(shape: Shape) -> None:
    """Whatever a front end has let through, index arithmetic needs lengths that could exist."""
    limits.within(len(shape), limits.MOST_AXES, located("an array's axes"))
    fixed = [n for n in shape if not isinstance(n, Polynomial) and n]
    if min(fixed, default=0) < 0 or math.prod(fixed) > sizes.LARGEST:
        raise InputError(located(f"no array can have the shape {describe(shape)}"))


def _hashable(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return tuple(value.ravel()) if value.dtype == object else value.tobytes()
    # A measure is identified by what it reads, whichever new symbol was offered for it.
    return None if isinstance(value, Symbol) else value


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(isinstance(item, Polynomial) for item in value)
    return isinstance(value, Polynomial) or (
        isinstance(value, np.ndarray) and value.dtype == object
    )


def parameter(name: str, shape: Shape, dtype: DType) -> Array:
    node = add_node("parameter", (), shape, dtype, name=name)
    current().blocks[-1].parameters.append(node)
    return node


def write_back(argument: Array, value: Array) -> None:
    """Makes the run end by storing ``value`` in the caller's array."""
    assert argument in current().blocks[0].parameters and value.dtype == argument.dtype
    current().written[argument] = value


def located(message: str) -> str:
    where = current().origin
    return f"{where}: {message}" if where else message


def describe(shape: Sequence[Size]) -> str:
    """A shape with the lengths that it has in this call."""
    return f"[{', '.join(str('?' if (n := sizes.hint(size)) is None else n) for size in shape)}]"


# Guards


def can_guard(*conditions: Size) -> bool:
    return all(sizes.hint(condition) is not None for condition in conditions)


def guard(condition: Size) -> bool:
    """Decides a condition as it stands in this call, and keeps the Program for calls that agree."""
    if not isinstance(condition, Polynomial):
        return bool(condition)
    holds = sizes.hint(condition)
    if holds is None:
        raise UnsupportedError(
            located(f"the graph's structure hangs on {condition}, a size that depends on data")
        )
    required = sizes.equal(condition, 0) if not holds else condition
    assert isinstance(required, Polynomial)
    current().guards[required] = None
    return bool(holds)


def guard_equal(a: Size, b: Size) -> bool:
    """Like `guard`, and where they are equal the graph is traced again with one symbol less."""
    if not guard(sizes.equal(a, b)):
        return False
    solved = current().solved
    difference = sizes.substitute(a - b, solved)
    for symbol in sorted(sizes.symbols(difference), key=lambda s: s.key, reverse=True):
        sign = sizes.terms(difference).get((symbol,), 0)
        value = symbol.size - difference * sign
        if abs(sign) == 1 and symbol not in sizes.symbols(value):
            solved.update({s: sizes.substitute(v, {symbol: value}) for s, v in solved.items()})
            solved[symbol] = value
            break
    return True


def specialise(size: Size) -> int:
    """The size's value in this call, under a guard."""
    value = sizes.estimate(size)
    guard_equal(size, value)
    return value


def trace(
    function: Callable[..., Mapping[str, Array]],
    arguments: Sequence[Argument],
    *,
    values_vary: bool = False,
) -> Graph:
    """Records ``function(*arrays)``, which returns its outputs by name. It may be called again."""
    named: dict[str, tuple[Size, int, str]] = {}
    shapes = [_symbolic_shape(argument, named) for argument in arguments]
    while True:
        state = Trace(values_vary=values_vary)
        with building(state):
            inputs = [
                parameter(argument.name, shape, argument.example.dtype)
                for argument, shape in zip(arguments, shapes, strict=True)
            ]
            state.examples.update(zip(inputs, (a.example for a in arguments), strict=True))
            outputs = function(*inputs)
            join_forks()
        if not state.solved:
            break
        shapes = [tuple(sizes.substitute(n, state.solved) for n in shape) for shape in shapes]
    body = state.blocks[0]
    body.results = [*outputs.values(), *state.written.values()]
    used = {symbol for shape in shapes for length in shape for symbol in sizes.symbols(length)}
    not_empty = [sizes.Operation("<=", 1, s.size).size for s in sorted(used, key=lambda s: s.key)]
    written = tuple(inputs.index(argument) for argument in state.written)
    guards = (*not_empty, *state.guards)
    return Graph(body, tuple(outputs), guards, state.values, frozenset(state.baked), written)


def _symbolic_shape(argument: Argument, named: dict[str, tuple[Size, int, str]]) -> Shape:
    shape = []
    for axis, length in zip(argument.axes, argument.example.shape, strict=True):
        size: Size = length
        if isinstance(axis, str):
            # Empty axes get Programs of their own, so that all others may assume a first element.
            fresh = Symbol(axis, hint=length, least=1).size if length else 0
            size, first, owner = named.setdefault(axis, (fresh, length, argument.name))
            if first != length:
                raise InputError(
                    f"the size {axis!r} is {first} in input {owner!r} but {length} in input "
                    f"{argument.name!r}; the model needs them equal."
                )
        shape.append(size)
    return tuple(shape)


def join_forks() -> None:
    """Waits for the forks of the current block that nothing has waited for."""
    nodes = current().blocks[-1].nodes
    joined = {node.operands[0] for node in nodes if node.primitive == "wait"}
    for node in [n for n in nodes if n.primitive == "fork" and n not in joined]:
        add_node("wait", [node], (), node.dtype)
