"""Raw memory: mappings for arenas, aligned weights, and the random counter."""

from __future__ import annotations

import ctypes
import mmap
import os
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nativert_executor.errors import MemoryLimitError
from nativert_executor.forking import ForkSafe
from nativert_executor.program import ALIGNMENT

Bytes: TypeAlias = NDArray[np.uint8]

_HUGE_PAGE = 2 << 20


def address_of(array: NDArray[Any]) -> int:
    """``array.ctypes.data``, several times faster: the pointer follows the object's header."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def bytes_of(array: NDArray[Any]) -> Bytes:
    """The same memory as a C-contiguous array."""
    return array.reshape(-1).view(np.uint8)


def anonymous(size: int) -> mmap.mmap:
    """A private mapping of at least one byte."""
    try:
        return mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryLimitError(
            f"the system refused {size:,} bytes. Send smaller inputs, or keep fewer models open."
        ) from error


def mapped(size: int) -> Bytes:
    """Memory that goes back to the system with its last view, which ``malloc`` does not promise."""
    slack = _HUGE_PAGE if size >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE") else 0
    mapping = anonymous(size + slack)
    memory = np.frombuffer(mapping, np.uint8)
    start = -address_of(memory) % slack if slack else 0
    if slack:
        with suppress(OSError):  # the kernel may have been built without huge pages
            mapping.madvise(mmap.MADV_HUGEPAGE, start, size - size % _HUGE_PAGE)
    return memory[start : start + size]


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    """The array if kernels can use it as a weight, and otherwise a copy that they can."""
    if array.dtype.hasobject or (array.flags.c_contiguous and not address_of(array) % ALIGNMENT):
        return array
    memory = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -address_of(memory) % ALIGNMENT)
    copy[...] = array
    return copy


class Counter(ForkSafe):
    """The ``counter`` buffer. Give the executors of one model the same one.

    Without a seed it starts at random, and again in a forked child, so that the workers of a
    server do not all draw the same numbers.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._seed = seed
        self.array = np.array([(seed or 0) % (1 << 64)], np.uint64)
        super().__init__()

    def _start(self) -> None:
        if self._seed is None:
            self.array[0] = int.from_bytes(os.urandom(8))
