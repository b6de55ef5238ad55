"""Arrays from the command line and its files, and back into files."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from nativert.frontends.source import TensorInfo


def read_inputs(given: Sequence[str], inputs: Sequence[TensorInfo]) -> dict[str, Any]:
    """Feeds from ``FILE.npz``, ``FILE.npy``, ``NAME=FILE.npy`` and ``NAME=JSON``."""
    feeds: dict[str, Any] = {}
    unnamed = []
    for item in given:
        name, _, value = ("", "", item) if Path(item).is_file() else item.rpartition("=")
        content = _load(Path(value)) if _is_file(value) or not name else _literal(name, value)
        if isinstance(content, dict) and name:
            raise click.BadParameter(f"{value} names its own arrays: -i {value}", param_hint="-i")
        if isinstance(content, dict):
            unnamed += [
                content.pop(f"arr_{i}") for i in range(len(content)) if f"arr_{i}" in content
            ]
            feeds |= content
        elif name:
            feeds[name] = content
        else:
            unnamed.append(content)
    free = [info.name for info in inputs if info.name not in feeds]
    if len(unnamed) > len(free):
        message = f"there are {len(unnamed)} arrays without names for the inputs {free}"
        raise click.BadParameter(message, param_hint="-i")
    return feeds | dict(zip(free, unnamed, strict=False))


def _is_file(value: str) -> bool:
    return value.lower().endswith((".npy", ".npz"))


def _literal(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        message = f"{name} needs a .npy file or JSON, such as 3 or [[1, 2]]; got {text!r}"
        raise click.BadParameter(message, param_hint="-i") from None


def _load(path: Path) -> Any:
    try:
        with path.open("rb") as stream:
            content = np.load(stream, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else dict(content)
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        hint = "it is not a whole .npy or .npz file of numbers or strings"
        raise click.FileError(str(path), hint) from error


def check_destination(path: Path, count: int) -> None:
    """Refuses, before any work, a file that could not hold the outputs."""
    if not _is_file(path.name):
        raise click.BadParameter("the name must end in .npy or .npz", param_hint="-o")
    if path.suffix.lower() == ".npy" and count > 1:
        message = f"a .npy file holds one array, not {count}. Use .npz, or choose one with --select"
        raise click.BadParameter(message, param_hint="-o")


def write_outputs(path: Path, outputs: Mapping[str, Any]) -> None:
    """Writes one array as .npy, or any number as .npz."""
    arrays = {name: _storable(name, value) for name, value in outputs.items()}
    if path.suffix.lower() == ".npy":
        with path.open("wb") as stream:
            np.save(stream, *arrays.values())
        return
    # np.savez would take an output called "file" or "allow_pickle" for its own argument.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array)


def _storable(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.isbuiltin == 2:
        return value.astype(np.float32)  # the format has no bfloat16 or smaller; this is exact
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return value.astype(str)
    if not isinstance(value, np.ndarray):
        raise click.ClickException(
            f"output {name!r} is a {type(value).__name__}, which NumPy's files cannot hold. "
            "Choose other outputs with --select, or print it with --json."
        )
    return value
