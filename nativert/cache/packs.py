"""Files of packed weights, which processes map and so share.

A pack has the weights that one compilation was the first to make, in the order that runs read them,
and then an index by content. Unlike a file for each weight, it can lie in huge pages throughout.

A pack is too big to checksum at each start. Once on the disk it gets a fixed modification time, its
seal, which any write breaks. One that has lost its seal, as by being copied, is checked in full.
"""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import time
import weakref
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import cached_property
from io import FileIO
from typing import TypeAlias

import numpy as np

from nativert.cache.folder import Folder, checked, key, verified, write_all
from nativert_executor.memory import HUGE_PAGE, Bytes, part_of
from nativert_executor.program import ALIGNMENT

Index: TypeAlias = dict[str, tuple[int, int]]
"""The start and end of each weight, by the hash of its bytes."""

_SEAL = 10**18
_TRAILER = 8  # bytes that give the length of the index

_mapped: weakref.WeakValueDictionary[tuple[int, int], mmap.mmap] = weakref.WeakValueDictionary()


def hash_of(pieces: Iterable[Bytes]) -> str:
    hasher = hashlib.sha256()
    for piece in pieces:
        hasher.update(piece.data)
    return hasher.hexdigest()[:32]


def catalogue(folder: Folder) -> dict[str, str]:
    """The name of a pack that has each weight."""
    homes: dict[str, str] = {}
    for name in folder.names(suffix=".weights"):
        with suppress(OSError), folder.open(name) as file:
            homes |= dict.fromkeys(_index(file, name), name)
    return homes


def load(folder: Folder, name: str) -> dict[str, Bytes]:
    """A pack's weights, read-only. One that is missing or damaged has none."""
    with suppress(OSError), folder.open(name) as file:
        status, index = os.fstat(file.fileno()), _index(file, name)
        if index and (status.st_mtime_ns == _SEAL or _is_sound(file, index)):
            folder.touch(file)
            return _map(file, index)
        (folder.path / name).unlink()
    return {}


def _index(file: FileIO, name: str) -> Index:
    end = os.fstat(file.fileno()).st_size - _TRAILER
    length = int.from_bytes(os.pread(file.fileno(), _TRAILER, max(end, 0)))
    if not 0 < length <= min(end, 1 << 28):
        return {}
    # The checksum covers where the index lies, so a file that has lost its middle fails too.
    text = verified(f"{name} {end - length}", os.pread(file.fileno(), length, end - length))
    return json.loads(text) if text else {}


def _is_sound(file: FileIO, index: Index) -> bool:
    for digest, (start, end) in index.items():
        places = range(start, end, HUGE_PAGE)
        blocks = (os.pread(file.fileno(), min(HUGE_PAGE, end - at), at) for at in places)
        if hash_of(np.frombuffer(block, np.uint8) for block in blocks) != digest:
            return False
    with suppress(OSError):
        _seal(file)
    return True


def _seal(file: FileIO) -> None:
    os.fsync(file.fileno())
    os.utime(file.fileno(), ns=(time.time_ns(), _SEAL))


def _map(file: FileIO, index: Index) -> dict[str, Bytes]:
    status = os.fstat(file.fileno())
    if (mapping := _mapped.get(identity := (status.st_dev, status.st_ino))) is None:
        mapping = _mapped[identity] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with suppress(OSError, AttributeError):  # only Linux has it, and only if so built
            mapping.madvise(mmap.MADV_HUGEPAGE)
    return {digest: part_of(mapping, start, end - start) for digest, (start, end) in index.items()}


class Writer(ExitStack):
    """Fills a new pack. It writes whole huge pages, so that the page cache can hold it in them."""

    def __init__(self, folder: Folder) -> None:
        super().__init__()
        self.index: Index = {}
        self._folder = folder
        self._page, self._end = np.empty(HUGE_PAGE, np.uint8), 0

    @cached_property
    def _file(self) -> FileIO:
        # Not before it is needed, since a read-only folder may have all the weights already.
        return self.enter_context(self._folder.creating())

    def add(self, digest: str, pieces: Iterable[Bytes]) -> None:
        start = self._end
        for piece in pieces:
            self._append(piece)
        self.index[digest] = start, self._end
        self._append(np.zeros(-self._end % ALIGNMENT, np.uint8))

    def _append(self, piece: Bytes) -> None:
        while len(piece):
            at = self._end % HUGE_PAGE
            count = min(len(piece), HUGE_PAGE - at)
            self._page[at : at + count], piece = piece[:count], piece[count:]
            self._end += count
            if at + count == HUGE_PAGE:
                write_all(self._file, self._page.data)

    def finish(self) -> dict[str, Bytes]:
        """Publishes the pack, and gives what `load` would."""
        if not self.index:
            return {}
        name = f"{key(self.index)}.weights"
        record = checked(f"{name} {self._end}", json.dumps(self.index).encode())
        write_all(self._file, self._page[: self._end % HUGE_PAGE].data)
        write_all(self._file, record + len(record).to_bytes(_TRAILER))
        _seal(self._file)
        self._folder.publish(self._file, name)
        return _map(self._file, self.index)
