"""Lowers a graph to a flat list of stages and control steps, and gives each array its layout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nativert.ir import primitives, sizes
from nativert.ir.dtypes import INT64
from nativert.ir.effects import is_late
from nativert.ir.graph import Array, Block, Graph
from nativert.ir.loops import (
    Check,
    Counter,
    Draw,
    Element,
    Expression,
    Lookup,
    Scan,
    Scatter,
    Sort,
    Stage,
    Storage,
    counters_in,
    walk,
)
from nativert.ir.sizes import Shape, Size, Symbol
from nativert.ir.tracing import Trace, building, origin
from nativert.passes import winograd
from nativert.passes.fusion import Fusion
from nativert.passes.indexing import Indexer, counters, element
from nativert.passes.products import lower_product, result_order
from nativert_executor.native.target import Target


@dataclass(eq=False)
class Control:
    """A step that is not a kernel. ``partner`` is the control that it jumps to, ends at or joins.

    A label is only a place, and becomes no step.
    """

    kind: str
    name: str
    reads: Sequence[Storage] = ()
    writes: Sequence[Storage] = ()
    symbols: Sequence[Symbol] = ()
    partner: Control | None = None
    node: Array | None = None


@dataclass
class Lowered:
    inputs: list[Storage] = field(default_factory=list)
    outputs: list[Storage] = field(default_factory=list)
    items: list[Stage | Control] = field(default_factory=list)


def lower(graph: Graph, fusion: Fusion, target: Target) -> Lowered:
    # Packing and copying are written as more primitives, which need a graph to go in.
    with building(Trace()):
        return _Lowering(fusion, target).run(graph)


def _natural(x: Array | Storage) -> tuple[int, ...]:
    return tuple(range(len(x.shape)))


def _significant(shape: Shape, order: Sequence[int]) -> list[int]:
    return [axis for axis in order if shape[axis] != 1]


class _Lowering:
    def __init__(self, fusion: Fusion, target: Target) -> None:
        self._fusion, self._target = fusion, target
        self._items: list[Stage | Control] = []
        self._storage: dict[Array, Storage] = {}
        self._results: dict[Array, list[Storage]] = {}
        self._forks: dict[Array, Control] = {}
        self._copies: dict[tuple[Array, tuple[int, ...]], Storage] = {}
        # Storage that a stage of the current block fills, and that may still move into another.
        self._movable: dict[Storage, int] = {}
        # Storage that some reader needs dense, so that it cannot become a window on another.
        self._dense_only: set[Storage] = set()
        self._segment = 0
        self._counter = Storage("counter", np.dtype("uint64"), (), (), "counter")

    def run(self, graph: Graph) -> Lowered:
        body = graph.body
        inputs = [self._new(x, "input", x.attributes["name"]) for x in body.parameters]
        self._storage.update(zip(body.parameters, inputs, strict=True))
        self._block(body)
        outputs = []
        for name, x in zip(graph.outputs, body.results, strict=False):
            outputs.append(self._new(x, "output", name))
            self._deliver(x, outputs[-1])
        self._assign([inputs[i] for i in graph.written], body.results[len(outputs) :])
        items = [x.rewritten({}, x.loops) if isinstance(x, Stage) else x for x in self._items]
        return Lowered(inputs, outputs, items)

    # Storage

    @staticmethod
    def _new(x: Array, kind: str = "arena", name: str = "") -> Storage:
        kind = "object" if x.dtype == object and kind == "arena" else kind
        return Storage(name or x.origin or x.primitive, x.dtype, x.shape, _natural(x), kind, x)  # type: ignore[arg-type]

    def _find(self, x: Array) -> Storage | None:
        if x not in self._storage and (x in self._fusion.folded or x.primitive == "weight"):
            self._storage[x] = self._keep(x, _natural(x))
        return self._storage.get(x)

    def _indexer(self) -> Indexer:
        return Indexer(self._find, self._keep)

    def _keep(self, x: Array, order: tuple[int, ...]) -> Storage:
        """Storage that holds ``x`` densely in that order, copied there if need be."""
        held = self._storage.get(x)
        if held is not None and _significant(x.shape, held.order) == _significant(x.shape, order):
            if held.starts is None:
                self._dense_only.add(held)
                return held
        if (x, order) not in self._copies:
            storage = self._copies[x, order] = self._new(x)
            storage.order = order
            if x.is_static:
                storage.kind, storage.node = "weight", primitives.transpose(x, order=order)
            else:
                self._fill(storage, x)
        return self._copies[x, order]

    def _fill(self, storage: Storage, x: Array) -> None:
        index, loops = counters(x.shape)
        self._store(storage, index, loops, self._indexer().read(x, index), x.origin)

    def _store(
        self, storage: Storage, index: Shape, loops: list[Counter], value: Expression, name: str
    ) -> None:
        ordered = tuple(c for axis in storage.order for c in loops if c.size == index[axis])
        self._items.append(Stage(name or "copy", ordered, (element(storage, index),), (value,)))

    def _deliver(self, x: Array, place: Storage) -> None:
        """Makes ``place`` hold ``x``: by moving its producer's target there, or else by a copy."""
        is_whole = place.parent is None
        source = x.operands[0] if x.primitive == "reshape" and is_whole else x
        held = self._storage.get(source)
        if x.dtype == object:
            self._control(Control("pass", place.name, [self._storage[x]], [place]))
        elif held in self._movable and self._fits(held, place, is_whole):
            del self._movable[held]
            held.parent, held.starts = (place, None) if is_whole else (place.parent, place.starts)
        else:
            self._fill(place, x)

    def _fits(self, held: Storage, place: Storage, is_whole: bool) -> bool:
        if held in self._dense_only and not is_whole:
            return False
        order = _natural(held) if is_whole else place.order
        # Memory whose size depends on data does not exist before that size is known.
        exists = self._movable[held] == self._segment or not is_late(place.root.size)
        return exists and _significant(held.shape, held.order) == _significant(held.shape, order)

    def _assign(self, places: Sequence[Storage], values: Sequence[Array]) -> None:
        """Overwrites all places at once: a value may read the old contents of any of them."""
        pairs = zip(places, values, strict=True)
        changed = [(place, x) for place, x in pairs if self._storage.get(x) is not place]
        self._copy([p for p, _ in changed], [self._snapshot(x, places) for _, x in changed])

    def _snapshot(self, x: Array, unless: Sequence[Storage]) -> Storage:
        storage = self._keep(x, _natural(x))
        if storage in unless:
            original, storage = storage, self._new(x)
            self._copy([storage], [original])
        return storage

    def _copy(self, places: Sequence[Storage], sources: Sequence[Storage]) -> None:
        """Between dense storage. Only the places' sizes are used: the sources' may be out of date."""
        for place, source in zip(places, sources, strict=True):
            if place.dtype == object:
                self._control(Control("pass", place.name, [source], [place]))
                continue
            index, loops = counters(place.shape)
            alias = Storage(source.name, source.dtype, place.shape, place.order, parent=source)
            self._store(place, index, loops, element(alias, index), place.name)

    # Stages

    def _block(self, block: Block) -> None:
        for node in block.nodes:
            if node in self._fusion.stored and node.primitive != "parameter":
                with origin(node.origin):
                    self._node(node)

    def _node(self, x: Array) -> None:
        special = getattr(self, f"_lower_{x.primitive}", None)
        if special is not None:
            special(x)
            return
        storage, product = self._new(x), self._fusion.products.get(x)
        if product is not None and winograd.suits(product):
            storage.order, indexer = result_order(product), self._indexer()
            stages = winograd.lower(product, x, storage, indexer, self._keep, self._target)
            self._items += stages
        elif product is not None:
            storage.order = self._product_order(x, product)
            stage = lower_product(product, x, storage, self._indexer(), self._keep, self._target)
            self._items.append(stage)
            # A reshape of a window would no longer run along the depth at one stride.
            for read in walk(*stage.values[1:]):
                if isinstance(read, Element) and read.storage.shape != product.operands[0].shape:
                    self._dense_only.add(read.storage)
        else:
            index, loops = counters(x.shape)
            value = self._indexer().compute(x, index)
            storage.order = self._order(x, index, value)
            self._store(storage, index, loops, value, x.origin or x.primitive)
        self._made(x, storage)

    def _made(self, x: Array, storage: Storage) -> None:
        self._storage[x], self._movable[storage] = storage, self._segment

    def _product_order(self, x: Array, product: Array) -> tuple[int, ...]:
        """Rows may be stored in any order, so they take the one that a transpose asks for."""
        own = result_order(product)
        users = (user for user in self._fusion.users[x] if isinstance(user, Array))
        orders = (user.attributes["order"] for user in users if user.primitive == "transpose")
        return next((order for order in orders if order[-1] == own[-1]), own)

    def _order(self, x: Array, index: Shape, value: Expression) -> tuple[int, ...]:
        """The order of the largest array read, so that layouts carry through pointwise work."""
        reads = [r.storage.offset(r.indices) for r in walk(value) if isinstance(r, Element)]
        if not reads or self._is_result(x):
            return _natural(x)
        own = frozenset().union(*map(counters_in, index))
        position = max(reads, key=lambda at: len(counters_in(at) & own))
        slopes = {axis: _slope(position, i) for axis, i in enumerate(index) if i != 0}
        moving = [axis for axis in slopes if slopes[axis]]
        by_slope = iter(sorted(moving, key=lambda axis: -slopes[axis]))
        order = [next(by_slope) if axis in moving else axis for axis in _natural(x)]
        if moving and len(moving) < len(slopes) and x.primitive != "gather":
            # An axis that only repeats goes beside the one that it follows.
            order = [axis for axis in order if axis in moving]
            for axis in (axis for axis in _natural(x) if axis not in moving):
                order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
        return tuple(order)

    def _is_result(self, x: Array) -> bool:
        return any(
            isinstance(user, Block) or (user.primitive == "reshape" and self._is_result(user))
            for user in self._fusion.users[x]
        )

    def _lower_concat(self, x: Array) -> None:
        storage, axis = self._new(x), x.attributes["axis"]
        largest = max(x.operands, key=lambda part: sizes.estimate(part.size))
        if not self._is_result(x) and _significant(largest.shape, _natural(x)) == _significant(
            x.shape, _natural(x)
        ):
            index, _ = counters(largest.shape)
            storage.order = self._order(x, index, self._indexer().read(largest, index))
        start: Size = 0
        for part in x.operands:
            starts = tuple(start if other == axis else 0 for other in _natural(x))
            name, order = part.origin or storage.name, storage.order
            self._deliver(
                part, Storage(name, x.dtype, part.shape, order, "arena", part, storage, starts)
            )
            start += part.shape[axis]
        self._made(x, storage)

    def _lower_scan(self, x: Array) -> None:
        storage, axis = self._new(x), x.attributes["axis"]
        index, loops = counters(x.shape)
        along = next(c for c in loops if c.size == index[axis])
        others = tuple(c for c in loops if c is not along)
        targets, value = (element(storage, index),), self._indexer().read(x.operands[0], index)
        operation = x.attributes["operation"]
        self._items.append(Scan(x.origin or "scan", others, targets, (value,), operation, along))
        self._made(x, storage)

    def _lower_argsort(self, x: Array) -> None:
        storage, source = self._new(x), x.operands[0]
        index, loops = counters(x.shape[:-1])
        along, rank = Counter(source.shape[-1]), Counter(x.shape[-1])
        targets = (element(storage, (*index, rank.size)),)
        values = (self._indexer().read(source, (*index, along.size)),)
        name, descending = x.origin or "sort", x.attributes["descending"]
        self._items.append(Sort(name, tuple(loops), targets, values, along, rank, descending))
        self._made(x, storage)

    def _lower_scatter(self, x: Array) -> None:
        storage, (source, updates, *indices) = self._new(x), x.operands
        self._fill(Storage(storage.name, x.dtype, x.shape, storage.order, parent=storage), source)
        indexer, (index, loops) = self._indexer(), counters(updates.shape)
        fault = f"{x.origin or 'scatter'}: an index to write at is out of range"
        places = [
            Lookup(indexer.read(array, index[: array.ndim]), length, fault).size
            for array, length in zip(indices, x.shape, strict=False)
        ]
        targets = (element(storage, (*places, *index[indices[0].ndim :])),)
        values, operation = (indexer.read(updates, index),), x.attributes["operation"]
        self._items.append(Scatter(x.origin or "scatter", tuple(loops), targets, values, operation))
        self._storage[x] = storage

    def _lower_draw(self, x: Array) -> None:
        storage = self._storage[x] = self._new(x)
        targets, values = (element(storage, ()),), (element(self._counter, ()),)
        self._items.append(Draw(x.origin or "draw", (), targets, values))

    def _lower_check(self, x: Array) -> None:
        name, values = x.origin or "check", (self._indexer().read(x.operands[0], ()),)
        self._items.append(Check(name, (), (), values, f"{name}: {x.attributes['message']}"))

    # Control

    def _control(self, control: Control) -> Control:
        self._items.append(control)
        self._segment += 1
        return control

    def _dense(self, x: Array) -> Storage:
        return self._keep(x, _natural(x))

    def _measure(self, name: str, symbols: Sequence[Symbol], values: Sequence[Array]) -> None:
        if symbols:
            self._control(Control("measure", name, [*map(self._dense, values)], symbols=symbols))

    def _resize(self, name: str, shapes: Sequence[Shape], values: Sequence[Array]) -> None:
        """Sets each symbol that stands for a changing axis to the length that the value has."""
        lengths = {
            symbol: length
            for shape, x in zip(shapes, values, strict=True)
            for wanted, length in zip(shape, x.shape, strict=True)
            if wanted != length and isinstance(symbol := sizes.as_atom(wanted), Symbol)
        }
        self._measure(name, [*lengths], [primitives.constant(n, INT64) for n in lengths.values()])

    def _places(self, x: Array) -> list[Storage]:
        name, types = x.origin or x.primitive, x.attributes["types"]
        self._results[x] = [
            Storage(
                name, dtype, shape, (*range(len(shape)),), "object" if dtype == object else "arena"
            )
            for shape, dtype in types
        ]
        return self._results[x]

    def _enter(self) -> tuple[dict[Storage, int], dict[tuple[Array, tuple[int, ...]], Storage]]:
        """What a block copies is not there for the steps after it, nor may outer storage move."""
        outer = self._movable, self._copies
        self._movable, self._copies = {}, dict(self._copies)
        return outer

    def _lower_result(self, x: Array) -> None:
        storage = self._storage[x] = self._results[x.operands[0]][x.attributes["index"]]
        storage.node = x

    def _lower_measure(self, x: Array) -> None:
        self._measure(x.origin or "measure", [x.attributes["symbol"]], x.operands)

    def _lower_host(self, x: Array) -> None:
        reads, name = [*map(self._dense, x.operands)], x.origin or "host"
        self._control(
            Control("host", name, reads, self._places(x), x.attributes["symbols"], node=x)
        )

    def _lower_cond(self, x: Array) -> None:
        name, places = x.origin or "cond", self._places(x)
        otherwise, end = Control("label", name), Control("label", name)
        self._control(Control("jump", name, [self._dense(x.operands[0])], partner=otherwise))
        for block, label in zip(x.blocks, (otherwise, end), strict=True):
            outer = self._enter()
            self._block(block)
            self._resize(name, [place.shape for place in places], block.results)
            for result, place in zip(block.results, places, strict=True):
                self._deliver(result, place)
            if label is otherwise:
                self._control(Control("jump", name, partner=end))
            self._control(label)
            self._movable, self._copies = outer

    def _lower_repeat(self, x: Array) -> None:
        name, places, (body,) = x.origin or "loop", self._places(x), x.blocks
        shapes = [place.shape for place in places]
        self._resize(name, shapes, x.operands)
        for first, place in zip(x.operands, places, strict=True):
            if first.dtype == object or first.shape != place.shape:
                self._copy([place], [self._dense(first)])
            else:
                self._fill(place, first)
        head, end = self._control(Control("label", name)), Control("label", name)
        self._control(Control("jump", name, [places[0]], partner=end))
        outer = self._enter()
        # State whose size changes is copied, so that its buffer is free to be bound anew.
        changing = [i for i, p in enumerate(body.parameters) if p.shape != shapes[i]]
        self._storage.update(zip(body.parameters, places, strict=True))
        parameters = [body.parameters[i] for i in changing]
        held = [primitives.broadcast(primitives.constant(0), shape=shapes[i]) for i in changing]
        self._resize(name, [p.shape for p in parameters], held)
        self._storage.update((p, self._new(p)) for p in parameters)
        self._copy([self._storage[p] for p in parameters], [places[i] for i in changing])
        self._block(body)
        for i in changing:
            self._dense(body.results[i])
        self._resize(name, shapes, body.results)
        self._assign(places, body.results)
        self._control(Control("jump", name, partner=head))
        self._control(end)
        self._movable, self._copies = outer

    def _lower_fork(self, x: Array) -> None:
        name, (block,) = x.origin or "fork", x.blocks
        end = Control("label", name)
        self._forks[x] = self._control(Control("fork", name, partner=end))
        outer = self._enter()
        self._block(block)
        self._results[x] = [self._new(result) for result in block.results]
        for result, place in zip(block.results, self._results[x], strict=True):
            self._deliver(result, place)
        self._control(end)
        self._movable, self._copies = outer

    def _lower_wait(self, x: Array) -> None:
        self._results[x] = self._results[x.operands[0]]
        self._control(Control("wait", x.origin or "wait", partner=self._forks[x.operands[0]]))


def _slope(position: Size, index: Size) -> int:
    """Roughly how far a position moves along one loop, whatever arithmetic is in between."""
    counter = sizes.as_atom(index)
    assert isinstance(counter, Counter)

    def at(steps: int) -> int:
        def value(symbol: Symbol) -> int:
            if isinstance(symbol, Counter | Lookup):
                return steps if counter in counters_in(symbol.size) else 0
            return max(sizes.estimate(symbol.size), 2)

        return sizes.evaluate(position, value)

    steps = min(max(sizes.estimate(counter.extent), 2) - 1, 64)
    return -(-abs(at(steps) - at(0)) * 64 // steps)
