"""One walk over a program when it is loaded: its adapters, and the tensors that it writes."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from nativert.frontends.pt2.blocks import Block, Branch, Inline, Loop, Scan, block_of
from nativert.frontends.pt2.calls import Binding, bind
from nativert.frontends.pt2.numbers import operator_named
from nativert.frontends.pt2.schema import Graph, Name, Node, names_in
from nativert_executor.errors import ModelError, UnsupportedError

Step = tuple[Node, Binding | None]

_LAYOUT_QUERIES = ("aten.sym_stride.", "aten.sym_storage_offset.")


@dataclass
class Plan:
    """What is known of one graph before it is traced.

    ``steps`` are the nodes to run, each with its binding if it is an operator on tensors. ``bases``
    maps each alias to the tensor that owns its storage. ``written`` has the owners written to.
    """

    steps: list[Step] = field(default_factory=list)
    bases: dict[str, str] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)

    def base(self, name: str) -> str:
        return self.bases.get(name, name)

    def write(self, tensors: Any) -> None:
        self.written.update(map(self.base, names_in(tensors)))


def survey(graph: Graph) -> dict[Graph, Plan]:
    """A plan for the graph and each of its blocks. All that is unsupported is refused at once."""
    plans: dict[Graph, Plan] = {}
    missing: Counter[str] = Counter()
    _walk(graph, plans, missing)
    if missing:
        listed = ", ".join(f"{target} ({count})" for target, count in sorted(missing.items()))
        raise UnsupportedError(
            f"the model uses operators that nativert does not have: {listed}. Decompose them "
            "before saving: torch.export.save(program.run_decompositions(), path). Any that "
            "remain must be rewritten with other operators."
        )
    return plans


def _walk(graph: Graph, plans: dict[Graph, Plan], missing: Counter[str]) -> None:
    plan = plans[graph] = Plan()
    defined = set(names_in(graph.inputs))
    for node in graph.nodes:
        _require_defined(node.operands, defined, node.label)
        defined.update(names_in(node.outputs))
        for inner in node.operands:
            if isinstance(inner, Graph):
                _walk(inner, plans, missing)
        binding = bind(node, graph)
        plan.steps.append((node, binding))
        if (block := block_of(node)) is not None:
            _follow(node, block, plan, plans)
        elif binding is not None:
            plan.write([binding.target, binding.updated])
            if binding.viewed is not None:
                base = plan.base(binding.viewed.text)
                plan.bases.update(dict.fromkeys(names_in(node.outputs), base))
        elif operator_named(node.target) is None:
            missing[node.target] += 1
    _require_defined(graph.outputs, defined, "an output")
    plan.steps = _needed(_without_layout_checks(plan.steps), graph)


def _without_layout_checks(steps: list[Step]) -> list[Step]:
    """Export asserts things of strides and offsets, which do not exist here."""
    kept: list[Step] = []
    of_layout: set[str] = set()
    for node, binding in steps:
        is_derived = not of_layout.isdisjoint(names_in(node.operands))
        if node.target.startswith(_LAYOUT_QUERIES) or (is_derived and operator_named(node.target)):
            of_layout.update(names_in(node.outputs))
        if not (is_derived and _is_assertion(node)):
            kept.append((node, binding))
    return kept


def _is_assertion(node: Node) -> bool:
    return not any(names_in(node.outputs))


def _needed(steps: list[Step], graph: Graph) -> list[Step]:
    """Those with an effect, and those that the outputs depend on."""
    kept, used = [], set(names_in(graph.outputs))
    for node, binding in reversed(steps):
        writes = binding is not None and bool(binding.target or binding.updated)
        is_used = not used.isdisjoint(names_in(node.outputs))
        if is_used or writes or _is_assertion(node) or block_of(node):
            kept.append((node, binding))
            used.update(names_in(node.operands))
    return kept[::-1]


def _require_defined(values: Any, defined: set[str], user: str) -> None:
    if unknown := sorted(set(names_in(values)) - defined):
        raise ModelError(f"the model is damaged: {user} uses {unknown}, which nothing defines")


def written_operands(block: Graph, operands: list[Any], plan: Plan) -> list[Any]:
    """The operands that a block, whose plan is given, writes to."""
    pairs = zip(block.inputs, operands, strict=True)
    return [x for name, x in pairs if isinstance(name, Name) and name.text in plan.written]


def _follow(node: Node, block: Block, plan: Plan, plans: dict[Graph, Plan]) -> None:
    match block:
        case Inline(body, operands):
            plan.write(written_operands(body, operands, plans[body]))
            passed = dict(zip(body.inputs, operands, strict=True))
            # Results that alias an operand, or each other, go on doing so outside.
            for inner, outer in zip(names_in(body.outputs), names_in(node.outputs), strict=True):
                owner = passed.setdefault(Name(plans[body].base(inner)), Name(outer))
                plan.bases[outer] = plan.base(owner.text)
        case Branch(_, if_true, if_false, operands):
            for body in (if_true, if_false):
                plan.write(written_operands(body, operands, plans[body]))
        case Loop(test, body, carried, fixed):
            for block_graph in (test, body):
                plan.write(written_operands(block_graph, carried + fixed, plans[block_graph]))
        case Scan(body, carried, sequences, fixed):
            if written_operands(body, carried + sequences + fixed, plans[body]):
                raise UnsupportedError(
                    f"{node.label}: map and scan cannot write to their operands in place; "
                    "return the new values from the body"
                )
