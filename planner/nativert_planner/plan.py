"""Buffers, plans, and the packing problem that leads from the first to the second."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from operator import add, le

Sizes = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Buffer:
    """`size` bytes that are live during `[lower, upper)`, at a multiple of `alignment`.

    A tensor written at step 3 and last read at step 5 is `Buffer(3, 6, size)`.
    """

    lower: int
    upper: int
    size: int
    alignment: int = 1

    def __post_init__(self) -> None:
        if self.upper <= self.lower:
            raise ValueError(
                f"upper must be above lower, as a lifetime is [lower, upper); "
                f"got [{self.lower}, {self.upper})"
            )
        if self.size < 0:
            raise ValueError(f"size must be 0 or more; got {self.size}")
        if self.alignment < 1:
            raise ValueError(f"alignment must be 1 or more; got {self.alignment}")


@dataclass(frozen=True, slots=True)
class Plan:
    """Where each buffer lies in one arena.

    Attributes:
        offsets: The start of each buffer's slot, in the order that the buffers were given.
        sizes: The size of each slot.
        total: The size of the arena.
        lower_bound: The most bytes live at once, for these slots. No plan can be smaller.
        version: Counts up from 1 as a `LivePlan` publishes. It is 0 for a plan that was never
            published, such as a provisional layout.
    """

    offsets: tuple[int, ...] = field(repr=False)
    sizes: Sizes = field(repr=False)
    total: int
    lower_bound: int
    version: int = 0

    def fits(self, sizes: Sequence[int]) -> bool:
        """Whether buffers of these sizes all fit their slots."""
        return covers(self.sizes, sizes)


@dataclass(frozen=True, slots=True)
class Problem:
    """Buffers as columns, with time cut into the fewest sections that keep every overlap.

    Buffer `i` is live in sections `[starts[i], ends[i])`.
    """

    lifetimes: tuple[tuple[int, int], ...]
    starts: tuple[int, ...]
    ends: tuple[int, ...]
    sections: int
    sizes: Sizes
    alignments: tuple[int, ...]

    @classmethod
    def of(cls, buffers: Iterable[Buffer]) -> Problem:
        """The problem of packing `buffers`."""
        buffers = tuple(buffers)
        births = {buffer.lower for buffer in buffers}
        deaths = {buffer.upper for buffer in buffers}
        section_at: dict[int, int] = {}
        sections, filling = 0, False
        for time in sorted(births | deaths):
            if filling and time in deaths:
                sections, filling = sections + 1, False
            section_at[time] = sections
            filling = filling or time in births
        return cls(
            lifetimes=tuple((buffer.lower, buffer.upper) for buffer in buffers),
            starts=tuple(section_at[buffer.lower] for buffer in buffers),
            ends=tuple(section_at[buffer.upper] for buffer in buffers),
            sections=sections,
            sizes=tuple(buffer.size for buffer in buffers),
            alignments=tuple(buffer.alignment for buffer in buffers),
        )

    def with_slots(self, sizes: Sequence[int]) -> Problem:
        """The same lifetimes with `sizes`, each rounded up to its buffer's alignment."""
        slots = [size + -size % unit for size, unit in zip(sizes, self.alignments, strict=True)]
        return replace(self, sizes=tuple(slots))

    def loads(self) -> list[int]:
        """The bytes that are live in each section."""
        changes = [0] * (self.sections + 1)
        for start, end, size in zip(self.starts, self.ends, self.sizes, strict=True):
            changes[start] += size
            changes[end] -= size
        return list(accumulate(changes[:-1]))

    def lower_bound(self) -> int:
        """The most bytes that are live at once."""
        return max(self.loads(), default=0)

    def height(self, offsets: Sequence[int]) -> int:
        """The arena that the buffers need at `offsets`."""
        return max(map(add, offsets, self.sizes), default=0)

    def plan(self, offsets: Sequence[int]) -> Plan:
        """The plan that puts the buffers at `offsets`."""
        return Plan(tuple(offsets), self.sizes, self.height(offsets), self.lower_bound())


def lower_bound(buffers: Iterable[Buffer]) -> int:
    """The most bytes that are live at once. No plan for `buffers` can be smaller."""
    return Problem.of(buffers).lower_bound()


def align(offset: int, alignment: int) -> int:
    """The first multiple of `alignment` at or after `offset`."""
    return offset + -offset % alignment


def covers(slots: Sequence[int], sizes: Sequence[int]) -> bool:
    """Whether there is a slot for each size, and at least as large."""
    return len(slots) == len(sizes) and all(map(le, sizes, slots))
