"""Semantic search as one jitted function: tokens, MiniLM, pooling, normalisation and top-k.

    python examples/search_pipeline.py [QUERY ...] [--folder FOLDER]

It downloads 90 MB from Hugging Face, unless FOLDER has ``onnx/model.onnx`` and ``tokenizer.json``.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import nativert

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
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
        self.vectors = self.embed(ids, mask)  # plain NumPy here; compiled inside `search`

    def embed(self, ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        hidden = self.model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
        weights = mask[..., None].astype(np.float32)
        pooled = (hidden * weights).sum(axis=1) / weights.sum(axis=1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    @nativert.jit
    def search(self, ids: np.ndarray, mask: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The model joins this function's graph. ``self.vectors`` is read afresh in each call."""
        scores = self.embed(ids, mask) @ self.vectors.T
        best = np.argsort(-scores, axis=1)[:, :k]
        return best, np.take_along_axis(scores, best, axis=1)


def main(queries: Sequence[str], folder: Path | None = None) -> None:
    def find(name: str) -> str:
        return str(folder / name) if folder else hf_hub_download(REPOSITORY, name)

    tokenizer = Tokenizer.from_file(find("tokenizer.json"))
    tokenizer.enable_truncation(256)
    tokenizer.enable_padding()

    def tokens(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        encodings = tokenizer.encode_batch(texts)
        return np.array([e.ids for e in encodings]), np.array([e.attention_mask for e in encodings])

    with nativert.load(find("onnx/model.onnx")) as model:
        index = Index(model, *tokens(DOCUMENTS))
        for query, best, scores in zip(queries, *index.search(*tokens(queries), 2), strict=True):
            print(query)
            for position, score in zip(best, scores, strict=True):
                print(f"  {score:5.2f}  {DOCUMENTS[position]}")
    statistics = index.search.statistics()
    print(f"{statistics.arena_bytes} bytes of arena, and {statistics.host_steps} steps in Python")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Finds the nearest documents to each query.")
    parser.add_argument("queries", nargs="*", default=QUERIES)
    parser.add_argument("--folder", type=Path, help=f"a local copy of {REPOSITORY}")
    arguments = parser.parse_args()
    main(arguments.queries, arguments.folder)
