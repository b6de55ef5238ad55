"""A model's Programs, each behind its guards."""

from __future__ import annotations

import collections
import logging
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any, TypeAlias

from nativert.cache.folder import Folder
from nativert.cache.residue import release_heap
from nativert.cache.shelf import load_driver
from nativert.cache.weights import LEAST_PACK
from nativert.model.compiling import Recipe, compile_request, refuse_baked
from nativert.model.forking import postponing_forks
from nativert.model.options import Options
from nativert.model.requests import Entries, Request
from nativert.model.statistics import Statistics
from nativert.model.stored import Stored, UnmatchedProgramError
from nativert_executor import (
    Counter,
    Executor,
    ForkSafe,
    Limiter,
    OverloadedError,
    Planner,
    RequestQueue,
    Workspace,
    to_thread,
)
from nativert_executor.errors import closed_error, printable

if TYPE_CHECKING:
    from nativert.ir.graph import Weight

logger = logging.getLogger("nativert.compile")

_FEW_VALUES = 2
_HISTORY = ("runs", "native_runs", "overflow_runs", "allocations")
_TOTALS = (*_HISTORY, "frames", "busy_frames")


@dataclass(eq=False, slots=True)
class Variant:
    """One Program of a model, ready to run.

    ``direct`` is the native entry for a request's arguments, and ``entries`` are those for a
    caller's. ``used`` orders variants by their last use.
    """

    key: Hashable
    executor: Executor
    recipe: Recipe
    outputs: list[str]
    direct: Callable[..., Any]
    entries: Entries
    brief_entries: Entries
    used: int = 0
    is_retired: bool = False


Match: TypeAlias = tuple[Variant, Sequence[Any]]


