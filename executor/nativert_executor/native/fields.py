"""Lets generated code use the shared records by their fields' names."""

from __future__ import annotations

from ctypes import Structure, c_void_p, sizeof
from typing import Any

from nativert_executor.native.builder import Function
from nativert_executor.native.values import ADDRESS, I8, I64, Operand, Pointer, Type, Value


class Fields:
    """A record at an address: ``record["name"]`` loads a field, and assigning to it stores."""

    def __init__(self, record: type[Structure], address: Value) -> None:
        self.record, self.address = record, address
        self._types: dict[str, Any] = {field[0]: field[1] for field in record._fields_}

    def at(self, name: str) -> Pointer:
        """Where a field lies, or the first element of an array."""
        declared = self._types[name]
        is_address = c_void_p in (declared, getattr(declared, "_type_", None))
        offset: int = getattr(self.record, name).offset
        return (self.address.points_to(I8) + offset).cast(ADDRESS if is_address else I64)

    def __getitem__(self, name: str) -> Value:
        return self.at(name).load()

    def __setitem__(self, name: str, value: Operand) -> None:
        self.at(name).store(0, value)

    def __add__(self, index: Value | int) -> Fields:
        place = self.address.points_to(I8) + index * sizeof(self.record)
        return Fields(self.record, place.address)

    def follow(self, name: str, record: type[Structure]) -> Fields:
        """The record that a field points to."""
        return Fields(record, self[name])

    def element(self, name: str, index: Value | int) -> Fields:
        """One of the records in an array field."""
        return Fields(self._types[name]._type_, self.at(name).address) + index

    def call(self, name: str, result: Type, *operands: Value | int) -> Value:
        """Calls the function that a field points to."""
        function = self.address.function
        return function.call(self[name], result, *map(function.integer, operands))

    def run(self, name: str, *operands: Value) -> None:
        """The same, for a function whose result is of no use."""
        self.address.function.run(self[name], *operands)


def return_if(function: Function, condition: Value, value: Operand | None = None) -> None:
    with function.when(condition):
        function.give(value)


def break_if(function: Function, condition: Value) -> None:
    with function.when(condition):
        function.leave()
