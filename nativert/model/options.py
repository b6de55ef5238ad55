"""The options that `load`, `open_model` and `jit` share."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, TypeAlias, TypedDict, get_args

from nativert_executor import LayoutSettings, Observer, Workspace

Feeds: TypeAlias = Mapping[str, Any]
Precision: TypeAlias = Literal["float32", "bfloat16", "int8"]


class Keywords(TypedDict, total=False):
    """`Options`, as type checkers see them in ``**options``."""

    threads: int | None
    precision: Precision
    debug: bool | None
    host_ops: bool
    max_batch: int
    max_queue: int | None
    max_programs: int
    memory_limit: int | None
    layout: LayoutSettings | None
    workspace: Workspace | None
    warmup: Sequence[Feeds]
    seed: int | None
    observer: Observer | None
    cache: bool
    fuse: bool
    in_place: bool
    limiter: AbstractAsyncContextManager[Any] | None


@dataclass(frozen=True, kw_only=True)
class Options:
    """How a model is compiled and served.

    Attributes:
        threads: The most cores that it uses. By default, all that the process may use.
        precision: What the matrix products of a float32 model are computed in.
        debug: Whether each step's memory is verified. By default, as ``NATIVERT_DEBUG`` says.
        host_ops: Whether operators that have no kernel may run in Python.
        max_batch: How many waiting async requests may be merged into one run.
        max_queue: How many async requests may wait. One more raises `OverloadedError`.
        max_programs: How many compiled Programs are kept. The least recently used one goes.
        memory_limit: The most bytes of intermediate tensors and outputs for one request.
        layout: How memory follows the traffic.
        workspace: Shares one buffer among the models that are given it.
        warmup: Feeds to compile and plan for at once, so that no request has to wait.
        seed: Makes random operators repeat.
        observer: Called with a `StepEvent` before and after each step.
        cache: Whether compiled code and packed weights are kept on disk for the next start.
        fuse: Whether neighbouring operators share a kernel.
        in_place: Whether a step may write over a tensor that dies there.
        limiter: Held around each blocking host step of an async run.
    """

    threads: int | None = None
    precision: Precision = "float32"
    debug: bool | None = None
    host_ops: bool = True
    max_batch: int = 1
    max_queue: int | None = None
    max_programs: int = 32
    memory_limit: int | None = None
    layout: LayoutSettings | None = None
    workspace: Workspace | None = None
    warmup: Sequence[Feeds] = ()
    seed: int | None = None
    observer: Observer | None = None
    cache: bool = True
    fuse: bool = True
    in_place: bool = True
    limiter: AbstractAsyncContextManager[Any] | None = None

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> Self:
        """Raises TypeError or ValueError for a wrong option. None stands for the default."""
        names = [field.name for field in fields(cls)]
        for name in keywords:
            if name not in names:
                raise TypeError(
                    f"there is no option {name!r}.{suggestion(name, names)} "
                    f"The options are {', '.join(names)}."
                )
        return cls(**{name: value for name, value in keywords.items() if value is not None})

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            if (value := getattr(self, name)) is None:
                continue
            if isinstance(value, bool) or not hasattr(value, "__index__"):
                raise TypeError(f"{name} must be an integer; got {value!r}")
            if value < least:
                raise ValueError(f"{name} must be {least} or more; got {value}")
            object.__setattr__(self, name, operator.index(value))
        for name, (kind, needed) in _KINDS.items():
            if not isinstance(value := getattr(self, name), kind) and value is not None:
                raise TypeError(f"{name} must be {needed}; got {value!r}")
        if self.precision not in get_args(Precision):
            choices = ", ".join(map(repr, get_args(Precision)))
            raise ValueError(f"precision must be one of {choices}; got {self.precision!r}")
        if self.observer is not None and not callable(self.observer):
            raise TypeError(f"observer must be a function of one StepEvent; got {self.observer!r}")
        if isinstance(self.warmup, Mapping):
            object.__setattr__(self, "warmup", (self.warmup,))


_LEAST = {
    "threads": 1,
    "max_batch": 1,
    "max_queue": 0,
    "max_programs": 1,
    "memory_limit": 0,
    "seed": 0,
}
_KINDS: dict[str, tuple[type, str]] = {
    **dict.fromkeys(("debug", "host_ops", "cache", "fuse", "in_place"), (bool, "True or False")),
    "layout": (LayoutSettings, "a nativert.LayoutSettings"),
    "workspace": (Workspace, "a nativert.Workspace"),
    "limiter": (AbstractAsyncContextManager, "a limiter or a semaphore, for `async with`"),
}


def suggestion(name: object, names: Sequence[str]) -> str:
    """A sentence that offers the nearest of ``names``, if one is near."""
    from difflib import get_close_matches

    return "".join(f" Did you mean {near!r}?" for near in get_close_matches(str(name), names, 1))
