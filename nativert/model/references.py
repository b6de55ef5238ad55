"""Pickling a model as a reference to its file, which each process loads once."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from nativert.model.options import Options
from nativert_executor import ModelError

if TYPE_CHECKING:
    from nativert.ir.graph import Weight
    from nativert.model.loaded import LoadedModel

Token: TypeAlias = tuple[str, ...]
"""Stands for one load of a file, and then for each weight that has been updated."""

_KEPT = 8


@dataclass(frozen=True)
class Origin:
    """The bytes that a model was read from, or its file and how that looked at the time."""

    content: Path | bytes
    size: int = 0
    modified: int = 0
    host: str = field(default_factory=lambda: os.uname().nodename)
    token: str = field(default_factory=lambda: os.urandom(16).hex())

    @classmethod
    def of(cls, content: Path | bytes) -> Origin:
        if isinstance(content, bytes):
            return cls(content)
        status = content.stat()
        return cls(content.absolute(), status.st_size, status.st_mtime_ns)

    def check(self, now: Origin) -> None:
        """Another machine has its own copy of the file, so only the size can be compared there."""
        if now.size != self.size or (now.host == self.host and now.modified != self.modified):
            raise ModelError(
                f"{self.content!s} has changed since the pickled model was loaded. Load it again."
            )


_pickled: weakref.WeakValueDictionary[Token, LoadedModel] = weakref.WeakValueDictionary()
_restored: dict[Token, LoadedModel] = {}
"""A pool unpickles a model for each task and then drops it, so the latest few are kept here."""
_versions: weakref.WeakKeyDictionary[object, str] = weakref.WeakKeyDictionary()


def reference(model: LoadedModel, origin: Origin | None) -> tuple[Any, ...]:
    """What ``__reduce__`` gives. Updated weights go by value; the warm-up stays behind."""
    if origin is None:
        raise TypeError(f"{model.name} was not read from a path or bytes, so it cannot be pickled")
    replaced = model.replaced
    token = _token(origin, replaced.values())
    weights = {new.name: new.read() for new in replaced.values()}
    options = replace(model.options, workspace=None, limiter=None, warmup=())
    if not replaced:
        _pickled[token] = model
    return _restore, (origin, options, weights, token, os.getpid())


def _token(origin: Origin, updated: Iterable[Weight]) -> Token:
    return origin.token, *(_versions.setdefault(new, os.urandom(16).hex()) for new in updated)


def _restore(
    origin: Origin, options: Options, weights: dict[str, Any], token: Token, owner: int
) -> LoadedModel:
    from nativert.model.loading import build

    model = _restored.pop(token, None)
    if model is None and owner != os.getpid():
        model = _pickled.get(token)  # inherited through a fork, with its Programs
    # An earlier task may have closed it, or updated its weights.
    if model is None or model.is_closed or _token(origin, model.replaced.values()) != token:
        model = build(origin.content, options)
        origin.check(Origin.of(origin.content))
        if weights:
            model.update_weights(weights)
            _versions.update(zip(model.replaced.values(), token[1:], strict=True))
    if owner != os.getpid():
        _restored[token] = model
        for old in list(_restored)[:-_KEPT]:
            _restored.pop(old, None)
    return model
