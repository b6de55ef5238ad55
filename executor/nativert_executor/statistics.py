"""What an executor says about itself."""

from __future__ import annotations

from dataclasses import dataclass

from nativert_executor.layout import State


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """A snapshot of one executor.

    Attributes:
        runs: Runs that got a frame, whether or not they succeeded.
        native_runs: Those of them that were one native call, with no Python at all.
        overflow_runs: Runs that outgrew the published plan.
        host_steps: The Program's steps that run in Python.
        frames: Frames that exist now.
        busy_frames: Those of them whose arena is in use.
        state: The state of the layout manager that was used last.
        plan_version: Counts the published plans. 0 while there is none.
        arena_bytes: The size of the current plan. 0 while there is none.
        live_bytes: Its lower bound: the most bytes that are live at once.
        held_bytes: The size of the buffers that the frames have now, shared ones included.
        allocations: How often a buffer has been mapped.
        planned_tensors: Tensors that have a place in the arena. Views are not counted.
        unplanned_tensors: Those that each run makes anew: outputs and Python objects.
        reused_tensors: Tensors that are written over one that dies at the same step.
    """

    runs: int
    native_runs: int
    overflow_runs: int
    host_steps: int
    frames: int
    busy_frames: int
    state: State
    plan_version: int
    arena_bytes: int
    live_bytes: int
    held_bytes: int
    allocations: int
    planned_tensors: int
    unplanned_tensors: int
    reused_tensors: int
