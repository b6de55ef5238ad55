"""Runs an exported graph on symbolic arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.mutable import Mutable
from nativert.frontends.nodes import translating
from nativert.frontends.pt2 import numbers
from nativert.frontends.pt2.aten.recorded import Recorded
from nativert.frontends.pt2.aten.registry import PROMOTED, VIEWED, WIDENED, Adapter
from nativert.frontends.pt2.blocks import block_of
from nativert.frontends.pt2.calls import Binding
from nativert.frontends.pt2.constraints import Constraints, Symbols
from nativert.frontends.pt2.control import ControlFlow, as_array
from nativert.frontends.pt2.schema import Graph, Name, Node, names_in
from nativert.frontends.pt2.survey import Plan
from nativert.ir.dtypes import BOOL, DType, widened
from nativert.ir.graph import Array


def _each(function: Callable[[Any], Any], value: Any) -> Any:
    return [_each(function, item) for item in value] if isinstance(value, list) else function(value)


@dataclass
class Scope:
    """One run of one graph. Tensors are `Mutable`s, and all other values are numbers."""

    graph: Graph
    plans: Mapping[Graph, Plan]
    constraints: Constraints
    symbols: Symbols
    values: dict[str, Any] = field(default_factory=dict)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        self._define(self.graph.inputs, inputs)
        for node, binding in self.plans[self.graph].steps:
            with translating(node.label):
                if binding is not None:
                    results = self._call(node, binding)
                elif rule := numbers.operator_named(node.target):
                    results = [rule(*map(as_number, self._get(node.operands)))]
                else:
                    results = self._block(node)
                self._define(node.outputs, results)
        return self._get(list(self.graph.outputs))  # type: ignore[no-any-return]

    def _get(self, value: Any) -> Any:
        return _each(lambda x: self.values[x.text] if isinstance(x, Name) else x, value)

    def _define(self, names: Sequence[Any], values: Sequence[Any]) -> None:
        # A node with no use for its later results lists fewer, and one with no result lists None.
        for name, value in zip(names, values, strict=False):
            if isinstance(name, list):
                self._define(name, value)
            elif isinstance(name, Name) and name.text in self.graph.tensors:
                self.values[name.text] = self._tensor(name.text, value)
            elif isinstance(name, Name):
                self.values[name.text] = self._number(name.text, as_number(value))

    def _tensor(self, name: str, value: Any) -> Mutable:
        meta = self.graph.tensors[name]
        if not isinstance(value, Mutable):
            x = ops.cast(ops.as_array(value, meta.dtype), meta.dtype)
            value = Mutable.of(x if meta.sizes else ops.reshape(x, ()))
        # Only what depends on data is new here; the inputs have defined all other symbols.
        for formula, length in zip(meta.sizes, value.shape, strict=False):
            if formula.hint is None and formula.symbol:
                self.symbols.learn(formula, length)
        return value  # type: ignore[no-any-return]

    def _number(self, name: str, value: Any) -> Any:
        formula = self.graph.numbers.get(name)
        if formula is not None and formula.hint is None:
            # One symbol for all its uses lets the sizes that are made from it match each other.
            if isinstance(value, Array) and self.constraints.is_natural(formula):
                (value,) = ops.as_sizes(value)
            if formula.symbol:
                self.symbols.learn(formula, value)
        return value

    # Operators

    def _call(self, node: Node, binding: Binding) -> list[Any]:
        adapter = binding.adapter
        outputs = [self.graph.tensors.get(name) for name in names_in(node.outputs)]
        dtype = outputs[0].dtype if outputs and outputs[0] else None
        first = [self._argument(adapter, "", x, dtype) for x in binding.first]
        named = {key: self._argument(adapter, key, x, dtype) for key, x in binding.named.items()}
        if adapter.operands is VIEWED:
            first = self._get(list(binding.first))
        if adapter.takes("dtype"):
            named["dtype"] = dtype
        if adapter.takes("recorded"):
            named["recorded"] = self._recorded(binding.first[0].text, len(outputs))

        result = adapter.function(*first, **named)
        if adapter.operands is VIEWED and binding.viewed is None:
            result = _each(as_array, result)  # a copy
        results = list(result) if isinstance(result, tuple) else [result]
        for name, value in zip(binding.updated[::-1], results[::-1], strict=False):
            if name is not None:
                self._get(name).write(value)
        if binding.target is not None:
            target = self._get(binding.target)
            target.write(results[0] if target.ndim else ops.reshape(results[0], ()))
            return [target]
        return results

    def _argument(self, adapter: Adapter, name: str, value: Any, dtype: DType | None) -> Any:
        wanted = dtype if adapter.operands in (PROMOTED, WIDENED) else None
        if wanted is not None and adapter.operands is WIDENED:
            wanted = np.dtype("uint8") if wanted == BOOL else widened(wanted)

        def convert(x: Any) -> Any:
            if isinstance(x, Array) and x.dtype.kind != "f" and not adapter.takes_number(name):
                return numbers.to_size(x)
            x = x.read() if isinstance(x, Mutable) else x
            return ops.cast(x, wanted) if isinstance(x, Array) and wanted is not None else x

        return _each(convert, self._get(value))

    def _recorded(self, name: str, results: int) -> Recorded:
        tensors, base = self.graph.tensors, self.plans[self.graph].base(name)
        return Recorded(tensors[name], tensors[base], self.values[base], results, self.symbols.size)

    # Blocks

    def _inside(self, block: Graph, operands: Sequence[Any]) -> list[Any]:
        # Symbols that a block learns describe that one run of it.
        symbols = Symbols(dict(self.symbols.values))
        return Scope(block, self.plans, self.constraints, symbols).run(operands)

    def _block(self, node: Node) -> list[Any]:
        flow = ControlFlow(self.plans, self._get, self._inside)
        results = flow.run(block_of(node))
        # A block's results are recorded one by one, or as a single list.
        return [results] if node.outputs and isinstance(node.outputs[0], list) else results


def as_number(value: Any) -> Any:
    """A number in its simplest form."""
    return numbers.simplest(as_array(value)) if isinstance(value, Array | Mutable) else value
