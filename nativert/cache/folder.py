"""The cache's folder: private, flat, bounded, and safe to delete at any moment.

A file appears whole, by renaming, and is never changed. Its access time orders eviction.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import logging
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from io import FileIO
from pathlib import Path

logger = logging.getLogger("nativert.cache")

DEFAULT_MEGABYTES = 10_000
MOST_FILES = 4096

# The folder may have been chosen badly, so no file of any other name is ever deleted.
_OURS = re.compile(r"[0-9a-f-]{32,65}\.(digest|driver|files|lock|model|part|program|weights)")
_CHECKSUM = hashlib.sha256().digest_size
_ABANDONED = 3600  # seconds after which a part or a lock belongs to a process that was killed
_PATIENCE, _POLL = 60, 0.02  # seconds of waiting for another process's compilation


def key(*parts: object) -> str:
    """A file name's stem, for values that JSON can write."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def checked(name: str, content: bytes) -> bytes:
    """The content behind a checksum, which also covers the name that it is kept under."""
    return hashlib.sha256(name.encode() + content).digest() + content


def verified(name: str, record: bytes) -> bytes | None:
    """The content of what `checked` gave, or None if it is damaged."""
    content = record[_CHECKSUM:]
    return content if checked(name, content) == record else None


@dataclass(frozen=True)
class Folder:
    """``limit`` is in bytes. Only `open` and `creating` raise OSError."""

    path: Path
    limit: int

    @classmethod
    def chosen(cls) -> Folder | None:
        """The folder that the environment asks for, or None if there is none to use."""
        size = os.environ.get("NATIVERT_CACHE_MB") or str(DEFAULT_MEGABYTES)
        if not size.isdecimal():
            raise ValueError(
                f"NATIVERT_CACHE_MB must be a whole number of megabytes, or 0 to switch the cache "
                f"off; got {size!r}"
            )
        if not int(size):
            return None
        path = os.environ.get("NATIVERT_CACHE_DIR")
        try:
            path = path or _default_path()
            folder = cls(Path(path).expanduser().absolute(), int(size) * 10**6)
            folder._prepare()
        except (OSError, RuntimeError) as error:  # the latter if the user has no home
            _warn_once(path or "the home folder", getattr(error, "strerror", str(error)))
            return None
        return folder

    def _prepare(self) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        _require_private(self.path.stat())

    def names(self, prefix: str = "", suffix: str = "") -> list[str]:
        """The files that match, newest first."""
        ages = {}
        with suppress(OSError):
            for name in os.listdir(self.path):
                if name.startswith(prefix) and name.endswith(suffix) and _OURS.fullmatch(name):
                    with suppress(OSError):
                        ages[name] = (self.path / name).stat().st_mtime_ns
        return sorted(ages, key=ages.__getitem__, reverse=True)

    def open(self, name: str) -> FileIO:
        """A file that nobody else can have written, even by swapping the folder for another."""
        file = FileIO(self.path / name)
        try:
            _require_private(os.fstat(file.fileno()))
        except OSError:
            file.close()
            raise
        return file

    def touch(self, file: FileIO) -> None:
        """Counts a file as just used, whatever the mount does about access times."""
        with suppress(OSError):
            os.utime(file.fileno(), ns=(time.time_ns(), os.fstat(file.fileno()).st_mtime_ns))

    def read(self, name: str) -> bytes | None:
        """What `write` stored, or None if it is missing or damaged."""
        with suppress(OSError), self.open(name) as file:
            content = verified(name, file.readall())
            if content is not None:
                self.touch(file)
            return content
        return None

    def write(self, name: str, content: bytes) -> None:
        """Stores a file if it can. A power cut may damage it, which its checksum will show."""
        try:
            with self.creating() as file:
                write_all(file, checked(name, content))
                self.publish(file, name)
        except OSError as error:
            self.report(error)

    @contextmanager
    def creating(self) -> Iterator[FileIO]:
        """A new file, which vanishes unless it is given to `publish`."""
        self._prepare()
        path = self.path / f"{os.urandom(16).hex()}.part"
        try:
            with FileIO(path, "x+", opener=lambda p, flags: os.open(p, flags, 0o400)) as file:
                yield file
        finally:
            path.unlink(missing_ok=True)

    def publish(self, file: FileIO, name: str) -> None:
        self.touch(file)
        os.replace(file.name, self.path / name)

    def report(self, error: OSError) -> None:
        """Says why something could not be stored, unless the folder was only being emptied."""
        if not isinstance(error, FileNotFoundError):
            _warn_once(str(self.path), error.strerror)

    def evict(self) -> None:
        """Deletes the files that were used longest ago, until the rest fit."""
        found, now = {}, time.time()
        with suppress(OSError), os.scandir(self.path) as entries:
            for entry in entries:
                if _OURS.fullmatch(entry.name):
                    with suppress(OSError):
                        found[entry.name] = entry.stat(follow_symlinks=False)
        size = count = 0
        for name, status in sorted(found.items(), key=lambda item: -item[1].st_atime_ns):
            if name.endswith((".part", ".lock")):
                goes = now - status.st_ctime > _ABANDONED
            else:
                size, count = size + status.st_size, count + 1
                goes = size > self.limit or count > MOST_FILES
            if goes:
                with suppress(OSError):
                    (self.path / name).unlink()

    @contextmanager
    def turn(self, stem: str) -> Iterator[None]:
        """The first process to get here goes ahead, and any others follow once it has left.

        They follow together, since what the first one made may be of no use to them.
        """
        path, descriptor, is_first = self.path / f"{stem}.lock", None, False
        try:
            with suppress(OSError):
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
                is_first = _locks(descriptor, fcntl.LOCK_EX)
                deadline = time.monotonic() + _PATIENCE
                while not (is_first or _locks(descriptor, fcntl.LOCK_SH)):
                    if time.monotonic() > deadline:
                        break
                    time.sleep(_POLL)
            yield
        finally:
            if is_first:
                with suppress(OSError):
                    path.unlink()
            if descriptor is not None:
                with suppress(OSError):  # closing would not do, if a forked child shares it
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)


def write_all(file: FileIO, content: bytes | memoryview) -> None:
    """Unbuffered, so that the system sees the caller's own block sizes."""
    rest = memoryview(content)
    while rest:
        rest = rest[file.write(rest) :]


def _locks(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _require_private(status: os.stat_result) -> None:
    if status.st_uid not in (os.geteuid(), 0):
        raise PermissionError(0, "it belongs to another user")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(0, "other users can write to it, which `chmod go-w` would stop")


def _default_path() -> str:
    import platformdirs

    return platformdirs.user_cache_dir("nativert")


@cache
def _warn_once(path: str, reason: str | None) -> None:
    logger.warning(
        "nativert cannot keep compiled models in %s: %s. Each start will compile again. Set "
        "NATIVERT_CACHE_DIR to another folder, or NATIVERT_CACHE_MB=0 to do without.",
        path,
        reason,
    )
