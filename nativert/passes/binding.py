"""Finds the steps that give memory to each buffer whose size depends on data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from nativert.ir import sizes
from nativert.ir.loops import Storage
from nativert.ir.sizes import Symbol
from nativert.passes.grouping import Item
from nativert.passes.memory import Control


def find_bindings(
    steps: Sequence[Item], places: Mapping[Control, int], buffers: Sequence[Sequence[Storage]]
) -> dict[int, list[int]]:
    """By step, the buffers whose last unknown size it defines. Each is given as its tenants."""
    definitions: dict[Symbol, list[int]] = defaultdict(list)
    branches: dict[int, list[tuple[int, int]]] = defaultdict(list)  # each one's end and wait
    for at, step in enumerate(steps):
        if isinstance(step, Control):
            for symbol in step.symbols:
                definitions[symbol].append(at)
            if step.kind == "wait" and (fork := step.partner) and fork.partner:
                for inside in range(places[fork], end := places[fork.partner]):
                    branches[inside].append((end, at))
    bindings: dict[int, list[int]] = defaultdict(list)
    for index, tenants in enumerate(buffers):
        symbols = {symbol for x in tenants for n in x.shape for symbol in sizes.symbols(n)}
        if not (late := [definitions[symbol] for symbol in symbols if symbol in definitions]):
            continue
        binders = max(late)
        # A size from a branch that runs beside that step is known only after the wait for it.
        for end, wait in sorted({pair for first, *_ in late for pair in branches[first]}):
            if end <= binders[0] < wait:
                binders = [wait + 1]
        for at in binders:
            bindings[at].append(index)
    return bindings
