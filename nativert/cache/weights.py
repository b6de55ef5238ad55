"""The store of packed weights: each is held once, however many Programs and models have it."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from nativert.cache import packs
from nativert.cache.folder import Folder
from nativert.ir.dtypes import Data, DType
from nativert_executor.memory import Bytes, bytes_of, mapped
from nativert_executor.program import ALIGNMENT

LEAST_PACK = 1 << 20
"""A Program with fewer bytes of weights than this is not worth a mapping."""

_PIECE = 16 << 20

_held: weakref.WeakValueDictionary[tuple[str, DType, tuple[int, ...]], Data]
_held = weakref.WeakValueDictionary()
_digests: dict[int, str] = {}  # of the held arrays, by id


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
    return _digests.get(id(array)) or packs.hash_of(_pieces(array))


def hold(digest: str, dtype: DType, shape: tuple[int, ...], memory: Bytes) -> Data:
    """The process's one array with that content, which is in ``memory`` if it has none yet."""
    array: Data = np.ndarray(shape, dtype, memory)
    array.flags.writeable = False
    if (found := _held.setdefault((digest, dtype, shape), array)) is array:
        _digests[id(array)] = digest
        weakref.finalize(array, _digests.pop, id(array)).atexit = False
    return found


def _in_memory(weights: Sequence[Pending]) -> list[Data]:
    # One block, so that it can lie in huge pages. What is not needed of it is never touched.
    free = mapped(sum(weight.nbytes + ALIGNMENT for weight in weights) + ALIGNMENT)
    arrays = []
    for weight in weights:
        value = weight.value()
        digest = digest_of(value)
        if (array := _held.get((digest, weight.dtype, weight.shape))) is None:
            np.ndarray(weight.shape, weight.dtype, free)[...] = value
            array = hold(digest, weight.dtype, weight.shape, free)
            free = free[weight.nbytes + -weight.nbytes % ALIGNMENT :]
        arrays.append(array)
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
