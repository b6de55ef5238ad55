"""Branches, loops and forks of a traced function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.mutable import Storage
from nativert.frontends.numpy import trees
from nativert.frontends.numpy.conversion import python_type, read
from nativert.frontends.numpy.recording import Retry, Scope, recording, refuse
from nativert.frontends.numpy.snapshots import Snapshot
from nativert.frontends.numpy.symbolic import Symbolic
from nativert.frontends.numpy.tensor import Memory, Tensor
from nativert.ir import effects, tracing
from nativert.ir.dtypes import BOOL, DType
from nativert.ir.graph import Array, number
from nativert_executor.errors import UnsupportedError


def _is_value(leaf: Any) -> bool:
    return isinstance(leaf, Symbolic | int | float | np.number | np.bool | np.ndarray)


def _truth(predicate: Any) -> Array:
    return ops.reshape(read(predicate, BOOL), ())


@dataclass
class _Slot:
    """One array that passes out of a block. It is weak as long as only Python numbers fill it."""

    dtype: DType
    is_weak: bool
    is_scalar: bool


class _Passage:
    """A tree that passes out of blocks by value. Each tree given must have the first one's form."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._first: Any = None
        self._slots: list[_Slot] | None = None

    def arrays(self, tree: Any) -> list[Array]:
        values = [leaf for leaf in trees.leaves(tree) if _is_value(leaf)]
        found = [
            _Slot(read(x).dtype, bool(python_type(x)), getattr(x, "is_scalar", True))
            for x in values
        ]
        if self._slots is None:
            self._first, self._slots = tree, found
        pairs = zip(trees.leaves(tree), trees.leaves(self._first), strict=False)
        if trees.form(tree) != trees.form(self._first) or not all(
            _is_value(b) if _is_value(a) else not _is_value(b) and a == b for a, b in pairs
        ):
            refuse(
                f"{self._what} differ in more than their arrays", "Give them the same structure."
            )
        slots = [self._joined(old, new) for old, new in zip(self._slots, found, strict=True)]
        if slots != self._slots:
            self._slots = slots
            raise Retry
        return [read(value, slot.dtype) for value, slot in zip(values, slots, strict=True)]

    def _joined(self, a: _Slot, b: _Slot) -> _Slot:
        if a.dtype != b.dtype and not (a.is_weak or b.is_weak):
            refuse(f"{self._what} must agree in dtype; got {a.dtype} and {b.dtype}", "Use astype.")
        dtype = np.result_type(*(x.dtype.type(0).item() if x.is_weak else x.dtype for x in (a, b)))
        return _Slot(dtype, a.is_weak and b.is_weak, a.is_scalar and b.is_scalar)

    def tree(self, arrays: Iterator[Array]) -> Any:
        """The tree again, from as many of the arrays as it needs."""
        slots = iter(self._slots or ())

        def leaf(old: Any) -> Any:
            if not _is_value(old):
                return old
            slot = next(slots)
            return Tensor.new(next(arrays), is_scalar=slot.is_scalar, is_weak=slot.is_weak)

        return trees.mapped(self._first, leaf, trees.Node.build_traced)


@contextmanager
def _inside(scope: Scope) -> Iterator[None]:
    """What a block writes to outer arrays leaves it only as its results."""
    state = recording()
    before = [(storage, storage.value) for storage in scope.carried or ()]
    state.scopes.append(scope)
    try:
        yield
    except Exception as error:
        if scope.carried is not None and not isinstance(error, UnsupportedError):
            error.add_note("Branches and loops are traced even if the call does not enter them.")
        raise
    finally:
        state.scopes.pop()
        for storage, value in before:
            storage.value = value


def _until_settled(attempt: Callable[[], list[Array]]) -> Iterator[Array]:
    while True:
        with suppress(Retry):
            return iter(attempt())


def _commit(carried: Sequence[Storage], results: Iterator[Array]) -> None:
    for storage, value in zip(carried, results, strict=True):
        assert isinstance(storage, Memory)
        storage.prepare_write()
        storage.value = value


def cond(
    predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *args: Any
) -> Any:
    carried: list[Storage] = []
    scope = Scope(len(tracing.current().blocks), carried)
    passage, flag = _Passage("the results of the two branches"), _truth(predicate)
    if (known := number(flag)) is not None:
        return passage.tree(iter(passage.arrays((if_true if known else if_false)(*args))))
    before = Snapshot(if_true, if_false, args)

    def branch(function: Callable[..., Any]) -> list[Array]:
        with _inside(scope):
            result = function(*args)
            before.require_unchanged()
            return [*passage.arrays(result), *(storage.value for storage in carried)]

    results = _until_settled(
        lambda: ops.cond(flag, lambda: branch(if_true), lambda: branch(if_false))
    )
    tree = passage.tree(results)
    _commit(carried, results)
    return tree


def while_loop(
    test: Callable[..., Any], step: Callable[..., tuple[Any, ...]], state: tuple[Any, ...]
) -> Any:
    carried: list[Storage] = []
    scope = Scope(len(tracing.current().blocks), carried)
    passage = _Passage("a loop's state before and after a pass")
    state = passage.tree(iter(passage.arrays(state)))
    before = Snapshot(test, step)
    flag = _truth(test(*state))

    def attempt() -> list[Array]:
        first = [flag, *passage.arrays(state), *(storage.value for storage in carried)]

        def body(*parameters: Array) -> list[Array]:
            scope.firsts = dict(zip(parameters, first, strict=True))
            with _inside(scope):
                rest = iter(parameters[1:])
                old = passage.tree(rest)
                for storage, value in zip(carried, rest, strict=True):
                    storage.value = value
                new = passage.tree(iter(passage.arrays(step(*old))))
                goes_on = _truth(test(*new))
                before.require_unchanged()
                return [goes_on, *passage.arrays(new), *(s.value for s in carried)]

        return ops.repeat(body, first)[1:]

    results = _until_settled(attempt)
    tree = passage.tree(results)
    _commit(carried, results)
    return tree


@dataclass(eq=False)
class Fork:
    """A fork of a traced function. ``inner`` has the arrays that it made, and must hand over."""

    future: effects.Future
    tree: Any
    inner: list[Tensor]

    def wait(self) -> Any:
        # The arrays themselves move out of the block, so that those which are views stay so.
        memories = dict.fromkeys(tensor.memory for tensor in self.inner)
        self.inner = []
        for memory, value in zip(memories, ops.wait(self.future), strict=False):
            memory.value, memory.block = value, self.future.owner
        return self.tree


def fork(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Fork:
    scope, found = Scope(len(tracing.current().blocks), None), []
    inner: list[Tensor] = []

    def body() -> list[Array]:
        with _inside(scope):
            found.append(function(*args, **kwargs))
        block = tracing.current().blocks[-1]
        tensors = (leaf for leaf in trees.leaves(found[0]) if isinstance(leaf, Tensor))
        inner.extend(tensor for tensor in tensors if tensor.memory.block is block)
        return [memory.value for memory in dict.fromkeys(tensor.memory for tensor in inner)]

    return Fork(ops.fork(body), found[0], inner)
