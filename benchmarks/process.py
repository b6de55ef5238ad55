"""Starts a worker, calls it, and reads its memory."""

from __future__ import annotations

import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil


class EngineError(Exception):
    """A runtime raised an error, or its process died."""


class Process:
    """A worker that is suspended between calls, so that its idle threads cannot spin."""

    def __init__(self) -> None:
        # In a group of its own, a suspended worker is hung up on if this process is killed.
        self._child = psutil.Popen(
            [sys.executable, "-m", "benchmarks.worker"],
            cwd=Path(__file__).parent.parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A clean exit lets a runtime finish writing its cache.
        with suppress(psutil.NoSuchProcess):
            self._child.kill() if kind else self._child.resume()
        self._child.communicate()

    def call(self, method: str, *arguments: object) -> Any:
        """Calls a method of the worker's ``Session``."""
        try:
            self._child.resume()
            self._child.stdin.write(pickle.dumps((method, arguments)))
            self._child.stdin.flush()
            error, result = pickle.load(self._child.stdout)
            self._child.suspend()
        except (EOFError, BrokenPipeError, pickle.UnpicklingError, psutil.NoSuchProcess):
            raise EngineError(f"the process ended with status {self._child.wait()!r}") from None
        if error:
            raise EngineError(error)
        return result

    def resident(self) -> int:
        """Bytes in memory now."""
        return self._child.memory_info().rss

    def proportional(self) -> int:
        """Bytes in memory, with each shared page divided among its users (PSS)."""
        return self._child.memory_full_info().pss

    def peak(self) -> int:
        """The most bytes ever resident. ``ru_maxrss`` would count the parent's, from the fork."""
        status = Path(f"/proc/{self._child.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])
