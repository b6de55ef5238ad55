"""Runs a graph in NumPy, node by node: slow, plain, and what the kernels are checked against."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from nativert import limits
from nativert.ir import sizes
from nativert.ir.definitions import compute
from nativert.ir.dtypes import Data
from nativert.ir.graph import Array, Block, Graph, Weight, ancestors
from nativert.ir.sizes import Polynomial, Shape, Symbol
from nativert_executor.errors import ExecutionError


class Oracle:
    """Holds the value of every node that it has run, and of every symbol that it has met."""

    def __init__(self, read: Callable[[Weight], Data] = lambda weight: weight.read()) -> None:
        self.values: dict[Array, Any] = {}
        self.symbols: dict[Symbol, int] = {}
        self._read = read
        self._draws = count()

    def run(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        for parameter, argument in zip(block.parameters, arguments, strict=True):
            self.values[parameter] = argument
            self._learn(parameter.shape, argument)
        for node in block.nodes:
            if node.primitive != "parameter":
                self.values[node] = self._evaluate(node)
        return [self.values[result] for result in block.results]

    def value(self, x: Array) -> Any:
        """Computes one array, and only what it needs."""
        for node in ancestors(x):
            if node not in self.values:
                self.values[node] = self._evaluate(node)
        return self.values[x]

    def _learn(self, shape: Shape, value: Any) -> None:
        for axis, length in enumerate(shape):
            if isinstance(symbol := sizes.as_atom(length), Symbol):
                self.symbols[symbol] = value.shape[axis]

    def _resolve(self, value: Any) -> Any:
        if isinstance(value, Polynomial):
            return sizes.evaluate(value, lambda s: self.symbols.get(s, s.hint or 0))
        return tuple(map(self._resolve, value)) if isinstance(value, tuple) else value

    def _evaluate(self, node: Array) -> Any:
        operands = [self.values[operand] for operand in node.operands]
        attributes = node.attributes
        match node.primitive:
            case "constant":
                value = attributes["value"]
                if value.dtype == object:
                    items = [self._resolve(item) for item in value.ravel()]
                    return np.array(items).astype(node.dtype).reshape(value.shape)
                return value
            case "weight":
                return self._read(attributes["source"])
            case "draw":
                return np.array(next(self._draws), node.dtype)
            case "measure":
                self.symbols[attributes["symbol"]] = int(operands[0])
                return operands[0]
            case "check":
                if not operands[0]:
                    raise ExecutionError(f"{node.origin}: {attributes['message']}")
                return operands[0]
            case "host":
                return self._host(node, operands)
            case "cond":
                return self.run(node.blocks[0 if operands[0] else 1])
            case "repeat":
                while operands[0]:
                    operands = self.run(node.blocks[0], operands)
                return operands
            case "fork":
                return self.run(node.blocks[0])
            case "wait":
                return operands[0]
            case "result":
                value = operands[0][attributes["index"]]
                self._learn(node.shape, value)
                return value
        resolved = {name: self._resolve(value) for name, value in attributes.items()}
        try:
            return compute(
                node.primitive, operands, self._resolve(node.shape), node.dtype, resolved
            )
        except IndexError as error:
            raise ExecutionError(f"{node.origin}: {error}") from None

    def _host(self, node: Array, operands: list[Any]) -> Sequence[Any]:
        function = node.attributes["function"]
        if not node.attributes["writes_out"]:
            return function(*operands)  # type: ignore[no-any-return]
        out = tuple(np.empty(self._resolve(s), dtype) for s, dtype in node.attributes["types"])
        function(*operands, out=out)
        return out


def require_foldable(x: Array) -> None:
    """Refuses to compute ``x`` at compile time if a few bytes of a model ask for a great many."""
    nbytes = {node: sizes.estimate(node.size) * node.dtype.itemsize for node in ancestors(x)}
    stored = sum(n for node, n in nbytes.items() if node.primitive in ("weight", "constant"))
    largest = max(nbytes, key=nbytes.__getitem__)
    what = f"a constant in {largest.origin or 'the model'}"
    limits.within_growth(nbytes[largest], stored, what, limits.FOLDED_BYTES)


def evaluate(graph: Graph, arguments: Sequence[Any]) -> list[Any]:
    """The graph's outputs, then the new contents of the inputs that it writes."""
    return Oracle().run(graph.body, arguments)
