"""Puts scheduled steps, their kernels and their buffers together as a Program."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nativert.ir import sizes
from nativert.ir.graph import Array, Graph
from nativert.ir.loops import Scatter, Storage
from nativert.ir.sizes import Operation, Size, Symbol
from nativert.kernels.kernel import THREADS
from nativert.kernels.reach import reach
from nativert.kernels.steps import Written, write_kernel
from nativert.passes.binding import find_bindings
from nativert.passes.grouping import Group, Item
from nativert.passes.lifetimes import find_lifetimes
from nativert.passes.lowering import Lowered
from nativert.passes.memory import Control
from nativert.passes.reuse import is_copy
from nativert_executor import program as target_form
from nativert_executor.native.builder import Definition
from nativert_executor.native.linker import assemble
from nativert_executor.native.target import Target
from nativert_executor.program import Buffer, Formula, Guard, Input, Output, Program, Step, Tensor


def _same_object(value: Any) -> tuple[Any]:
    return (value,)


class Assembly:
    """``program`` lacks only its weights, which are the values of ``recipes``."""

    def __init__(
        self,
        graph: Graph,
        lowered: Lowered,
        items: Sequence[Item],
        target: Target,
        *,
        in_place: bool,
    ) -> None:
        self.recipes: list[Array] = []
        self.nodes: dict[int, Array] = {}
        self._symbols: dict[Symbol, int] = {THREADS: target_form.LANES}
        self._formulas: dict[Size, Formula] = {}
        self._buffers: list[Buffer] = []
        self._tenants: list[Sequence[Storage]] = []
        self._buffer_of: dict[Storage, int] = {}
        self._tensors: list[Tensor] = []
        self._tensor_of: dict[Storage, int] = {}
        self._functions: dict[str, Definition] = {}

        steps: list[Item] = []
        self._places: dict[Control, int] = {}
        for item in items:
            if isinstance(item, Control):
                self._places[item] = len(steps)
            if isinstance(item, Group) or item.kind != "label":
                steps.append(item)
        kernels = {x: write_kernel(x, target) for x in steps if isinstance(x, Group)}
        touched = [[*_reads(x), *_writes(x), *_scratch(x, kernels)] for x in steps]
        lifetimes = find_lifetimes(steps, touched, self._places, in_place=in_place)
        for slot in lifetimes.slots:
            self._add_buffer(slot.tenants, slot.size, lower=slot.lower, upper=slot.upper)
        for group in (lowered.inputs, lowered.outputs):
            for index, storage in enumerate(group):
                self._add_buffer([storage], storage.size * storage.dtype.itemsize, index=index)
        for root in (x.root for storages in touched for x in storages):
            self._add_other(root)

        self._bindings = find_bindings(steps, self._places, self._tenants)
        made = tuple(
            self._kernel(x, kernels[x], lifetimes.in_place.get(at, []))
            if isinstance(x, Group)
            else self._control(x)
            for at, x in enumerate(steps)
        )
        inputs = tuple(
            Input(x.name, self._tensor(x), graph.values.get(node), index in graph.written)
            for index, (x, node) in enumerate(
                zip(lowered.inputs, graph.body.parameters, strict=True)
            )
        )
        outputs = tuple(Output(x.name, self._tensor(x)) for x in lowered.outputs)
        guards = tuple(Guard(self._formula(guard), _text(guard)) for guard in graph.guards)
        greatest = self._formula(reach(x for k in kernels.values() for x in k.kernel.operands))
        self.program = Program(
            inputs,
            outputs,
            made,
            tuple(self._tensors),
            tuple(self._buffers),
            tuple(symbol.name for symbol in self._symbols),
            guards,
            (assemble([*self._functions.values()], target),) if self._functions else (),
            reach=greatest,
        )

    # Sizes, buffers and tensors

    def _symbol(self, symbol: Symbol) -> int:
        return self._symbols.setdefault(symbol, len(self._symbols))

    def _formula(self, size: Size) -> Formula:
        if isinstance(size, int):
            return int(size)
        if size not in self._formulas:
            terms = [
                _joined("*", [*map(self._atom, monomial), *([n] if n != 1 or not monomial else [])])
                for monomial, n in size.terms.items()
            ]
            self._formulas[size] = _joined("+", terms)
        return self._formulas[size]

    def _atom(self, atom: sizes.Atom) -> Formula:
        if isinstance(atom, Symbol):
            return ("symbol", self._symbol(atom))
        assert isinstance(atom, Operation)
        operands = [*map(self._formula, atom.operands)]
        if atom.name == "broadcast":
            return ("*", ("max", *operands), ("min", 1, *operands))
        return (atom.name, *operands)

    def _add_buffer(self, tenants: Sequence[Storage], size: Size, **fields: int) -> None:
        self._buffer_of |= dict.fromkeys(tenants, len(self._buffers))
        self._buffers.append(Buffer(tenants[0].kind, self._formula(size), **fields))
        self._tenants.append(tenants)

    def _add_other(self, root: Storage) -> None:
        if root not in self._buffer_of:
            is_weight = root.kind == "weight"
            index = len(self.recipes) if is_weight else 0
            self._add_buffer([root], root.size * root.dtype.itemsize, index=index)
            if is_weight and root.node is not None:
                self.recipes.append(root.node)

    def _tensor(self, storage: Storage) -> int:
        if storage not in self._tensor_of:
            base = None if storage.parent is None else self._tensor(storage.root)
            shape, strides = (
                tuple(map(self._formula, x)) for x in (storage.shape, storage.strides)
            )
            buffer, offset = self._buffer_of[storage.root], self._formula(storage.offset())
            index = self._tensor_of[storage] = len(self._tensors)
            self._tensors.append(
                Tensor(storage.name, storage.dtype, shape, strides, buffer, offset, base)
            )
            if storage.node is not None and storage.kind != "weight":
                self.nodes[index] = storage.node
        return self._tensor_of[storage]

    def _tensors_of(self, storages: Sequence[Storage]) -> tuple[int, ...]:
        return tuple(map(self._tensor, storages))

    # Steps

    def _kernel(self, group: Group, written: Written, pairs: list[tuple[Storage, Storage]]) -> Step:
        kernel, names = written.kernel, [*dict.fromkeys(stage.name for stage in group.stages)]
        # Kernels with equal text are compiled once.
        text = kernel.finish("kernel").text
        function = "kernel_" + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
        if function not in self._functions:
            self._functions[function] = kernel.finish(function)
        first = len(self._buffers)
        arguments = tuple(
            first + self._symbol(x) if isinstance(x, Symbol) else self._buffer_of[x]
            for x in kernel.arguments
        )
        step = target_form.Kernel(
            name=names[0] if len(names) == 1 else f"{names[0]} .. {names[-1]}",
            reads=self._tensors_of(_reads(group)),
            writes=self._tensors_of(_writes(group)),
            function=function,
            arguments=arguments,
            units=self._formula(written.units),
            cost=self._formula(written.nanoseconds),
            kind=written.kind,
            scratch=self._tensors_of(kernel.scratch),
            in_place=tuple((self._tensor(old), self._tensor(new)) for old, new in pairs),
            faults=tuple(kernel.faults),
            operations=self._formula(written.operations),
        )
        is_idle = pairs and len(group.stages) == 1 and is_copy(group.stages[0])
        return replace(step, units=0, cost=0) if is_idle else step

    def _control(self, control: Control) -> Step:
        common: dict[str, Any] = {
            "name": control.name,
            "reads": self._tensors_of(control.reads),
            "writes": self._tensors_of(control.writes),
        }
        if control.partner is not None:
            place = self._places[control.partner]
            if control.kind == "jump":
                return target_form.Jump(target=place, **common)
            if control.kind == "fork":
                return target_form.Fork(end=place, **common)
            return target_form.Wait(fork=place, **common)
        common |= {
            "symbols": tuple(map(self._symbol, control.symbols)),
            "binds": tuple(self._bindings.get(self._places[control], ())),
        }
        if control.kind == "measure":
            return target_form.Measure(**common)
        if control.node is None:
            return target_form.Host(function=_same_object, **common)
        options = {name: control.node.attributes[name] for name in ("function", "writes_out")}
        return target_form.Host(**options, **common)


def _joined(operator: str, operands: list[Formula]) -> Formula:
    return operands[0] if len(operands) == 1 else (operator, *operands)


def _text(guard: Size) -> str:
    return str(guard).removeprefix("(").removesuffix(")")


def _scratch(item: Item, kernels: dict[Group, Written]) -> list[Storage]:
    return kernels[item].kernel.scratch if isinstance(item, Group) else []


def _reads(item: Item) -> list[Storage]:
    """What a step needs from earlier ones."""
    if isinstance(item, Control):
        return [*item.reads]
    needed, made, begun = dict[Storage, None](), set[Storage](), set[Storage]()
    for stage in item.stages:
        loads = [*stage.reads, *(stage.writes if isinstance(stage, Scatter) else ())]
        for x in (load.storage for load in loads):
            if x not in begun and made.isdisjoint(x.lineage):
                needed[x] = None
        made.update(target.storage for target in stage.writes)
        begun.update(x for target in stage.writes for x in target.storage.lineage)
    return [x for x in needed if x.root not in item.private]


def _writes(item: Item) -> list[Storage]:
    private = item.private if isinstance(item, Group) else []
    return [x for x in item.writes if x.root not in private]
