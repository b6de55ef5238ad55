"""Keeps an operator's effects from happening twice in the call that compiles.

An operator that declares no results is run while compiling, to learn their dtypes and ranks. What
it returned is kept, and the call that compiled is given that rather than running it again, provided
that the kernels came to the same operands. Otherwise the result would answer another question.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from nativert_executor import Host


@dataclass(frozen=True, eq=False)
class Outcome:
    """One call of an operator, made while compiling."""

    function: Callable[..., Any]
    operands: Sequence[Any]
    result: Any

    def is_of(self, function: Callable[..., Any], operands: Sequence[Any]) -> bool:
        pairs = zip(self.operands, operands, strict=True)
        return (
            function is self.function
            and len(operands) == len(self.operands)
            and all(_alike(*p) for p in pairs)
        )


def _alike(a: Any, b: Any) -> bool:
    if not isinstance(a, np.ndarray | np.floating | float) or np.shape(a) != np.shape(b):
        return a is b or bool(np.array_equal(a, b))
    a = np.asarray(a)
    if a.dtype.kind != "f":
        return np.array_equal(a, b)
    # One was computed by NumPy and the other by kernels, which round differently.
    scale = np.abs(a[np.isfinite(a)]).max(initial=0)
    return np.allclose(a, b, rtol=1e-3, atol=1e-4 * scale, equal_nan=True)


class Replay:
    """Inside this context, each outcome stands in for one call of its operator on its operands.

    While compiling, new calls are made at once and their outcomes join the ``log``.
    """

    def __init__(self, log: list[Outcome], *, is_compiling: bool = False) -> None:
        self.log, self.is_compiling = log, is_compiling
        self.used: set[Outcome] = set()

    def __enter__(self) -> None:
        self._token = current.set(self)

    def __exit__(self, *_: object) -> None:
        current.reset(self._token)


current: ContextVar[Replay | None] = ContextVar("replay", default=None)


class MustAwait(BaseException):
    """Compiling needs the result of an async operator. Await `resolve`, then compile again."""

    def __init__(self, step: Host, resolve: Callable[[], Any]) -> None:
        self.step, self.resolve = step, resolve
