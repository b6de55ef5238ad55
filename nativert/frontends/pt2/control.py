"""Higher-order operators as native blocks.

A native block cannot write to what lies outside it. So each storage that a block writes becomes one
more of its results, and of a loop's carried values.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nativert import ops
from nativert.frontends.mutable import Mutable, Storage
from nativert.frontends.pt2.blocks import Block, Branch, Inline, Loop, Scan
from nativert.frontends.pt2.schema import Graph
from nativert.frontends.pt2.survey import Plan, written_operands
from nativert.ir import sizes, tracing
from nativert.ir.dtypes import BOOL, INT64
from nativert.ir.graph import Array


def as_array(value: Any) -> Array:
    """A tensor's present elements, or a number as a scalar."""
    return value.read() if isinstance(value, Mutable) else ops.as_array(value)


def _truth(value: Any) -> Array:
    return ops.reshape(ops.cast(as_array(value), BOOL), ())


def _values(storages: Sequence[Storage]) -> list[Array]:
    return [storage.value for storage in storages]


def _restore(storages: Sequence[Storage], arrays: Sequence[Array]) -> list[Array]:
    """Puts the first arrays in the storages, and gives the rest."""
    for storage, value in zip(storages, arrays, strict=False):
        storage.value = value
    return list(arrays[len(storages) :])


@dataclass(frozen=True)
class ControlFlow:
    """``get`` looks up operands in the enclosing graph, and ``trace`` runs a block on them."""

    plans: Mapping[Graph, Plan]
    get: Callable[[Any], Any]
    trace: Callable[[Graph, Sequence[Any]], list[Any]]

    def run(self, block: Block | None) -> list[Any]:
        match block:
            case Inline(body, operands):
                return self.trace(body, self.get(operands))
            case Branch():
                return self._branch(block)
            case Loop():
                return self._loop(block)
        assert isinstance(block, Scan)
        return self._scan(block)

    def _written(self, blocks: Sequence[Graph], operands: list[Any]) -> list[Storage]:
        tensors = [x for b in blocks for x in written_operands(b, operands, self.plans[b])]
        return list(dict.fromkeys(x.storage for x in tensors if isinstance(x, Mutable)))

    def _branch(self, branch: Branch) -> list[Any]:
        predicate, operands = self.get(branch.predicate), self.get(branch.operands)
        blocks = branch.if_true, branch.if_false
        if sizes.is_size(predicate) and tracing.can_guard(predicate):
            # The other branch may not even be valid for these sizes.
            return self.trace(blocks[0 if tracing.guard(predicate) else 1], operands)
        storages = self._written(blocks, operands)
        before, truth = _values(storages), _truth(predicate)

        def side(block: Graph) -> list[Array]:
            _restore(storages, before)
            results = [as_array(x) for x in self.trace(block, operands) if x is not None]
            return [*_values(storages), *results]

        merged = ops.cond(truth, lambda: side(blocks[0]), lambda: side(blocks[1]))
        results = iter(_restore(storages, merged))
        return [None if output is None else next(results) for output in blocks[0].outputs]

    def _loop(self, loop: Loop) -> list[Any]:
        carried, fixed, blocks = (
            self.get(loop.carried),
            self.get(loop.fixed),
            (loop.test, loop.body),
        )
        storages = self._written(blocks, [*[None] * len(carried), *fixed])

        def tested(state: Sequence[Any]) -> list[Array]:
            (goes_on,) = self.trace(loop.test, [*state, *fixed])
            return [_truth(goes_on), *_values(storages), *map(as_array, state)]

        def step(_: Array, *arrays: Array) -> list[Array]:
            return tested(self.trace(loop.body, [*_restore(storages, arrays), *fixed]))

        if not self._written(blocks, [*carried, *[None] * len(fixed)]):
            return _restore(storages, ops.repeat(step, tested(carried))[1:])
        # Only the first pass writes to the caller's own tensors; later ones get the body's results.
        outer = self._written(blocks, [*carried, *fixed])
        goes_on = tested(carried)[0]
        before = _values(outer)

        def first_pass_and_the_rest() -> list[Array]:
            _restore(outer, before)
            start = tested(self.trace(loop.body, [*carried, *fixed]))
            final = _restore(storages, ops.repeat(step, start)[1:])
            return [*_values(outer), *final]

        idle = [*before, *map(as_array, carried)]
        return _restore(outer, ops.cond(goes_on, first_pass_and_the_rest, lambda: idle))

    def _scan(self, scan: Scan) -> list[Any]:
        carried, sequences = (
            list(map(as_array, self.get(x))) for x in (scan.carried, scan.sequences)
        )
        fixed, kept, count = self.get(scan.fixed), len(carried), sequences[0].shape[0]

        def advance(index: Array, state: Sequence[Array]) -> list[Array]:
            rows = [ops.take(x, index) for x in sequences]
            return list(map(as_array, self.trace(scan.body, [*state, *rows, *fixed])))

        def step(_: Array, index: Array, *arrays: Array) -> list[Array]:
            results = advance(index, arrays[:kept])
            stacks = zip(arrays[kept:], results[kept:], strict=True)
            filled = [ops.scatter(stack, [index], row) for stack, row in stacks]
            return [index + 1 < count, index + 1, *results[:kept], *filled]

        with tracing.nested():  # a pass that is thrown away, to learn what there will be to stack
            rows = advance(tracing.parameter("pass", (), INT64), carried)[kept:]
        blanks = [ops.full((count, *row.shape), 0, row.dtype) for row in rows]
        start = [ops.constant(count > 0, bool), ops.constant(0), *carried, *blanks]
        return ops.repeat(step, start)[2:]
