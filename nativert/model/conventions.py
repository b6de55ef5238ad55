"""Calls in a model's own convention, and the native entries that can stand for them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from nativert.frontends.source import Convention
from nativert.model.requests import Entries, decline
from nativert.model.signature import Signature
from nativert_executor import Executor, InputError


@dataclass(frozen=True)
class Plain:
    """Arguments go by position or name, and several outputs make a tuple."""

    signature: Signature

    def feeds(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return self.signature.by_name(args, kwargs)

    def result(self, outputs: Sequence[Any]) -> Any:
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def entries(
    executor: Executor,
    inputs: Sequence[str],
    outputs: Sequence[str],
    convention: Convention,
    *,
    brief: bool,
) -> Entries:
    """Shortcuts to a Program of all the outputs.

    The convention is tried on marked arrays. Where it only passes them on, it can be left out.
    """
    marks = {name: np.zeros(1) for name in inputs}
    results = [np.zeros(1) for _ in outputs]

    def passes_on(*args: Any, **kwargs: Any) -> bool:
        with suppress(InputError):
            feeds = convention.feeds(args, kwargs)
            return feeds.keys() == marks.keys() and all(feeds[n] is marks[n] for n in marks)
        return False

    def entry(names: Sequence[str] | None) -> Callable[..., Any]:
        result = convention.result(results)
        if len(results) == 1 and result is results[0]:
            return executor.entry(names, single=True, brief=brief)
        if type(result) is dict and _identical(list(result.values()), results):
            return executor.entry(names, list(result), brief=brief)
        native = executor.entry(names, brief=brief)
        if type(result) is tuple and _identical(result, results):
            return native
        if result is None:
            return decline
        return lambda *args: None if (found := native(*args)) is None else convention.result(found)

    return Entries(
        run=executor.entry(inputs, outputs, brief=brief),
        positional=entry(None) if passes_on(*marks.values()) else decline,
        named=entry(inputs) if passes_on(**marks) else decline,
    )


def _identical(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return list(map(id, these)) == list(map(id, those))
