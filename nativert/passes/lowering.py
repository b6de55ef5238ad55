"""Lowers a graph to a flat list of stages and control steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from nativert.ir import sizes
from nativert.ir.graph import Array, Block, Graph
from nativert.ir.loops import (
    Check,
    Counter,
    Draw,
    Element,
    Lookup,
    Scan,
    Scatter,
    Sort,
    Stage,
    Storage,
    stride_along,
    walk,
)
from nativert.ir.sizes import Size
from nativert.ir.tracing import Trace, building, origin
from nativert.passes import control, winograd
from nativert.passes.fusion import Fusion
from nativert.passes.indexing import counters, element
from nativert.passes.layouts import (
    inherited_order,
    is_result,
    product_order,
    row_major,
    significant,
)
from nativert.passes.memory import Control, Memory, new_storage
from nativert.passes.products import lower_product, result_order
from nativert_executor.native.target import Target


@dataclass(frozen=True)
class Lowered:
    inputs: list[Storage]
    outputs: list[Storage]
    items: list[Stage | Control]


def lower(graph: Graph, fusion: Fusion, target: Target) -> Lowered:
    memory, body = Memory(fusion, target), graph.body
    inputs = [new_storage(x, "input", x.attributes["name"]) for x in body.parameters]
    memory.storage.update(zip(body.parameters, inputs, strict=True))
    # Packing and copying are written as more primitives, which need a graph to go in.
    with building(Trace()):
        _block(memory, body)
        outputs = []
        for name, x in zip(graph.outputs, body.results, strict=False):
            outputs.append(new_storage(x, "output", name))
            memory.deliver(x, outputs[-1])
        memory.assign([inputs[i] for i in graph.written], body.results[len(outputs) :])
    items = [x.rewritten({}, x.loops) if isinstance(x, Stage) else x for x in memory.items]
    return Lowered(inputs, outputs, items)


def _block(memory: Memory, block: Block) -> None:
    for node in block.nodes:
        if node in memory.fusion.stored and node.primitive != "parameter":
            general = _product if node in memory.fusion.products else _nest
            with origin(node.origin):
                _SPECIAL.get(node.primitive, general)(memory, node)


def _nest(memory: Memory, x: Array) -> None:
    storage, (index, loops) = new_storage(x), counters(x.shape)
    value = memory.indexer().compute(x, index)
    storage.order = inherited_order(memory.fusion, x, index, value)
    memory.store(storage, index, loops, value, storage.name)
    memory.made(x, storage)


def _product(memory: Memory, x: Array) -> None:
    storage, product = new_storage(x), memory.fusion.products[x]
    context = memory.indexer(), memory.keep, memory.target
    if winograd.suits(product):
        storage.order = result_order(product)
        memory.items += winograd.lower(product, x, storage, *context)
    else:
        storage.order = product_order(memory.fusion, x, product)
        stage = lower_product(product, x, storage, *context)
        memory.items.append(stage)
        # As a window, a factor might no longer have the strides that it was chosen for.
        for read in (x for x in walk(*stage.values[1:]) if isinstance(x, Element)):
            is_plain = read.storage.shape == product.operands[0].shape and all(
                stride_along(index, stage.depth[-1]) is not None for index in read.indices
            )
            if read is stage.values[2] or not is_plain:
                memory.dense_only.add(read.storage.root)
    memory.made(x, storage)


def _concat(memory: Memory, x: Array) -> None:
    storage, axis = new_storage(x), x.attributes["axis"]
    largest = max(x.operands, key=lambda part: sizes.estimate(part.size))
    if not is_result(memory.fusion, x) and significant(largest.shape, row_major(x)) == significant(
        x.shape, row_major(x)
    ):
        index, _ = counters(largest.shape)
        storage.order = inherited_order(
            memory.fusion, x, index, memory.indexer().read(largest, index)
        )
    start: Size = 0
    for part in x.operands:
        starts = tuple(start if other == axis else 0 for other in row_major(x))
        name, order = part.origin or storage.name, storage.order
        memory.deliver(
            part, Storage(name, x.dtype, part.shape, order, "arena", part, storage, starts)
        )
        start += part.shape[axis]
    memory.made(x, storage)


def _scan(memory: Memory, x: Array) -> None:
    storage, axis = new_storage(x), x.attributes["axis"]
    index, loops = counters(x.shape)
    along = next(c for c in loops if c.size == index[axis])
    others = tuple(c for c in loops if c is not along)
    targets, value = (element(storage, index),), memory.indexer().read(x.operands[0], index)
    operation = x.attributes["operation"]
    memory.items.append(Scan(x.origin or "scan", others, targets, (value,), operation, along))
    memory.made(x, storage)


def _sort(memory: Memory, x: Array) -> None:
    storage, source = new_storage(x), x.operands[0]
    index, loops = counters(x.shape[:-1])
    along, rank = Counter(source.shape[-1]), Counter(x.shape[-1])
    targets = (element(storage, (*index, rank.size)),)
    values = (memory.indexer().read(source, (*index, along.size)),)
    name, options = x.origin or "sort", (x.attributes["descending"], x.primitive == "argsort")
    memory.items.append(Sort(name, tuple(loops), targets, values, along, rank, *options))
    memory.made(x, storage)


def _scatter(memory: Memory, x: Array) -> None:
    storage, (source, updates, *indices) = new_storage(x), x.operands
    memory.fill(Storage(storage.name, x.dtype, x.shape, storage.order, parent=storage), source)
    indexer, (index, loops) = memory.indexer(), counters(updates.shape)
    fault = f"{x.origin or 'scatter'}: an index to write at is out of range"
    places = [
        Lookup(indexer.read(array, index[: array.ndim]), length, fault).size
        for array, length in zip(indices, x.shape, strict=False)
    ]
    targets = (element(storage, (*places, *index[indices[0].ndim :])),)
    values, operation = (indexer.read(updates, index),), x.attributes["operation"]
    memory.items.append(Scatter(x.origin or "scatter", tuple(loops), targets, values, operation))
    memory.storage[x] = storage


def _draw(memory: Memory, x: Array) -> None:
    storage = memory.storage[x] = new_storage(x)
    targets, values = (element(storage, ()),), (element(memory.counter, ()),)
    memory.items.append(Draw(x.origin or "draw", (), targets, values))


def _check(memory: Memory, x: Array) -> None:
    name, values = x.origin or "check", (memory.indexer().read(x.operands[0], ()),)
    memory.barrier(Check(name, (), (), values, f"{name}: {x.attributes['message']}"))


_SPECIAL: dict[str, Callable[[Memory, Array], None]] = {
    "concat": _concat,
    "scan": _scan,
    "argsort": _sort,
    "sort": _sort,
    "scatter": _scatter,
    "draw": _draw,
    "check": _check,
    "result": control.lower_result,
    "measure": control.lower_measure,
    "host": control.lower_host,
    "wait": control.lower_wait,
    "cond": lambda memory, x: control.lower_cond(memory, x, _block),
    "repeat": lambda memory, x: control.lower_repeat(memory, x, _block),
    "fork": lambda memory, x: control.lower_fork(memory, x, _block),
}
