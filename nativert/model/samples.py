"""Plausible inputs for a model, made up from what it declares and what its traces accept."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nativert.frontends.source import TensorInfo
from nativert.ir.dtypes import is_float
from nativert.ir.sizes import LARGEST
from nativert.model.options import Feeds, suggestion
from nativert_executor import InputError

if TYPE_CHECKING:
    from nativert.ir.graph import Graph
    from nativert.model.base import Model

_LENGTH, _IMAGE_SIDE = 16, 224
_LONGER = (32, 64, 128, 256, 512, 1024, 2048)


@dataclass(frozen=True)
class Sampler:
    """Adds to ``given`` a value for each required input that it lacks.

    A named size comes from ``sizes``, or else from the given arrays. Otherwise a first axis is
    ``batch`` long, and others have a usual ``length``, which ``growth`` increases.
    """

    model: Model
    given: Feeds = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)
    batch: int = 1
    length: int = _LENGTH
    growth: int = 0
    seed: int = 0

    @property
    def wanted(self) -> list[TensorInfo]:
        """The inputs that are made up."""
        return [i for i in self.model.inputs if i.name not in self.given and not i.optional]

    def first(self) -> dict[str, Any]:
        """The feeds that the declarations suggest. The model may yet refuse them."""
        lengths, rng = self.lengths(), np.random.default_rng(self.seed)
        return dict(self.given) | {
            info.name: _values(info, [_total(name, lengths) for name in axis_names(info)], rng)
            for info in self.wanted
        }

    def accepted(self, attempt: Callable[[Feeds], object] | None = None) -> dict[str, Any]:
        """Feeds for which ``attempt``, by default a trace, raises no `InputError`.

        If there are none, it raises the error for the first that it tried.
        """
        attempt, feeds = attempt or self._trace, self.first()
        try:
            attempt(feeds)
        except InputError:
            tried = [self.lengths()]
            for other in self._alternatives():
                if (lengths := other.lengths()) not in tried:
                    tried.append(lengths)
                    with suppress(InputError):
                        attempt(feeds := other.first())
                        return feeds
            raise
        return feeds

    def lengths(self) -> dict[str, int]:
        """The length of each named axis."""
        known = self.known()
        lengths = dict(known)
        for info in self.wanted:
            if info.shape is None or info.dtype.hasobject:
                raise InputError(
                    f"no value can be made up for input {info.name!r}, since it is not a tensor of "
                    "numbers with a declared rank. Give it one."
                )
            is_image = len(info.shape) == 4 and any(n in (1, 3) for n in info.shape[1::2])
            usual = _IMAGE_SIDE + 32 * self.growth if is_image else self.length + 7 * self.growth
            for axis, name in enumerate(axis_names(info)):
                is_batch = axis == 0 or (axis == 1 and _is_recurrent_state(info))
                for part in _parts(name):
                    lengths.setdefault(part, self.batch if is_batch else usual)
        return lengths | self._mask_lengths(lengths) | known

    def known(self) -> dict[str, int]:
        """The lengths that ``sizes`` and the given arrays decide."""
        names = list(self._uses())
        for name in self.sizes:
            if name not in names:
                raise InputError(
                    f"the inputs have no size named {name!r}; they have {names or 'none'}."
                    f"{suggestion(name, names)}"
                )
        found = {
            name: length
            for info in self.model.inputs
            if info.name in self.given and not info.dtype.hasobject
            for name, length in zip(axis_names(info), np.shape(self.given[info.name]), strict=False)
            if isinstance(name, str)
        }
        return found | dict(self.sizes)

    def _uses(self) -> Counter[str]:
        return Counter(name for info in self.model.inputs for name in size_names(info))

    def _mask_lengths(self, lengths: Mapping[str, int]) -> dict[str, int]:
        """A mask with a length of its own covers the axis that an output joins, as in a decoder."""
        declared = (str(name) for info in self.model.outputs for name in info.shape or ())
        sums = [n for n in declared if len(_parts(n)) > 1 and lengths.keys() >= set(_parts(n))]
        ends = [str(axis_names(i)[-1]) for i in self.wanted if _is_mask(i) and i.shape]
        uses = self._uses()
        return {name: _total(sums[0], lengths) for name in ends if sums and uses[name] == 1}

    def _alternatives(self) -> Iterator[Sampler]:
        # With all free axes of one length, those that must be equal are, and a trace tells which.
        even = Sampler(self.model, batch=_LENGTH)
        with suppress(InputError):
            yield self._tied(even._trace(even.first()))
        yield from (replace(self, length=length) for length in _LONGER)

    def _tied(self, graph: Graph) -> Sampler:
        """With one length for the axes that are one size in the graph."""
        infos, known = {info.name: info for info in self.model.inputs}, self.known()
        groups: dict[object, list[str]] = {}
        for x in graph.body.parameters:
            for name, size in zip(axis_names(infos[x.attributes["name"]]), x.shape, strict=False):
                if _parts(name) == [name]:
                    groups.setdefault(size, []).append(str(name))
        lengths, sizes = self.lengths(), dict[str, int]()
        for names in groups.values():
            if len(set(names)) > 1:
                leader = next((name for name in names if name in known), names[0])
                sizes |= dict.fromkeys(names, lengths[leader])
        return replace(self, sizes=sizes | dict(self.sizes))

    def _trace(self, feeds: Feeds) -> Graph:
        return self.model._run_request(feeds, None).trace().graph


def axis_names(info: TensorInfo) -> list[int | str]:
    """The declared shape, where an axis without a name is called ``input.axis``."""
    return [f"{info.name}.{i}" if n is None else n for i, n in enumerate(info.shape or ())]


def size_names(info: TensorInfo) -> list[str]:
    """The named sizes that decide its shape."""
    return [part for name in axis_names(info) for part in _parts(name)]


def _is_recurrent_state(info: TensorInfo) -> bool:
    """Whether it looks like [layers, batch, width]."""
    shape = info.shape or ()
    return len(shape) == 3 and isinstance(shape[0], int) and shape[0] > 1


def _is_mask(info: TensorInfo) -> bool:
    return "mask" in info.name.lower()


def _parts(name: int | str) -> list[str]:
    """Exporters name the length of a joined axis by the sum of its parts."""
    terms = [term.strip() for term in str(name).split("+")]
    return [term for term in terms if not term.isdecimal()]


def _total(name: int | str, lengths: Mapping[str, int]) -> int:
    if name in lengths:
        return lengths[str(name)]
    terms = map(str.strip, str(name).split("+"))
    return sum(int(term) if term.isdecimal() else lengths[term] for term in terms)


def _values(info: TensorInfo, shape: list[int], rng: np.random.Generator) -> Any:
    if math.prod(filter(None, shape)) > LARGEST:
        raise InputError(f"input {info.name!r} would have the shape {shape}, which is too large.")
    if _is_mask(info) or (not is_float(info.dtype) and len(shape) < 2):
        return np.ones(shape, info.dtype)
    if is_float(info.dtype):
        return rng.standard_normal(shape).astype(info.dtype)
    # Wider integers are likely indices, and nearly every table has two rows.
    is_bytes = info.dtype == np.uint8 or "byte" in info.name.lower()
    return rng.integers(0, 256 if is_bytes else 2, shape).astype(info.dtype)
