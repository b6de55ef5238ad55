"""Runs cases in a child process, so that a crash or a hang is a finding like any other."""

import faulthandler
import importlib
import multiprocessing
import os
import resource
import tempfile
import time
import traceback
from itertools import count

TARGETS = (
    "graphs",
    "operators",
    "onnx_files",
    "pt2_files",
    "expressions",
    "cache_entries",
    "tables",
)
MEMORY_CAP = 4 << 30


def _serve(connection, folder):
    faulthandler.enable(all_threads=False)
    os.environ["NATIVERT_CACHE_DIR"] = tempfile.tempdir = folder
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:  # the parent has gone
            return
        try:
            connection.send((True, function(*arguments)))
        except Exception:
            connection.send((False, traceback.format_exc(-8)))


class Child:
    """Calls functions under a memory cap, and is started again whenever one has killed it."""

    def __init__(self, patience=60):
        self._patience, self._process = patience, None
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)

    def call(self, function, *arguments):
        """Gives ``(True, result)``, or ``(False, what went wrong)``."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, self._folder.name))
            self._process.start()
            theirs.close()
        self._connection.send((function, arguments))
        if not self._connection.poll(self._patience):
            self._stop()
            return False, f"hang: no answer in {self._patience} s"
        try:
            return self._connection.recv()
        except EOFError:
            return False, f"crash: exit code {self._stop()}"

    def _stop(self):
        process, self._process = self._process, None
        process.join(0.05)
        process.kill()
        process.join()
        self._connection.close()
        return process.exitcode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process is not None:
            self._stop()
        self._folder.cleanup()


def target(name):
    """Its ``attempt(seed)`` names the outcome, or raises if that is not an allowed one."""
    return importlib.import_module(f"tests.fuzz.{name}")


def seeds_for(seconds, first):
    deadline = time.monotonic() + seconds
    for seed in count(first):
        yield seed
        if time.monotonic() > deadline:
            return


def shrink(child, module, seed, fault):
    """Leaves out each part of a case that the fault does not need. Gives the parts left out."""
    kind, skipped = fault.splitlines()[-1].partition(":")[0], frozenset()
    for part in reversed(module.parts(seed)):
        passed, text = child.call(module.attempt, seed, skipped | {part})
        if not passed and text.splitlines()[-1].partition(":")[0] == kind:
            skipped |= {part}
    return skipped
