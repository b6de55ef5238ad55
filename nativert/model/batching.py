"""Merges waiting requests into one run, and splits its outputs again."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from nativert.model.programs import Programs, Variant
from nativert_executor import Cancellation, checkpoint

Arrays: TypeAlias = Sequence[Any]


async def submit(programs: Programs, variant: Variant, arguments: Arrays) -> Arrays:
    """The outputs for one request, which may share its run with others that are waiting."""
    await checkpoint()
    work = partial(_serve, programs, variant)
    return await programs.queue.submit(work, arguments, key=_key(variant, arguments))


def _key(variant: Variant, arguments: Arrays) -> Hashable | None:
    """Equal for requests whose rows have one shape, and whose other inputs are the same."""
    batched = variant.recipe.batched
    # An input with fewer rows is being broadcast, and merged it would reach other requests.
    if len({len(arguments[position]) for position in batched}) > 1:
        return None
    return variant, *[
        array.shape[1:] if position in batched else (array.shape, array.tobytes())
        for position, array in enumerate(arguments)
    ]


def _serve(
    programs: Programs, variant: Variant, requests: list[Arrays], cancellation: Cancellation
) -> list[Arrays]:
    return list(_results(programs, variant, requests, cancellation))


def _results(
    programs: Programs, variant: Variant, requests: list[Arrays], cancellation: Cancellation
) -> Iterator[Arrays]:
    executor, batched = variant.executor, variant.recipe.batched
    if len(requests) == 1:
        yield executor.run(*requests[0], cancellation=cancellation)
        return
    merged = [
        np.concatenate(column) if position in batched else column[0]
        for position, column in enumerate(zip(*requests, strict=True))
    ]
    if not executor.accepts(*merged):  # more rows than the model was exported for
        for half in requests[: len(requests) // 2], requests[len(requests) // 2 :]:
            yield from _results(programs, variant, half, cancellation)
        return
    outputs = executor.run(*merged, cancellation=cancellation)
    programs.merged_requests += len(requests)
    ends = accumulate((len(request[batched[0]]) for request in requests), initial=0)
    for start, end in pairwise(ends):
        # A view would let one caller read, and keep alive, the rows of the others.
        yield [output[start:end].copy() for output in outputs]
