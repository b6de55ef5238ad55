"""Embeds sentences with all-MiniLM-L6-v2, and finds the nearest neighbour of each.

    python examples/embed_sentences.py [SENTENCE ...] [--folder FOLDER]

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
SENTENCES = [
    "The cat is asleep on the sofa.",
    "Interest rates rose again this quarter.",
    "A kitten naps on the couch.",
    "The central bank made borrowing dearer.",
]


def embed(model: nativert.Model, tokenizer: Tokenizer, sentences: Sequence[str]) -> np.ndarray:
    """One vector of length 1 for each sentence: the mean over its tokens."""
    encodings = tokenizer.encode_batch(sentences)
    mask = np.array([encoding.attention_mask for encoding in encodings])
    hidden = model(
        input_ids=[encoding.ids for encoding in encodings],
        attention_mask=mask,
        token_type_ids=[encoding.type_ids for encoding in encodings],
    )
    pooled = np.einsum("bt,btd->bd", mask.astype(hidden.dtype), hidden)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def main(sentences: Sequence[str], folder: Path | None = None) -> None:
    def find(name: str) -> str:
        return str(folder / name) if folder else hf_hub_download(REPOSITORY, name)

    tokenizer = Tokenizer.from_file(find("tokenizer.json"))
    tokenizer.enable_truncation(256)
    tokenizer.enable_padding()  # to the longest sentence: a new length never compiles again
    with nativert.load(find("onnx/model.onnx")) as model:
        vectors = embed(model, tokenizer, sentences)
    similarity = vectors @ vectors.T
    np.fill_diagonal(similarity, -1)
    for sentence, row in zip(sentences, similarity, strict=True):
        print(f"{row.max():5.2f}  {sentence}  ->  {sentences[row.argmax()]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Finds each sentence's nearest neighbour.")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--folder", type=Path, help=f"a local copy of {REPOSITORY}")
    arguments = parser.parse_args()
    if len(arguments.sentences) < 2:
        parser.error("give at least two sentences")
    main(arguments.sentences, arguments.folder)
