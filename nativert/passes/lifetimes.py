"""Finds when each array's memory is in use, and which arrays can take turns in one buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nativert.ir import sizes
from nativert.ir.effects import is_late
from nativert.ir.loops import Storage
from nativert.ir.sizes import Size
from nativert.passes.costs import typical
from nativert.passes.grouping import Group, Item
from nativert.passes.memory import Control
from nativert.passes.reuse import can_replace


@dataclass(eq=False)
class Slot:
    """An arena buffer, which its ``tenants`` use over the steps ``[lower, upper)``."""

    tenants: list[Storage]
    lower: int
    upper: int

    @property
    def size(self) -> Size:
        return sizes.maximum(*(x.size * x.dtype.itemsize for x in self.tenants))


@dataclass(frozen=True)
class Lifetimes:
    slots: list[Slot]
    in_place: dict[int, list[tuple[Storage, Storage]]]


def find_lifetimes(
    steps: Sequence[Item],
    touched: Sequence[Sequence[Storage]],
    places: dict[Control, int],
    *,
    in_place: bool,
) -> Lifetimes:
    """``touched`` has each step's storage, scratch included; ``places`` each control's position."""
    slots: dict[Storage, Slot] = {}
    for at, storages in enumerate(touched):
        for root in (x.root for x in storages if x.root.kind == "arena"):
            slots.setdefault(root, Slot([root], at, at)).upper = at + 1
    controls = [(at, x) for at, x in enumerate(steps) if isinstance(x, Control) and x.partner]
    partner = {at: places[x.partner] for at, x in controls if x.partner}
    # What a loop finds in place must last through all of its passes.
    for at, head in partner.items():
        if steps[at].kind == "jump" and head <= at:  # type: ignore[union-attr]
            for slot in slots.values():
                if slot.lower < head < slot.upper:
                    slot.upper = max(slot.upper, at + 1)
    # Inner branches first. A branch is the steps (fork, end), and may run until its wait.
    waits = [(partner[at], at) for at, x in controls if x.kind == "wait"]
    branches = [(fork, partner[fork], wait) for fork, wait in sorted(waits, reverse=True)]
    for fork, end, wait in branches:
        for root in {x.root for storages in touched[fork:end] for x in storages}:
            if root in slots and not fork < slots[root].lower < slots[root].upper <= end:
                slots[root].lower = min(slots[root].lower, fork)
                slots[root].upper = max(slots[root].upper, wait + 1)
    pairs = _reuse(steps, slots) if in_place else {}
    result = [*dict.fromkeys(slots.values())]
    for fork, end, wait in branches:
        own = [slot for slot in result if fork < slot.lower and slot.upper <= end]
        outside = set(result) - set(own)
        result = [slot for slot in result if slot in outside] + _take_turns(own, fork, wait + 1)
    return Lifetimes(result, pairs)


def _reuse(
    steps: Sequence[Item], slots: dict[Storage, Slot]
) -> dict[int, list[tuple[Storage, Storage]]]:
    pairs: dict[int, list[tuple[Storage, Storage]]] = {}
    for at, step in enumerate(steps):
        if not isinstance(step, Group):
            continue
        reads, writes = ([*dict.fromkeys(x.root for x in xs)] for xs in (step.reads, step.writes))
        born = [x for x in writes if x in slots and slots[x].lower == at]
        for old in (x for x in reads if x in slots and x not in writes):
            slot = slots[old]
            new = next(
                (x for x in born if slot.upper == at + 1 and can_replace(step, old, x)), None
            )
            if new is not None:
                born.remove(new)
                slot.tenants.append(new)
                slot.upper, slots[new] = slots[new].upper, slot
                pairs.setdefault(at, []).append((old, new))
    return pairs


def _take_turns(slots: list[Slot], lower: int, upper: int) -> list[Slot]:
    """A branch's own buffers are reserved while it may run, so they share among themselves now."""
    shared: list[list[Slot]] = []
    for slot in sorted(slots, key=lambda slot: -typical(slot.size)):
        for others in shared:
            if not any(
                is_late(slot.size)
                or is_late(x.size)
                or (x.lower < slot.upper and slot.lower < x.upper)
                for x in others
            ):
                others.append(slot)
                break
        else:
            shared.append([slot])
    return [Slot([x for slot in turns for x in slot.tenants], lower, upper) for turns in shared]
