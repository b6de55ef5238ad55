"""From an archive to a `Source`."""

from __future__ import annotations

import importlib
import io
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from nativert import ops
from nativert.frontends.files import Storage
from nativert.frontends.mutable import Mutable
from nativert.frontends.nodes import MALFORMED, translating
from nativert.frontends.pt2.archive import Archive
from nativert.frontends.pt2.constraints import Constraints
from nativert.frontends.pt2.interpreter import Scope, as_array
from nativert.frontends.pt2.schema import Graph, Json, parse_graph
from nativert.frontends.pt2.signature import Signature, next_name, read_signature
from nativert.frontends.pt2.survey import Plan, survey
from nativert.frontends.source import Source
from nativert.ir import tracing
from nativert.ir.graph import Array, Weight
from nativert_executor.errors import ModelError, UnsupportedError

SCHEMA_MAJOR = 8

_CORRUPT = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)


def read(source: Storage | str | os.PathLike[str] | bytes) -> Source:
    """Reads what ``torch.export.save`` wrote. Weights stay in the file until they are needed."""
    with closing(Archive(Storage.of(source).model)) as archive:
        try:
            return _source(archive)
        except (*MALFORMED, *_CORRUPT) as error:
            raise ModelError(f"{archive.name} is damaged: {error!r}") from error


def from_program(program: Any) -> Source:
    """Takes a ``torch.export.ExportedProgram``, with a copy of its weights as they are now."""
    stream = io.BytesIO()
    importlib.import_module("torch.export").save(program, stream)
    return read(stream.getvalue())


def _require_schema(program: Json, name: str) -> None:
    version = program["schema_version"]
    if version["major"] != SCHEMA_MAJOR:
        raise UnsupportedError(
            f"{name} has schema version {version['major']}.{version['minor']}, from torch "
            f"{program.get('torch_version', 'of an unknown version')}; nativert reads version "
            f"{SCHEMA_MAJOR}. Export it with torch 2.13, or upgrade nativert."
        )


def _source(archive: Archive) -> Source:
    program = archive.program()
    _require_schema(program, archive.name)
    weights, constants = archive.tensors("weights"), archive.tensors("constants")
    graph = parse_graph(program["graph_module"]["graph"])
    plans = survey(graph)
    signature = read_signature(program, graph, plans[graph], {**constants, **weights})
    return Source(
        inputs=signature.inputs,
        outputs=signature.outputs,
        function=_Program(graph, plans, signature, signature.constraints),
        metadata={"torch_version": program["torch_version"], **archive.extra_files()},
        weights=signature.weights,
        convention=signature.call,
        mutated=signature.mutated,
        state={name: (next_name(name), first) for name, first in signature.state.items()},
    )


@dataclass(frozen=True)
class _Program:
    """The function of a `Source`."""

    graph: Graph
    plans: Mapping[Graph, Plan]
    signature: Signature
    constraints: Constraints

    def __call__(self, feeds: Mapping[str, Array], names: Sequence[str]) -> list[Array]:
        with translating(tracing.current().origin):
            return self._run(feeds, names)

    def _run(self, feeds: Mapping[str, Array], names: Sequence[str]) -> list[Array]:
        signature = self.signature
        symbols = self.constraints.enforce(feeds)
        tensors: dict[str | Weight, Mutable] = {n: Mutable.of(x) for n, x in feeds.items()}
        for name, first in signature.state.items():
            tensors[first] = tensors.get(name) or Mutable.of(ops.weight(first))

        def value(source: Any) -> Any:
            if isinstance(source, Weight) and source not in tensors:
                tensors[source] = Mutable.of(ops.weight(source))
            if isinstance(source, str | Weight):
                return tensors[source]
            return source.value if source.value is None else _fixed(source.value)

        scope = Scope(self.graph, self.plans, self.constraints, symbols)
        values = scope.run([value(source) for source in signature.sources])
        results = {name: as_array(values[i]) for name, i in signature.results.items()}
        # A functional graph returns the new values that a plain one writes in place.
        for target, x in [(t, as_array(values[i])) for t, i in signature.mutations.items()]:
            tensors[target].write(x)
        for name in sorted(signature.mutated):
            tracing.write_back(feeds[name], tensors[name].read())
        results |= {next_name(n): tensors[first].read() for n, first in signature.state.items()}
        return [results[name] for name in names]


def _fixed(value: Any) -> Any:
    return ops.constant(value) if hasattr(value, "dtype") else value
