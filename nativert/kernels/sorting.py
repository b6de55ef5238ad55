"""Stable sorting of rows: by insertion where few results are wanted, else by radix."""

from __future__ import annotations

import numpy as np

from nativert.ir.loops import Sort, Storage
from nativert.kernels.evaluation import Evaluator
from nativert.kernels.kernel import Kernel, Point, Range
from nativert.kernels.nests import outer_loops
from nativert_executor.native.values import I64, U64, Pointer, Type, Value

_FEW = 48


def emit_sort(kernel: Kernel, stage: Sort, cut: int, flat: Range) -> None:
    length, wanted = kernel.size(stage.along.extent), kernel.size(stage.rank.extent)
    like = Storage(stage.name, np.dtype("uint64"), (), ())
    # Each entry is a key and its position. Radix passes go back and forth between two lists.
    entries = kernel.own_scratch(like, 4 * stage.along.extent)
    with outer_loops(kernel, stage, cut, flat, len(stage.loops)) as (point, _):
        with kernel.when((wanted <= _FEW) & (wanted > 0)):
            _insert_best(kernel, stage, point, entries, wanted)
        with kernel.when(wanted > _FEW):
            with kernel.loop(length) as at:
                entries.store(2 * at, _key(kernel, stage, point, at))
                entries.store(2 * at + 1, at)
            _radix_sort(kernel, entries, length, stage.values[0].dtype.itemsize)
        with kernel.nest([stage.rank], point) as inner:
            position = entries.load(2 * inner[stage.rank] + 1).to(I64)
            Evaluator(kernel, inner).store(stage.targets[0], position)


def _key(kernel: Kernel, stage: Sort, point: Point, at: Value) -> Value:
    """An unsigned integer that orders as the value does."""
    value = Evaluator(kernel, {**point, stage.along: at})(stage.values[0])
    bits = max(value.type.bits, 8)
    unsigned, top = Type("u", bits), 1 << bits - 1
    if value.type.kind == "f":
        raw = (value + 0.0).view(unsigned)  # adding zero makes -0 equal to 0
        key = value.differs(value).select(-1, (raw >= top).select(~raw, raw | top))
    else:
        key = value.to(unsigned) ^ (top if value.type.kind == "i" else 0)
    return (~key if stage.descending else key).to(U64)


def _insert_best(
    kernel: Kernel, stage: Sort, point: Point, entries: Pointer, wanted: Value
) -> None:
    with kernel.loop(kernel.size(stage.along.extent)) as at:
        key, last = _key(kernel, stage, point, at), at.minimum(wanted - 1)
        with kernel.when(at < wanted):
            entries.store(2 * at, key)
        with kernel.when((at < wanted) | (key < entries.load(2 * last))):
            place = kernel.variable(last)
            with kernel.forever():
                before = (place.value - 1).maximum(0)
                with kernel.when(place.value.equals(0) | (entries.load(2 * before) <= key)):
                    kernel.leave()
                entries.store(2 * place.value, entries.load(2 * before, 2))
                place.value = before
            entries.store(2 * place.value, key)
            entries.store(2 * place.value + 1, at)


def _radix_sort(kernel: Kernel, entries: Pointer, length: Value, key_bytes: int) -> None:
    """An even number of passes, so the result ends where it began."""
    counts, spare = kernel.array(I64, 256), entries + 2 * length
    with kernel.loop(max(key_bytes, 2)) as byte:
        is_odd = (byte & 1).differs(0)
        source = is_odd.select(spare.address, entries.address).points_to(U64)
        result = is_odd.select(entries.address, spare.address).points_to(U64)

        def digit(at: Value) -> Value:
            return (source.load(2 * at) >> (8 * byte).to(U64) & 255).to(I64)

        with kernel.loop(256) as bucket:
            counts.store(bucket, 0)
        with kernel.loop(length) as at:
            bucket = digit(at)
            counts.store(bucket, counts.load(bucket) + 1)
        start = kernel.variable(kernel.integer(0))
        with kernel.loop(256) as bucket:
            count = counts.load(bucket)
            counts.store(bucket, start.value)
            start.value += count
        with kernel.loop(length) as at:
            bucket = digit(at)
            place = counts.load(bucket)
            counts.store(bucket, place + 1)
            result.store(2 * place, source.load(2 * at, 2))
