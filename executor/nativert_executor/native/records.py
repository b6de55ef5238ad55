"""The memory that Python and the generated code share. Every field is 8 bytes wide."""

from __future__ import annotations

from ctypes import Structure, c_int64, c_void_p
from enum import IntEnum
from typing import Any

MOST_LANES = 64
"""Sleeping workers are the bits of one word, and the caller's thread takes a lane too."""

NATIVE_SEATS = 64
"""Frames beyond this many are reached from Python only."""

LAUNCHES = 256
"""How many input shapes the native entry knows at a time."""

HASH_FACTOR = 1_000_003

# A run's values start with its estimated nanoseconds, and those of its longest divisible step.
TOTAL_COST, WIDEST_COST = 0, 1


class Operation(IntEnum):
    """What the driver does at a step."""

    KERNEL = 0
    JUMP = 1
    FORK = 2
    WAIT = 3
    PYTHON = 4


class Status(IntEnum):
    """Why the driver stopped."""

    DONE = 0
    PYTHON = 1
    PAUSED = 2
    CANCELLED = 3
    FAULT = 4


class Result(IntEnum):
    """The form in which an entry gives its outputs."""

    TUPLE = 0
    DICT = 1
    SINGLE = 2


def _fields(*groups: str) -> list[tuple[str, Any]]:
    """``*name`` is an address. Of several groups, each gets a pair of cache lines to itself."""
    fields: list[tuple[str, Any]] = []
    for group in groups:
        names = group.split()
        fields += [(n.lstrip("*"), c_void_p if n[0] == "*" else c_int64) for n in names]
        if len(groups) > 1:
            fields.append((f"gap{len(fields)}", c_int64 * (-len(names) % 16)))
    return fields


class StepRecord(Structure):
    """``units`` and ``cost`` are places in a frame's values.

    For a fork or a wait, ``slot`` is the branch's cursor. For a jump it is the buffer of the
    condition, with ``units`` as the offset in it, or negative if there is no condition.
    """

    _fields_ = _fields("operation *function *arguments units cost target slot")


class Cursor(Structure):
    """A branch's progress. While ``away`` it is on offer at ``offer``, or a worker has it."""

    _fields_ = _fields("*frame at end status fault_step fault offer", "away")


class FrameRecord(Structure):
    """``stamp`` and ``mapping`` tell which plan, weights and memory the table was filled for.

    ``weight_spans`` has the start and the end of each weight.
    """

    _fields_ = _fields(
        "*table *values *steps *cursors cursor_count lanes cancelled *weight_spans weight_count",
        "away stamp mapping runs",
    )


class Share(Structure):
    """One lane's part of a parallel kernel. Words carry the job's number, so none needs a reset.

    ``claimed`` is ``job << 16 | taken from the front << 8 | taken from the back``, and
    ``finished`` is ``job << 16 | granules that this lane's thread has done``.
    """

    _fields_ = _fields("entered claimed finished fault", "")


class Team(Structure):
    """Where a run posts its parallel kernels. ``job`` is odd while the rest is being written."""

    _fields_ = (
        *_fields("job *function *table *arguments units granules lanes least", "taken"),
        ("shares", Share * MOST_LANES),
    )


class Worker(Structure):
    """A thread of the pool, and the lock that it sleeps on."""

    _fields_ = _fields("*pool index *lock")


C_FUNCTIONS = ("clock_gettime", "sched_yield", "usleep")
PYTHON_FUNCTIONS = (
    *("PyThread_acquire_lock", "PyThread_release_lock", "PyThread_get_thread_ident"),
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals", "PyObject_CallNoArgs"),
    *("Py_IncRef", "Py_DecRef", "PyTuple_New", "PyDict_New", "PyDict_Size", "PyDict_GetItem"),
    *("PyDict_SetItem", "PyObject_CallOneArg", "PyLong_FromLongLong"),
    *("PyErr_Fetch", "PyErr_Restore", "PyErr_Clear"),
)
NUMPY_FUNCTIONS = {"PyArray_NewFromDescr": 94, "PyArray_EquivTypes": 182}
_IMPORTS = " ".join(f"*{name}" for name in (*C_FUNCTIONS, *PYTHON_FUNCTIONS, *NUMPY_FUNCTIONS))


class Pool(Structure):
    """All that is process-wide. It is never freed, so a late worker never reads freed memory.

    ``load`` is ``helpers wanted << 32 | callers inside the driver``.
    """

    _fields_ = (
        *_fields(
            f"{_IMPORTS} *ndarray *dict *none clock main_thread cores",
            "load",
            "asleep offered teams_used",
        ),
        ("offers", c_void_p * MOST_LANES),
        ("workers", Worker * MOST_LANES),
        ("teams", Team * MOST_LANES),
    )


class SeatRecord(Structure):
    """Whoever sets ``busy`` owns an arena and its frames. ``mapping`` changes with the memory."""

    _fields_ = _fields("busy mapping")


class Seats(Structure):
    """A workspace's seats, and how many callers, and chores, are waiting for one."""

    _fields_ = (*_fields("waiting chores"), ("seats", c_void_p * NATIVE_SEATS))


class Port(Structure):
    """An input or output. A caller's array needs ``flags``. An input must start with ``length``
    bytes equal to ``value``. An output's shape starts at place ``shape`` of the values."""

    _fields_ = _fields("*dtype itemsize rank slot flags *value length shape")


class Launcher(Structure):
    """What the entry knows of one executor.

    A launch is an array: a count of its runs, the inputs' sizes, the symbols, then the values.
    """

    _fields_ = (
        *_fields(
            "*pool *seats *inputs input_count *outputs output_count step_count axis_count "
            "first_symbol symbol_count value_count stamp credit runs ran_last "
            "launch_count"
        ),
        ("frames", c_void_p * NATIVE_SEATS),
        ("hashes", c_int64 * LAUNCHES),
        ("launches", c_void_p * LAUNCHES),
    )


class Convention(Structure):
    """How one entry is called. It refuses runs estimated above ``longest`` nanoseconds, and keeps
    the GIL for those up to ``briefest``. The keys are tuples, or null. It calls ``attend`` when
    the launcher's credit runs out, and ``fail`` with ``step << 32 | fault``."""

    _fields_ = _fields("*launcher *input_keys *output_keys *attend *fail result longest briefest")
