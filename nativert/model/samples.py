"""Plausible inputs for a model, made up from what it declares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nativert.frontends.source import TensorInfo
from nativert.ir.dtypes import is_float
from nativert.model.options import Feeds, suggestion
from nativert_executor import InputError

_LENGTH, _IMAGE_SIDE = 16, 224


def axis_names(info: TensorInfo) -> list[int | str]:
    """The declared shape, where an axis without a name is called ``input.axis``."""
    return [f"{info.name}.{i}" if n is None else n for i, n in enumerate(info.shape or ())]


def sample(
    inputs: Sequence[TensorInfo],
    given: Feeds | None = None,
    sizes: Mapping[str, int] | None = None,
    *,
    batch: int = 1,
    growth: int = 0,
    seed: int = 0,
) -> dict[str, Any]:
    """``given``, with a value for each required input that it lacks.

    A named size comes from ``sizes``, or else from the given arrays. Otherwise a first axis is
    ``batch`` long, and others have a usual length, which ``growth`` increases.
    """
    feeds, rng = dict(given or {}), np.random.default_rng(seed)
    lengths = _known_lengths(inputs, feeds, sizes or {})
    wanted = [info for info in inputs if info.name not in feeds and not info.optional]
    for info in wanted:
        if info.shape is None or info.dtype.hasobject:
            raise InputError(
                f"no value can be made up for input {info.name!r}, since it is not a tensor of "
                "numbers with a declared rank. Give it one."
            )
        is_image = len(info.shape) == 4 and any(n in (1, 3) for n in info.shape[1::2])
        for axis, name in enumerate(axis_names(info)):
            usual = _IMAGE_SIDE + 32 * growth if is_image else _LENGTH + 7 * growth
            # A recurrent layer's state is [layers, batch, width].
            is_batch = axis == 0 or (axis == 1 and _is_recurrent_state(info.shape))
            for part in _parts(name):
                lengths.setdefault(part, batch if is_batch else usual)
    for info in wanted:
        shape = [
            name if isinstance(name, int) else lengths.get(name, _total(name, lengths))
            for name in axis_names(info)
        ]
        feeds[info.name] = _values(info, shape, rng)
    return feeds


def _is_recurrent_state(shape: Sequence[int | str | None]) -> bool:
    return len(shape) == 3 and isinstance(shape[0], int) and shape[0] > 1


def _parts(name: int | str) -> list[str]:
    """Exporters name the length of a joined axis by the sum of its parts."""
    terms = [term.strip() for term in str(name).split("+")]
    return [term for term in terms if not term.isdecimal()]


def _total(name: str, lengths: Mapping[str, int]) -> int:
    terms = map(str.strip, name.split("+"))
    return sum(int(term) if term.isdecimal() else lengths[term] for term in terms)


def _known_lengths(
    inputs: Sequence[TensorInfo], feeds: Feeds, sizes: Mapping[str, int]
) -> dict[str, int]:
    names = list({part: 0 for i in inputs for name in axis_names(i) for part in _parts(name)})
    for name in sizes:
        if name not in names:
            raise InputError(
                f"the inputs have no size named {name!r}; they have {names or 'none'}."
                f"{suggestion(name, names)}"
            )
    found = {
        name: length
        for info in inputs
        if info.name in feeds and not info.dtype.hasobject
        for name, length in zip(axis_names(info), np.shape(feeds[info.name]), strict=False)
        if isinstance(name, str)
    }
    return found | dict(sizes)


def _values(info: TensorInfo, shape: list[int], rng: np.random.Generator) -> Any:
    if "mask" in info.name.lower() or (not is_float(info.dtype) and len(shape) < 2):
        return np.ones(shape, info.dtype)
    if is_float(info.dtype):
        return rng.standard_normal(shape).astype(info.dtype)
    # Wider integers are likely indices, and nearly every table has two rows.
    is_bytes = info.dtype == np.uint8 or "byte" in info.name.lower()
    return rng.integers(0, 256 if is_bytes else 2, shape).astype(info.dtype)
