"""Reads the module's own calling convention: torch's trees of arguments and results."""

from __future__ import annotations

import json

from nativert.frontends.pt2.schema import Json
from nativert.frontends.trees import Tree


def parse_tree(text: str, fields: Json) -> Tree:
    """``fields`` has the field names of each named tuple."""
    _, root = json.loads(text)
    return _tree(root, fields)


def _tree(spec: Json, fields: Json) -> Tree:
    kind, context = spec["type"], spec["context"]
    if kind is None:
        return Tree()
    children = tuple(_tree(child, fields) for child in spec["children_spec"])
    if kind == "collections.namedtuple":
        return Tree(tuple(fields[context]["field_names"]), children, "namedtuple")
    keys = _keys(context)
    if isinstance(keys, list) and len(keys) == len(children) and (keys or "dict" in kind.lower()):
        return Tree(tuple(keys), children, "dict")
    return Tree(
        tuple(range(len(children))), children, "list" if kind == "builtins.list" else "tuple"
    )


def _keys(context: Json) -> Json:
    """The keys of a dict, a dataclass or a model-output class, from what its class recorded."""
    if isinstance(context, str) and context.startswith("["):
        context = json.loads(context)
    match context:
        case {"dict_context": keys}:  # a defaultdict
            return keys
        case [list(keys), list()]:  # a dataclass: its fields with values, and those without
            return keys
    return context
