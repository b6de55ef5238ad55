"""Calls of the user's operators, as host steps."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.numpy import conversion, lifting, trees
from nativert.frontends.numpy.conversion import Outside, kind_of, python_type, read
from nativert.frontends.numpy.places import Place, held
from nativert.frontends.numpy.recording import MARK, recording, refuse
from nativert.frontends.numpy.replay import MustAwait, Outcome, Replay, current
from nativert.frontends.numpy.symbolic import Symbolic
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir import tracing, values
from nativert.ir.graph import Array
from nativert_executor import Host
from nativert_executor.host import blamed


@dataclass(frozen=True)
class Declaration:
    """An operator's results, as `nativert.op` takes them."""

    shape: Any
    dtype: Any
    writes_out: bool

    def types(self, args: Any, kwargs: Any) -> tuple[list[tuple[Any, Any]], bool]:
        """The shape and dtype of each result of a call, and whether they make a tuple."""
        shape, dtype = (x(*args, **kwargs) if _is_rule(x) else x for x in (self.shape, self.dtype))
        if isinstance(dtype, list | tuple):
            return list(zip(shape, dtype, strict=True)), True
        return [(shape, dtype)], False


@dataclass(frozen=True)
class _Operand:
    """Marks the place of an operand in a call's arguments."""

    index: int
    convert: Callable[[Any], Any] | None


@dataclass(eq=False)
class _Site:
    """A call in the graph. It turns operands into arguments, and the result into arrays."""

    function: Callable[..., Any]
    name: str
    arguments: Any
    has_several: bool = False
    form: Any = None

    def _filled(self, operands: Sequence[Any], out: Any = None) -> tuple[Any, Any]:
        def leaf(item: Any) -> Any:
            if not isinstance(item, _Operand):
                return item
            return item.convert(operands[item.index]) if item.convert else operands[item.index]

        args, kwargs = trees.mapped(self.arguments, leaf, is_leaf=lambda x: type(x) is _Operand)
        return args, kwargs if out is None else {
            **kwargs,
            "out": out if self.has_several else out[0],
        }

    def invoke(self, operands: Sequence[Any], out: Any = None) -> Any:
        args, kwargs = self._filled(operands, out)
        return self.function(*args, **kwargs)

    def recalled(self, operands: Sequence[Any], out: Any = None) -> Outcome | None:
        """The outcome of this call if it has been made. While compiling, it is made now."""
        replay = current.get()
        if replay is None or not (replay.log or replay.is_compiling):
            return None
        key = [*operands, *trees.leaves(self.arguments)]
        unused = (outcome for outcome in replay.log if outcome not in replay.used)
        found = next((outcome for outcome in unused if outcome.is_of(self.function, key)), None)
        if found is None and replay.is_compiling:
            found = self._learn(replay.log, key, operands, out)
        if found is not None:
            replay.used.add(found)
            for target, value in zip(out or (), found.result if out else (), strict=True):
                target[...] = value
        return found

    def _learn(
        self, log: list[Outcome], key: list[Any], operands: Sequence[Any], out: Any
    ) -> Outcome:
        step = Host(name=self.name, function=self.function)
        operands = [_read_only(x) for x in operands]

        def keep(result: Any) -> Outcome:
            log.append(Outcome(self.function, key, deepcopy(out or result)))
            return log[-1]

        async def resolve() -> None:
            with blamed(step):
                keep(await self.invoke(operands, out))

        if is_async(self.function):
            raise MustAwait(step, resolve)
        with tracing.building(None), Replay([]), blamed(step):
            return keep(self.invoke(operands, out))

    def _arrays(self, result: Any) -> Any:
        if self.form is None:
            return result
        if trees.form(result) != self.form[0]:
            raise TypeError("its result has another structure than it had when it was compiled")
        return [leaf for leaf in trees.leaves(result) if leaf is not None]

    def run(self, *operands: Any, out: Any = None) -> Any:
        known = self.recalled(operands, out)
        return self._arrays(known.result if known else self.invoke(operands, out))

    async def run_async(self, function: Any, *operands: Any, out: Any = None) -> Any:
        """It is given the function only so that the executor can see which loop that needs."""
        known = self.recalled(operands, out)
        return self._arrays(known.result if known else await self.invoke(operands, out))


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = np.asarray(value).view()
        value.flags.writeable = False
    return value


