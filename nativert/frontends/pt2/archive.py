"""The zip that ``torch.export.save`` writes: its JSON, and the raw storages of its tensors."""

from __future__ import annotations

import io
import json
import math
import struct
import zipfile
import zlib
from functools import partial
from typing import Any

import numpy as np

from nativert import limits
from nativert.frontends.files import Buffer, File
from nativert.frontends.pt2.schema import Json, TensorMeta, parse_tensor
from nativert.ir.dtypes import Data
from nativert.ir.graph import Weight
from nativert_executor.errors import ModelError, UnsupportedError

_LOCAL_HEADER = struct.Struct("<26xHH")  # the lengths of an entry's name and extra field
_OVERLAP_WORK: Any = 10_000  # a question that takes NumPy more steps is answered with yes
_EXPORT_AGAIN = "Save it with torch.export.save(torch.export.export(module, inputs), path)."


class _Stream(io.RawIOBase):
    """A file as zipfile reads it."""

    def __init__(self, file: File | Buffer) -> None:
        self._file, self._position = file, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError("it is too short")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        left = max(self._file.size - self._position, 0)
        content = self._file.read(self._position, left if size < 0 else min(size, left))
        self._position += len(content)
        return content.tobytes()


class Archive:
    """An open archive. Its weights can still be read after it is closed."""

    def __init__(self, file: File | Buffer) -> None:
        self.name, self._bytes = file.name, file
        try:
            self._zip = zipfile.ZipFile(_Stream(file))
        except (zipfile.BadZipFile, OSError, NotImplementedError, ValueError) as error:
            raise ModelError(
                f"{self.name} is not a whole .pt2 archive ({error}); it may be a cut download"
            ) from None
        # Every entry lies in one folder, which is named after the file as it was first saved.
        self._entries = {entry.filename.partition("/")[2]: entry for entry in self._zip.infolist()}
        self._shared: dict[tuple[str, TensorMeta], Weight] = {}
        self._places: dict[Weight, tuple[str, int, list[int]]] = {}

    def close(self) -> None:
        self._zip.close()

    def _entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self._entries:
            raise ModelError(f"{self.name} is damaged: it has no entry {name}")
        return self._entries[name]

    def _content(self, name: str) -> bytes:
        entry = self._entry(name)
        limits.within_growth(entry.file_size, self._bytes.size, f"the entry {name}")
        self._require_plain(entry)
        try:
            with self._zip.open(entry) as stream:
                return stream.read(entry.file_size)
        except (OSError, RuntimeError) as error:  # the latter is for a password
            raise ModelError(f"{self.name} is damaged: {error}") from None

    def _require_plain(self, entry: zipfile.ZipInfo) -> None:
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnsupportedError(f"{self.name} was zipped again by a method other than deflate")

    def _json(self, name: str) -> Json:
        return json.loads(self._content(name))

    def _within(self, folder: str) -> list[str]:
        names = [n.removeprefix(folder) for n in self._entries if n.startswith(folder)]
        return [name for name in names if name and not name.endswith("/")]

    def _model_name(self) -> str:
        names = [n.removesuffix(".json") for n in self._within("models/") if n.endswith(".json")]
        if "model" in names or len(names) == 1:
            return "model" if "model" in names else names[0]
        if names:
            raise UnsupportedError(
                f"{self.name} holds several programs ({', '.join(names)}); save each by itself"
            )
        if self._within("data/aotinductor/"):
            kind = "a package that AOTInductor compiled, with no exported program"
        elif self._within("code/"):
            kind = "a TorchScript module"
        elif "data.pkl" in self._entries:
            kind = "a state dict or another pickle from torch.save, which has no graph"
        elif "serialized_exported_program.json" in self._zip.namelist():
            kind = "an export from an old torch, whose weights are pickled"
        else:
            kind = "a zip file with no exported program in it"
        raise ModelError(f"{self.name} is {kind}. {_EXPORT_AGAIN}")

    def program(self) -> Json:
        return self._json(f"models/{self._model_name()}.json")

    def extra_files(self) -> dict[str, str]:
        """The text that was saved with ``extra_files``."""
        names = self._within("extra/")
        total = sum(self._entry(f"extra/{name}").file_size for name in names)
        limits.within_growth(total, self._bytes.size, "the extra files")
        return {name: self._content(f"extra/{name}").decode() for name in names}

    def tensors(self, kind: str) -> dict[str, Weight]:
        """The ``weights`` or the ``constants``, by name. Tied ones are the same `Weight`."""
        config = f"data/{kind}/{self._model_name()}_{kind}_config.json"
        if config not in self._entries and self._within(f"data/{kind}/"):
            raise UnsupportedError(
                f"{self.name} keeps its {kind} in a pickle, as old versions of torch did, and "
                "nativert never unpickles. Save it again with a newer torch."
            )
        payloads = self._json(config)["config"]
        if pickled := [name for name, payload in payloads.items() if payload["use_pickle"]]:
            raise UnsupportedError(
                f"{self.name} has pickled {kind}, and nativert never unpickles: "
                f"{', '.join(pickled)}. Replace tensor subclasses and custom objects with plain "
                "tensors, and export again."
            )
        if "byteorder" in self._entries and self._content("byteorder") != b"little":
            raise UnsupportedError(f"{self.name} was saved on a big-endian machine")
        return {
            name: self._weight(name, f"data/{kind}/{item['path_name']}", item["tensor_meta"])
            for name, item in payloads.items()
        }

    def _weight(self, name: str, path: str, description: Json) -> Weight:
        entry, meta = self._entry(path), parse_tensor(description)
        shape, strides = ([int(n.text) for n in group] for group in (meta.sizes, meta.strides))
        first, width = int(meta.offset.text), meta.dtype.itemsize
        span = 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        start, length = (0, 0) if 0 in shape else (first * width, span * width)
        if min(first, *shape, *strides, 0) < 0 or start + length > entry.file_size:
            raise ModelError(
                f"{self.name} has {entry.file_size} bytes for {name!r}, too few for {meta.dtype} "
                f"{shape}. It is damaged, or was exported with fake or meta tensors."
            )
        self._require_plain(entry)
        unpacked = max(start + length, math.prod(shape) * width)
        limits.within_growth(unpacked, self._bytes.size, f"the tensor {name!r}")
        fetch = partial(_entry_bytes, self._bytes, entry, start, length)

        def read() -> Data:
            return np.ndarray(shape, meta.dtype, fetch(), 0, [step * width for step in strides])

        weight = self._shared.setdefault((path, meta), Weight(name, tuple(shape), meta.dtype, read))
        self._places[weight] = path, start, [step * width for step in strides]
        return weight

    def overlap(self, a: Weight, b: Weight) -> bool:
        """Whether two of its tensors have bytes in common."""
        if self._places[a][0] != self._places[b][0]:
            return False
        # Only addresses are compared, so the pages of this stand-in are never touched.
        memory = np.empty(self._entry(self._places[a][0]).file_size, np.uint8)
        x, y = (np.ndarray(w.shape, w.dtype, memory, *self._places[w][1:]) for w in (a, b))
        return bool(np.may_share_memory(x, y, _OVERLAP_WORK))


def _read(source: File | Buffer, offset: int, length: int) -> Data:
    if not 0 <= offset <= offset + length <= source.size:
        raise ModelError(f"{source.name} is damaged: an entry runs past the end of the archive")
    return source.read(offset, length)


def _entry_bytes(source: File | Buffer, entry: zipfile.ZipInfo, start: int, length: int) -> Data:
    header = _read(source, entry.header_offset, _LOCAL_HEADER.size).tobytes()
    begin = entry.header_offset + len(header) + sum(_LOCAL_HEADER.unpack(header))
    if entry.compress_type == zipfile.ZIP_STORED:
        return _read(source, begin + start, length)
    try:
        packed = _read(source, begin, entry.compress_size).data
        content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, start + length + 1)
        return np.frombuffer(content, np.uint8, length, start)
    except (zlib.error, ValueError) as error:
        raise ModelError(f"the entry {entry.filename} is damaged: {error}") from None
