"""Raw memory: mappings for arenas and weights, and the random counter."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nativert_executor.errors import MemoryLimitError
from nativert_executor.forking import ForkSafe
from nativert_executor.program import ALIGNMENT

Bytes: TypeAlias = NDArray[np.uint8]

HUGE_PAGE = 2 << 20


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
    return part_of(*_in_huge_pages(size), size)


def part_of(mapping: mmap.mmap, start: int, size: int) -> Bytes:
    """An array of its own: NumPy makes it the ``base`` of all its views, as it would no slice."""
    return np.frombuffer(mapping, np.uint8, size, start)


def _in_huge_pages(size: int) -> tuple[mmap.mmap, int]:
    """A mapping, and where in it to start."""
    if size < HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return anonymous(size), 0
    mapping = anonymous(size + HUGE_PAGE)
    start = -address_of(np.frombuffer(mapping, np.uint8)) % HUGE_PAGE
    with suppress(OSError):  # the kernel may have been built without huge pages
        mapping.madvise(mmap.MADV_HUGEPAGE, start, size - size % HUGE_PAGE)
    return mapping, start


class Slab:
    """Aligned parts of one mapping, so that small ones too can lie in huge pages.

    Each part's pages go back to the system with its last view, whichever others live on.
    """

    def __init__(self, sizes: Iterable[int]) -> None:
        """Has room for parts of these sizes. What is not taken is never touched."""
        self._mapping, self._next = _in_huge_pages(sum(size + ALIGNMENT for size in sizes))

    def take(self, size: int) -> Bytes:
        start, end = self._next, self._next + size
        self._next = end + -end % ALIGNMENT
        part = part_of(self._mapping, start, size)
        first, last = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
        if first < last:
            weakref.finalize(part, _discard, self._mapping, first, last - first).atexit = False
        return part


def _discard(mapping: mmap.mmap, start: int, size: int) -> None:
    with suppress(OSError):  # the process may have locked its pages
        mapping.madvise(mmap.MADV_DONTNEED, start, size)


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
