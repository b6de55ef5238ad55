"""From an archive to a `Source`."""

from __future__ import annotations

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
from nativert.frontends.pt2.control import as_array
from nativert.frontends.pt2.interpreter import Scope
from nativert.frontends.pt2.schema import Graph, Json, names_in, parse_graph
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


def _require_schema(program: Json, name: str) -> None:
    version = program["schema_version"]
    if version["major"] != SCHEMA_MAJOR:
        raise UnsupportedError(
            f"{name} has schema version {version['major']}.{version['minor']}, from torch "
            f"{program.get('torch_version', 'of an unknown version')}; nativert reads version "
            f"{SCHEMA_MAJOR}. Export it with torch 2.13, or upgrade nativert."
        )


def _refuse_shared_state(
    archive: Archive, graph: Graph, signature: Signature, stored: Mapping[str, Weight]
) -> None:
    """Each piece of state is an array of its own, so a write to one could not reach another."""
    used = set(names_in([graph.outputs, *(node.operands for node in graph.nodes)]))
    pairs = zip(graph.inputs, signature.sources, strict=True)
    needed = [x for name, x in pairs if isinstance(x, Weight) and used & set(names_in(name))]
    # Small constants have become part of the graph, and are not among the weights.
    needed += [weight for name, weight in stored.items() if name not in signature.weights]
    for written in signature.state.values():
        for other in needed:
            if other is not written and archive.overlap(written, other):
                raise UnsupportedError(
                    f"the model writes to {written.name!r}, which shares memory with "
                    f"{other.name!r}. Register one buffer, and take its views in forward."
                )


def _source(archive: Archive) -> Source:
    program = archive.program()
    _require_schema(program, archive.name)
    weights, constants = archive.tensors("weights"), archive.tensors("constants")
    graph = parse_graph(program["graph_module"]["graph"])
    plans = survey(graph)
    signature = read_signature(program, graph, plans[graph], {**constants, **weights})
    _refuse_shared_state(archive, graph, signature, {**constants, **weights})
    for info in (*signature.inputs, *signature.outputs):
        if not isinstance(info.name, str):
            raise ModelError(f"{archive.name} is damaged: {info.name!r} is not a name")
    signature.call.result([None] * len(signature.outputs))  # fails if the tree needs more
    return Source(
        inputs=signature.inputs,
        outputs=signature.outputs,
        function=_Program(graph, plans, signature),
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

    def __call__(self, feeds: Mapping[str, Array], names: Sequence[str]) -> list[Array]:
        with translating(tracing.current().origin):
            return self._run(feeds, names)

    def _run(self, feeds: Mapping[str, Array], names: Sequence[str]) -> list[Array]:
        signature = self.signature
        symbols = signature.constraints.enforce(feeds)
        tensors: dict[str | Weight, Mutable] = {n: Mutable.of(x) for n, x in feeds.items()}
        for name, first in signature.state.items():
            tensors[first] = tensors.get(name) or Mutable.of(ops.weight(first))

        def value(source: Any) -> Any:
            if isinstance(source, Weight) and source not in tensors:
                tensors[source] = Mutable.of(ops.weight(source))
            if isinstance(source, str | Weight):
                return tensors[source]
            return source.value if source.value is None else _fixed(source.value)

        scope = Scope(self.graph, self.plans, signature.constraints, symbols)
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
