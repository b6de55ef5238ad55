"""The store of packed weights: each is held once, however many Programs and models have it."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from nativert.cache import packs
from nativert.cache.folder import Folder
from nativert.ir.dtypes import Data, DType
from nativert_executor.memory import Bytes, Slab, bytes_of

LEAST_PACK = 1 << 20
"""A Program with fewer bytes of weights than this is not worth a mapping."""

_PIECE = 16 << 20

_held: weakref.WeakValueDictionary[str, Bytes] = weakref.WeakValueDictionary()
_digests: dict[int, str] = {}  # of the held bytes, by id


@dataclass(frozen=True)
class Pending:
    """A weight that has yet to be computed. ``compute`` may give any strides."""

    dtype: DType
    shape: tuple[int, ...]
    compute: Callable[[], Data]

    @classmethod
    def of(cls, array: Data) -> Pending:
        return cls(array.dtype, array.shape, lambda: array)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def value(self) -> Data:
        value = np.asarray(self.compute(), self.dtype)
        if value.shape != self.shape:
            value = np.broadcast_to(value, self.shape)
        # Each weight is gone over twice, and a small one need not be put in order both times.
        return np.asarray(value, order="C") if value.nbytes <= _PIECE else value


def keep(weights: Sequence[Pending], folder: Folder | None = None) -> list[Data]:
    """The weights, aligned, row-major and read-only. They are computed one at a time.

    They are mapped from the folder if it can take them, and otherwise live in memory.
    """
    if folder and LEAST_PACK <= sum(weight.nbytes for weight in weights) <= folder.limit:
        try:
            return _on_disk(weights, folder)
        except OSError as error:
            folder.report(error)
    return _in_memory(weights)


def digest_of(array: Data) -> str:
    """The hash of an array's bytes in row-major order."""
    base: Any = array.base
    if (known := _digests.get(id(base))) and array.flags.c_contiguous and array.nbytes == base.size:
        return known
    return packs.hash_of(_pieces(array))


def hold(digest: str, dtype: DType, shape: tuple[int, ...], memory: Bytes) -> Data:
    """An array on the process's one copy of that content, which is ``memory`` if it has none yet.

    The array itself is new, so what refers weakly to one model's weights ends with that model.
    """
    memory.flags.writeable = False
    if (found := _held.get(digest)) is None:
        found = _held[digest] = memory
        _digests[id(memory)] = digest
        weakref.finalize(memory, _digests.pop, id(memory), None).atexit = False
    return np.ndarray(shape, dtype, found)


def _in_memory(weights: Sequence[Pending]) -> list[Data]:
    slab, arrays = Slab(weight.nbytes for weight in weights), []
    for weight in weights:
        value = weight.value()
        digest = digest_of(value)
        if (memory := _held.get(digest)) is None:
            memory = slab.take(weight.nbytes)
            np.ndarray(weight.shape, weight.dtype, memory)[...] = value
        arrays.append(hold(digest, weight.dtype, weight.shape, memory))
        del value
    return arrays


def _on_disk(weights: Sequence[Pending], folder: Folder) -> list[Data]:
    homes, load = packs.catalogue(folder), cache(partial(packs.load, folder))
    digests: list[str] = []
    found: dict[str, Bytes] = {}
    with packs.Writer(folder) as writer:
        for weight in weights:
            value = weight.value()
            digests.append(digest := digest_of(value))
            if digest in homes and digest in (pack := load(homes[digest])):
                found[digest] = pack[digest]
            elif digest not in writer.index:
                writer.add(digest, _pieces(value))
            del value
        found |= writer.finish()
    return [hold(d, w.dtype, w.shape, found[d]) for d, w in zip(digests, weights, strict=True)]


def _pieces(array: Data) -> Iterator[Bytes]:
    """The bytes in row-major order, without a copy of the whole."""
    if array.flags.c_contiguous or array.nbytes <= _PIECE:
        yield bytes_of(np.ascontiguousarray(array))
    elif rows := _PIECE // (array.nbytes // len(array)):
        for start in range(0, len(array), rows):
            yield from _pieces(array[start : start + rows])
    else:
        for row in array:
            yield from _pieces(row)
