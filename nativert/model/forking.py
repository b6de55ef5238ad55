"""Makes ``os.fork`` wait until no other thread is compiling.

A compiling thread holds locks that have no fork handlers, such as those of a module that is being
imported and of ``cached_property``. In the child nothing would ever release them.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import nativert_executor.native.linker  # noqa: F401 - so that its fork handler runs after ours

_PATIENCE = 60  # seconds, in case the compiling thread is itself waiting for the forking one

_changed = threading.Condition()
_compiling: list[int] = []


@contextmanager
def postponing_forks() -> Iterator[None]:
    """Any number of threads may be inside at once."""
    thread = threading.get_ident()
    with _changed:
        _compiling.append(thread)
    try:
        yield
    finally:
        with _changed:
            _compiling.remove(thread)
            _changed.notify_all()


def _before() -> None:
    _changed.acquire()
    _changed.wait_for(lambda: set(_compiling) <= {threading.get_ident()}, _PATIENCE)


def _in_child() -> None:
    global _changed
    _changed = threading.Condition()
    _compiling[:] = [thread for thread in _compiling if thread == threading.get_ident()]


os.register_at_fork(
    before=_before, after_in_parent=lambda: _changed.release(), after_in_child=_in_child
)
