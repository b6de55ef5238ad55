"""What a model says about itself."""

from __future__ import annotations

from dataclasses import dataclass

import nativert_executor


@dataclass(frozen=True, kw_only=True)
class Statistics(nativert_executor.Statistics):
    """A snapshot of a model. It has the fields of `nativert_executor.Statistics` too.

    ``runs``, ``native_runs``, ``overflow_runs`` and ``allocations`` count all that the model has
    ever done. ``frames``, ``busy_frames`` and ``held_bytes`` cover all its Programs. The state, the
    plan's figures and the counts of steps and tensors are those of the Program used last.

    Attributes:
        compiles: How many Programs have been compiled.
        cache_hits: How many have come from the disk cache instead.
        programs: How many are kept.
        queued: Async requests that are waiting for their turn.
        merged_requests: Requests that have shared a run with others, through ``max_batch``.
    """

    compiles: int
    cache_hits: int
    programs: int
    queued: int
    merged_requests: int
