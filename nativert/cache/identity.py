"""What entries are keyed on: the content of a model's files, the code's version and the CPU."""

from __future__ import annotations

import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nativert.cache.folder import Folder, key
from nativert.frontends.files import Buffer, File
from nativert_executor.native.target import current_target

PACKAGES = ("nativert", "nativert_executor", "nativert_planner")
_DEPENDENCIES = ("llvmlite", "ml_dtypes", "onnx")
_CPU_FIELDS = (
    "vendor_id",
    "cpu family",
    "model",
    "flags",
    "CPU implementer",
    "CPU part",
    "Features",
)

_SECOND = 10**9
_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND
_SMALL = 1 << 16  # bytes that are quicker to hash than to look up
_BLOCK = 1 << 20


class Stamp(NamedTuple):
    """How a file looks. Tools can put ``modified`` back, but not ``changed``."""

    device: int
    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        return cls(
            status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        )

    def unsettled(self) -> int:
        """For how many more nanoseconds a write might leave this stamp as it is."""
        tick = _TICK if self.changed % (_SECOND // 100) else _COARSE_TICK
        return self.changed + tick - time.time_ns()


def digest(file: File | Buffer, folder: Folder) -> str:
    """The hash of a file's content. One that has not changed is not read again."""

    def compute() -> str:
        hasher = hashlib.sha256()
        for start in range(0, file.size, _BLOCK):
            hasher.update(file.read(start, min(_BLOCK, file.size - start)).data)
        return hasher.hexdigest()

    if isinstance(file, Buffer) or file.size <= _SMALL:
        return compute()
    return _remembered(folder, lambda: {"": Stamp.of(file.status())}, compute)


def _remembered(
    folder: Folder, look: Callable[[], dict[str, Stamp]], compute: Callable[[], str]
) -> str:
    stamps = look()
    name = f"{key(stamps)}.digest"
    if known := folder.read(name):
        return known.decode()
    wait = max(stamp.unsettled() for stamp in stamps.values())
    if 0 < wait <= _TICK:
        time.sleep(wait / _SECOND)
    result = compute()
    if wait <= _TICK and look() == stamps:
        folder.write(name, result.encode())
    return result


def _sources() -> dict[str, Stamp]:
    def walk(path: str) -> Iterator[tuple[str, Stamp]]:
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.name.endswith((".py", ".pyc")) and not entry.name.startswith("."):
                    yield entry.path, Stamp.of(entry.stat())
                elif entry.name != "__pycache__" and entry.is_dir():
                    yield from walk(entry.path)

    try:
        return {path: stamp for name in PACKAGES for path, stamp in sorted(walk(_home(name)))}
    except OSError:  # in a zip, or being replaced
        return {}


@cache
def _home(package: str) -> str:
    spec = find_spec(package)
    return os.path.dirname(spec.origin or "") if spec else ""


_imported = _sources()
_version: str | None = None


def is_current() -> bool:
    """Whether the source is as it was at import. If not, this process may run a mix of versions."""
    return bool(_imported) and _sources() == _imported


def environment(folder: Folder) -> str | None:
    """All that a Program depends on but its model and options, or None if that is not known."""
    global _version
    if _version is None and _imported:
        with suppress(OSError):
            source = _remembered(folder, lambda: _imported, _hash_sources)
            _version = key(source, _releases(), np.__version__, sys.version, sys.abiflags, _cpu())
    return _version and key(_version, os.environ.get("NATIVERT_CPU", ""))


def _hash_sources() -> str:
    hasher = hashlib.sha256()
    for path in _imported:
        hasher.update(hashlib.sha256(Path(path).read_bytes()).digest())
    if not is_current():
        raise OSError("the source has changed since it was imported")
    return hasher.hexdigest()


def _releases() -> list[str]:
    """From the names of their metadata folders, since `importlib.metadata` takes 20 ms."""
    sites = {os.path.dirname(_home(name)) for name in _DEPENDENCIES} - {""}
    prefixes = tuple(f"{name}-" for name in _DEPENDENCIES)
    return sorted(name for site in sites for name in os.listdir(site) if name.startswith(prefixes))


def _cpu() -> object:
    """What decides the target, found without loading LLVM where the system can say."""
    if sys.platform == "linux":
        with suppress(OSError), open("/proc/cpuinfo") as lines:
            first = (line.partition(":") for line in takewhile(str.strip, lines))
            if fields := [value for name, _, value in first if name.strip() in _CPU_FIELDS]:
                # NumPy asks the CPU itself, which under an emulator is not the kernel's.
                return fields, np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    target = current_target()
    return target.triple, target.cpu, target.flags
