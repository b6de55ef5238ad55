"""Memory for outputs, which would otherwise have its pages faulted in again on every run."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nativert_executor.memory import Bytes

_LARGE_BITS = 25
LARGE = 1 << _LARGE_BITS
"""``malloc`` maps blocks of this many bytes anew each time."""


def keep_heap_for(size: int) -> None:
    """For several small outputs of this total size.

    glibc gives the top of its heap back once that is twice the largest block ever freed, which many
    outputs together pass each time they are dropped. Freeing one untouched block moves that mark.
    """
    _free_once(min(size.bit_length(), _LARGE_BITS))


@cache
def _free_once(bits: int) -> None:
    with suppress(MemoryError):
        np.empty((1 << bits) * 15 // 16, np.uint8)


class _Loan:
    """The base of one output and of all its views. With the last of them the block goes home."""

    def __init__(self, block: Bytes, home: list[Bytes], room: int) -> None:
        self._block, self._home, self._room = block, home, room
        self.__array_interface__ = block.__array_interface__

    def __del__(self) -> None:
        if len(self._home) < self._room:
            self._home.append(self._block)


class Spares:
    """Up to ``room`` blocks of large outputs that their callers have dropped."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._blocks: list[Bytes] = []

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        size = math.prod(shape) * dtype.itemsize
        if size < LARGE:
            return np.empty(shape, dtype)
        home, block = self._blocks, None
        with suppress(IndexError):  # another thread may take the last one
            block = home.pop(0)
        if block is None or not size <= block.size <= size * 5 // 4:
            block = np.empty(size, np.uint8)
        return np.asarray(_Loan(block, home, self._room))[:size].view(dtype).reshape(shape)

    def clear(self) -> None:
        """Blocks that are out on loan are then freed too, when they come back."""
        old, self._blocks = self._blocks, []
        old.clear()
