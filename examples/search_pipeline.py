"""Semantic search as one jitted function: MiniLM, pooling, normalisation and top-k.

python examples/search_pipeline.py [QUERY ...]
"""

from collections.abc import Sequence
from pathlib import Path

import click
import minilm
import numpy as np

import nativert

DOCUMENTS = [
    "Knead the dough, then leave it to rise for an hour.",
    "The central bank raised interest rates again.",
    "Kittens sleep for most of the day.",
    "Replace the inner tube if the puncture is near the valve.",
    "Jupiter's moons were first seen through a telescope in 1610.",
]
QUERIES = ["how do I bake bread", "my bicycle has a flat tyre"]


class Index:
    """Documents, and the model that finds the nearest ones to a query."""

    def __init__(self, model: nativert.Model, ids: np.ndarray, mask: np.ndarray) -> None:
        self.model = model
        self.vectors = minilm.embed(model, ids, mask)  # plain NumPy here; compiled inside `search`

    @nativert.jit
    def search(self, ids: np.ndarray, mask: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The model joins this function's graph. ``self.vectors`` is read afresh in each call."""
        scores = minilm.embed(self.model, ids, mask) @ self.vectors.T
        best = np.argsort(-scores, axis=1)[:, :k]
        return best, np.take_along_axis(scores, best, axis=1)


@click.command()
@click.argument("queries", nargs=-1)
@minilm.folder_option
def main(queries: Sequence[str], folder: Path | None) -> None:
    """Find the nearest documents to each query."""
    queries = queries or QUERIES
    model, tokenize = minilm.load(folder)
    with model:
        index = Index(model, *tokenize(DOCUMENTS))
        for query, best, scores in zip(queries, *index.search(*tokenize(queries), 2), strict=True):
            print(query)
            for position, score in zip(best, scores, strict=True):
                print(f"  {score:5.2f}  {DOCUMENTS[position]}")
    statistics = index.search.statistics()
    print(f"{statistics.arena_bytes} bytes of arena, and {statistics.host_steps} steps in Python")


if __name__ == "__main__":
    main()
