"""From a call's arguments to its sizes, by way of the Program's guards."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nativert_executor.errors import InputError, MemoryLimitError
from nativert_executor.formulas import at_least_zero, compile_formulas
from nativert_executor.program import LANES, Formula, Input, Tensor
from nativert_executor.schedule import ENDLESS, Schedule
from nativert_planner import Plan, Sizes

Shape: TypeAlias = tuple[int, ...]

_REMEMBERED = 1024


@dataclass(slots=True, eq=False)
class Sizing:
    """All that follows from one set of symbols. ``sizes`` has the arena's buffers, in order.

    The last fields are notes that save work in later runs.
    """

    symbols: tuple[int, ...]
    values: NDArray[np.int64]
    sizes: Sizes
    output_shapes: tuple[Shape, ...]
    output_bytes: int
    input_shapes: tuple[Shape, ...]
    fitted: Plan | None = None
    tightest: Plan | None = None
    runs: int = 0


@dataclass(frozen=True, slots=True)
class Geometry:
    """Where a tensor lies in its buffer, in bytes."""

    shape: Shape
    strides: Shape
    offset: int
    buffer_size: int

    def extent(self, itemsize: int) -> tuple[int, int]:
        """The first byte, and the one after the last."""
        if 0 in self.shape:
            return 0, 0
        spans = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        back = sum(span for span in spans if span < 0)
        return self.offset + back, self.offset + sum(spans) - back + itemsize


class Sizer:
    """Evaluates a Program's formulas, and remembers the results. Slots get ``padding`` bytes."""

    def __init__(self, schedule: Schedule, lanes: int, padding: int) -> None:
        self._program = program = schedule.program
        inputs = [program.tensors[port.tensor] for port in program.inputs]
        outputs = [program.tensors[port.tensor] for port in program.outputs]
        self._dtypes = [tensor.dtype for tensor in inputs]
        self._ranks = [len(tensor.shape) for tensor in inputs]
        self._sources: dict[int, tuple[int, int]] = {}
        for index, tensor in enumerate(inputs):
            for axis, size in enumerate(tensor.shape):
                if isinstance(size, tuple) and size[0] == "symbol":
                    self._sources.setdefault(size[1], (index, axis))
        self._unbound = [lanes if index == LANES else 0 for index in range(len(program.symbols))]
        sizes = [at_least_zero(program.buffers[index].size) for index in schedule.arena]
        shapes = [list(map(at_least_zero, tensor.shape)) for tensor in outputs]
        output_bytes = (
            ("*", t.dtype.itemsize, *shape) for t, shape in zip(outputs, shapes, strict=True)
        )
        tree = [
            [list(tensor.shape) for tensor in inputs],
            [guard.holds for guard in program.guards],
            schedule.values,
            [("+", size, padding) for size in sizes] if padding else sizes,
            shapes,
            ("+", *output_bytes),
            program.reach,
        ]
        self._evaluate = compile_formulas(tree, len(program.symbols))
        self._by_shapes: dict[tuple[Shape, ...], Sizing | str] = {}
        self._by_symbols: dict[tuple[int, ...], Sizing] = {}
        self._geometries: dict[int, Callable[..., Any]] = {}
        self._shared: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def match(self, arrays: Sequence[Any]) -> Sizing | str:
        """The sizes for these arguments, or the guard that they fail."""
        ports = self._program.inputs
        if len(arrays) != len(ports):
            names = ", ".join(port.name for port in ports)
            return f"there must be {len(ports)} arguments ({names}); got {len(arrays)}"
        shapes = []
        for port, dtype, array in zip(ports, self._dtypes, arrays, strict=True):
            if dtype.hasobject:
                shapes.append(())
                continue
            if not isinstance(array, np.ndarray | np.generic):
                return f"input {port.name!r} must be a NumPy array; got {type(array).__name__}"
            if array.dtype != dtype:
                return f"input {port.name!r} must be {dtype}; got {array.dtype}"
            if port.value is not None and array.tobytes() != port.value:
                needed = np.frombuffer(port.value, dtype).tolist()
                return f"input {port.name!r} must hold {needed}; got {array.ravel()[:16].tolist()}"
            shapes.append(array.shape)
        key = tuple(shapes)
        found = self._by_shapes.get(key)
        if found is None:
            found = self._match_shapes(key)
            _remember(self._by_shapes, key, found)
        return found

    def admit(self, arrays: Sequence[Any]) -> Sizing:
        """`match`, raising `InputError` for a guard that fails."""
        found = self.match(arrays)
        if isinstance(found, str):
            raise InputError(found)
        return found

    def resize(self, symbols: tuple[int, ...]) -> Sizing:
        """The sizes once a step has measured more symbols."""
        found = self._by_symbols.get(symbols)
        if found is None:
            found = self._sizing(symbols, self._evaluate(*symbols))
            _remember(self._by_symbols, symbols, found)
        return found

    def geometry(self, index: int, symbols: tuple[int, ...]) -> Geometry:
        """Only tensors that Python looks at need this, so each is compiled when first asked for."""
        evaluate = self._geometries.get(index)
        if evaluate is None:
            evaluate = self._geometries[index] = self._geometry(self._program.tensors[index])
        return Geometry(*evaluate(*symbols))

    def _geometry(self, tensor: Tensor) -> Callable[..., Any]:
        itemsize, size = tensor.dtype.itemsize, self._program.buffers[tensor.buffer].size
        key = (tensor.shape, tensor.strides, tensor.offset, itemsize, size)
        if key not in self._shared:
            shape = list(map(at_least_zero, tensor.shape))
            strides = [("*", stride, itemsize) for stride in tensor.strides]
            tree = [shape, strides, ("*", tensor.offset, itemsize), at_least_zero(size)]
            self._shared[key] = compile_formulas(tree, len(self._unbound))
        return self._shared[key]

    def _match_shapes(self, shapes: tuple[Shape, ...]) -> Sizing | str:
        program, symbols = self._program, self._unbound.copy()
        for port, rank, shape in zip(program.inputs, self._ranks, shapes, strict=True):
            if len(shape) != rank:
                return self._wrong_shape(port, shape)
        for symbol, (index, axis) in self._sources.items():
            symbols[symbol] = shapes[index][axis]
        results = self._evaluate(*symbols)
        if results[0] != shapes:
            for port, needed, shape in zip(program.inputs, results[0], shapes, strict=True):
                if needed != shape:
                    return self._wrong_shape(port, shape) + self._where(symbols)
        if not all(results[1]):
            text = program.guards[results[1].index(0)].text
            return f"the guard {text} does not hold{self._where(symbols)}"
        return self._sizing(tuple(symbols), results)

    def _sizing(self, symbols: tuple[int, ...], results: tuple[Any, ...]) -> Sizing:
        input_shapes, _, values, sizes, output_shapes, output_bytes, reach = results
        largest = max(max(values), max(sizes, default=0), output_bytes)
        if largest > ENDLESS or reach >> 62:
            bits = round(math.log2(max(largest, reach)))
            raise MemoryLimitError(
                f"this request needs about 2**{bits} bytes or elements{self._where(symbols)}. "
                "No machine has that many; check the sizes."
            )
        packed = np.array(values, np.int64)
        return Sizing(symbols, packed, sizes, output_shapes, output_bytes, input_shapes)

    def _wrong_shape(self, port: Input, shape: Shape) -> str:
        needed = ", ".join(map(self._spell, self._program.tensors[port.tensor].shape))
        return f"input {port.name!r} must have shape [{needed}]; got {list(shape)}"

    def _where(self, symbols: Sequence[int]) -> str:
        names, ports = self._program.symbols, self._program.inputs
        known = ", ".join(
            f"{names[symbol]} = {symbols[symbol]} (from {ports[index].name!r})"
            for symbol, (index, _) in self._sources.items()
        )
        return f", with {known}" if known else ""

    def _spell(self, formula: Formula) -> str:
        if not isinstance(formula, tuple):
            return str(formula)
        operator, *operands = formula
        if operator == "symbol":
            return self._program.symbols[operands[0]]
        if operator in ("min", "max"):
            return f"{operator}({', '.join(map(self._spell, operands))})"
        return f"({f' {operator} '.join(map(self._spell, operands))})"


def _remember(cache: dict[Any, Any], key: object, value: object) -> None:
    # Emptying is one step, so unlike evicting the oldest it needs no lock.
    if len(cache) >= _REMEMBERED:
        cache.clear()
    cache[key] = value