def _is_whole(value: Any) -> bool:
    """Whether it goes to the operator as the caller's own object."""
    return isinstance(value, Outside) and value.__place__ is not None


def _require_unwritten(whole: Place) -> None:
    """Writes reach the caller's arrays when the run ends, too late for an operator to see."""
    for place, tensor in recording().arrays.items():
        if tensor.memory.value is not tensor.memory.first and place.is_within(whole):
            refuse(
                f"an operator is given {whole.text}, and would not see the write to {place.text}",
                "Give it that array as an argument of its own.",
            )


def call(function: Callable[..., Any], declared: Declaration | None, args: Any, kwargs: Any) -> Any:
    """Adds a call of an operator to the graph."""
    operands: list[Array] = []

    def operand(value: Any) -> Any:
        convert: Callable[[Any], Any] | None = None
        if isinstance(value, Symbolic):
            operands.append(read(value))
            if python_type(value) or getattr(value, "is_scalar", False):
                convert = _python_number if python_type(value) else _numpy_scalar
        elif _is_whole(value):
            _require_unwritten(value.__place__)
            if recording().scopes:  # in a loop, a later write comes before the next pass's call
                recording().afterwards.append(partial(_require_unwritten, value.__place__))
            operands.append(recording().input(value.__place__, is_opaque=True))
        elif callable(value):
            refuse(
                "a function made while tracing cannot be given to an operator", "Define it outside."
            )
        else:
            return value
        return _Operand(len(operands) - 1, convert)

    arguments = trees.mapped((args, kwargs), operand, is_leaf=_is_whole)
    site = _Site(function, tracing.current().origin, arguments)
    step = partial(site.run_async, function) if is_async(function) else site.run
    if declared is None:
        return _undeclared(site, step, operands)
    # A rule is traced like any other function, so what it reads is guarded.
    shape, dtype = (
        lifting.lift(held(x)) if _is_rule(x) and not _is_traced(x) else x
        for x in (declared.shape, declared.dtype)
    )
    pairs, site.has_several = Declaration(shape, dtype, declared.writes_out).types(args, kwargs)
    types = [(_lengths(shape), conversion.checked(dtype)) for shape, dtype in pairs]
    if declared.writes_out and any(None in shape for shape, _ in types):
        refuse("an operator that writes into out has an axis of None", "Declare every length.")
    results = ops.host(step, operands, types, writes_out=declared.writes_out)
    tensors = tuple(Tensor.new(x, is_scalar=not x.ndim) for x in results)
    return (tensors or None) if site.has_several else tensors[0]


def _is_rule(declared: Any) -> bool:
    return callable(declared) and not issubclass(kind_of(declared), type)


def _is_traced(rule: Any) -> bool:
    return isinstance(rule, Outside) or MARK in getattr(rule, "__globals__", ())


def _python_number(array: Any) -> Any:
    return array.item()


def _numpy_scalar(array: Any) -> Any:
    return array[()]


def _lengths(shape: Any) -> list[Any]:
    lengths = shape if conversion.is_sequence(shape) else [shape]
    return [None if length is None else conversion.size(length) for length in lengths]


def _undeclared(site: _Site, step: Callable[..., Any], operands: list[Array]) -> Any:
    state = recording()
    firsts = {inner: outer for scope in state.scopes for inner, outer in scope.firsts.items()}
    with Replay(state.call.host_calls, is_compiling=True):
        outcome = site.recalled(values.examples(operands, firsts))
    assert outcome is not None
    samples = [np.asarray(leaf) for leaf in trees.leaves(outcome.result) if leaf is not None]
    site.form = (trees.form(outcome.result),)
    types = [([None] * x.ndim, conversion.checked(x.dtype)) for x in samples]
    results = iter(ops.host(step, operands, types))

    def leaf(sample: Any) -> Any:
        if sample is None:
            return None
        is_scalar = np.isscalar(sample)
        return Tensor.new(next(results), is_scalar=is_scalar, is_weak=bool(python_type(sample)))

    return trees.mapped(outcome.result, leaf, trees.Node.build_traced)
