"""One model's place in the cache: its description, and its Programs behind their guards."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any

from nativert.cache import codec, entries, identity
from nativert.cache.folder import Folder, key, logger
from nativert.frontends.files import Buffer, Storage
from nativert.frontends.source import Source
from nativert.ir.graph import Weight
from nativert_executor import ModelError, Program, driver_code
from nativert_executor.schedule import Schedule
from nativert_executor.sizing import Sizer

_MOST_CANDIDATES = 64


def load_driver(folder: Folder) -> None:
    """Gives the executor its driver from the cache, or else leaves one there for the next start."""
    if (environment := identity.environment(folder)) is None:
        return
    name = f"{environment}.driver"
    cached = folder.read(name)
    code = driver_code(cached)
    if cached is None and identity.is_current():
        folder.write(name, code)


def open_shelf(
    folder: Folder | None, storage: Storage, read: Callable[[], Source], settings: object
) -> tuple[Source, Shelf | None]:
    """The model, and its shelf if it can have one. ``read`` is put off if the model is known.

    ``settings`` has whatever else the result of ``read`` depends on.
    """
    if folder is None or (environment := identity.environment(folder)) is None:
        return read(), None
    digest = identity.digest(storage.model, folder)
    stem = key(environment, settings, digest)
    if listing := folder.read(f"{stem}.files"):
        for location in json.loads(listing):
            storage.external(location)
        shelf = Shelf(folder, storage, stem, digest)
        if (content := folder.read(f"{shelf.stem}.model")) and (
            description := entries.unpack(folder, content)
        ):
            return _described(description, _Deferred(read)), shelf
    source = read()
    shelf = Shelf(folder, storage, stem, digest)
    folder.write(f"{stem}.files", json.dumps(list(storage.externals)).encode())
    shelf.store(f"{shelf.stem}.model", _description(source))
    return source, shelf


class Shelf:
    """A ``purpose`` says what a Program is for, guards aside, in values that JSON can write."""

    def __init__(self, folder: Folder, storage: Storage, stem: str, digest: str) -> None:
        self.folder, self._storage, self._digest = folder, storage, digest
        self._data_digests = self._hash_data()
        self.stem = key(stem, self._data_digests)

    def _hash_data(self) -> list[str]:
        return [identity.digest(file, self.folder) for file in self._storage.externals.values()]

    def _is_unchanged(self) -> bool:
        model = self._storage.model
        is_same = isinstance(model, Buffer) or identity.digest(model, self.folder) == self._digest
        return is_same and self._hash_data() == self._data_digests

    def find(self, purpose: object, arguments: Sequence[Any]) -> tuple[Program, Any] | None:
        """A Program whose guards the arguments pass, and the notes that were saved with it."""
        for name in self.folder.names(key(self.stem, purpose), ".program")[:_MOST_CANDIDATES]:
            if content := self.folder.read(name):
                gate, _, body = content.partition(b"\n")
                if not isinstance(Sizer(Schedule(codec.decode(gate)), 1, 0).match(arguments), str):
                    found: tuple[Program, Any] | None = entries.unpack(self.folder, body)
                    if found:
                        return found
        return None

    def save(self, purpose: object, program: Program, notes: Any) -> None:
        """Stores a Program, unless it has a part that is not plain data, such as a host step."""
        with suppress(codec.UnstorableError):
            gate, _ = codec.encode(_gate(program))
            name = f"{key(self.stem, purpose)}-{key(gate.decode())}.program"
            self.store(name, (program, notes), gate + b"\n")

    def fact(self, question: str, answer: Callable[[], bool]) -> bool:
        """Something that it would take the model's file to find out, asked only once."""
        name = f"{key(self.stem, question)}.model"
        if content := self.folder.read(name):
            return bool(entries.unpack(self.folder, content))
        self.store(name, result := answer())
        return result

    def turn(self, purpose: object) -> AbstractContextManager[None]:
        """Held around a compilation, so that processes that start together compile once."""
        return self.folder.turn(key(self.stem, purpose))

    def store(self, name: str, value: Any, head: bytes = b"") -> None:
        """Writes an entry if it can, and then keeps the folder within its size."""
        try:
            content = head + entries.pack(self.folder, value)
            # What was made from a file that changed meanwhile must not be kept under its old key.
            if identity.is_current() and self._is_unchanged():
                self.folder.write(name, content)
        except (codec.UnstorableError, ModelError) as reason:
            logger.info("%s is not cached: %s", self._storage.model.name, reason)
        self.folder.evict()


def _gate(program: Program) -> Program:
    """Just what it takes to check the guards."""
    inputs = tuple(replace(port, tensor=index) for index, port in enumerate(program.inputs))
    tensors = tuple(replace(program.tensors[port.tensor], buffer=0) for port in program.inputs)
    return Program(inputs, (), (), tensors, (), program.symbols, program.guards)


def _description(source: Source) -> dict[str, Any]:
    return {
        "inputs": source.inputs,
        "outputs": source.outputs,
        "metadata": dict(source.metadata),
        "convention": source.convention,
        "mutated": source.mutated,
        "seed": source.seed,
        "header": source.header,
        "state": {name: (after, first.read()) for name, (after, first) in source.state.items()},
    }


def _described(description: dict[str, Any], deferred: _Deferred) -> Source:
    description["state"] = {
        name: (after, Weight(name, first.shape, first.dtype, first.view))
        for name, (after, first) in description["state"].items()
    }
    return Source(
        function=lambda feeds, names: deferred.source().function(feeds, names),
        weights=deferred,
        **description,
    )


class _Deferred(Mapping[str, Weight]):
    """A model's weights. It is read at their first use, and once, since they go by identity."""

    def __init__(self, read: Callable[[], Source]) -> None:
        self._read = read
        self._sources: list[Source] = []

    def source(self) -> Source:
        if not self._sources:
            self._sources.append(self._read())  # of threads that race here, the first wins
        return self._sources[0]

    def __getitem__(self, name: str) -> Weight:
        return self.source().weights[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.source().weights)

    def __len__(self) -> int:
        return len(self.source().weights)
