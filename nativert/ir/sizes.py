"""Symbolic integers, for tensor sizes and for the index arithmetic of kernels.

A size is an int, or a polynomial in canonical form over symbols and a few other atoms. So ``==``
says whether two sizes are provably equal. ``<``, ``<=`` and `equal` give a condition: a size that
is 0 or 1. There is no remainder atom: ``a % b`` is ``a - a // b * b``, which cancels by itself
when a reshape is undone.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, reduce
from itertools import count
from typing import Any, TypeAlias, TypeGuard

from nativert import limits

Size: TypeAlias = "int | Polynomial"
Shape: TypeAlias = "tuple[Size, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"

LARGEST = 2**48
"""No axis is longer than an address space."""

_MOST_TERMS = 32
"""Proofs about longer polynomials take long, and seldom succeed."""

_serials = count()


class Atom:
    """A factor of a monomial. ``key`` orders atoms, and equal keys mean equal atoms."""

    key: tuple[Any, ...]
    bounds: tuple[float, float]
    symbols: frozenset[Symbol]
    ceiling: Size | None = None

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Atom) and self.key == other.key)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self.key)

    @cached_property
    def size(self) -> Polynomial:
        return Polynomial({(self,): 1})


class Symbol(Atom):
    """An unknown from ``least`` up to ``ceiling``.

    ``hint`` is its value in the call being compiled. A size that depends on data has none.
    """

    def __init__(
        self, name: str, hint: int | None = None, least: int = 0, ceiling: Size | None = None
    ) -> None:
        self.name, self.hint, self.ceiling = name, hint, ceiling
        self.key = ("", next(_serials))
        self.bounds = least, LARGEST if ceiling is None else max(least, bounds(ceiling)[1])
        self.symbols = frozenset([self])

    def __repr__(self) -> str:
        return self.name


OPERATIONS: dict[str, Callable[..., int]] = {
    "//": lambda a, b: a // max(b, 1),
    "min": min,
    "max": max,
    "==": lambda a, b: int(a == b),
    "<=": lambda a, b: int(a <= b),
    "broadcast": lambda *sizes: max(sizes) * min(1, *sizes),
}


class Operation(Atom):
    """One of `OPERATIONS` that could not be simplified away."""

    def __init__(self, name: str, *operands: Size) -> None:
        self.name, self.operands = name, operands
        self.key = (name, *map(_key, operands))
        self.symbols = frozenset().union(*map(symbols, operands))
        lows, highs = zip(*map(bounds, operands), strict=True)
        if name == "//":
            ends = [a // max(b, 1) for a in (lows[0], highs[0]) for b in (lows[1], highs[1])]
            self.bounds = min(ends), max(ends)
            if lows[0] >= 0 and (top := highest(operands[0])) != operands[0]:
                self.ceiling = floor_divide(top, operands[1])
        elif name in ("==", "<="):
            self.bounds = 0, 1
        else:
            greatest = min(highs) if name == "min" else max(highs)
            self.bounds = OPERATIONS[name](*lows), greatest

    def __repr__(self) -> str:
        if self.name.isalpha():
            return f"{self.name}({', '.join(map(str, self.operands))})"
        left, right = (f"({a})" if len(terms(a)) > 1 else str(a) for a in self.operands)
        return f"({left} {self.name} {right})"


class Polynomial:
    """A size that is not a plain int."""

    __array_priority__ = 1

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: _rank(term[0]), reverse=True))
        self.key = tuple((_rank(monomial), factor) for monomial, factor in self.terms.items())
        self._hash = hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.key == other.key

    def __hash__(self) -> int:
        return self._hash

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is symbolic: decide it with `guard`, or test it with `known`")

    def __repr__(self) -> str:
        parts = [
            "*".join(map(str, monomial if factor == 1 and monomial else (factor, *monomial)))
            for monomial, factor in self.terms.items()
        ]
        return " + ".join(parts).replace("+ -1*", "- ").replace("+ -", "- ")

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(atom.symbols for monomial in self.terms for atom in monomial))

    @cached_property
    def bounds(self) -> tuple[float, float]:
        low: float = 0
        high: float = 0
        for monomial, factor in self.terms.items():
            ends: list[float] = [factor]
            for atom in monomial:
                ends = [end * bound for end in (min(ends), max(ends)) for bound in atom.bounds]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def __add__(self, other: Size) -> Size:
        return total([self, other]) if is_size(other) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        if not is_size(other):
            return NotImplemented
        count = len(self.terms) * len(terms(other))
        limits.within(count, limits.MOST_TERMS, "the terms of a formula for a size")
        degree = len(next(iter(self.terms))) + len(next(iter(terms(other)), ()))
        limits.within(degree, limits.MOST_FACTORS, "the factors of a formula for a size")
        result: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in terms(other).items():
                both = tuple(sorted(left + right, key=_atom_key, reverse=True)) if right else left
                result[both] = result.get(both, 0) + a * b
        return from_terms(result)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + other * -1 if is_size(other) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __le__(self, other: Size) -> Size:
        return at_most(self, other)

    def __lt__(self, other: Size) -> Size:
        return at_most(self + 1, other)

    def __ge__(self, other: Size) -> Size:
        return at_most(other, self)

    def __gt__(self, other: Size) -> Size:
        return at_most(other + 1, self)


_atom_key = operator.attrgetter("key")


def _rank(monomial: Monomial) -> tuple[Any, ...]:
    return len(monomial), *map(_atom_key, monomial)


def _key(size: Size) -> tuple[Any, ...]:
    return size.key if isinstance(size, Polynomial) else (((0,), size),)


def is_size(value: object) -> TypeGuard[Size]:
    return isinstance(value, Polynomial | int)


def terms(size: Size) -> Mapping[Monomial, int]:
    return size.terms if isinstance(size, Polynomial) else {(): int(size)} if size else {}


def from_terms(terms: Mapping[Monomial, int]) -> Size:
    kept = {monomial: factor for monomial, factor in terms.items() if factor}
    return Polynomial(kept) if any(kept) else kept.get((), 0)


def total(sizes: Iterable[Size]) -> Size:
    result: dict[Monomial, int] = {}
    for size in sizes:
        for monomial, factor in terms(size).items():
            result[monomial] = result.get(monomial, 0) + factor
    return from_terms(result)


def product(sizes: Iterable[Size]) -> Size:
    return reduce(operator.mul, sizes, 1)


def symbols(size: Size) -> frozenset[Symbol]:
    return size.symbols if isinstance(size, Polynomial) else frozenset()


def as_atom(size: Size) -> Atom | None:
    """The atom that a size consists of, if it is nothing more."""
    match list(terms(size).items()):
        case [((atom,), 1)]:
            return atom
    return None


def strides_of(shape: Shape) -> Shape:
    """The strides of a row-major array."""
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


# What can be proved


def bounds(size: Size) -> tuple[float, float]:
    return size.bounds if isinstance(size, Polynomial) else (size, size)


def highest(size: Size) -> Size:
    """An upper bound, with each atom that has a ceiling taken to its worst end."""
    parts = []
    if all(atom.ceiling is None for monomial in terms(size) for atom in monomial):
        return size
    for monomial, factor in terms(size).items():
        factors: list[Size] = [atom.size for atom in monomial]
        if all(atom.bounds[0] >= 0 for atom in monomial):
            for i, atom in enumerate(monomial):
                if atom.ceiling is not None:
                    factors[i] = atom.ceiling if factor > 0 else int(atom.bounds[0])
        parts.append(product(factors) * factor)
    return total(parts)


def _never_positive(size: Size) -> bool:
    if bounds(size)[1] <= 0:
        return True
    is_hopeless = bounds(size)[0] > 0 or len(terms(size)) > _MOST_TERMS
    return not is_hopeless and bounds(highest(size))[1] <= 0


def known(condition: Size) -> bool:
    """Whether a condition holds for every value of its symbols."""
    return condition == 1


def at_most(a: Size, b: Size) -> Size:
    excess = a - b
    if _never_positive(excess):
        return 1
    if _never_positive(1 - excess):
        return 0
    return Operation("<=", *_sides(excess)).size


def equal(a: Size, b: Size) -> Size:
    excess = a - b
    if excess == 0:
        return 1
    if _never_positive(excess + 1) or _never_positive(1 - excess):
        return 0
    return Operation("==", *sorted(_sides(excess), key=_key, reverse=True)).size


def _sides(difference: Size) -> tuple[Size, Size]:
    positive = from_terms({m: factor for m, factor in terms(difference).items() if factor > 0})
    return positive, positive - difference


def select(condition: Size, if_true: Size, if_false: Size) -> Size:
    return if_false + condition * (if_true - if_false)


# The other atoms


def _extreme(name: str, sizes: Iterable[Size], covers: Callable[[Size, Size], bool]) -> Size:
    kept: list[Size] = []
    for size in sizes:
        atom = as_atom(size)
        for part in atom.operands if isinstance(atom, Operation) and atom.name == name else [size]:
            if not any(covers(other, part) for other in kept):
                kept = [other for other in kept if not covers(part, other)] + [part]
    return kept[0] if len(kept) == 1 else Operation(name, *sorted(kept, key=_key)).size


def minimum(*sizes: Size) -> Size:
    return _extreme("min", sizes, lambda a, b: _never_positive(a - b))


def maximum(*sizes: Size) -> Size:
    return _extreme("max", sizes, lambda a, b: _never_positive(b - a))


def broadcast(*sizes: Size) -> Size:
    """The length that axes of these lengths broadcast to, given that they do."""
    return _extreme("broadcast", sizes, lambda a, b: b in (a, 1) or (isinstance(a, int) and a != 1))


def ceil_divide(a: Size, b: Size) -> Size:
    return floor_divide(a + b - 1, b)


def floor_divide(a: Size, b: Size) -> Size:
    """Python's ``//``. A symbolic divisor must not be negative, and counts as 1 where it is 0."""
    if len(terms(a)) * len(terms(b)) > _MOST_TERMS and bounds(b)[0] >= 0:
        exact = divide_exactly(a, b)
        return Operation("//", a, b).size if exact is None else exact
    if isinstance(b, int) and b < 0:
        return floor_divide(-a, -b)
    if isinstance(b, int) and (isinstance(a, int) or b <= 1):
        return a // max(b, 1) if isinstance(a, int) else a
    quotient, rest = _long_division(a, b)
    if (_never_positive(-rest) and _never_positive(rest + 1 - b)) or rest == 0:
        return quotient
    if len(terms(b)) > 1:
        return Operation("//", a, b).size
    # (g*x + y) // (g*d) is x // d where 0 <= y < g: an index inside a block leaves the block alone.
    ((divisor, scale),) = terms(b).items()
    commons = (
        from_terms({tuple(x for x in divisor if x in monomial): math.gcd(factor, scale)})
        for monomial, factor in terms(rest).items()
    )
    for common in dict.fromkeys(commons):
        if common != 1 and common != b and (smaller := divide_exactly(b, common)) is not None:
            whole, part = _long_division(rest, common)
            if _never_positive(-part) and _never_positive(part + 1 - common):
                return quotient + floor_divide(whole, smaller)
    constant = terms(rest).get((), 0)
    inner = as_atom(rest - constant)
    if isinstance(inner, Operation) and inner.name == "//" and bounds(inner.operands[1])[0] > 0:
        numerator, first = inner.operands
        return quotient + floor_divide(numerator + constant * first, first * b)
    return quotient + Operation("//", rest, b).size


