"""The boundary between a node in a file, which may hold anything, and its translation."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from nativert.ir import tracing
from nativert_executor.errors import MemoryLimitError, ModelError

MALFORMED = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RecursionError,
    StopIteration,
    TypeError,
    ValueError,
)
"""What Python raises when a file has a value of the wrong type, length or range."""


@contextmanager
def translating(label: str) -> Iterator[None]:
    """Names the node for the arrays made inside, and blames it for arguments that make no sense."""
    with tracing.origin(label):
        try:
            yield
        except MALFORMED as error:
            message = (
                f"the model has invalid arguments or attributes ({type(error).__name__}: {error})"
            )
            raise ModelError(tracing.located(message)) from error
        except MemoryError as error:
            message = "the model's arguments or attributes ask for more memory than there is"
            raise MemoryLimitError(tracing.located(message)) from error
