"""Host steps: what a Python function is given, and what becomes of its results."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from nativert_executor.binding import Binding
from nativert_executor.errors import Error, ExecutionError, ModelError
from nativert_executor.loops import T, running_loop
from nativert_executor.program import Host


def arguments(step: Host, binding: Binding) -> tuple[list[Any], dict[str, Any]]:
    """Read-only views of the step's reads and, if it wants them, writable ones of its writes."""
    reads = [binding.view(tensor) for tensor in step.reads]
    if any(binding.program.tensors[tensor].dtype.hasobject for tensor in step.writes):
        # An object can carry a view past the end of its tensor's life.
        reads = [read.copy() if isinstance(read, np.ndarray) else read for read in reads]
    if not step.writes_out:
        return reads, {}
    return reads, {"out": tuple(binding.view(tensor, writable=True) for tensor in step.writes)}


@contextmanager
def blamed(step: Host) -> Iterator[None]:
    """Names the step in whatever its function raises."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise ExecutionError(
            f"step {step.name!r} failed: {type(error).__name__}: {error}"
        ) from error


def results(step: Host, binding: Binding, returned: object) -> list[Any]:
    """One checked result for each write. A lone array need not come in a tuple."""
    if not step.writes:
        return []
    found = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(found) != len(step.writes):
        raise ExecutionError(
            f"step {step.name!r} must return {len(step.writes)} results; got {len(found)}"
        )
    for place, index in enumerate(step.writes):
        tensor = binding.program.tensors[index]
        if not tensor.dtype.hasobject:
            found[place] = array = np.asarray(found[place])
            if array.dtype != tensor.dtype or array.ndim != len(tensor.shape):
                raise ExecutionError(
                    f"step {step.name!r} must return {tensor.dtype} with {len(tensor.shape)} axes "
                    f"for {tensor.name!r}; got {array.dtype} with shape {list(array.shape)}"
                )
    return found


def sizes(step: Host, binding: Binding, found: list[Any]) -> list[int]:
    """The values of the step's symbols, from the shapes of its results."""
    axes: dict[object, int] = {}
    for index, array in zip(step.writes, found, strict=True):
        for axis, size in enumerate(binding.program.tensors[index].shape):
            axes.setdefault(size, array.shape[axis])
    try:
        return [axes["symbol", symbol] for symbol in step.symbols]
    except KeyError:
        raise ModelError(f"step {step.name!r} has a symbol that is no axis of a write") from None


def store(step: Host, binding: Binding, found: list[Any]) -> None:
    """Copies the results into their tensors, so none can stay an alias of the arena."""
    for index, result in zip(step.writes, found, strict=True):
        tensor = binding.program.tensors[index]
        if tensor.dtype.hasobject:
            binding.keep(index, result)
            continue
        target = binding.view(index, writable=True)
        if target.shape != result.shape:
            raise ExecutionError(
                f"step {step.name!r} must return shape {list(target.shape)} for {tensor.name!r}; "
                f"got {list(result.shape)}"
            )
        target[...] = result


def on_own_loop(steps: Sequence[Host], execute: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Runs a coroutine for a synchronous caller, on the kind of loop that its async steps need."""
    if running_loop() is not None:
        raise ExecutionError(
            f"step {steps[0].name!r} is async, and a synchronous call would block the event "
            "loop that it needs. Await run_async or call_async instead."
        )
    if any(uses_trio(step.function) for step in steps):
        import trio

        return trio.run(execute)
    import asyncio

    # With a factory, the thread's current loop is left as it was.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(execute())


def uses_trio(function: Callable[..., Any]) -> bool:
    """Whether a coroutine function refers to trio, itself or through what it wraps or awaits."""
    pending: list[Any] = [function]
    seen: dict[int, object] = {}
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        module = item.__name__ if isinstance(item, ModuleType) else getattr(item, "__module__", "")
        if str(module).partition(".")[0] == "trio":
            return True
        if isinstance(item, ModuleType | type):
            continue
        pending += filter(inspect.iscoroutinefunction, getattr(item, "__dict__", {}).values())
        if isinstance(item, partial):
            pending += [item.func, *item.args]
        elif inspect.ismethod(item):
            pending += [item.__func__, item.__self__]
        elif inspect.isfunction(item):
            names = inspect.getclosurevars(item)
            if "trio" in item.__code__.co_names:
                return True
            pending += names.nonlocals.values()
            pending += [v for v in names.globals.values() if not _is_plain_function(v)]
        elif callable(item):
            pending.append(type(item).__call__)
    return False


def _is_plain_function(item: object) -> bool:
    return inspect.isfunction(item) and not inspect.iscoroutinefunction(item)
