"""Picks the front end for a model by its content."""

from __future__ import annotations

import io
import os
import sys
from pathlib import Path
from typing import Any

from nativert.frontends.source import Source
from nativert_executor import ModelError

_ZIP = b"PK\x03\x04"


def content_of(given: Any) -> Path | bytes:
    """The path or the bytes of whatever `load` was given."""
    if isinstance(given, str | os.PathLike):
        return Path(os.fsdecode(given))
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    if hasattr(given, "SerializeToString"):
        return bytes(given.SerializeToString())
    if hasattr(given, "read") and not isinstance(given, io.TextIOBase):
        return bytes(given.read())
    if (export := sys.modules.get("torch.export")) and isinstance(given, export.ExportedProgram):
        export.save(given, stream := io.BytesIO())
        return stream.getvalue()
    raise TypeError(
        "load takes the path or the bytes of an ONNX or .pt2 file, an onnx.ModelProto or an "
        f"ExportedProgram; got {type(given).__name__}. Export a torch module with "
        "torch.export.export, and compile a NumPy function with nativert.jit."
    )


def read(content: Path | bytes, *, host_ops: bool) -> Source:
    """A zip can only be a ``.pt2``. Each front end says what a file is if it is not its kind."""
    if _start(content) == _ZIP:
        from nativert.frontends import pt2

        return pt2.read(content)
    from nativert.frontends import onnx

    return onnx.read(content, host_ops=host_ops)


def _start(content: Path | bytes) -> bytes:
    if isinstance(content, bytes):
        return content[: len(_ZIP)]
    try:
        if content.exists() and not content.is_file():
            kind = "a folder" if content.is_dir() else "not a regular file"
            raise ModelError(f"{content} is {kind}. Give the path of an .onnx or .pt2 file.")
        with content.open("rb") as stream:
            return stream.read(len(_ZIP))
    except OSError as error:
        raise ModelError(f"cannot read {content}: {error.strerror}") from error