def divide_exactly(a: Size, b: Size) -> Size | None:
    """``a / b`` if that is a polynomial."""
    if b == 0:
        return None
    quotient, rest = _long_division(a, b)
    return quotient if rest == 0 else None


def _long_division(a: Size, b: Size) -> tuple[Size, Size]:
    lead, scale = next(iter(terms(b).items()))
    quotient: Size = 0
    while True:
        step = {}
        for monomial, factor in terms(a).items():
            rest = Counter(monomial)
            rest.subtract(lead)
            if min(rest.values(), default=0) >= 0 and (factor % scale == 0 or not monomial):
                step[tuple(rest.elements())] = factor // scale
        if (part := from_terms(step)) == 0:
            return quotient, a
        quotient, a = quotient + part, a - part * b


_SIMPLIFIERS: dict[str, Callable[..., Size]] = {
    "//": floor_divide,
    "min": minimum,
    "max": maximum,
    "==": equal,
    "<=": at_most,
    "broadcast": broadcast,
}


# Giving symbols values


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    if not isinstance(size, Polynomial) or size.symbols.isdisjoint(values):
        return size

    def replace(atom: Atom) -> Size:
        if isinstance(atom, Symbol):
            return values.get(atom, atom.size)
        assert isinstance(atom, Operation)
        return _SIMPLIFIERS[atom.name](*(substitute(x, values) for x in atom.operands))

    return total(product(map(replace, m)) * factor for m, factor in size.terms.items())


def evaluate(size: Size, value_of: Callable[[Symbol], int]) -> int:
    def value(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return value_of(atom)
        assert isinstance(atom, Operation)
        return OPERATIONS[atom.name](*(evaluate(x, value_of) for x in atom.operands))

    return sum(math.prod(map(value, m)) * factor for m, factor in terms(size).items())


def hint(size: Size) -> int | None:
    """The value in the call being compiled, unless it depends on data."""
    return None if any(s.hint is None for s in symbols(size)) else estimate(size)


def estimate(size: Size, unknown: int = 256) -> int:
    """A plausible value, for choices that affect only speed."""
    return evaluate(size, lambda symbol: unknown if symbol.hint is None else symbol.hint)
