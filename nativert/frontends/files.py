"""Reading parts of a model's files long after it was loaded.

Weights are fetched with plain reads. A mapping would turn a file that is cut short into a signal,
and one that is overwritten into a mix of two models.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nativert_executor.errors import ModelError


@dataclass(frozen=True)
class File:
    """A file as it was when the model was loaded."""

    path: Path
    size: int
    modified: int
    inode: int

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> File:
        """Links are followed now, so that a new link or working directory changes nothing."""
        try:
            resolved = Path(path).resolve(strict=True)
            return cls._seen(resolved, resolved.stat())
        except OSError as error:
            raise ModelError(f"cannot read {os.fspath(path)}: {error.strerror}") from None

    @classmethod
    def _seen(cls, path: Path, status: os.stat_result) -> File:
        return cls(path, status.st_size, status.st_mtime_ns, status.st_ino)

    def read(self, offset: int, length: int) -> NDArray[np.uint8]:
        """A fresh copy of some bytes, aligned for any dtype."""
        if not 0 <= offset <= offset + length <= self.size:
            raise ModelError(
                f"{self.path} has {self.size} bytes, but the model needs {length} at offset "
                f"{offset}. The file may be an incomplete download."
            )
        try:
            with self.path.open("rb") as stream:
                data = np.fromfile(stream, np.uint8, count=length, offset=offset)
                now = self._seen(self.path, os.fstat(stream.fileno()))
        except OSError as error:
            raise ModelError(
                f"cannot read weights from {self.path}: {error.strerror}. Load the model again."
            ) from None
        if now != self or len(data) != length:
            raise ModelError(f"{self.path} has changed since it was loaded. Load the model again.")
        return data
