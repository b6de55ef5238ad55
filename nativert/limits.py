"""How much a model may ask for. Each limit is far above what real models need."""

from __future__ import annotations

from nativert_executor.errors import UnsupportedError

MOST_NESTING = 48
"""Branches, loops and forks inside each other; and likewise ONNX functions."""

MOST_NODES = 100_000
"""The nodes of an ONNX graph, with each call of a function replaced by that function's."""

MOST_PRIMITIVES = 200_000
"""The primitives that the operators of one graph turn into. A transformer's layer has about 170."""

MOST_AXES = 64
"""NumPy's own limit."""

MOST_TERMS, MOST_FACTORS = 10_000, 256
"""The terms of a formula for a size once it has been multiplied out, and the factors of each."""

MOST_OVERHANG = 1 << 16
"""How much longer a pooling window may be than its axis. Padding costs no memory, only time."""

MOST_SKIPS = 1_000
"""The words that an n-gram of TfIdfVectorizer may skip. Each count takes a pass in Python."""

FOLDED_BYTES = 1 << 29
"""What may be computed from next to nothing. The light VGG that onnx ships fills 392 MiB."""

_FREE_BYTES, _GROWTH = 1 << 28, 100


class PastLimit(UnsupportedError):
    """Unlike other refusals, it is not answered by trying the operator in Python."""


def within(amount: int, limit: int, what: str) -> None:
    """Refuses an ``amount`` of ``what`` that is past its limit."""
    if amount > limit:
        raise PastLimit(f"{what}: {amount:,} is more than nativert's limit of {limit:,}")


def within_growth(made: int, stored: int, what: str, free: int = _FREE_BYTES) -> None:
    """Refuses to unpack or to fold ``made`` bytes from far fewer that are ``stored``."""
    within(made, free + _GROWTH * stored, f"the bytes of {what}, made from {stored:,}")
