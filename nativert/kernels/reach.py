"""Bounds the index arithmetic of kernels, so that a run in which it could overflow is refused.

Sums and products may wrap on the way to a result that fits. So only what is divided or compared
has to be bounded.
"""

from __future__ import annotations

from collections.abc import Iterable

from nativert.ir import sizes
from nativert.ir.loops import Counter, Lookup, counters_in, lookups_in
from nativert.ir.sizes import Atom, Monomial, Operation, Size


def reach(operands: Iterable[Size]) -> Size:
    """A size without loop variables that none of the operands exceeds, with either sign."""
    known: dict[Atom, Size] = {}

    def magnitude(size: Size) -> Size:
        terms = sizes.terms(size).items()
        return sizes.total(sizes.product(map(of_atom, atoms)) * abs(n) for atoms, n in terms)

    def of_atom(atom: Atom) -> Size:
        if atom not in known:
            known[atom] = bound(atom)
        return known[atom]

    def bound(atom: Atom) -> Size:
        if isinstance(atom, Counter | Lookup):
            return magnitude(atom.extent if isinstance(atom, Counter) else atom.length)
        if not isinstance(atom, Operation):
            return atom.size
        low, high = atom.bounds
        if max(-low, high) <= 2**16:
            return int(max(-low, high))
        if low >= 0 and all(type(symbol) is sizes.Symbol for symbol in atom.symbols):
            return atom.size
        if atom.name != "//":
            return _envelope(map(magnitude, atom.operands))
        top, divisor = magnitude(atom.operands[0]), atom.operands[1]
        is_fixed = not counters_in(divisor) and not lookups_in(divisor)
        return Operation("//", top, divisor).size + 1 if is_fixed else top

    return _envelope(magnitude(x) for x in operands if max(map(abs, sizes.bounds(x))) >= 2**62)


def _envelope(magnitudes: Iterable[Size]) -> Size:
    """The greatest factor that each term has in any of them."""
    factors: dict[Monomial, int] = {}
    for size in magnitudes:
        for monomial, factor in sizes.terms(size).items():
            factors[monomial] = max(factor, factors.get(monomial, 0))
    return sizes.from_terms(factors)
