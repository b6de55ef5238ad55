"""Gives back the memory that compiling leaves resident, which a warm process never has."""

from __future__ import annotations

import ctypes
import mmap
import sys
from contextlib import ExitStack, suppress

_HEAP_SIZE, _BLOCK = 64 << 20, 1 << 20  # the first is the most that a thread's heap holds

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p


def release_heap() -> None:
    """Gives back the free pages of ``malloc``'s heaps.

    glibc has a heap for each of many threads. Each would keep the megabytes of the largest
    compilation that ever ran there, so a server would seem to leak until all had had their turn.
    """
    if not hasattr(_libc, "malloc_trim"):  # only glibc has it
        return
    # `malloc_trim` leaves the top of a thread's heap. Borrowed as blocks, it is ours to give back.
    with ExitStack() as borrowed:
        for _ in range(_HEAP_SIZE // _BLOCK):
            if start := _libc.malloc(ctypes.c_size_t(_BLOCK)):
                borrowed.callback(_libc.free, ctypes.c_void_p(start))
                _discard(start + -start % mmap.PAGESIZE, _BLOCK - mmap.PAGESIZE)
    _libc.malloc_trim(ctypes.c_size_t(0))


def release_llvm() -> None:
    """Lets go of LLVM's pages. A later compilation faults them in again."""
    if sys.platform != "linux":
        return
    with suppress(OSError):
        for start, end in _unwritten("libllvmlite"):
            _discard(start, end - start)


def _discard(start: int, size: int) -> None:
    _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_DONTNEED)


def _unwritten(library: str) -> list[tuple[int, int]]:
    """The library's read-only mappings that hold nothing but its file, not even a relocation."""
    found, candidate = [], None
    with open("/proc/self/smaps", "rb") as lines:
        for line in lines:
            if library.encode() in line.rpartition(b"/")[2]:
                span, permissions = line.split()[:2]
                candidate = None if b"w" in permissions else span
            elif candidate and line.startswith((b"Anonymous:", b"Swap:")):
                if int(line.split()[1]):
                    candidate = None
                elif line.startswith(b"Swap:"):  # the later of the two
                    start, end = candidate.split(b"-")
                    found.append((int(start, 16), int(end, 16)))
                    candidate = None
    return found
