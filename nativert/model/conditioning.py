"""What NumPy gives for a graph, and how far rounding alone can move each element of that.

A step that cancels, such as a variance from two large sums, has no one right answer in float32.
Running the graph again with noise of the size of each operation's rounding shows which elements
are so, and by how much. All other elements are held to the tolerance as it is.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nativert.ir.definitions import compute
from nativert.ir.dtypes import Data, is_float, is_integer
from nativert.ir.graph import Array, Block, Weight
from nativert.ir.oracle import Oracle
from nativert_executor import ExecutionError

TO_WHOLE = frozenset({"rint", "floor", "ceil", "trunc"})
_EXACT = TO_WHOLE | {"where", "maximum", "minimum", "negative", "absolute", "copysign"}
_TRIALS = 8
_MARGIN = 4  # how many times the greatest move in the trials is put down to rounding


class Reference:
    """NumPy's value for each ``watched`` node. It goes on from the ``pinned`` values."""

    def __init__(
        self,
        block: Block,
        arguments: Sequence[Any],
        replaced: Mapping[Weight, Weight],
        watched: Iterable[Array],
        pinned: Mapping[Array, Data],
    ) -> None:
        self._block, self._arguments, self._replaced = block, arguments, replaced
        self._watched, self._pinned = frozenset(watched), pinned
        self.values = self._run(_Follower(replaced, pinned))
        self._slack: dict[Array, Any] = {}
        self._trials = 0

    def agrees(self, node: Array, actual: Data, tolerance: float) -> bool:
        """Whether the error that rounding cannot explain is within the tolerance."""
        expected = self.values[node]
        while (error := relative_error(actual, expected, self._slack.get(node, 0))) > tolerance:
            if self._trials == _TRIALS or math.isinf(error) or not is_float(node.dtype):
                return False
            self._try_noise()
        return True

    def _run(self, oracle: _Follower) -> dict[Array, Any]:
        with np.errstate(all="ignore"):
            oracle.run(self._block, self._arguments)
        values = oracle.values | oracle.unpinned
        return {node: value for node, value in values.items() if node in self._watched}

    def _try_noise(self) -> None:
        self._trials += 1
        oracle = _Noisy(self._replaced, self._pinned, self._block, seed=self._trials)
        with suppress(ExecutionError), np.errstate(all="ignore"):  # noise can push an index out
            for node, value in self._run(oracle).items():
                expected = self.values.get(node)
                if is_float(node.dtype) and expected is not None and expected.shape == value.shape:
                    move = np.abs(value.astype(np.float64) - expected.astype(np.float64))
                    move = np.where(np.isfinite(move), _MARGIN * move, 0)
                    self._slack[node] = np.maximum(self._slack.get(node, 0), move)


def relative_error(actual: Any, expected: Any, slack: Any = 0) -> float:
    """In the 2-norm, past each element's ``slack``. It is infinite if shapes or NaNs differ."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return math.inf
    if not (is_float(expected.dtype) or is_integer(expected.dtype)):
        return float(np.mean(actual != expected)) if actual.size else 0.0
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    actual, expected = actual[finite], expected[finite]
    excess = np.maximum(np.abs(actual - expected) - np.broadcast_to(slack, finite.shape)[finite], 0)
    difference, scale = map(np.linalg.norm, (excess, expected))
    return float(difference / scale if scale else difference)


def outside_loops(block: Block) -> Iterator[Array]:
    """The nodes that have at most one value in a run."""
    for node in block.nodes:
        yield node
        for inner in node.blocks if node.primitive != "repeat" else ():
            yield from outside_loops(inner)


class _Follower(Oracle):
    """Computes a pinned node too, but hands on the value that it was given."""

    def __init__(self, replaced: Mapping[Weight, Weight], pinned: Mapping[Array, Data]) -> None:
        super().__init__(lambda weight: replaced.get(weight, weight).read())
        self._pinned = pinned
        self.unpinned: dict[Array, Any] = {}

    def _evaluate(self, node: Array) -> Any:
        value, given = self._rounded(node, super()._evaluate(node)), self._pinned.get(node)
        if given is None or given.shape != np.shape(value):
            return value
        self.unpinned[node] = value
        return given

    def _rounded(self, node: Array, value: Any) -> Any:
        return value


class _Noisy(_Follower):
    """Rounds each inexact operation another way. Not in loops, which then might never end."""

    def __init__(
        self,
        replaced: Mapping[Weight, Weight],
        pinned: Mapping[Array, Data],
        block: Block,
        seed: int,
    ) -> None:
        super().__init__(replaced, pinned)
        self._rng = np.random.default_rng(seed)
        self._inexact = {node for node in outside_loops(block) if _is_inexact(node)}

    def _rounded(self, node: Array, value: Any) -> Any:
        if node not in self._inexact or value.size == 0:
            return value
        scale = np.abs(value)
        if node.primitive != "map":
            # A sum's error walks at random with its terms, and follows their size if they cancel.
            terms = [np.abs(self.values[operand]) for operand in node.operands]
            attributes = {name: self._resolve(x) for name, x in node.attributes.items()}
            total = compute(node.primitive, terms, value.shape, node.dtype, attributes)
            scale = scale * math.sqrt(_depth(node, terms, value)) + total
        noise = np.finfo(node.dtype).eps * scale * self._rng.standard_normal(value.shape)
        return np.where(np.isfinite(noise), value + noise, value).astype(node.dtype)


def _is_inexact(node: Array) -> bool:
    if node.is_static or node.dtype.char not in "fd":
        return False
    has_operation = node.primitive in ("map", "reduce", "scan")
    is_product = node.primitive in ("matmul", "convolve")
    return is_product or (has_operation and node.attributes["operation"] not in _EXACT)


def _depth(node: Array, operands: Sequence[Data], value: Data) -> int:
    """How many terms go into one element."""
    match node.primitive:
        case "matmul":
            return int(operands[0].shape[-1])
        case "convolve":
            return math.prod(operands[1].shape[1:])
        case "scan":
            return int(value.shape[node.attributes["axis"]])
    return operands[0].size // value.size
