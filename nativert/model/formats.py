"""Picks the front end for a model by its content."""

from __future__ import annotations

import io
import os
import sys
from pathlib import Path
from typing import Any

from nativert.frontends.files import Storage
from nativert.frontends.source import Source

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


def read(storage: Storage, *, host_ops: bool) -> Source:
    """A zip can only be a ``.pt2``. Each front end says what a file is if it is not its kind."""
    if storage.model.read(0, min(len(_ZIP), storage.model.size)).tobytes() == _ZIP:
        from nativert.frontends import pt2

        return pt2.read(storage)
    from nativert.frontends import onnx

    return onnx.read(storage, host_ops=host_ops)
