"""What a sort moves about: signed integers that order as the values, then their positions, do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nativert.ir.dtypes import is_float
from nativert.ir.loops import Sort, Storage
from nativert.ir.sizes import Size
from nativert.kernels.elements import register_type
from nativert.kernels.evaluation import Evaluator
from nativert.kernels.kernel import Kernel, Lanes, Point
from nativert_executor.native.values import I32, I64, Pointer, Value

_LONGEST_PACKED = 2**32 - 1


@dataclass(frozen=True)
class Entries:
    """One entry in each lane. A 64-bit key leaves no room for its position, which follows."""

    parts: Sequence[Value]

    def precede(self, other: Entries) -> Value:
        (key, *place), (other_key, *other_place) = self.parts, other.parts
        if not place:
            return key < other_key
        return (key < other_key) | (key.equals(other_key) & (place[0] < other_place[0]))

    def where(self, condition: Value, other: Entries) -> Entries:
        return Entries([*map(condition.select, self.parts, other.parts)])

    def ordered(self, other: Entries) -> tuple[Entries, Entries]:
        """The lesser and the greater of each lane."""
        is_first = self.precede(other)
        return self.where(is_first, other), other.where(is_first, self)

    def shuffle(self, lanes: Sequence[int], other: Entries) -> Entries:
        return Entries([a.shuffle(lanes, b) for a, b in zip(self.parts, other.parts, strict=True)])


@dataclass(frozen=True)
class Table:
    """Entries in memory, with each part in an array of its own."""

    parts: Sequence[Pointer]

    def __add__(self, index: Value | int) -> Table:
        return Table([part + index for part in self.parts])

    def load(self, index: Value | int, lanes: int = 1) -> Entries:
        return Entries([part.load(index, lanes) for part in self.parts])

    def store(self, index: Value | int, entries: Entries) -> None:
        for part, value in zip(self.parts, entries.parts, strict=True):
            part.store(index, value)


class Row:
    """Reads one row of a sort as entries, and writes its results from them."""

    def __init__(self, kernel: Kernel, stage: Sort, point: Point) -> None:
        self.kernel, self.stage, self._point = kernel, stage, point
        self._dtype = stage.values[0].dtype
        self._key = I64 if self._dtype.itemsize == 8 else I32
        self._is_packed = stage.gives_positions and self._key == I32
        self._type = I64 if stage.gives_positions else self._key
        self.part_count = 2 if stage.gives_positions and not self._is_packed else 1
        self.width = 8 * kernel.target.vector_bytes // self._type.bits
        if self._is_packed:
            message = f"{stage.name}: cannot rank more than {_LONGEST_PACKED:,} elements"
            kernel.fail(kernel.size(stage.along.extent) > _LONGEST_PACKED, message)

    def table(self, length: Size) -> Table:
        like = Storage(self.stage.name, np.dtype(f"int{self._type.bits}"), (), ())
        return Table([self.kernel.own_scratch(like, length) for _ in range(self.part_count)])

    def padding(self, lanes: int) -> Entries:
        """No entry comes after these."""
        greatest = self.kernel.constant(self._type * lanes, 2 ** (self._type.bits - 1) - 1)
        return Entries([greatest] * self.part_count)

    def each_vector(self, body: Callable[[Value, Entries], None]) -> None:
        """Calls ``body`` with each vector's first position and its entries, padded at the end."""
        kernel, along = self.kernel, self.stage.along

        def read(at: Value, lanes: Lanes) -> None:
            evaluate = Evaluator(kernel, {**self._point, along: at}, lanes)
            key = self._encoded(evaluate(self.stage.values[0]).splat(self.width))
            place = evaluate.size(along.size)
            parts = [key.to(I64) << 32 | place] if self._is_packed else [key, place]
            entries, mask = Entries(parts[: self.part_count]), lanes.mask()
            body(at, entries if mask is None else entries.where(mask, self.padding(self.width)))

        kernel.vectors(along, None, self.width, read, is_long=True)

    def deliver(self, table: Table) -> None:
        """Stores the results. The table is sorted, and can be read in whole vectors."""

        def write(at: Value, lanes: Lanes) -> None:
            value = table.load(at, self.width).parts[-1]
            if self._is_packed:
                value &= _LONGEST_PACKED
            elif not self.stage.gives_positions:
                value = self._decoded(value)
            evaluate = Evaluator(self.kernel, {**self._point, self.stage.rank: at}, lanes)
            evaluate.store(self.stage.targets[0], value)

        self.kernel.vectors(self.stage.rank, None, self.width, write, is_long=True)

    def _encoded(self, value: Value) -> Value:
        if is_float(self._dtype):
            # Equal values must tie, for their positions to decide. Adding zero turns -0 into 0.
            plain = value + 0.0 if self.stage.gives_positions else value
            key = self._signed(value.differs(value).select(np.nan, plain).view(self._key))
        else:
            key = self._signed(value.to(self._key))
        return ~key if self.stage.descending else key

    def _decoded(self, key: Value) -> Value:
        key = ~key if self.stage.descending else key
        bits, result = self._signed(key), register_type(self._dtype)
        return bits.view(result) if is_float(self._dtype) else bits.to(result)

    def _signed(self, bits: Value) -> Value:
        """Makes a value's bits order as signed integers do. It is its own inverse."""
        sign = self._key.bits - 1
        if is_float(self._dtype):
            return bits ^ (bits >> sign) & (1 << sign) - 1
        return bits ^ (1 << sign) if self._dtype.kind == "u" else bits
