"""`cond`, `while_loop`, `fork` and `wait`. Each means the same inside and outside `jit`."""

from __future__ import annotations

import concurrent.futures
import contextvars
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from nativert.frontends.numpy import blocks, trees
from nativert.frontends.numpy.recording import is_recording
from nativert.frontends.numpy.symbolic import traced
from nativert_executor import Host
from nativert_executor.host import on_own_loop
from nativert_executor.threads import start_thread


def _by_value(tree: Any) -> Any:
    return trees.mapped(tree, lambda x: x.copy() if isinstance(x, np.ndarray) else x)


def cond(
    predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *args: Any
) -> Any:
    """``if_true(*args)`` or ``if_false(*args)``, chosen by a value that may depend on data.

    The two results must agree in structure, dtypes and ranks. Their arrays are always new ones.
    """
    if is_recording():
        return traced("nativert.cond", blocks.cond, predicate, if_true, if_false, *args)
    return _by_value((if_true if predicate else if_false)(*args))


def while_loop(test: Callable[..., Any], body: Callable[..., Any], *state: Any) -> Any:
    """Does ``state = body(*state)`` while ``test(*state)``, and gives the last state.

    With one item of state, ``body`` and the loop give that item; with more, a tuple. Each keeps its
    structure, dtype and rank. State passes by value, so ``body`` may write to it.
    """
    count = len(state)

    def step(*old: Any) -> tuple[Any, ...]:
        new = body(*old)
        if count == 1:
            is_wrapped = type(new) is tuple and len(new) == 1 and not isinstance(old[0], tuple)
            return new if is_wrapped else (new,)
        if count and (not isinstance(new, tuple | list) or len(new) != count):
            raise TypeError(f"the loop's body must return its {count} items of state, as a tuple")
        return tuple(new or ())

    if is_recording():
        state = traced("nativert.while_loop", blocks.while_loop, test, step, state)
    else:
        state = _by_value(state)
        while test(*state):
            state = _by_value(step(*state))
    return state[0] if count == 1 else state


class Future:
    """Work that `fork` has started. Give it to `wait`."""

    def __init__(self, wait: Callable[[], Any]) -> None:
        self._wait = wait


def fork(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
    """Starts ``function(*args, **kwargs)``, which may be a model, beside what follows.

    Inside `jit` it runs on the worker pool, in the run's own arena, and ends before the run does.
    Outside, it runs on a thread. Until the `wait`, nothing may write to the arrays that it uses.
    """
    if is_recording():
        started = traced("nativert.fork", blocks.fork, function, args, kwargs)
        return Future(lambda: traced("nativert.wait", started.wait))
    outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()
    context = contextvars.copy_context()

    def work() -> None:
        try:
            result = context.run(function, *args, **kwargs)
            if inspect.iscoroutine(result):  # an async operator
                result = on_own_loop([Host(name="fork", function=function)], lambda: result)
            outcome.set_result(result)
        except BaseException as error:
            outcome.set_exception(error)

    start_thread(work)
    return Future(outcome.result)


def wait(future: Future) -> Any:
    """What the forked function returned. If it failed, its error is raised here."""
    if not isinstance(future, Future):
        raise TypeError(f"wait takes what nativert.fork returned; got {type(future).__name__}")
    return future._wait()
