"""Writes the operator page: ``python -m nativert.frontends.onnx.catalogue > docs/operators.md``."""

from __future__ import annotations

import textwrap
from collections import defaultdict

from onnx import defs

from nativert.frontends.onnx import registry, support
from nativert.frontends.onnx.support import Route

_INTRODUCTION = """\
# ONNX operators

<!-- Generated: python -m nativert.frontends.onnx.catalogue > docs/operators.md -->

nativert reads opsets {oldest} to {newest} of the default domain, and a model's own functions.
Each operator takes one of these routes:

| Route | Meaning |
|---|---|
| Native | translated to nativert's array library, and compiled |
| Native, from onnx's function body | expanded into the operators that onnx defines it by |
| Host step | run in Python, mostly on `onnx.reference`; `host_ops=False` refuses it |
| Missing | `load` raises `UnsupportedError`, which lists all such operators of the model |

A native operator still takes a host step on strings, on complex numbers, when it rounds to
float8e8m0, and on a sequence or an optional that is an input, an output or the state of a long
loop. `statistics().host_steps` counts them.

Trees and classifiers follow the specification where onnxruntime departs from it. The label of a
two-class ensemble is always the likelier class, and base values are always added.

An `If` on sizes, or on integer or bool inputs of one element, is decided when the model is
compiled; a call with another value of such an input compiles again. So does one that changes an
input that gives an axis or a step. Other conditions, and `Loop` and `Scan`, run as native blocks.
So does an `If` on an integer once it has had three values, unless its branches differ too much.

If random nodes have `seed` attributes, every load of the model draws the same numbers, which are
not onnxruntime's. The `seed` option overrides them.
"""


def page() -> str:
    """The page for the installed onnx, in Markdown."""
    routes: dict[str, dict[Route, list[str]]] = defaultdict(lambda: defaultdict(list))
    versions = {key: operators[0].since for key, operators in registry.OPERATORS.items()}
    for schema in defs.get_all_schemas():
        key = schema.domain, schema.name
        versions[key] = max(schema.since_version, versions.get(key, 1))
    for (domain, name), opset in sorted(versions.items()):
        routes[domain][support.route(domain, name, opset)].append(name)
    parts = [_INTRODUCTION.format(oldest=support.OLDEST_OPSET, newest=defs.onnx_opset_version())]
    for domain, names in routes.items():
        parts.append(f"## {domain or 'The default domain'}\n")
        for route in filter(names.get, Route):
            line = f"**{route.value}** ({len(names[route])}): {', '.join(names[route])}"
            parts.append(textwrap.fill(line, 100) + "\n")
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
