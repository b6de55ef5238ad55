"""Arrays from the command line and its files, and back into files."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from nativert.frontends.source import TensorInfo
from nativert.model.conversion import converted


def read_inputs(given: Sequence[str], inputs: Sequence[TensorInfo]) -> dict[str, Any]:
    """Feeds from ``FILE.npz``, ``FILE.npy``, ``NAME=FILE.npy`` and ``NAME=JSON``."""
    infos = {info.name: info for info in inputs}
    feeds: dict[str, Any] = {}
    unnamed = []
    for item in given:
        name, value = _split(item, infos)
        if name and not _is_file(value):
            feeds[name] = _literal(name, value, infos.get(name))
        elif not isinstance(content := _load(value), dict):
            if name:
                feeds[name] = content
            else:
                unnamed.append(content)
        elif name:
            raise click.BadParameter(f"{value} names its own arrays: -i {value}", param_hint="-i")
        else:
            positions = (f"arr_{i}" for i in range(len(content)))
            unnamed += [content.pop(key) for key in positions if key in content]
            feeds |= content
    free = [name for name in infos if name not in feeds]
    if len(unnamed) > len(free):
        message = f"there are {len(unnamed)} arrays without names for the inputs {free}"
        raise click.BadParameter(message, param_hint="-i")
    return feeds | dict(zip(free, unnamed, strict=False))


def _split(item: str, names: Iterable[str]) -> tuple[str, str]:
    """The name, which may be empty, and the value. Either may hold an equals sign of its own."""
    # Unlike Path's, this test does not raise for JSON that is longer than a file's name may be.
    if os.path.isfile(item) or "=" not in item:
        return "", item
    known = (name for name in names if item.startswith(f"{name}="))
    name = max(known, key=len, default=item.partition("=")[0])
    return name, item[len(name) + 1 :]


def _is_file(value: str) -> bool:
    return value.lower().endswith((".npy", ".npz"))


def _literal(name: str, text: str, info: TensorInfo | None) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        message = f"{name} needs a .npy file or JSON, such as 3 or [[1, 2]]; got {text!r:.80}"
        raise click.BadParameter(message, param_hint="-i") from None
    if info is None or value is None:
        return value
    if info.dtype.hasobject:  # a tensor of strings has a shape, and a sequence or a map has none
        return value if info.shape is None else np.array(value, object)
    return converted(value, info.dtype, f"input {name!r}")


def _load(path: str) -> Any:
    try:
        # Shells leave the tilde in NAME=~/x.npy as it is.
        with open(os.path.expanduser(path), "rb") as stream:
            content = np.load(stream, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else dict(content)
    except OSError as error:
        raise click.FileError(path, error.strerror) from error
    except MemoryError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy's parser of headers each have several
        hint = "it is not a whole .npy or .npz file of numbers or strings"
        raise click.FileError(path, hint) from error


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
