"""A thread's stack is an allocation too. When the system refuses one, the model goes on."""

import asyncio
import threading
from contextlib import suppress
from unittest import mock

import pytest
import trio

import nativert
from tests.executor.programs import until
from tests.fuzz.harness import Child
from tests.model.models import MLP, assert_close, mlp, normal

X = normal(600, 64)
CALLS = {
    "plain": lambda model: model(X),
    "trio": lambda model: trio.run(model.call_async, X),
    "asyncio": lambda model: asyncio.run(model.call_async(X)),
}


def serve_through_refusals(kind):
    """In a process of its own, which has no idle thread to use instead."""
    call, refusal = CALLS[kind], RuntimeError("can't start new thread")
    with nativert.load(MLP, threads=2, max_queue=1) as model:
        with mock.patch.object(threading.Thread, "start", side_effect=refusal) as start:
            for attempt in [call, CALLS["plain"], *[call] * 4]:
                with suppress(RuntimeError):
                    assert_close(attempt(model), mlp(X))
        assert start.called
        until(lambda: assert_close(call(model), mlp(X)) or model.statistics().state == "running")
        assert (model.statistics().busy_frames, model.statistics().queued) == (0, 0)


@pytest.mark.parametrize("kind", CALLS)
def test_requests_are_served_and_planned_once_threads_can_start_again(kind):
    with Child() as child:
        assert child.call(serve_through_refusals, kind) == (True, None)
