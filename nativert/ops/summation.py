"""Einstein summation, as matrix products of the operands in turn."""

from __future__ import annotations

from collections import Counter

from nativert.ir import sizes
from nativert.ir.broadcasting import broadcast_shapes, broadcast_to
from nativert.ir.effects import require
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ops import reductions
from nativert.ops.indexing import gather
from nativert.ops.products import matmul
from nativert.ops.shapes import iota, move_axes, reshape, transpose

Term = tuple[Array, list[str]]


def einsum(equation: str, *operands: Array) -> Array:
    message = (
        f"the equation {equation!r} does not fit operands of ranks {[x.ndim for x in operands]}"
    )
    left, arrow, right = "".join(equation.split()).partition("->")
    require(left.count(",") + 1 == len(operands), message)
    terms = [(x, _labels(text, x.ndim)) for x, text in zip(operands, left.split(","), strict=True)]
    require(all(len(labels) == x.ndim for x, labels in terms), message)
    seen = Counter(label for _, labels in terms for label in labels)
    dots = sum(label.startswith(".") for label in seen)
    if not arrow:
        right = "..." + "".join(sorted(c for c, n in seen.items() if n == 1 and c.isalpha()))
    output = _labels(right, len(right.replace("...", "")) + dots)
    require(len(set(output)) == len(output) and all(c in seen for c in output), message)

    lengths: dict[str, Size] = {}
    for x, labels in terms:
        for label, length in zip(labels, x.shape, strict=True):
            (lengths[label],) = broadcast_shapes([lengths.get(label, 1)], [length])
    terms = [
        _diagonals(broadcast_to(x, [lengths[c] for c in labels]), labels) for x, labels in terms
    ]

    result = terms[0]
    for index, term in enumerate(terms[1:], 2):
        needed = output + [label for _, labels in terms[index:] for label in labels]
        result = _contract(result, term, needed, lengths)
    return _arranged(_keep(result, output), output)


def _labels(text: str, rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from the right, which is how they broadcast."""
    head, dots, tail = text.partition("...")
    hidden = rank - len(head) - len(tail) if dots else 0
    return [*head, *(f".{i}" for i in range(hidden, 0, -1)), *tail]


def _diagonals(x: Array, labels: list[str]) -> Term:
    for label, count in Counter(labels).items():
        if count > 1:
            axes = [axis for axis, other in enumerate(labels) if other == label]
            x = gather(move_axes(x, axes, range(count)), [iota(x.shape[axes[0]])] * count)
            labels = [label, *(other for other in labels if other != label)]
    return x, labels


def _keep(term: Term, needed: list[str]) -> Term:
    x, labels = term
    summed = [axis for axis, label in enumerate(labels) if label not in needed]
    return reductions.sum(x, summed), [label for label in labels if label in needed]


def _arranged(term: Term, order: list[str]) -> Array:
    return transpose(term[0], [term[1].index(label) for label in order])


def _contract(a: Term, b: Term, needed: list[str], lengths: dict[str, Size]) -> Term:
    a, b = _keep(a, needed + b[1]), _keep(b, needed + a[1])
    batch = [label for label in a[1] if label in b[1] and label in needed]
    depth = [label for label in a[1] if label not in needed]
    rows = [label for label in a[1] if label not in b[1]]
    columns = [label for label in b[1] if label not in a[1]]

    def matrices(term: Term, first: list[str], second: list[str]) -> Array:
        merged = [sizes.product(lengths[c] for c in group) for group in (first, second)]
        return reshape(
            _arranged(term, batch + first + second), [lengths[c] for c in batch] + merged
        )

    left, right = matrices(a, rows, depth), matrices(b, depth, columns)
    labels = batch + rows + columns
    product = matmul(left, right) if depth else left * right
    return reshape(product, [lengths[label] for label in labels]), labels
