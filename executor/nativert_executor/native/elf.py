"""Loads the compiler's x86-64 object files without LLVM, which would cost a process that has
nothing to compile 20 ms and 40 MB.

JIT code is in the large code model, where every relocation is an absolute 64-bit address.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
from collections.abc import Sequence
from typing import NamedTuple

from nativert_executor.memory import anonymous

_HEADER = struct.Struct("<6s12xH20xQ12xH")  # identity, machine, where the sections are, how many
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<IBxHQ8x")  # name, binding and type, section, value
_RELOCATION = struct.Struct("<QIIq")  # offset, type, symbol, addend

_ELF64_LITTLE, _EM_X86_64, _R_X86_64_64 = b"\x7fELF\x02\x01", 62, 1
_SHT_PROGBITS, _SHT_SYMTAB, _SHT_RELA = 1, 2, 4
_SHF_WRITE, _SHF_ALLOC = 1, 2


class NeedsLinkerError(Exception):
    """The code has something that only a full linker can load."""


class _Section(NamedTuple):
    type: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int


class _Object:
    """One file, whose sections are given ``places`` in an image from ``start`` to ``end``."""

    def __init__(self, data: bytes, start: int) -> None:
        identity, machine, table, count = _HEADER.unpack_from(data)
        if (identity, machine) != (_ELF64_LITTLE, _EM_X86_64) or not count:
            raise NeedsLinkerError("it is not ELF for x86-64")
        self.data, self.end = data, start
        rows = _SECTION.iter_unpack(data[table : table + count * _SECTION.size])
        self.sections = list(map(_Section._make, rows))
        self.places: dict[int, int] = {}
        for index, section in enumerate(self.sections):
            if section.flags & _SHF_ALLOC:
                if section.flags & _SHF_WRITE or section.type != _SHT_PROGBITS:
                    raise NeedsLinkerError("it has more than code and constants")
                self.places[index] = self.end + -self.end % max(section.alignment, 1)
                self.end = self.places[index] + section.size
        symbols = next(section for section in self.sections if section.type == _SHT_SYMTAB)
        names = self.content(self.sections[symbols.link])
        self.symbols = [
            (names[name : names.index(0, name)].decode(), bool(kind >> 4), section, value)
            for name, kind, section, value in _SYMBOL.iter_unpack(self.content(symbols))
        ]

    def content(self, section: _Section) -> bytes:
        return self.data[section.offset : section.offset + section.size]


class Image:
    """Linked code, which is never writable and executable at once. It is freed with this object."""

    def __init__(self, code: Sequence[bytes]) -> None:
        files, end = [], 0
        for data in code:
            files.append(_Object(data, end))
            end = files[-1].end
        self._process = ctypes.CDLL(None)
        self._memory = memory = anonymous(end + 1)
        self._base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self._exports: dict[str, int] = {
            name: self._base + file.places[section] + value
            for file in files
            for name, is_global, section, value in file.symbols
            if is_global and section in file.places
        }
        for file in files:
            self._place(file)
        start, size = ctypes.c_void_p(self._base), ctypes.c_size_t(len(memory))
        if self._process.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
            raise NeedsLinkerError("the system refused to make it executable")

    def address(self, name: str) -> int:
        """Where a function starts, or 0 if there is none of that name."""
        return self._exports.get(name, 0)

    def _place(self, file: _Object) -> None:
        for index, place in file.places.items():
            section = file.sections[index]
            self._memory[place : place + section.size] = file.content(section)
        for section in file.sections:
            if section.type != _SHT_RELA or section.info not in file.places:
                continue
            for offset, kind, symbol, addend in _RELOCATION.iter_unpack(file.content(section)):
                if kind != _R_X86_64_64:
                    raise NeedsLinkerError(f"it has a relocation of type {kind}")
                name, _, home, value = file.symbols[symbol]
                is_here = home in file.places
                target = self._base + file.places[home] + value if is_here else self._outside(name)
                place = file.places[section.info] + offset
                struct.pack_into("<Q", self._memory, place, (target + addend) % (1 << 64))

    def _outside(self, name: str) -> int:
        try:
            return (
                self.address(name) or ctypes.cast(self._process[name], ctypes.c_void_p).value or 0
            )
        except AttributeError:
            raise NeedsLinkerError(f"the process does not export {name}") from None
