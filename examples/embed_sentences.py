"""Embeds sentences with MiniLM: ``python examples/embed_sentences.py [SENTENCE ...]``."""

from collections.abc import Sequence
from pathlib import Path

import click
import minilm
import numpy as np

SENTENCES = [
    "The cat is asleep on the sofa.",
    "Interest rates rose again this quarter.",
    "A kitten naps on the couch.",
    "The central bank made borrowing dearer.",
]


@click.command()
@click.argument("sentences", nargs=-1)
@minilm.folder_option
def main(sentences: Sequence[str], folder: Path | None) -> None:
    """Find each sentence's nearest neighbour."""
    sentences = sentences or SENTENCES
    if len(sentences) < 2:
        raise click.UsageError("give at least two sentences")
    model, tokenize = minilm.load(folder)
    with model:
        vectors = minilm.embed(model, *tokenize(sentences))
    similarity = vectors @ vectors.T
    np.fill_diagonal(similarity, -1)
    for sentence, row in zip(sentences, similarity, strict=True):
        print(f"{row.max():5.2f}  {sentence}  ->  {sentences[row.argmax()]}")


if __name__ == "__main__":
    main()
