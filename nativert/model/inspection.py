"""A model's steps and memory plan for one request, as plain data."""

from __future__ import annotations

from dataclasses import dataclass

from nativert.model.base import Model
from nativert.model.options import Feeds
from nativert_executor import Host, Program, Step
from nativert_executor.watching import kind_of
from nativert_planner import Plan


@dataclass(frozen=True)
class StepInfo:
    """``note`` says why a host step runs in Python, if that is known."""

    index: int
    kind: str
    name: str
    note: str = ""


@dataclass(frozen=True)
class Slot:
    """Bytes of the arena, in use over the steps ``[lower, upper)`` by ``tensors`` in turn."""

    tensors: tuple[str, ...]
    offset: int
    size: int
    lower: int
    upper: int


@dataclass(frozen=True)
class Inspection:
    """``unshared_bytes`` is what the arena would take if no tensors shared memory."""

    steps: tuple[StepInfo, ...]
    slots: tuple[Slot, ...]
    guards: tuple[str, ...]
    arena_bytes: int
    live_bytes: int
    unshared_bytes: int
    weight_bytes: int


def inspect(model: Model, feeds: Feeds) -> Inspection:
    """Runs the feeds once, since some sizes may depend on data, and plans for them."""
    variant, arguments = model._obtain(model._run_request(feeds, None))
    executor = variant.executor
    executor.run(*arguments)
    executor.reserve(*arguments)
    program, plan = executor.program, executor.live_plan.plan or Plan((), (), 0, 0)
    return Inspection(
        steps=tuple(_described(index, step) for index, step in enumerate(program.steps)),
        slots=_slots(program, plan),
        guards=tuple(guard.text for guard in program.guards),
        arena_bytes=plan.total,
        live_bytes=plan.lower_bound,
        unshared_bytes=sum(plan.sizes),
        weight_bytes=sum(weight.nbytes for weight in program.weights),
    )


def _described(index: int, step: Step) -> StepInfo:
    note = getattr(step.function, "reason", "") if isinstance(step, Host) else ""
    return StepInfo(index, kind_of(step), step.name, note)


def _slots(program: Program, plan: Plan) -> tuple[Slot, ...]:
    names: dict[int, list[str]] = {}
    for tensor in program.tensors:
        if tensor.base is None:
            names.setdefault(tensor.buffer, []).append(tensor.name)
    planned = [(i, buffer) for i, buffer in enumerate(program.buffers) if buffer.kind == "arena"]
    return tuple(
        Slot(tuple(names.get(index, ())), offset, size, buffer.lower, buffer.upper)
        for (index, buffer), offset, size in zip(planned, plan.offsets, plan.sizes, strict=False)
    )
