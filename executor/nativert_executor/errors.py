"""Every error that nativert raises on purpose."""


def printable(text: object) -> str:
    """With escapes in place of the characters that a terminal or an XML parser would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


class Error(Exception):
    """The base of all of nativert's errors."""

    def __str__(self) -> str:
        # Messages quote a model's names, and end up in terminals and logs.
        return "\n".join(map(printable, super().__str__().split("\n")))


class ModelError(Error):
    """The model is missing, damaged or invalid."""


class UnsupportedError(Error):
    """The model is valid, but needs something that nativert cannot do."""


class InputError(Error):
    """The arguments of a call do not fit the model."""


class ExecutionError(Error):
    """A step failed while running, for instance on an index that is out of range."""


class OverlapError(Error):
    """Debug mode found a tensor in memory that is not its own."""


class MemoryLimitError(Error):
    """A request needs more memory than the model may take."""


class OverloadedError(Error):
    """Too many requests are already waiting."""


def closed_error(name: str) -> ExecutionError:
    """What a call to a closed model raises."""
    return ExecutionError(f"{name} is closed. Load it again to run it.")
