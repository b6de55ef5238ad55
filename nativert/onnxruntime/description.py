"""A model's inputs, outputs and metadata, in onnxruntime's words."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from nativert.frontends.source import Declaration, Header


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. ``type`` is written as in ``tensor(float)``."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What the file says about itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def metadata_of(header: Header, entries: Mapping[str, str]) -> ModelMetadata:
    """A model without a version has the greatest int64, as in onnxruntime."""
    return ModelMetadata(
        header.producer_name,
        header.graph_name,
        header.graph_description,
        header.domain,
        header.description,
        2**63 - 1 if header.version is None else header.version,
        dict(entries),
    )


def argument_of(value: Declaration, fixed_lengths: Mapping[str, int]) -> NodeArg:
    """The value as it is declared, with some named axes given lengths."""
    shape = [fixed_lengths.get(n, n) if isinstance(n, str) else n for n in value.shape]
    return NodeArg(value.name, value.type, shape)
