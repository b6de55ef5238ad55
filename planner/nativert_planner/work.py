"""Computations that can be paused.

Whatever the background task runs is a generator that yields every few dozen microseconds. The task
decides when to pause; a caller who wants the result now runs the same code with `finish`.
"""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")

Work: TypeAlias = Generator[None, None, T]


def finish(work: Work[T]) -> T:
    """Run `work` to its end and return its result."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result
