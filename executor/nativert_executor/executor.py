"""`Executor`: runs one Program, for any number of threads and tasks."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, Self, TypeAlias

from numpy.typing import NDArray

from nativert_executor.binding import Out
from nativert_executor.cancellation import Cancellation
from nativert_executor.errors import InputError
from nativert_executor.frame_pool import FramePool
from nativert_executor.host import on_own_loop
from nativert_executor.launcher import BRIEF
from nativert_executor.layout import LayoutSettings
from nativert_executor.limiter import Limiter
from nativert_executor.liveness import analyse
from nativert_executor.loops import current_loop, finish
from nativert_executor.memory import Counter, aligned
from nativert_executor.native.records import TOTAL_COST
from nativert_executor.program import Program
from nativert_executor.requests import RequestQueue, lanes_for
from nativert_executor.run import Run, Venue
from nativert_executor.schedule import Schedule
from nativert_executor.sizing import Shape, Sizer, Sizing
from nativert_executor.statistics import Statistics
from nativert_executor.verifier import GUARD_BYTES, Verifier
from nativert_executor.watching import Observer, Observing, StepTime, Timing, Watcher
from nativert_executor.workspace import Workspace
from nativert_planner import LivePlan, Planner

Outputs: TypeAlias = tuple[Any, ...]

_HERE = Venue()
_AWAITING = 64  # requests that may be under way at once when they spend their time waiting


class Executor:
    """Runs a Program. All its methods may be called from any thread.

    Args:
        program: What to run.
        name: What logs and errors call it.
        threads: The most cores that a run uses. By default, all that the process has.
        debug: Whether to verify the memory at each step. By default, as ``NATIVERT_DEBUG`` says.
        observer: Called with a `StepEvent` before and after each step.
        layout: How memory follows the traffic.
        workspace: Shares buffers with the other executors that have it.
        memory_limit: The most bytes of intermediate tensors and outputs for one request.
        seed: Where the ``counter`` buffer starts, or a `Counter` to share.
        queue: Orders and bounds async requests. By default a private one, with no bound.
        planner: A planner that runs in the caller's trio nursery, in place of the shared thread's.
    """

    def __init__(
        self,
        program: Program,
        *,
        name: str = "the model",
        threads: int | None = None,
        debug: bool | None = None,
        observer: Observer | None = None,
        layout: LayoutSettings | None = None,
        workspace: Workspace | None = None,
        memory_limit: int | None = None,
        seed: int | Counter | None = None,
        queue: RequestQueue | None = None,
        planner: Planner | None = None,
    ) -> None:
        if memory_limit is not None and memory_limit < 0:
            raise ValueError(f"memory_limit must be 0 or more bytes, or None; got {memory_limit}")
        if debug is None:
            debug = os.environ.get("NATIVERT_DEBUG", "").lower() not in ("", "0", "false", "no")
        self.threads, self.debug, self._observer = lanes_for(threads), debug, observer
        self.queue, self._owns_queue = queue or RequestQueue(threads=threads), queue is None
        # Only the pool holds the weights, so that swapping them frees the old ones.
        self._schedule = Schedule(replace(program, weights=()))
        self._sizer = Sizer(self._schedule, self.threads, GUARD_BYTES if debug else 0)
        self._liveness = analyse(self._schedule) if debug else None
        self._pool = FramePool(
            self._schedule,
            tuple(map(aligned, program.weights)),
            name=name,
            lanes=self.threads,
            counter=seed if isinstance(seed, Counter) else Counter(seed),
            settings=layout or LayoutSettings(),
            workspace=workspace or Workspace(),
            planner=planner,
            memory_limit=memory_limit,
        )
        self._try, self._try_briefly = self.entry(), self.entry(brief=True)
        self._try_into = self.entry(range(len(program.inputs)), range(len(program.outputs)))

    @property
    def program(self) -> Program:
        """The Program, with the weights that it has now."""
        return replace(self._schedule.program, weights=self._pool.weights)

    @property
    def live_plan(self) -> LivePlan:
        """The size history and the newest plan, for the Program's arena buffers in order."""
        return self._pool.live

    @property
    def is_native(self) -> bool:
        """Whether a run can do without Python. If not, `entry` declines every call."""
        return self._schedule.is_native

    # Guards

    def accepts(self, *arrays: Any) -> bool:
        """Whether the arguments pass the guards: count, dtypes, shapes and guarded values."""
        return not isinstance(self._sizer.match(arrays), str)

    def explain(self, *arrays: Any) -> str | None:
        """The first guard that the arguments fail, or None."""
        found = self._sizer.match(arrays)
        return found if isinstance(found, str) else None

    # Running

    def entry(
        self,
        inputs: Sequence[Hashable] | None = None,
        outputs: Sequence[Hashable] | None = None,
        *,
        single: bool = False,
        brief: bool = False,
    ) -> Callable[..., Any]:
        """A built-in function that makes a steady run with no Python at all, or returns None.

        Call it with anything, unchecked. None means that nothing happened, and that the caller
        should go on to `run`, which also prepares this function for the next such call.

        Args:
            inputs: If given, it takes one dict with exactly these keys, in place of the arrays.
            outputs: If given, it returns a dict with these keys, in place of a tuple. If both are,
                it may be passed a second dict, of arrays to write some of the outputs into.
            single: Whether it returns the one output itself.
            brief: Whether it declines runs that would hold up an event loop.
        """
        pool = self._pool
        return pool.launcher.entry(inputs, outputs, single=single, brief=brief, attend=pool.attend)

    def run(
        self, *arrays: Any, out: Out | None = None, cancellation: Cancellation | None = None
    ) -> Outputs:
        """Runs on the calling thread, and gives the outputs, which belong to the caller.

        ``out`` has an array to write into, or None, for each output. Ctrl-C and ``cancellation``
        stop the run at its next step. Arguments that fail a guard raise `InputError`.
        """
        if out is None and cancellation is None:
            outputs: Outputs | None = self._try(*arrays)
            if outputs is not None:
                return outputs
        elif (
            cancellation is None
            and out is not None
            and len(out) == len(self._schedule.output_places)
        ):
            found = self._try_into(dict(enumerate(arrays)), dict(enumerate(out)))
            if found is not None:
                return tuple(found.values())
        return self._run_here(self._sizer.admit(arrays), arrays, out, cancellation)

    async def run_async(self, *arrays: Any, out: Out | None = None) -> Outputs:
        """`run`, under trio or asyncio. It is always a checkpoint.

        A run that is shorter than a hop to a thread is made here. Others take their turn in the
        queue, which may raise `OverloadedError`. When cancelled, a waiting request never starts,
        and a running one stops at its next step. Nothing is written after this has raised.
        """
        loop = current_loop()
        await loop.checkpoint()
        if out is None:
            outputs: Outputs | None = self._try_briefly(*arrays)
            if outputs is not None:
                return outputs
        sizing, queue = self._sizer.admit(arrays), self.queue
        if self._is_brief(sizing):
            return self._run_here(sizing, arrays, out, None)
        if not self._schedule.hosts:
            return await queue.submit(
                lambda _, cancellation: [self._run_here(sizing, arrays, out, cancellation)], None
            )
        async with queue.turn(self._width()) as cancellation:
            venue = Venue(loop, queue.cores, queue.limiter)
            return await self._new_run(venue, cancellation).execute(sizing, arrays, out)

    def is_brief(self, *arrays: Any) -> bool:
        """Whether `run_async` would make this run on the loop's own thread."""
        return self._is_brief(self._sizer.admit(arrays))

    def profile(self, *arrays: Any) -> tuple[StepTime, ...]:
        """Makes one run, a step at a time, and gives the time of each."""
        timing = Timing()
        self._run_here(self._sizer.admit(arrays), arrays, None, None, timing)
        return tuple(timing.times)

    def _is_brief(self, sizing: Sizing) -> bool:
        may_block = self.debug or self._observer or self._pool.settings.frames
        return self._schedule.is_native and not may_block and sizing.values[TOTAL_COST] <= BRIEF

    def _width(self) -> int:
        """How many requests with host steps may be under way at once."""
        limiter, width = self.queue.limiter, _AWAITING
        if isinstance(limiter, Limiter) and not self._schedule.awaited:
            width = max(limiter.total, self.queue.threads)
        return min(width, self._pool.settings.frames or width)

    def _new_run(self, venue: Venue, cancellation: Cancellation | None, *more: Watcher) -> Run:
        watchers: list[Watcher] = [Verifier(self._liveness)] if self._liveness else []
        if self._observer is not None:
            watchers.append(Observing(self._observer))
        return Run(self._pool, self._sizer, venue, [*watchers, *more], cancellation)

    def _run_here(
        self,
        sizing: Sizing,
        arrays: Sequence[Any],
        out: Out | None,
        cancellation: Cancellation | None,
        *watchers: Watcher,
    ) -> Outputs:
        if not self._schedule.awaited:
            run = self._new_run(_HERE, cancellation, *watchers)
            return finish(run.execute(sizing, arrays, out))

        async def execute() -> Outputs:
            run = self._new_run(Venue(current_loop()), cancellation, *watchers)
            return await run.execute(sizing, arrays, out)

        steps = [self._schedule.hosts[at] for at in sorted(self._schedule.awaited)]
        return on_own_loop(steps, execute)

    # Memory and weights

    def reserve(self, *arrays: Any) -> tuple[Shape | None, ...]:
        """Plans now for arguments like these, and keeps room for them until `trim`.

        Gives the outputs' shapes, with None for one that depends on the data.
        """
        sizing, program = self._sizer.admit(arrays), self._schedule.program
        self._pool.reserve(sizing)
        return tuple(
            None if program.tensors[port.tensor].buffer in self._schedule.late else shape
            for port, shape in zip(program.outputs, sizing.output_shapes, strict=True)
        )

    def trim(self) -> None:
        """Forgets the sizes seen and reserved. Each frame's memory is freed once it is idle."""
        self._pool.live.forget()

    def swap_weights(self, weights: Sequence[NDArray[Any]]) -> None:
        """Replaces all the weights. Each run sees the old set or the new, and never a mix."""
        self._pool.check_open()
        old = self._pool.weights
        if len(weights) != len(old):
            raise InputError(f"there must be {len(old)} weights; got {len(weights)}")
        for index, (before, after) in enumerate(zip(old, weights, strict=True)):
            if (before.dtype, before.shape) != (after.dtype, after.shape):
                raise InputError(
                    f"weight {index} must be {before.dtype} with shape {list(before.shape)}; "
                    f"got {after.dtype} with shape {list(after.shape)}"
                )
        self._pool.swap_weights(tuple(map(aligned, weights)))

    def statistics(self) -> Statistics:
        """Counts of runs, the state of the layout, and the sizes of its memory."""
        return self._pool.statistics()

    def close(self) -> None:
        """Refuses further runs, and frees the memory as soon as those under way have ended.

        A private queue is closed too, which cancels its requests. A shared one is left open.
        """
        self._pool.close()
        if self._owns_queue:
            self.queue.close()

    async def aclose(self) -> None:
        """`close`, and wait for the requests of a private queue to stop."""
        self.close()
        if self._owns_queue:
            await self.queue.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
