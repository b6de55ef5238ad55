"""A Program: everything that the executor needs in order to run a model, as plain data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Formula: TypeAlias = "int | tuple[Any, ...]"
"""An integer that depends on a run's symbols: a literal, ``("symbol", index)`` or
``(operator, *operands)``. The operators are ``+``, ``*``, ``min`` and ``max``, of any number of
operands, and ``//``, ``==``, ``!=`` and ``<=``, of two. A divisor below 1 counts as 1."""

LANES = 0
"""The symbol that holds how many threads may be inside one kernel at once."""

ALIGNMENT = 64
"""Arena slots and weights start on a multiple of this many bytes."""


@dataclass(frozen=True)
class Buffer:
    """A block of bytes that has one address in a run.

    ``arena`` buffers are planned, and live over the steps ``[lower, upper)``. That range is already
    widened for loops and forks. ``input``, ``output`` and ``weight`` buffers are entry ``index`` of
    the Program's field of that name. The ``counter`` is 8 bytes that outlive the run, start from
    the model's seed and are advanced atomically by kernels. An ``object`` buffer has no bytes: it
    holds one Python object on its way between host steps.
    """

    kind: Literal["arena", "input", "output", "weight", "counter", "object"]
    size: Formula = 0
    lower: int = 0
    upper: int = 0
    index: int = 0


@dataclass(frozen=True)
class Tensor:
    """A typed window on a buffer. ``strides`` and ``offset`` count elements.

    ``base`` is the tensor that this one is a view or a part of: using either keeps both alive.
    Other tensors share a buffer only in turn, or through a step's ``in_place``.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[Formula, ...]
    strides: tuple[Formula, ...]
    buffer: int
    offset: Formula = 0
    base: int | None = None


@dataclass(frozen=True)
class Input:
    """A C-contiguous argument.

    A symbol takes its value from the first input axis that is that symbol alone; every other axis
    is a guard. So is ``value``, the bytes that the argument must hold if the Program depends on
    them. A ``written`` input is updated by the last steps of a run.
    """

    name: str
    tensor: int
    value: bytes | None = None
    written: bool = False


@dataclass(frozen=True)
class Output:
    """A C-contiguous result, alone in a buffer that is new for each run."""

    name: str
    tensor: int


@dataclass(frozen=True)
class Guard:
    """A condition on the inputs' symbols that the Program was compiled under."""

    holds: Formula
    text: str


@dataclass(frozen=True, kw_only=True)
class Step:
    """What all steps have: a name for people, and the tensors that they touch."""

    name: str
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Kernel(Step):
    """Machine code: ``i32 function(ptr table, ptr arguments, i64 begin, i64 end, i64 lane)``.

    ``table`` has 8-byte entries: each buffer's address, then each symbol's value. ``arguments`` is
    this step's field of that name, as 32-bit positions in the table. The work is ``units``
    independent pieces, and a call does the non-empty range ``[begin, end)`` of them. Calls that
    overlap in time need different values of ``lane``, below the symbol ``LANES``. A call returns 0,
    or ``n`` for the fault ``faults[n - 1]``.

    ``cost`` estimates the whole step's nanoseconds on one core. ``scratch`` tensors live for this
    step only. ``in_place`` pairs a tensor that dies here with the one that overwrites it.
    ``operations`` counts two for each multiply-add of a product, and is only for profiles.
    """

    function: str
    arguments: tuple[int, ...]
    units: Formula
    cost: Formula
    kind: str = "loop"
    scratch: tuple[int, ...] = ()
    in_place: tuple[tuple[int, int], ...] = ()
    faults: tuple[str, ...] = ()
    operations: Formula = 0


@dataclass(frozen=True, kw_only=True)
class Measure(Step):
    """Ends a segment: each of ``symbols`` takes the value of the int64 scalar read beside it.

    Only now are the sizes of the buffers ``binds`` known, so this step gives them their memory.
    They hold nothing at this point. In a loop that happens on every pass.
    """

    symbols: tuple[int, ...]
    binds: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Host(Step):
    """Ends a segment: ``function(*reads)`` runs in Python and returns one array for each write.

    With ``writes_out`` it is called as ``function(*reads, out=writes)`` instead. A tensor of dtype
    object has no axes and stands for the Python object itself. Each of ``symbols`` is an axis of a
    write and takes its value from the array returned; then ``binds`` get memory, as in a Measure.
    ``function`` may be a coroutine function.
    """

    function: Callable[..., Any]
    writes_out: bool = False
    symbols: tuple[int, ...] = ()
    binds: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Jump(Step):
    """Goes on at step ``target``: always, or if it reads a bool scalar, only when that is false."""

    target: int


@dataclass(frozen=True, kw_only=True)
class Fork(Step):
    """The steps from the next one up to ``end`` may run beside those from ``end`` on."""

    end: int


@dataclass(frozen=True, kw_only=True)
class Wait(Step):
    """Joins the branch that step ``fork`` started. Each Fork has one, later in the same block."""

    fork: int


@dataclass(frozen=True)
class Program:
    """A compiled model for all the inputs that pass its guards.

    ``symbols`` has the names of the sizes, for messages. ``code`` has the object files that define
    the kernels' functions. A size formula that comes out negative counts as 0. ``reach`` bounds
    the integers in the kernels' index arithmetic, and a run is refused if it would not fit 64 bits.
    """

    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    steps: tuple[Step, ...]
    tensors: tuple[Tensor, ...]
    buffers: tuple[Buffer, ...]
    symbols: tuple[str, ...] = ("lanes",)
    guards: tuple[Guard, ...] = ()
    code: tuple[bytes, ...] = field(default=(), repr=False)
    weights: tuple[NDArray[Any], ...] = field(default=(), repr=False)
    reach: Formula = 0
