"""Lowers branches, loops, forks and host calls to jumps and the other control steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nativert.ir import primitives, sizes
from nativert.ir.dtypes import INT64
from nativert.ir.graph import Array, Block
from nativert.ir.loops import Storage
from nativert.ir.sizes import Shape, Symbol
from nativert.passes.memory import Control, Memory, new_storage

LowerBlock = Callable[[Memory, Block], None]


def _measure(memory: Memory, name: str, symbols: Sequence[Symbol], values: Sequence[Array]) -> None:
    if symbols:
        memory.control(Control("measure", name, [*map(memory.dense, values)], symbols=symbols))


def _resize(memory: Memory, name: str, shapes: Sequence[Shape], values: Sequence[Array]) -> None:
    """Sets each symbol that stands for a changing axis to the length that the value has."""
    lengths = {
        symbol: length
        for shape, x in zip(shapes, values, strict=True)
        for wanted, length in zip(shape, x.shape, strict=True)
        if wanted != length and isinstance(symbol := sizes.as_atom(wanted), Symbol)
    }
    _measure(memory, name, [*lengths], [primitives.constant(n, INT64) for n in lengths.values()])


def _places(memory: Memory, x: Array) -> list[Storage]:
    name, types = x.origin or x.primitive, x.attributes["types"]
    memory.results[x] = [
        Storage(name, dtype, shape, (*range(len(shape)),), "object" if dtype.hasobject else "arena")
        for shape, dtype in types
    ]
    return memory.results[x]


def lower_result(memory: Memory, x: Array) -> None:
    storage = memory.storage[x] = memory.results[x.operands[0]][x.attributes["index"]]
    storage.node = x


def lower_measure(memory: Memory, x: Array) -> None:
    _measure(memory, x.origin or "measure", [x.attributes["symbol"]], x.operands)


def lower_host(memory: Memory, x: Array) -> None:
    reads, name = [*map(memory.dense, x.operands)], x.origin or "host"
    memory.control(
        Control("host", name, reads, _places(memory, x), x.attributes["symbols"], node=x)
    )


def lower_cond(memory: Memory, x: Array, lower_block: LowerBlock) -> None:
    name, places = x.origin or "cond", _places(memory, x)
    otherwise, end = Control("label", name), Control("label", name)
    memory.control(Control("jump", name, [memory.dense(x.operands[0])], partner=otherwise))
    for block, label in zip(x.blocks, (otherwise, end), strict=True):
        with memory.inner_block():
            lower_block(memory, block)
            _resize(memory, name, [place.shape for place in places], block.results)
            for result, place in zip(block.results, places, strict=True):
                memory.deliver(result, place)
            if label is otherwise:
                memory.control(Control("jump", name, partner=end))
            memory.control(label)


def lower_repeat(memory: Memory, x: Array, lower_block: LowerBlock) -> None:
    name, places, (body,) = x.origin or "loop", _places(memory, x), x.blocks
    shapes = [place.shape for place in places]
    _resize(memory, name, shapes, x.operands)
    for first, place in zip(x.operands, places, strict=True):
        if first.dtype.hasobject or first.shape != place.shape:
            memory.copy([place], [memory.dense(first)])
        else:
            memory.fill(place, first)
    head, end = memory.control(Control("label", name)), Control("label", name)
    memory.control(Control("jump", name, [places[0]], partner=end))
    with memory.inner_block():
        # State whose size changes is copied, so that its buffer is free to be bound anew.
        changing = [i for i, p in enumerate(body.parameters) if p.shape != shapes[i]]
        memory.storage.update(zip(body.parameters, places, strict=True))
        parameters = [body.parameters[i] for i in changing]
        held = [primitives.broadcast(primitives.constant(0), shape=shapes[i]) for i in changing]
        _resize(memory, name, [p.shape for p in parameters], held)
        memory.storage.update((p, new_storage(p)) for p in parameters)
        memory.copy([memory.storage[p] for p in parameters], [places[i] for i in changing])
        lower_block(memory, body)
        for i in changing:
            memory.dense(body.results[i])
        _resize(memory, name, shapes, body.results)
        memory.assign(places, body.results)
        memory.control(Control("jump", name, partner=head))
        memory.control(end)


def lower_fork(memory: Memory, x: Array, lower_block: LowerBlock) -> None:
    name, (block,) = x.origin or "fork", x.blocks
    end = Control("label", name)
    memory.forks[x] = memory.control(Control("fork", name, partner=end))
    with memory.inner_block():
        lower_block(memory, block)
        memory.results[x] = [new_storage(result) for result in block.results]
        for result, place in zip(block.results, memory.results[x], strict=True):
            memory.deliver(result, place)
        memory.control(end)


def lower_wait(memory: Memory, x: Array) -> None:
    memory.results[x] = memory.results[x.operands[0]]
    memory.control(Control("wait", x.origin or "wait", partner=memory.forks[x.operands[0]]))
    inside = x.operands[0].blocks[0].walk()
    if any(node.primitive == "measure" or node.attributes.get("symbols") for node in inside):
        # For the buffers whose sizes come both from the branch and from beside it.
        memory.control(Control("measure", x.origin or "wait"))
