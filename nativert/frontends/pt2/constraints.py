"""What a program assumes of its inputs' sizes: shared symbols, their ranges, and guards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nativert import ops
from nativert.frontends.pt2 import numbers
from nativert.frontends.pt2.expressions import Expression, Path
from nativert.frontends.pt2.numbers import OPERATORS, Number
from nativert.frontends.pt2.schema import Json
from nativert.ir import sizes
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ir.tracing import describe
from nativert_executor.errors import UnsupportedError

_LEAST_DYNAMIC = 2
"""Export gives every dynamic size at least this minimum, yet torch runs sizes of 0 and 1."""


@dataclass(frozen=True)
class Range:
    """The bounds on a formula. None is no bound."""

    formula: Expression
    least: int | None
    greatest: int | None


@dataclass
class Symbols:
    """The values that torch's symbols have in the trace being built."""

    values: dict[Path, Number] = field(default_factory=dict)

    def knows(self, formula: Expression) -> bool:
        return formula.variables <= self.values.keys()

    def size(self, formula: Expression) -> Size:
        if not self.knows(formula):
            raise UnsupportedError(f"the size {formula.text} is not known where it is needed")
        return numbers.to_size(formula.evaluate(self.values.__getitem__))

    def learn(self, formula: Expression, value: Number) -> None:
        """Solves for the formula's one unknown, if it is that symbol or ``a * symbol + b``."""
        if formula.symbol is not None:
            self.values.setdefault((formula.symbol,), value)
            return
        unknown = formula.variables - self.values.keys()
        if len(unknown) == 1 and sizes.is_size(value):
            (path,) = unknown
            probe = sizes.Symbol(path[0]).size
            line = formula.evaluate({**self.values, path: probe}.__getitem__)
            if sizes.is_size(line):
                offset = sizes.terms(line).get((), 0)
                slope = sizes.divide_exactly(line - offset, probe)
                if isinstance(slope, int) and slope > 0:
                    self.values[path] = (value - offset) // slope


@dataclass(frozen=True)
class Guard:
    """A condition that tracing relied on. Each variable is an input, and its axis if it has one."""

    condition: Expression
    variables: Mapping[Path, tuple[str, int | None]]


@dataclass(frozen=True)
class Constraints:
    """``formulas`` has the recorded size of each input's axes, and the value of each integer."""

    formulas: Mapping[tuple[str, int | None], Expression]
    ranges: tuple[Range, ...]
    guards: tuple[Guard, ...]

    def is_natural(self, formula: Expression | None) -> bool:
        """Whether a formula is a symbol that the program never lets be negative."""
        symbol = formula and formula.symbol
        bounds = [r.least for r in self.ranges if symbol and r.formula.symbol == symbol]
        return any(least is not None and least >= 0 for least in bounds)

    def enforce(self, feeds: Mapping[str, Array]) -> Symbols:
        """Requires all that the program assumes, and gives its symbols their values."""
        actual: dict[tuple[str, int | None], Number] = {
            (name, axis): feeds[name] if axis is None else feeds[name].shape[axis]
            for name, axis in self.formulas
        }

        def seen(place: tuple[str, int | None]) -> str:
            name, axis = place
            if axis is None:
                return f"input {name!r}"
            return f"axis {axis} of input {name!r}, whose shape is {describe(feeds[name].shape)},"

        symbols = Symbols()
        # A symbol is best learnt from an axis that is nothing else.
        places = sorted(actual, key=lambda p: (p[1] is None, self.formulas[p].symbol is None))
        for place in places:
            symbols.learn(self.formulas[place], actual[place])
        for place in places:
            formula = self.formulas[place]
            if symbols.knows(formula):
                needed = formula.evaluate(symbols.values.__getitem__)
                _require_equal(actual[place], needed, f"{seen(place)} must be {_usual(formula)}")
        for bounds in self.ranges:
            uses = [p for p in places if self.formulas[p].variables & bounds.formula.variables]
            if uses and symbols.knows(bounds.formula):
                is_direct = self.formulas[uses[0]].symbol == bounds.formula.text
                what = "" if is_direct else f"{bounds.formula.text}, which comes from "
                _require_range(bounds, symbols, what + seen(uses[0]))
        for guard in self.guards:
            values = {path: actual[place] for path, place in guard.variables.items()}
            names = sorted({name for name, _ in guard.variables.values()})
            shapes = " and ".join(f"{name!r} is {describe(feeds[name].shape)}" for name in names)
            numbers.require(
                guard.condition.evaluate(values.__getitem__),
                f"the exported model needs {guard.condition.text}, but {shapes}.",
            )
        return symbols


def _usual(formula: Expression) -> str:
    """A formula in the usual notation."""
    symbols = {path: sizes.Symbol(path[0]).size for path in formula.variables}
    return f"{formula.evaluate(symbols.__getitem__)}"


def _require_equal(actual: Number, needed: Number, message: str) -> None:
    if sizes.is_size(actual) and sizes.is_size(needed):
        nearest = "" if isinstance(needed, int) else f", which is {sizes.estimate(needed)} here"
        ops.same_size(actual, needed, f"{message}{nearest}.")
    elif actual is not needed:
        numbers.require(OPERATORS["eq"](actual, needed), message)


def _require_range(bounds: Range, symbols: Symbols, what: str) -> None:
    value = bounds.formula.evaluate(symbols.values.__getitem__)
    advice = "Export the model with a wider range."
    if bounds.greatest is not None:
        message = f"{what} may be at most {bounds.greatest}. {advice}"
        numbers.require(OPERATORS["le"](value, bounds.greatest), message)
    if bounds.least is not None and bounds.least > _LEAST_DYNAMIC and bounds.formula.symbol:
        message = f"{what} must be at least {bounds.least}. {advice}"
        numbers.require(OPERATORS["ge"](value, bounds.least), message)


def parse_ranges(constraints: Json) -> tuple[Range, ...]:
    return tuple(
        Range(Expression(text), bounds["min_val"], bounds["max_val"])
        for text, bounds in constraints.items()
    )


def parse_guards(code: Sequence[str], inputs: Mapping[Path, str]) -> tuple[Guard, ...]:
    """``inputs`` has the name of the feed at each path of the arguments.

    Guards on strides and offsets are left out: no result depends on how an input is laid out.
    """
    guards = []
    for condition in map(Expression, code):
        paths = condition.variables
        if not any(path[-1] == "storage_offset" or path[-2:-1] == ("stride",) for path in paths):
            guards.append(Guard(condition, {p: _place(p, inputs, condition) for p in paths}))
    return tuple(guards)


def _place(path: Path, inputs: Mapping[Path, str], guard: Expression) -> tuple[str, int | None]:
    keys, axis = (path[1:-2], path[-1]) if path[-2:-1] == ("size",) else (path[1:], None)
    # A guard sees `*args` and `**kwargs` whole, where the signature lists their items.
    starred = ("_".join(map(str, keys[:2])), *keys[2:])
    for candidate in (keys, starred, keys[1:]):
        if path[0] == "L" and candidate in inputs:
            return inputs[candidate], axis
    raise UnsupportedError(f"the model's guard {guard.text!r} reads something that is no input")
