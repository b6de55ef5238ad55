"""Proves from a graph that each row of its outputs depends only on that row of its inputs.

The number of rows is a symbol, B. An array either has nothing to do with B, or has one axis whose
length is a multiple of B, each position of which belongs to one row. The proof follows that axis
through the primitives, and gives up at whatever it cannot follow.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nativert.ir import sizes
from nativert.ir.dtypes import BOOL
from nativert.ir.graph import VIEWS, Array, Block, Graph
from nativert.ir.sizes import Polynomial, Size, Symbol


@dataclass(frozen=True)
class Rows:
    """Along ``axis``, which is ``each * B`` long, position ``i`` is of row ``i // run % B``.

    ``run`` is None where the axis only repeats one value, so any run would be true. The elements
    of an ``is_number`` array are the numbers of their own rows, which change in a merge.
    """

    axis: int
    each: Size
    run: Size | None
    is_number: bool = False


class MixedRowsError(Exception):
    """Says why requests cannot be merged."""


Fact: TypeAlias = "Rows | MixedRowsError | tuple[Fact, ...] | None"

_MIXES = "combines or moves values across rows"
_COUNTS = "depends on the number of rows"
_NUMBERS = "depends on a row's position in the batch"


def batched_inputs(graph: Graph) -> tuple[int, ...]:
    """The inputs along whose first axis requests may be merged. Raises `MixedRowsError`."""
    if graph.written:
        raise MixedRowsError("it updates its inputs in place")
    inputs = graph.body.parameters
    if any(x.dtype.hasobject for x in inputs):
        raise MixedRowsError("it takes inputs that are not tensors of numbers")
    leading = [sizes.as_atom(x.shape[0]) for x in inputs if x.ndim]
    symbols = list(dict.fromkeys(atom for atom in leading if isinstance(atom, Symbol)))
    if not symbols:
        raise MixedRowsError("no input has a first axis that may vary; export it with one")
    # Exporters often name the batch differently in each input. Or the others are no batch at all.
    try:
        return _Proof(symbols).of(graph)
    except MixedRowsError as error:
        failure = error
    for symbol in symbols if len(symbols) > 1 else ():
        try:
            return _Proof([symbol]).of(graph)
        except MixedRowsError:
            continue
    raise failure


class _Proof:
    def __init__(self, symbols: Sequence[Symbol]) -> None:
        self._batch = symbols[0]
        self._same: dict[Symbol, Size] = dict.fromkeys(symbols[1:], self._batch.size)
        self._facts: dict[Array, Fact] = {}

    def of(self, graph: Graph) -> tuple[int, ...]:
        inputs = graph.body.parameters
        facts = [self._input(x) for x in inputs]
        for name, fact in zip(graph.outputs, self._block(graph.body, facts), strict=True):
            if isinstance(fact, MixedRowsError):
                raise fact
            if not isinstance(fact, Rows) or (fact.axis, fact.each) != (0, 1):
                raise MixedRowsError(f"the first axis of output {name!r} is not the batch")
            if fact.is_number:
                raise MixedRowsError(f"output {name!r} {_NUMBERS}")
        return tuple(position for position, fact in enumerate(facts) if fact is not None)

    def _input(self, x: Array) -> Rows | None:
        if self._varies(x.shape[1:]) or (self._varies(x.shape) and self._axis(x) != (0, 1)):
            name = x.attributes["name"]
            raise MixedRowsError(f"input {name!r} has the batch elsewhere than on its first axis")
        return Rows(0, 1, 1) if self._varies(x.shape) else None

    def _block(self, block: Block, arguments: Sequence[Fact]) -> tuple[Fact, ...]:
        """A failure is kept as a fact, since it matters only if something uses it."""
        self._facts.update(zip(block.parameters, arguments, strict=True))
        for node in block.nodes:
            if node.primitive == "parameter":
                continue
            try:
                self._facts[node] = self._infer(node)
            except MixedRowsError as error:
                if node.has_effect:
                    raise
                self._facts[node] = error.with_traceback(None)
        return tuple(self._facts[x] for x in block.results)

    def _fact(self, x: Array) -> Any:
        if isinstance(fact := self._facts[x], MixedRowsError):
            raise fact
        return fact

    def _size(self, size: Size) -> Size:
        return sizes.substitute(size, self._same)

    def _varies(self, values: Iterable[Any]) -> bool:
        return any(
            isinstance(value, Polynomial) and self._batch in sizes.symbols(self._size(value))
            for value in values
        )

    def _axis(self, node: Array) -> tuple[int, Size] | None:
        """The axis that has the rows, and its length for each row."""
        axes = [axis for axis, length in enumerate(node.shape) if self._varies([length])]
        if not axes:
            return None
        each = sizes.divide_exactly(self._size(node.shape[axes[0]]), self._batch.size)
        if len(axes) > 1 or each is None or self._varies([each]):
            raise _refusal(node, _MIXES)
        return axes[0], each

    def _infer(self, node: Array) -> Fact:
        match node.primitive:
            case "draw":
                raise _refusal(node, "draws random numbers")
            case "host":
                raise _refusal(node, "runs in Python, where the proof cannot follow")
            case "check":
                self._check(node.operands[0])
                return None
            case "cond" | "repeat" | "fork" | "wait":
                return self._control(node)
        operands = [self._fact(x) for x in node.operands]
        for name, value in node.attributes.items():
            items = value.ravel() if isinstance(value, np.ndarray) and value.dtype == object else ()
            if name != "shape" and self._varies(value if type(value) is tuple else [value, *items]):
                raise _refusal(node, _COUNTS)
        if node.primitive == "result":
            operands = [operands[0][node.attributes["index"]]]
            if isinstance(operands[0], MixedRowsError):
                raise operands[0]
        if (found := self._axis(node)) is not None:
            return self._rows(node, *found, operands)
        if any(operands):
            raise _refusal(node, _MIXES)
        return None

    def _check(self, condition: Array) -> None:
        """That all rows pass is safe to check together: a batch that fails is run one by one."""
        while condition.primitive == "reshape" or (
            condition.primitive == "reduce"
            and condition.dtype == BOOL
            and condition.attributes["operation"] in ("minimum", "multiply")
        ):
            condition = condition.operands[0]
        self._fact(condition)

    def _control(self, node: Array) -> Fact:
        operands = [self._fact(x) for x in node.operands]
        if node.primitive == "wait":
            return operands[0]  # type: ignore[no-any-return]
        state = [fact and _settled(fact) for fact in operands]
        outcomes = [
            self._block(b, state if node.primitive == "repeat" else ()) for b in node.blocks
        ]
        outcomes += [tuple(state)] if node.primitive == "repeat" else []
        results: list[Fact] = []
        for facts in zip(*outcomes, strict=True):
            settled = [_settled(fact) if isinstance(fact, Rows) else fact for fact in facts]
            failures = [fact for fact in facts if isinstance(fact, MixedRowsError)]
            if not failures and len(set(settled)) > 1:
                failures.append(_refusal(node, _MIXES))
            if failures and node.primitive == "repeat":  # the next pass would read it
                raise failures[0]
            results.append(failures[0] if failures else settled[0])
        return tuple(results)

    def _rows(self, node: Array, axis: int, each: Size, operands: list[Rows | None]) -> Rows:
        primitive, attributes = node.primitive, node.attributes
        rows = [fact for fact in operands if fact is not None]
        if primitive == "iota" and each == 1:
            return Rows(axis, 1, 1, is_number=True)
        if primitive in ("gather", "scatter"):
            return self._indexed(node, axis, each, operands)
        if not rows:
            repeats = primitive == "broadcast" and node.operands[0].shape[axis:][:1] in ((), (1,))
            if not repeats:
                raise _refusal(node, _NUMBERS)
            return Rows(axis, each, None)
        first = _settled(rows[0])
        keeps_numbers = primitive in VIEWS or (primitive == "cast" and node.dtype.name == "int64")
        if any(fact.is_number for fact in rows) and not keeps_numbers:
            raise _refusal(node, _NUMBERS)
        last = node.ndim - 1
        match primitive:
            case "reshape":
                return self._reshaped(node, axis, each, first)
            case "transpose":
                return Rows(axis, each, first.run, first.is_number)
            case "concat" if attributes["axis"] == axis:
                return Rows(axis, each, _run(node, [_settled(fact) for fact in rows], each))
            case "slice":
                holds = (attributes["starts"][axis], attributes["steps"][axis]) == (0, 1)
            case "pad":
                holds = attributes["before"][axis] == 0
            case "windows":
                holds = axis < node.operands[0].ndim - len(attributes["window"])
            case "scan":
                holds = axis != attributes["axis"]
            case "argsort" | "sort":
                holds = axis != last
            case "convolve":
                holds = axis == 0 and operands[1] is None
            case "matmul" if axis >= last - 1:
                holds = operands[axis != last] is None  # where that one has the summed axis
            case "matmul":
                pairs = zip(operands, node.operands, strict=True)
                holds = all(fact or x.shape[axis] == 1 for fact, x in pairs)
            case _:
                holds = primitive in _IN_STEP
        if not holds or any((fact.axis, fact.each) != (axis, each) for fact in rows):
            raise _refusal(node, _MIXES)
        return Rows(axis, each, _run(node, rows, each), first.is_number)

    def _reshaped(self, node: Array, axis: int, each: Size, before: Rows) -> Rows:
        """In memory order, the rows take turns in runs whose length no reshape changes."""
        assert before.run is not None
        elements = before.run * self._size(sizes.product(node.operands[0].shape[before.axis + 1 :]))
        run = sizes.divide_exactly(elements, self._size(sizes.product(node.shape[axis + 1 :])))
        if run is None or sizes.divide_exactly(each, run) is None:
            raise _refusal(node, _MIXES)
        return Rows(axis, each, run, before.is_number)

    def _indexed(self, node: Array, axis: int, each: Size, operands: list[Rows | None]) -> Rows:
        """A table may be indexed freely, but rows only by their own numbers."""
        table, *updates = operands[: 1 + (node.primitive == "scatter")]
        indices = operands[1 + len(updates) :]
        values = [table, *updates, *indices]
        if table is not None and table.axis < len(indices):
            own = values.pop(1 + len(updates) + table.axis)
            if own is None or not own.is_number or table.each != 1:
                raise _refusal(node, _MIXES)
            peers = [own, *filter(None, values[1:])]
        else:
            peers = list(filter(None, values))
            if updates and (table is None or any(indices)):
                raise _refusal(node, _MIXES)
        if any(fact.is_number for fact in filter(None, values)):
            raise _refusal(node, _NUMBERS)
        run = _run(node, peers, peers[0].each)
        return Rows(axis, each, 1 if updates and each == 1 else run)


_IN_STEP = frozenset({"map", "cast", "bitcast", "broadcast", "concat", "reduce", "result"})
"""Primitives whose result has, at each position of the rows' axis, only that position's values."""


def _settled(fact: Rows) -> Rows:
    return fact if fact.run is not None else Rows(fact.axis, fact.each, fact.each)


def _run(node: Array, rows: Sequence[Rows], default: Size) -> Size:
    runs = {fact.run for fact in rows if fact.run is not None}
    if len(runs) > 1:
        raise _refusal(node, _MIXES)
    return runs.pop() if runs else default


def _refusal(node: Array, reason: str) -> MixedRowsError:
    operation = node.attributes.get("operation") or ""
    what = f"{node.primitive} ({operation})" if operation else node.primitive
    return MixedRowsError(f"the {what} in {node.origin or 'the function'} {reason}")
