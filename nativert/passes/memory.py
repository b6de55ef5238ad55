"""Keeps track of where each array is stored while a graph is lowered, and makes the copies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from nativert.ir import primitives
from nativert.ir.effects import is_late
from nativert.ir.graph import Array
from nativert.ir.loops import Check, Counter, Expression, Stage, Storage
from nativert.ir.sizes import Shape, Symbol
from nativert.passes.fusion import Fusion
from nativert.passes.indexing import Indexer, counters, element
from nativert.passes.layouts import row_major, significant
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


def new_storage(x: Array, kind: Any = "arena", name: str = "") -> Storage:
    kind = "object" if x.dtype.hasobject and kind == "arena" else kind
    return Storage(name or x.origin or x.primitive, x.dtype, x.shape, row_major(x), kind, x)


class Memory:
    """``items`` are the stages and controls so far. ``results`` has the storage of nodes that
    give several arrays. ``dense_only`` storage has a reader that rules out making it a window.
    """

    def __init__(self, fusion: Fusion, target: Target) -> None:
        self.fusion, self.target = fusion, target
        self.items: list[Stage | Control] = []
        self.storage: dict[Array, Storage] = {}
        self.results: dict[Array, list[Storage]] = {}
        self.forks: dict[Array, Control] = {}
        self.dense_only: set[Storage] = set()
        self.counter = Storage("counter", np.dtype("uint64"), (), (), "counter")
        self._copies: dict[tuple[Array, tuple[int, ...]], Storage] = {}
        # Storage that a stage of this block fills and that may yet move, with its segment.
        self._movable: dict[Storage, int] = {}
        self._begun: dict[Storage, int] = {}  # by the first part that has moved into it
        self._segment = 0

    @contextmanager
    def inner_block(self) -> Iterator[None]:
        """What a block copies is not there for the steps after it, nor may outer storage move."""
        outer = self._movable, self._copies
        self._movable, self._copies = {}, dict(self._copies)
        yield
        self._movable, self._copies = outer

    def control(self, control: Control) -> Control:
        self.barrier(control)
        return control

    def barrier(self, item: Control | Check) -> None:
        """Adds a step that may define a size, or may find that one is wrong."""
        self.items.append(item)
        self._segment += 1

    def made(self, x: Array, storage: Storage) -> None:
        self.storage[x] = storage
        self._movable[storage] = self._begun.pop(storage, self._segment)

    def _find(self, x: Array) -> Storage | None:
        # Lowering makes constants too, as when it pads a small factor.
        is_data = x.primitive in ("weight", "constant") and x.is_static and x.size != 0
        if x not in self.storage and (x in self.fusion.folded or is_data):
            self.storage[x] = self.keep(x, row_major(x))
        return self.storage.get(x)

    def indexer(self) -> Indexer:
        return Indexer(self._find, self.keep)

    def keep(self, x: Array, order: tuple[int, ...]) -> Storage:
        """Storage that holds ``x`` densely in that order, copied there if need be."""
        held = self.storage.get(x)
        if (
            held
            and held.starts is None
            and significant(x.shape, held.order) == significant(x.shape, order)
        ):
            self.dense_only.add(held)
            return held
        if (x, order) not in self._copies:
            storage = self._copies[x, order] = new_storage(x)
            storage.order = order
            if x.is_static:
                storage.kind, storage.node = "weight", primitives.transpose(x, order=order)
            else:
                self.fill(storage, x)
        return self._copies[x, order]

    def dense(self, x: Array) -> Storage:
        return self.keep(x, row_major(x))

    def fill(self, storage: Storage, x: Array) -> None:
        index, loops = counters(x.shape)
        self.store(storage, index, loops, self.indexer().read(x, index), x.origin)

    def store(
        self, storage: Storage, index: Shape, loops: list[Counter], value: Expression, name: str
    ) -> None:
        ordered = tuple(c for axis in storage.order for c in loops if c.size == index[axis])
        self.items.append(Stage(name or "copy", ordered, (element(storage, index),), (value,)))

    def deliver(self, x: Array, place: Storage) -> None:
        """Makes ``place`` hold ``x``: by moving its producer's target there, or else by a copy."""
        is_whole = place.parent is None
        source = x.operands[0] if x.primitive == "reshape" and is_whole else x
        held = self.storage.get(source)
        if x.dtype.hasobject:
            self.control(Control("pass", place.name, [self.storage[x]], [place]))
        elif held in self._movable and self._fits(held, place, is_whole):
            segment = self._movable.pop(held)
            self._begun[place.root] = min(segment, self._begun.get(place.root, segment))
            held.parent, held.starts = (place, None) if is_whole else (place.parent, place.starts)
        else:
            self.fill(place, x)

    def _fits(self, held: Storage, place: Storage, is_whole: bool) -> bool:
        if held in self.dense_only and not is_whole:
            return False
        order = row_major(held) if is_whole else place.order
        # A place that depends on data does not exist before its sizes are known and checked.
        lengths = (*place.root.shape, *place.shape, *(place.starts or ()))
        exists = self._movable[held] == self._segment or not any(map(is_late, lengths))
        return exists and significant(held.shape, held.order) == significant(held.shape, order)

    def assign(self, places: Sequence[Storage], values: Sequence[Array]) -> None:
        """Overwrites all places at once: a value may read the old contents of any of them."""
        pairs = zip(places, values, strict=True)
        changed = [(place, x) for place, x in pairs if self.storage.get(x) is not place]
        self.copy([p for p, _ in changed], [self._snapshot(x, places) for _, x in changed])

    def _snapshot(self, x: Array, unless: Sequence[Storage]) -> Storage:
        storage = self.keep(x, row_major(x))
        if storage in unless:
            original, storage = storage, new_storage(x)
            self.copy([storage], [original])
        return storage

    def copy(self, places: Sequence[Storage], sources: Sequence[Storage]) -> None:
        """Between dense storage, by the places' sizes: the sources' may be out of date."""
        for place, source in zip(places, sources, strict=True):
            if place.dtype.hasobject:
                self.control(Control("pass", place.name, [source], [place]))
                continue
            index, loops = counters(place.shape)
            alias = Storage(source.name, source.dtype, place.shape, place.order, parent=source)
            self.store(place, index, loops, element(alias, index), place.name)
