"""The process that holds one runtime. It answers pickled calls from its standard input.

Its start-up time and memory are measured, so it imports as little as it can.
"""

from __future__ import annotations

import os
import pickle
import sys
import traceback
from itertools import cycle
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.engines import LOADERS, Feeds, Setup


class Session:
    """A loaded model and the inputs that it rotates through."""

    def load(self, setup: Setup) -> None:
        """Imports the runtime and opens the model."""
        self._bind = LOADERS[setup.engine](setup)

    def feed(self, inputs: list[Feeds]) -> None:
        """Takes new inputs, and runs each once."""
        self._calls = [self._bind(feeds) for feeds in inputs]
        self._rotation = cycle(enumerate(self._calls))
        for call in self._calls:
            call()

    def time(self, seconds: float, least_calls: int) -> list[list[float]]:
        """The seconds that each call took, by input."""
        times: list[list[float]] = [[] for _ in self._calls]
        deadline = perf_counter() + seconds
        self._calls[0]()  # wakes the threads, and refills the caches that the last runtime took
        while least_calls > 0 or perf_counter() < deadline:
            index, call = next(self._rotation)
            start = perf_counter()
            call()
            times[index].append(perf_counter() - start)
            least_calls -= 1
        return times

    def outputs(self, index: int) -> list[Any]:
        """One input's results as arrays, in the model's order."""
        result = self._calls[index]()
        if hasattr(result, "items"):
            result = list(result.values())
        return [np.asarray(x) for x in (result if isinstance(result, list | tuple) else [result])]


def main() -> None:
    """Serves until the input ends. Each reply is an error message or None, and a result."""
    session = Session()
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # whatever a runtime prints must stay out of the replies
        while sys.stdin.buffer.peek(1):
            method, arguments = pickle.load(sys.stdin.buffer)
            try:
                reply = None, getattr(session, method)(*arguments)
            except Exception as error:
                frames = "".join(traceback.format_tb(error.__traceback__))
                reply = f"{type(error).__name__}: {error}\n{frames}", None
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()


if __name__ == "__main__":
    main()
