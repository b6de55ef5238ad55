"""Bitonic networks over a few registers.

Each layer compares place ``p`` with place ``p ^ mask``, and leaves the lesser entry at the lesser
place. Entries are not put back in order between layers: the code tracks which lane holds which
place, so a layer costs at most two shuffles for each two registers.
"""

from __future__ import annotations

from collections.abc import Sequence

from nativert.kernels.sorting.entries import Entries

Places = tuple[int, ...]


def sort(registers: Sequence[Entries], width: int) -> list[Entries]:
    """Sorts two or more registers, as one list."""
    bits = (len(registers) * width).bit_length() - 1
    return _network(registers, width, [mask for bit in range(bits) for mask in _merging(bit)])


def merge(registers: Sequence[Entries], width: int) -> list[Entries]:
    """As `sort`, where each half of the registers is sorted already."""
    return _network(registers, width, _merging((len(registers) * width).bit_length() - 2))


def _merging(bit: int) -> list[int]:
    """The layers that merge each two neighbouring runs of ``2**bit`` places."""
    return [(2 << bit) - 1, *(1 << lower for lower in reversed(range(bit)))]


def _network(registers: Sequence[Entries], width: int, masks: Sequence[int]) -> list[Entries]:
    in_order = [tuple(range(i * width, (i + 1) * width)) for i in range(len(registers))]
    held = dict(zip(in_order, registers, strict=True))
    for mask in masks:
        held = _layer(held, mask)
    return [_collect(held, places) for places in in_order]


def _layer(held: dict[Places, Entries], mask: int) -> dict[Places, Entries]:
    first = next(places for places in held if 0 in places)
    # A register that holds both sides of its comparisons pairs up with its nearest neighbour.
    outside = (1 << bit for bit in range(len(first).bit_length()) if 1 << bit not in first)
    apart = next(outside) if mask in first else mask
    result: dict[Places, Entries] = {}
    for places in held:
        both = {*places, *(place ^ apart for place in places)}
        low = tuple(sorted(place for place in both if place < place ^ mask))
        if low not in result:
            high = tuple(place ^ mask for place in low)
            result[low], result[high] = _collect(held, low).ordered(_collect(held, high))
    return result


def _collect(held: dict[Places, Entries], wanted: Places) -> Entries:
    """One register with these places, which lie in at most two."""
    if wanted in held:
        return held[wanted]
    first, *others = (places for places in held if not set(places).isdisjoint(wanted))
    (second,) = others or [first]
    return held[first].shuffle([*map((first + second).index, wanted)], held[second])
