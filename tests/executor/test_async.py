"""Awaiting, cancelling, queueing and merging, under trio and under asyncio."""

import asyncio
import contextvars
import functools
import gc
import inspect
import random
import threading

import numpy as np
import pytest
import trio
from numpy.testing import assert_array_equal

from nativert_executor import (
    ExecutionError,
    Executor,
    LayoutSettings,
    Limiter,
    OverloadedError,
    RequestQueue,
)
from tests.executor.programs import (
    SLOW,
    Sketch,
    chain,
    chained,
    counting_loop,
    hosted,
    scalars,
    settle,
    until,
    values,
)

X = values(8)


class Trio:
    sleep, Event, Semaphore = staticmethod(trio.sleep), trio.Event, trio.CapacityLimiter

    def run(self, main):
        trio.run(main)

    async def within(self, seconds, awaitable):
        """The result, or None at the deadline."""
        with trio.move_on_after(seconds):
            return await awaitable

    async def gather(self, *awaitables):
        """Starts them in order, and gives each one's result or exception."""
        results = [None] * len(awaitables)

        async def collect(index):
            try:
                results[index] = await awaitables[index]
            except Exception as error:
                results[index] = error

        async with trio.open_nursery() as nursery:
            for index in range(len(awaitables)):
                nursery.start_soon(collect, index)
                await trio.lowlevel.checkpoint()
                await trio.lowlevel.checkpoint()
        return results


class Asyncio:
    sleep, Event, Semaphore = staticmethod(asyncio.sleep), asyncio.Event, asyncio.Semaphore

    def run(self, main):
        asyncio.run(main())

    async def within(self, seconds, awaitable):
        try:
            async with asyncio.timeout(seconds):
                return await awaitable
        except TimeoutError:
            return None

    async def gather(self, *awaitables):
        return await asyncio.gather(*awaitables, return_exceptions=True)


def on_both_loops(test):
    @pytest.mark.parametrize("loop", [Trio(), Asyncio()], ids=["trio", "asyncio"])
    @functools.wraps(test)
    def run(**arguments):
        arguments["loop"].run(functools.partial(test, **arguments))

    del run.__wrapped__  # or pytest-trio would take it for a test of its own
    run.__signature__ = inspect.signature(test)
    return run


async def when(loop, condition, then):
    while not condition():
        await loop.sleep(0.001)
    return then()


@on_both_loops
async def test_a_brief_run_is_inline_and_still_a_checkpoint(loop):
    executor, order = Executor(chain(), debug=False), []
    executor.queue.close()  # so that a run which needs it fails

    async def client(name):
        for _ in range(10):
            assert_array_equal((await executor.run_async(X))[0], chained(X))
            order.append(name)

    assert await loop.gather(client("a"), client("b")) == [None, None]
    assert order != sorted(order)


@pytest.mark.parametrize("forked", [False, True])
@on_both_loops
async def test_a_deadline_stops_an_endless_loop_while_the_loop_ticks(loop, forked):
    executor = Executor(counting_loop(forked))
    assert await loop.within(0.02, executor.run_async(*scalars(0, 0, 1))) is None
    assert executor.statistics().busy_frames == executor.queue.running == 0
    assert (await executor.run_async(*scalars(0, 1, 5)))[0] == 5


@pytest.mark.parametrize("last", range(4))
@on_both_loops
async def test_cancelling_at_each_step_waits_for_that_step_and_runs_no_other(loop, last):
    steps, out = [], np.zeros_like(X)

    def observer(event):
        if event.phase == "before":
            if event.index == last:
                cancel.set()
                until(lambda: any(b.cancellation.cancelled for b in executor.queue._running))
            steps.append(event.index)

    async def request():
        if isinstance(loop, Trio):
            with scope:
                await executor.run_async(X, out=[out])
        else:
            tasks.append(asyncio.current_task())
            await executor.run_async(X, out=[out])

    def stop():
        return scope.cancel() if isinstance(loop, Trio) else tasks[0].cancel()

    cancel, scope, tasks = threading.Event(), trio.CancelScope(), []
    executor = Executor(chain(), observer=observer)
    await loop.gather(request(), when(loop, cancel.is_set, stop))
    assert steps == list(range(last + 1))
    assert executor.statistics().busy_frames == 0
    assert_array_equal(out, 0)


