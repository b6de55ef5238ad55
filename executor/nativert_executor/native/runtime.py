"""The driver, the entry and the worker pool of this process, loaded once and never freed."""

from __future__ import annotations

import ctypes
import os
import threading
import time
from collections.abc import Callable
from ctypes import CFUNCTYPE, PYFUNCTYPE, addressof, c_char_p, c_int, c_int64, c_void_p, py_object
from typing import Any

import numpy as np

from nativert_executor.memory import anonymous
from nativert_executor.native import records
from nativert_executor.native.cores import available_cores
from nativert_executor.native.linker import Library, assemble
from nativert_executor.native.target import current_target

_METH_FASTCALL = 0x80


class _Method(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("function", c_void_p), ("flags", c_int), ("doc", c_char_p))


def _python(name: str, result: Any, *parameters: Any) -> Any:
    # A prototype of its own, since the attributes of `ctypes.pythonapi` are shared with others.
    return PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _imports() -> dict[str, int | None]:
    """Addresses are handed to the code as data, so its object file needs no linking."""
    libraries = {records.C_FUNCTIONS: ctypes.CDLL(None), records.PYTHON_FUNCTIONS: ctypes.pythonapi}
    found = {
        name: ctypes.cast(library[name], c_void_p).value
        for names, library in libraries.items()
        for name in names
    }
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = _python("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)(capsule, None)
    for name, index in records.NUMPY_FUNCTIONS.items():
        found[name] = c_void_p.from_address(table + 8 * index).value
    return found | {"ndarray": id(np.ndarray), "dict": id(dict), "none": id(None)}


class Runtime:
    """``drive`` and ``drain`` release the GIL; their first argument is ``pool_address``."""

    def __init__(self, code: bytes) -> None:
        self.code = code
        self._library = library = Library([code])
        memory = anonymous(ctypes.sizeof(records.Pool))
        self.pool = records.Pool.from_buffer(memory)
        self.pool_address = addressof(self.pool)
        self.drive = CFUNCTYPE(c_int64, c_void_p, c_void_p)(library.address("drive"))
        self.drain = CFUNCTYPE(c_int64, c_void_p, c_void_p)(library.address("drain"))
        self.claim = PYFUNCTYPE(c_int64, c_void_p)(library.address("claim"))
        self._method = _Method(b"entry", library.address("entry"), _METH_FASTCALL, None)
        self._new_function = _python("PyCFunction_NewEx", py_object, c_void_p, py_object, c_void_p)
        self._workers = 0
        self._start_afresh(threading.main_thread().ident)
        # Workers outlive the interpreter's modules.
        _python("Py_IncRef", None, py_object)(self)

    def _start_afresh(self, main_thread: int | None) -> None:
        for name, address in _imports().items():
            setattr(self.pool, name, address)
        self.pool.clock, self.pool.main_thread = time.CLOCK_MONOTONIC, main_thread
        self.pool.cores = available_cores()

    def forget_threads(self) -> None:
        """In a forked child there are no workers, and no runs but this thread's own."""
        ctypes.memset(self.pool_address, 0, ctypes.sizeof(records.Pool))
        self._workers = 0
        self._start_afresh(threading.get_ident())

    def staff(self, lanes: int) -> None:
        """Makes sure that there are workers for a run of that many lanes."""
        if lanes <= self._workers + 1:
            return
        start = _python("PyThread_start_new_thread", ctypes.c_long, c_void_p, c_void_p)
        work = self._library.address("worker")
        with _lock:
            while self._workers < min(max(lanes, self.pool.cores), records.MOST_LANES) - 1:
                worker = self.pool.workers[self._workers]
                worker.pool, worker.index = self.pool_address, self._workers
                worker.lock = _python("PyThread_allocate_lock", c_void_p)()
                _python("PyThread_acquire_lock", c_int, c_void_p, c_int)(worker.lock, 0)
                # If the system refuses a thread, runs steal its share.
                start(work, addressof(worker))
                self._workers += 1

    def entry(self, owner: tuple[Any, ...]) -> Callable[..., Any]:
        """A built-in function for the convention whose bytes are the array ``owner[0]``."""
        function: Callable[..., Any] = self._new_function(addressof(self._method), owner, None)
        return function


_lock = threading.Lock()
_runtime: Runtime | None = None


def runtime(code: bytes | None = None) -> Runtime:
    """The process's runtime. If the first call brings ``code``, nothing has to be compiled."""
    global _runtime
    if _runtime is None:
        with _lock:
            if _runtime is None:
                _runtime = Runtime(code or _compile())
    return _runtime


def driver_code(cached: bytes | None = None) -> bytes:
    """The driver's object file, for a disk cache. Loads ``cached`` unless a driver is loaded.

    The file is valid for one version of this package, one CPU and one Python ABI (``SOABI``).
    """
    return runtime(cached).code


def _compile() -> bytes:
    from nativert_executor.native import driver, entry, pool

    target = current_target()
    definitions = [*pool.definitions(target), *driver.definitions(), *entry.definitions()]
    return assemble(definitions, target)


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    if _runtime is not None:
        _runtime.forget_threads()


os.register_at_fork(after_in_child=_after_fork)
