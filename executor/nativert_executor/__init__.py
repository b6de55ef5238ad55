"""Runs a `Program`: native kernels and Python steps, in an arena that is planned in the background.

    executor = Executor(program, threads=2)
    outputs = executor.run(x, y)                 # a tuple; out=[array or None, ...] is optional
    outputs = await executor.run_async(x, y)     # trio or asyncio
    executor.accepts(x, y), executor.explain(x, y)    # the guards, as a bool and as text
    executor.reserve(x, y), executor.trim(), executor.swap_weights(arrays)
    executor.profile(x, y), executor.statistics(), executor.close()

Arguments come in the Program's order and with its dtypes. Any strides will do.

The fastest call is to an entry, a built-in function that checks its own arguments. Try it before
anything else. It returns None, having done nothing, until `run` has seen those shapes on a plan:

    fast = executor.entry(["x", "y"], ["z"])     # dict to dict; by default, arrays to a tuple
    result = fast(feeds)
    if result is None: ...                       # convert, choose a Program, call its `run`

On an event loop, `await checkpoint()` and then try an `entry(..., brief=True)`.

The executors of one model should be given the same `Workspace`, `Counter` (as `seed`) and
`RequestQueue`, and their owner closes that queue with `close` or `await aclose`. To merge waiting
requests, submit them to the queue under a key that says which may go together:

    def work(payloads, cancellation):            # on a thread; one result for each payload
        return split(executor.run(*join(payloads), cancellation=cancellation))

    if executor.is_brief(*arrays): ...           # quicker through `run_async`, unmerged
    outputs = await queue.submit(work, arrays, key=(executor, row_shapes))

`await to_thread(function)` keeps compiling off the loop, and `Limiter(1)` is a fair lock for tasks
of either library. `ForkSafe` is a base for objects whose locks must survive `os.fork`.
`driver_code` lets a disk cache hold the driver. Logs go to ``nativert.layout``.
"""

from nativert_executor.cancellation import Cancellation, RunCancelledError
from nativert_executor.errors import (
    Error,
    ExecutionError,
    InputError,
    MemoryLimitError,
    ModelError,
    OverlapError,
    OverloadedError,
    UnsupportedError,
)
from nativert_executor.executor import Executor
from nativert_executor.forking import ForkSafe
from nativert_executor.layout import LayoutSettings
from nativert_executor.limiter import Limiter
from nativert_executor.loops import checkpoint, to_thread
from nativert_executor.memory import Counter
from nativert_executor.native.runtime import driver_code
from nativert_executor.program import (
    Buffer,
    Fork,
    Guard,
    Host,
    Input,
    Jump,
    Kernel,
    Measure,
    Output,
    Program,
    Step,
    Tensor,
    Wait,
)
from nativert_executor.requests import RequestQueue
from nativert_executor.statistics import Statistics
from nativert_executor.watching import Observer, StepEvent, StepTime
from nativert_executor.workspace import Workspace
from nativert_planner import Planner, Window

__all__ = [
    "Buffer",
    "Cancellation",
    "Counter",
    "Error",
    "ExecutionError",
    "Executor",
    "Fork",
    "ForkSafe",
    "Guard",
    "Host",
    "Input",
    "InputError",
    "Jump",
    "Kernel",
    "LayoutSettings",
    "Limiter",
    "Measure",
    "MemoryLimitError",
    "ModelError",
    "Observer",
    "Output",
    "OverlapError",
    "OverloadedError",
    "Planner",
    "Program",
    "RequestQueue",
    "RunCancelledError",
    "Statistics",
    "Step",
    "StepEvent",
    "StepTime",
    "Tensor",
    "UnsupportedError",
    "Wait",
    "Window",
    "Workspace",
    "checkpoint",
    "driver_code",
    "to_thread",
]
