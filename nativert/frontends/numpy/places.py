"""Where a call's values are found, what must hold of them, and both as straight-line code.

A place is an expression over the arguments and over objects that it holds. Guards, the inputs of a
Program and the shape of the result are all said with places.
"""

from __future__ import annotations

import ast
import reprlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal


@dataclass(frozen=True)
class Place:
    """``text`` is how the user would write it."""

    kind: Literal["root", "held", "attribute", "item", "call"]
    parts: tuple[Place, ...] = ()
    key: Hashable = None
    held: Any = field(default=None, compare=False)
    text: str = field(default="", compare=False)

    def attribute(self, name: str, text: str = "") -> Place:
        return Place("attribute", (self,), name, text=text or f"{self.text}.{name}")

    def item(self, key: Any, text: str = "") -> Place:
        index = held(key)
        return Place("item", (self, index), text=text or f"{self.text}[{index.text}]")

    @cached_property
    def weight(self) -> int:
        """How many steps it has."""
        return 1 + sum(part.weight for part in self.parts)

    @cached_property
    def is_argument(self) -> bool:
        """Whether the caller passed it, alone or in a container."""
        return self.kind == "root" or (self.kind == "item" and self.parts[0].is_argument)

    def is_within(self, other: Place) -> bool:
        """Whether it is reached by way of the other."""
        return any(part == other or part.is_within(other) for part in self.parts)

    def find(self, known: dict[Place, Any]) -> Any:
        """Its value. ``known`` starts with the roots, and keeps all that is found."""
        if self not in known:
            parts = [part.find(known) for part in self.parts]
            match self.kind:
                case "held":
                    known[self] = self.held
                case "attribute":
                    known[self] = getattr(parts[0], str(self.key))
                case "item":
                    known[self] = parts[0][parts[1]]
                case "call":
                    known[self] = parts[0](*parts[1:])
        return known[self]


ARGS, KWARGS, OUTPUTS = (Place("root", key=n, text=n) for n in ("args", "kwargs", "outputs"))


def held(value: Any, text: str = "") -> Place:
    """A fixed object. The place keeps it alive, so its ``id`` cannot come to mean another."""
    key = repr(value) if type(value) in (int, float, str, bool) else id(value)
    name = value.__name__ if callable(value) and hasattr(value, "__name__") else None
    return Place("held", (), key, value, text or name or reprlib.repr(value))


def applied(function: Callable[..., Any] | Place, *operands: Any, text: str = "") -> Place:
    """What a function gives, each time, for places and fixed values."""
    parts = tuple(x if type(x) is Place else held(x) for x in (function, *operands))
    listed = ", ".join(part.text for part in parts[1:])
    return Place("call", parts, text=text or f"{parts[0].text}({listed})")


@dataclass(frozen=True)
class Check:
    """That a place holds the ``expected`` object, or with ``by_value`` an equal one."""

    place: Place
    expected: Any = field(compare=False)
    by_value: bool

    def failure(self, known: dict[Place, Any]) -> str | None:
        """Why it does not hold, if it does not."""
        try:
            found = self.place.find(known)
            if found == self.expected if self.by_value else found is self.expected:
                return None
        except Exception as error:
            return f"{self.place.text} raises {error!r}"
        return f"{self.place.text} is {reprlib.repr(found)}, not {reprlib.repr(self.expected)}"


class _Writer:
    """Builds a function's statements, finding each place once."""

    def __init__(self) -> None:
        self.statements: list[ast.stmt] = []
        self.objects: dict[str, Any] = {}
        self._names: dict[Place, str] = {}

    def constant(self, value: Any) -> ast.expr:
        name = f"constant{len(self.objects)}"
        self.objects[name] = value
        return ast.Name(name, ast.Load())

    def value(self, place: Place) -> ast.expr:
        if place.kind == "root":
            return ast.Name(str(place.key), ast.Load())
        if place.kind == "held":
            return self.constant(place.held)
        if place not in self._names:
            first, *rest = map(self.value, place.parts)
            found: ast.expr = ast.Call(first, rest, [])
            if place.kind == "attribute":
                found = ast.Attribute(first, str(place.key), ast.Load())
            elif place.kind == "item":
                found = ast.Subscript(first, rest[0], ast.Load())
            name = self._names[place] = f"value{len(self._names)}"
            self.statements.append(ast.Assign([ast.Name(name, ast.Store())], found))
        return ast.Name(self._names[place], ast.Load())

    def finish(self, roots: Sequence[Place], body: list[ast.stmt]) -> Callable[..., Any]:
        parameters = ast.arguments([], [ast.arg(str(r.key)) for r in roots], None, [], [], None, [])
        function = ast.FunctionDef(name="guards", args=parameters, body=body, decorator_list=[])
        module = ast.fix_missing_locations(ast.Module([function], []))
        exec(compile(module, "<nativert guards>", "exec"), self.objects)
        return self.objects.pop("guards")  # type: ignore[no-any-return]


Binder = Callable[[Sequence[Any], Mapping[str, Any]], tuple[Any, ...] | None]


def binder(checks: Sequence[Check], inputs: Sequence[Place]) -> Binder:
    """A function of ``(args, kwargs)`` that gives the inputs, or None unless all checks hold."""
    writer, refuse = _Writer(), ast.Return(ast.Constant(None))
    for check in checks:
        differs = ast.NotEq() if check.by_value else ast.IsNot()
        test = ast.Compare(writer.value(check.place), [differs], [writer.constant(check.expected)])
        writer.statements.append(ast.If(test, [refuse], []))
    found = ast.Return(ast.Tuple([writer.value(place) for place in inputs], ast.Load()))
    missing = ast.ExceptHandler(writer.constant(Exception), None, [refuse])
    return writer.finish([ARGS, KWARGS], [ast.Try([*writer.statements, found], [missing], [], [])])


def presenter(result: Place) -> Callable[..., Any]:
    """A function of ``(outputs, args, kwargs)`` that gives the call's result."""
    writer = _Writer()
    found = ast.Return(writer.value(result))
    return writer.finish([OUTPUTS, ARGS, KWARGS], [*writer.statements, found])