class Programs(ForkSafe):
    """A bounded cache. Finding takes no lock; compiling and changing weights take turns.

    Its executors share their buffers, their random counter and their queue.
    """

    def __init__(self, name: str, options: Options, planner: Planner | None) -> None:
        self.name, self.options, self._planner = name, options, planner
        self.queue = RequestQueue(
            threads=options.threads,
            max_queue=options.max_queue,
            max_batch=options.max_batch,
            limiter=options.limiter,
        )
        self.variants: tuple[Variant, ...] = ()
        """Those that merge requests most freely come first, and among equals the newest."""
        self.replaced: Mapping[Weight, Weight] = {}
        """The weights that have been updated. Each update makes a new mapping."""
        self.can_batch = False
        """Once one graph is proved, another that cannot be just runs its requests one by one."""
        self.stored: Stored | None = None
        """The disk cache, for a model that was read from a file."""
        self.is_closed = False
        self.merged_requests = 0
        self._workspace, self._counter = options.workspace or Workspace(), Counter(options.seed)
        self._history: collections.Counter[str] = collections.Counter()
        self._compiles = self._cache_hits = 0
        self._guarded_values: set[tuple[bytes, ...]] = set()
        super().__init__()

    def _start(self) -> None:
        self._lock, self._turns = threading.RLock(), Limiter(1)
        self._awaiting: set[object] = set()

    @property
    def values_vary(self) -> bool:
        """Whether inputs that are guarded by value have had more than a few values."""
        return len(self._guarded_values) > _FEW_VALUES

    def find(self, request: Request) -> Match | None:
        """A Program whose guards the request passes, and the arguments for it."""
        for variant in self.variants:
            if variant.key == request.key:
                arguments = request.arguments(variant.recipe.note)
                if not isinstance(arguments, str) and variant.executor.accepts(*arguments):
                    return variant, arguments
        self.check_open()
        return None

    def explain(self, request: Request) -> str | None:
        """Why the request would compile, or None if it would not."""
        self.check_open()
        reasons = []
        for number, variant in enumerate(reversed(self.variants), 1):
            is_alike = variant.key == request.key
            found = request.arguments(variant.recipe.note) if is_alike else None
            found = request.differs(variant.key) if found is None else found
            reason = found if isinstance(found, str) else variant.executor.explain(*found)
            if reason is None:
                return None
            reasons.append(f"program {number}: {reason}")
        return "\n".join(reasons) or "nothing has been compiled yet"

    def obtain(self, request: Request) -> Match:
        """`find`, or else compile."""
        if found := self.find(request):
            return found
        with self._lock, postponing_forks():
            return self.find(request) or self._compile(request)

    async def compile_async(self, request: Request) -> Match:
        """`obtain` on another thread. If cancelled, a compilation that has begun goes on."""
        queue, ticket = self.queue, object()
        if queue.max_queue is not None and len(self._awaiting) >= queue.max_queue + queue.threads:
            raise OverloadedError(
                f"{len(self._awaiting)} requests are already waiting for {self.name} to compile, "
                f"and max_queue is {queue.max_queue}. Try again later, or load it with warmup."
            )
        self._awaiting.add(ticket)
        try:
            async with self._turns:
                return self.find(request) or await to_thread(lambda: self.obtain(request))
        finally:
            self._awaiting.discard(ticket)

    def _compile(self, request: Request) -> Match:
        options, start = self.options, time.perf_counter()
        reason = self.explain(request) if logger.isEnabledFor(logging.INFO) else None
        if folder := options.cache and Folder.chosen():
            load_driver(folder)
        if (stored := self.stored) and not self.replaced:
            program, recipe, arguments = stored.obtain(request, must_batch=not self.can_batch)
        else:
            program, recipe, arguments = compile_request(
                request, options, self.replaced, must_batch=not self.can_batch
            )
        self.can_batch |= bool(recipe.batched)
        if not self.values_vary:
            self._guarded_values.add(tuple(port.value for port in program.inputs if port.value))
        executor = Executor(
            program,
            name=self.name,
            threads=options.threads,
            debug=options.debug,
            observer=options.observer,
            layout=options.layout,
            workspace=self._workspace,
            memory_limit=options.memory_limit,
            seed=self._counter,
            queue=self.queue,
            planner=self._planner,
        )
        entries, brief = (request.entries(recipe.note, executor, brief=b) for b in (False, True))
        outputs = [port.name for port in program.outputs]
        variant = Variant(request.key, executor, recipe, outputs, executor.entry(), entries, brief)
        if len(self.variants) >= options.max_programs:
            self._retire(min(self.variants, key=lambda old: old.used))
        kept = (variant, *self.variants)
        self.variants = tuple(sorted(kept, key=lambda each: -len(each.recipe.batched)))
        self._compiles += not recipe.is_cached
        self._cache_hits += recipe.is_cached
        if not recipe.is_cached:
            release_heap()
        made = "came from the cache" if recipe.is_cached else "compiled"
        seconds = time.perf_counter() - start
        logger.info("%s %s in %.2f s: %s", self.name, made, seconds, printable(reason))
        if self.is_closed:
            self.close()
            self.check_open()
        return variant, arguments

    def _retire(self, variant: Variant) -> None:
        # It is not closed, since another thread may be about to run it. The last user frees it.
        self.variants = tuple(kept for kept in self.variants if kept is not variant)
        variant.is_retired = True
        variant.executor.trim()
        figures = variant.executor.statistics()
        self._history.update({name: getattr(figures, name) for name in _HISTORY})

    def replace_weights(self, changes: Mapping[Weight, Weight]) -> None:
        """Changes every Program's weights, or if that fails, none."""
        with self._lock, postponing_forks():
            self.check_open()
            replaced, variants = {**self.replaced, **changes}, self.variants
            for variant in variants:
                refuse_baked(variant.recipe.baked, replaced)
            prepared = {}
            for variant in variants:
                with suppress(UnmatchedProgramError):
                    prepared[variant] = variant.recipe.weights(replaced)
            for variant in variants:
                if variant in prepared:
                    variant.executor.swap_weights(prepared[variant])
                else:
                    self._retire(variant)
            self.replaced = replaced
        if sum(new.read().nbytes for new in changes.values()) >= LEAST_PACK:
            release_heap()

    def statistics(self) -> Statistics:
        variants = sorted(self.variants, key=lambda variant: variant.used)
        each = [asdict(variant.executor.statistics()) for variant in variants]
        figures: dict[str, Any] = {field.name: 0 for field in fields(Statistics)}
        figures |= each[-1] if each else {"state": "waiting"}
        figures |= {n: self._history[n] + sum(one[n] for one in each) for n in _TOTALS}
        figures |= {
            "held_bytes": self._workspace.nbytes if figures["frames"] else 0,
            "compiles": self._compiles,
            "cache_hits": self._cache_hits,
            "programs": len(variants),
            "queued": self.queue.waiting + len(self._awaiting),
            "merged_requests": self.merged_requests,
        }
        return Statistics(**figures)

    def check_open(self) -> None:
        if self.is_closed:
            raise closed_error(self.name)

    def close(self) -> None:
        """Does not wait: a compilation under way closes its own Program."""
        self.is_closed, self.replaced, self.stored = True, {}, None
        self.queue.close()
        for variant in self.variants:
            variant.executor.close()
            self._retire(variant)

    async def aclose(self) -> None:
        """`close`, and wait for requests and a compilation to end, even if cancelled."""
        self.close()
        try:
            await self.queue.aclose()
        finally:
            await to_thread(self._clear_up, abort=lambda: False)

    def _clear_up(self) -> None:
        with self._lock:  # which a compilation holds
            release_heap()
