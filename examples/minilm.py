"""Fetches all-MiniLM-L6-v2 and its tokenizer for the examples that use it.

It downloads 90 MB from Hugging Face, unless it is given a folder with ``onnx/model.onnx`` and
``tokenizer.json``.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import click
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import nativert

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
Tokenize = Callable[[Sequence[str]], tuple[np.ndarray, np.ndarray]]

folder_option = click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help=f"A local copy of {REPOSITORY}. By default it is downloaded.",
)


def load(folder: Path | None) -> tuple[nativert.Model, Tokenize]:
    """The model, and a function that turns texts into token ids and their mask."""

    def find(name: str) -> str:
        return str(folder / name) if folder else hf_hub_download(REPOSITORY, name)

    tokenizer = Tokenizer.from_file(find("tokenizer.json"))
    tokenizer.enable_truncation(256)
    tokenizer.enable_padding()  # to the longest text: a new length never compiles again

    def tokenize(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        encodings = tokenizer.encode_batch(texts)
        return np.array([e.ids for e in encodings]), np.array([e.attention_mask for e in encodings])

    return nativert.load(find("onnx/model.onnx")), tokenize


def embed(model: nativert.Model, ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """One vector of length 1 for each text: the mean over its tokens, without the padding."""
    hidden = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
    pooled = (hidden * mask[..., None].astype(np.float32)).sum(axis=1)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
