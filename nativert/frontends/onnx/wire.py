"""Parses a model without its weights.

Protobuf would copy every embedded tensor into memory, and refuses files over 2 GB. So the large
messages are walked here first, and each long run of tensor data is replaced by its position.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, TensorProto

from nativert.frontends.files import Buffer, File
from nativert_executor.errors import ModelError

EMBEDDED = "\0embedded"
"""The external location that stands for the model's own bytes. No file can have this name."""

_SMALL = 1024
_WINDOW = 1 << 14
_DEEPEST = 100  # protobuf's own limit
_VARINT, _DELIMITED, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}
# Packed floats and doubles are laid out just as raw data is.
_DATA_FIELDS = {
    TensorProto.RAW_DATA_FIELD_NUMBER,
    TensorProto.FLOAT_DATA_FIELD_NUMBER,
    TensorProto.DOUBLE_DATA_FIELD_NUMBER,
}
_LIST_FIELDS = {
    AttributeProto.FLOATS_FIELD_NUMBER,
    AttributeProto.INTS_FIELD_NUMBER,
    AttributeProto.STRINGS_FIELD_NUMBER,
}

_OTHER_FORMATS = {
    (b"version https://git-lfs",): "a Git LFS pointer; fetch the real file with `git lfs pull`",
    (b"<!doctype", b"<html", b"<head", b"<?xml"): "a web page; download the raw file instead",
    (b"pk\x03\x04",): "a zip archive, such as a PyTorch checkpoint; export or unpack the model",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        "a pickle, such as a PyTorch state dict; export the model with torch.onnx.export"
    ),
    (b"\x1f\x8b",): "compressed with gzip; unpack it first",
    (b"gguf",): "a GGUF file; export the model to ONNX",
    (b"\x89hdf",): "an HDF5 file, such as a Keras model; export the model to ONNX",
    (b"{",): "JSON text; give the .onnx file",
}


class _CutShort(DecodeError):
    """A field runs past the end of the file."""


def parse(file: File | Buffer) -> onnx.ModelProto:
    """The model, in which large embedded tensors have become external data at `EMBEDDED`."""
    model, is_cut = onnx.ModelProto(), False
    try:
        model.ParseFromString(_Scanner(file).slim(model.DESCRIPTOR, 0, file.size, 0))
        if model.HasField("graph"):
            return model
    except DecodeError as error:
        is_cut = isinstance(error, _CutShort)
    raise ModelError(f"{file.name} is {_diagnosis(file, is_cut)}")


def _diagnosis(file: File | Buffer, is_cut: bool) -> str:
    head = file.read(0, min(file.size, 256)).tobytes()
    if not head:
        return "empty; download or export it again"
    if head[8:10] == b'{"':
        return "not an ONNX model but a safetensors file, which has weights and no graph"
    if head[4:8] in (b"ORTM", b"TFL3"):
        return "not an ONNX model but an .ort or .tflite file; give the .onnx file"
    for starts, description in _OTHER_FORMATS.items():
        if head.lstrip().lower().startswith(starts):
            return f"not an ONNX model but {description}"
    if is_cut and head[0] == onnx.ModelProto.IR_VERSION_FIELD_NUMBER << 3:
        return f"cut short after {file.size} bytes; download or copy it again"
    return "damaged, or not an ONNX model"


def _encoded(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


class _Scanner:
    def __init__(self, file: File | Buffer) -> None:
        self._file, self._start, self._window = file, 0, b""

    def _bytes(self, start: int, end: int) -> bytes:
        if start < self._start or end > self._start + len(self._window):
            length = min(max(end - start, _WINDOW), self._file.size - start)
            self._start, self._window = start, self._file.read(start, length).tobytes()
        return self._window[start - self._start : end - self._start]

    def _varint(self, position: int) -> tuple[int, int]:
        number = 0
        for index, byte in enumerate(self._bytes(position, min(position + 10, self._file.size))):
            number |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return number, position + index + 1
        raise _CutShort if position + 10 > self._file.size else DecodeError

    def _fields(self, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        """Each field's number, and where it starts, where its content starts, and where it ends."""
        while position < end:
            tag, content = self._varint(position)
            if tag & 7 == _DELIMITED:
                length, content = self._varint(content)
                stop = content + length
            elif tag & 7 == _VARINT and tag:
                stop = self._varint(content)[1]
            elif tag & 7 in _FIXED_WIDTHS:
                stop = content + _FIXED_WIDTHS[tag & 7]
            else:
                raise DecodeError
            if stop > end:
                raise _CutShort if end == self._file.size else DecodeError
            yield tag >> 3, position, content, stop
            position = stop

    def slim(self, descriptor: Any, start: int, end: int, depth: int) -> bytes:
        """A message's bytes without its large tensors."""
        if depth > _DEEPEST:
            raise DecodeError
        fields = []
        for found in self._fields(start, end):
            if descriptor is AttributeProto.DESCRIPTOR and found[0] in _LIST_FIELDS:
                return self._bytes(start, end)  # no tensor, but maybe a million items
            fields.append(found)
        is_tensor = descriptor is TensorProto.DESCRIPTOR
        has_one_run = is_tensor and sum(number in _DATA_FIELDS for number, *_ in fields) == 1
        parts = []
        for number, first, content, stop in fields:
            field = descriptor.fields_by_number.get(number) if stop - content > _SMALL else None
            if field is not None and has_one_run and number in _DATA_FIELDS:
                place = {"location": EMBEDDED, "offset": content, "length": stop - content}
                entries = [{"key": key, "value": str(value)} for key, value in place.items()]
                reference = TensorProto(external_data=entries)
                parts.append(reference.SerializeToString())
            elif field is not None and field.message_type is not None:
                inner = self.slim(field.message_type, content, stop, depth + 1)
                parts += [_encoded(number << 3 | _DELIMITED), _encoded(len(inner)), inner]
            else:
                parts.append(self._bytes(first, stop))
        return b"".join(parts)