@on_both_loops
async def test_the_queue_is_fair_and_bounded_and_skips_cancelled_requests(loop):
    queue, started, go = RequestQueue(threads=1, max_queue=3), [], threading.Event()

    def work(payloads, _):
        go.wait()
        started.extend(payloads)
        return payloads

    async def impatient():
        await loop.within(0.2, queue.submit(work, "impatient"))
        go.set()

    requests = [queue.submit(work, name) for name in "abcd"]
    results = await loop.gather(*requests[:2], impatient(), *requests[2:])
    assert started == ["a", "b", "c"]
    assert isinstance(results[-1], OverloadedError)


@on_both_loops
async def test_waiting_requests_merge_and_a_bad_one_fails_alone(loop):
    queue, batches, go = RequestQueue(threads=1, max_batch=3), [], threading.Event()

    def work(numbers, _):
        go.wait()
        batches.append(numbers)
        return [12 // number for number in numbers]

    numbers = [1, 2, -1, 3, 4, 6, 0]
    requests = [queue.submit(work, number, key=number < 0) for number in numbers]
    *results, error, _ = await loop.gather(
        *requests, when(loop, lambda: queue.waiting == 6, go.set)
    )
    assert results == [12, 6, -12, 4, 3, 2]
    assert isinstance(error, ZeroDivisionError)
    assert batches == [[1], [2, 3, 4], [-1], [6, 0], [6], [0]]


@on_both_loops
async def test_a_cancelled_request_leaves_its_batch_running(loop):
    queue, turns = RequestQueue(threads=1, max_batch=2), threading.Semaphore(0)

    def work(payloads, cancellation):
        turns.acquire()
        cancellation.check()
        return payloads

    async def impatient():
        await loop.within(0.1, queue.submit(work, "b", key=0))
        turns.release()

    first, last = queue.submit(work, "a"), queue.submit(work, "c", key=0)
    opener = when(loop, lambda: queue.waiting, turns.release)
    assert await loop.gather(first, impatient(), last, opener) == ["a", None, "c", None]


@pytest.mark.parametrize("is_foreign", [False, True])
@on_both_loops
async def test_blocking_host_steps_run_off_the_loop_under_the_limiter(loop, is_foreign):
    pair, inside, most = threading.Barrier(2, timeout=10), set(), []
    context = contextvars.ContextVar("context")
    context.set("the caller's")

    def blocking(a):
        inside.add(threading.current_thread())
        pair.wait()
        most.append((len(inside), context.get()))
        pair.wait()
        inside.remove(threading.current_thread())
        return a

    queue = RequestQueue(limiter=(loop.Semaphore if is_foreign else Limiter)(2))
    executor = Executor(hosted(blocking), queue=queue)
    for outputs in await loop.gather(*(executor.run_async(X) for _ in range(6))):
        assert_array_equal(outputs[0], 2 * X + np.sqrt(X))
    assert most == [(2, "the caller's")] * 6


@on_both_loops
async def test_a_forked_async_step_is_awaited_here_beside_the_compute(loop):
    computed = threading.Event()

    async def look_up(a):
        assert threading.current_thread() is threading.main_thread()
        return await when(loop, computed.is_set, lambda: -a)

    def observer(event):
        if event.name == "make c":
            computed.set()

    executor = Executor(hosted(look_up, forked=True), threads=1, debug=True, observer=observer)
    assert_array_equal((await executor.run_async(X))[0], np.sqrt(X) - 2 * X)
    with pytest.raises(ExecutionError, match="would block the event loop"):
        executor.run(X)


@pytest.mark.parametrize("ending", ["deadline", "fault", "close"])
@on_both_loops
async def test_an_async_step_is_cancelled_with_its_run(loop, ending):
    events = []

    async def forever(a):
        events.append("began")
        try:
            await loop.Event().wait()
        finally:
            events.append("ended")

    async def fail(a):
        await when(loop, lambda: events and ending == "fault", lambda: 1 / 0)

    async def close():
        await when(loop, lambda: events, lambda: None)
        await executor.aclose()
        return events.copy()

    s = Sketch()
    x = s.input("x")
    fork = s.fork(lambda: s.host(forever, x, s.output("y")))
    s.host(fail, x, s.output("z"))
    s.wait(fork)
    executor = Executor(s.finish())
    if ending == "deadline":
        while not events:
            assert await loop.within(0.02, executor.run_async(X)) is None
    elif ending == "fault":
        with pytest.raises(ExecutionError, match="'call z' failed: ZeroDivisionError"):
            await executor.run_async(X)
    else:
        error, seen = await loop.gather(executor.run_async(X), close())
        assert isinstance(error, ExecutionError) and seen == events
    assert events == ["began", "ended"]
    assert executor.statistics().busy_frames == executor.queue.running == 0


@on_both_loops
async def test_closing_stops_running_and_waiting_requests(loop):
    executor = Executor(counting_loop(), threads=1)

    async def close():
        await when(loop, lambda: executor.queue.waiting == 2, lambda: None)
        await executor.aclose()
        return executor.statistics().frames

    *errors, frames = await loop.gather(
        *(executor.run_async(*scalars(0, 0, 1)) for _ in range(3)), close()
    )
    assert all(isinstance(error, ExecutionError) for error in errors) and frames == 0


async def sleep_on_trio(a):
    await trio.sleep(0)
    return a


async def sleep_on_asyncio(a):
    await asyncio.sleep(0.001)
    return a


@pytest.mark.parametrize("function", [sleep_on_trio, sleep_on_asyncio])
def test_a_synchronous_call_gives_an_async_step_the_loop_that_it_needs(function):
    async def wrapped(a):
        return await function(a)

    class Operator:
        async def __call__(self, a):
            return await self.function(a)

    operator = Operator()
    operator.function = function
    for step in function, wrapped, functools.partial(function), operator, operator.__call__:
        assert_array_equal(Executor(hosted(step, forked=True)).run(X)[0], 2 * X + np.sqrt(X))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("has_host_step", [False, True])
def test_a_loop_may_close_with_a_run_in_flight(has_host_step):
    inside, go = threading.Event(), threading.Event()

    def block(a):
        inside.set()
        go.wait()
        return a

    executor = Executor(hosted(block)) if has_host_step else Executor(chain(), observer=block)
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    task = loop.create_task(executor.run_async(X))
    loop.run_until_complete(when(Asyncio, inside.is_set, lambda: None))
    loop.close()
    task.get_coro().close()
    del task
    gc.collect()
    assert executor.statistics().busy_frames == 1
    go.set()
    until(lambda: executor.statistics().busy_frames == executor.queue.running == 0)


@pytest.mark.parametrize("debug", [False, True])
@on_both_loops
async def test_random_sizes_deadlines_faults_and_swaps_give_no_wrong_answer(loop, debug):
    async def negate(a):
        await loop.sleep(0)
        return -a

    options = {"debug": debug, "layout": LayoutSettings(frames=3)}
    cases = [
        (Executor(chain(), **options), chained),
        (Executor(chain(SLOW), debug=debug), chained),
        (Executor(hosted(np.negative, forked=True), **options), lambda x: np.sqrt(x) - 2 * x),
        (Executor(hosted(negate, forked=True), debug=debug), lambda x: np.sqrt(x) - 2 * x),
    ]
    settle(cases[0][0], X)
    answers = []

    async def client(rng):
        for _ in range(25):
            (executor, expected), is_bad = rng.choice(cases), rng.random() < 0.1
            x = values(rng.choice([1, 70, 30_000]), rng.randrange(9)) - 2 * is_bad
            if rng.random() < 0.1:
                executor.swap_weights([weight.copy() for weight in executor.program.weights])
                executor.trim()
            try:
                outputs = await loop.within(rng.choice([2e-4, 2e-3, 20]), executor.run_async(x))
            except ExecutionError as error:
                assert is_bad and "negative" in str(error)
            else:
                answers.extend(np.array_equal(y, expected(x)) for y in outputs or ())

    assert await loop.gather(*(client(random.Random(seed)) for seed in range(8))) == [None] * 8
    assert len(answers) > 40 and all(answers)
    for executor, _ in cases:
        assert executor.statistics().busy_frames == executor.queue.running == 0
