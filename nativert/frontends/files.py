"""The bytes behind a model: its own file, and those that hold its external data.

They are fetched with plain reads. A mapping would turn a file that is cut short into a signal, and
one that is overwritten into a mix of two models.
"""

from __future__ import annotations

import os
import stat
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from nativert.ir.dtypes import Data
from nativert_executor.errors import ModelError

_HELD_FILES = 16
"""A model may keep each tensor in a file of its own, and descriptors are scarce."""

_CLOCK_TICK = 0.01
"""Writes this close together, in seconds, may leave a file with one modification time."""


class Buffer:
    """A model that was given as bytes."""

    name = "the model"

    def __init__(self, content: bytes) -> None:
        self._content = np.frombuffer(content, np.uint8)
        self.size = len(content)

    def read(self, offset: int, length: int) -> Data:
        return self._content[offset : offset + length]


class File:
    """A file as it was when first opened. One that is ``held`` outlives its name."""

    def __init__(self, path: Path, *, held: bool = True) -> None:
        self.name, self._path, self._held = str(path), path.absolute(), None
        with self._opened() as descriptor:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                kind = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
                raise ModelError(f"{path} is {kind}; give the path of an .onnx or .pt2 file")
            if 0 <= (age := time.time() - status.st_mtime) < _CLOCK_TICK:
                time.sleep(_CLOCK_TICK - age)
            self.size, self._stamp = status.st_size, _stamp(descriptor)
            if held:
                self._held = os.dup(descriptor)
                weakref.finalize(self, os.close, self._held)

    @contextmanager
    def _opened(self) -> Iterator[int]:
        try:
            if self._held is not None:
                yield self._held
                return
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                yield descriptor
            finally:
                os.close(descriptor)
        except OSError as error:
            raise ModelError(f"cannot read {self.name}: {error.strerror}") from error

    def status(self) -> os.stat_result:
        """How the file looks now. Raises if that shows that it has changed."""
        self.read(0, 0)
        with self._opened() as descriptor:
            return os.fstat(descriptor)

    def read(self, offset: int, length: int) -> Data:
        """A fresh copy of some bytes, which lay inside the file when it was opened."""
        content, done = np.empty(length, np.uint8), 0
        with self._opened() as descriptor:
            while done < length and (got := os.preadv(descriptor, [content[done:]], offset + done)):  # type: ignore[list-item]
                done += got
            if done < length or _stamp(descriptor) != self._stamp:
                raise ModelError(
                    f"{self.name} has changed since the model was loaded; load the model again"
                )
        return content


def _stamp(descriptor: int) -> tuple[int, ...]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class Storage:
    """A model's own bytes, and the data files that it may name."""

    def __init__(self, source: str | os.PathLike[str] | bytes) -> None:
        self._path = None if isinstance(source, bytes) else Path(source)
        self.model = Buffer(source) if isinstance(source, bytes) else File(Path(source))
        self.externals: dict[str, File] = {}

    @classmethod
    def of(cls, source: Storage | str | os.PathLike[str] | bytes) -> Storage:
        return source if isinstance(source, Storage) else cls(source)

    def external(self, location: str) -> File:
        """The data file of this name, which must lie in the model's folder."""
        if location not in self.externals:
            path = self._inside_folder(location)
            self.externals[location] = File(path, held=len(self.externals) < _HELD_FILES)
        return self.externals[location]

    def _inside_folder(self, location: str) -> Path:
        if self._path is None:
            raise ModelError(
                f"the model keeps weights in {location!r}, which cannot be found from bytes; "
                "load it by its path"
            )
        if location and "\0" not in location and not os.path.isabs(location):
            path, model = self._path.parent / location, Path(os.path.realpath(self._path))
            # In a Hugging Face cache, model and data are both links into one other folder.
            folders = os.path.realpath(self._path.parent), model.parent
            if any(Path(os.path.realpath(path)).is_relative_to(folder) for folder in folders):
                if not path.is_file():
                    raise ModelError(
                        f"{self._path} keeps weights in {location!r}, but there is no file "
                        f"{path}; copy it along with the model"
                    )
                return path
        raise ModelError(
            f"{self._path} keeps weights in {location!r}, which is outside its folder; "
            "external data must lie beside the model or below it"
        )
