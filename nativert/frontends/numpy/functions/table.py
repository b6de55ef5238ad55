"""The decorator that enters a function in the table.

An argument is converted as its annotation says, so a function is written on the graph's own types.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from nativert.frontends.numpy import conversion, layouts
from nativert.frontends.numpy.layouts import DENSE, Layout
from nativert.frontends.numpy.probing import probe
from nativert.frontends.numpy.recording import refuse
from nativert.frontends.numpy.symbolic import TABLE, name_of
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir.dtypes import DType
from nativert.ir.graph import Array
from nativert.ir.sizes import Shape

_Function = TypeVar("_Function", bound=Callable[..., Any])

_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "Array": conversion.read,
    "list[Array]": lambda values: [conversion.read(value) for value in values],
    "Tensor": conversion.tensor,
    "DType": conversion.checked,
    "Size": conversion.size,
    "Shape": conversion.shape,
    "Axes": conversion.axes,
    "int": operator.index,
    "float": float,
    "bool": bool,
}


def implements(*functions: Any, gives_scalars: bool = True) -> Callable[[_Function], _Function]:
    """Each Array returned becomes a new array, or with no axes a scalar. ``out=`` is seen to."""

    def register(build: _Function) -> _Function:
        for function in functions:
            TABLE[function] = _adapted(function, build, gives_scalars)
        return build

    return register


def _adapted(function: Any, build: Callable[..., Any], gives_scalars: bool) -> Callable[..., Any]:
    def adapted(*args: Any, **kwargs: Any) -> Any:
        signature = inspect.signature(build)
        out = None if "out" in signature.parameters else kwargs.pop("out", None)
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            refuse(f"{name_of(function)} cannot be compiled with these arguments ({error})")
        for name, value in bound.arguments.items():
            parameter = signature.parameters[name]
            convert = _CONVERTERS.get(parameter.annotation.removesuffix(" | None"))
            if convert and parameter.kind is parameter.VAR_POSITIONAL:
                bound.arguments[name] = tuple(map(convert, value))
            elif convert and value is not None:
                bound.arguments[name] = convert(value)
        result = build(*bound.args, **bound.kwargs)
        if out is not None:
            return store(out, conversion.read(result))
        is_of_scalar = gives_scalars and args and isinstance(args[0], Tensor) and args[0].is_scalar
        if is_of_scalar and isinstance(result, Tensor) and not (result.ndim or result.is_weak):
            result = result.read()  # a view of a scalar is a scalar
        layout = None
        if isinstance(result, Array):
            layout = layout_of(function, args, kwargs, result.shape)
        return _wrapped(result, layout, gives_scalars)

    return adapted


def layout_of(function: Any, args: Any, kwargs: dict[str, Any], shape: Shape) -> Layout:
    """NumPy's functions give C's order to operands that have it. Otherwise each has its own way."""
    return (
        DENSE if _are_ordered([*args, *kwargs.values()]) else probe(function, args, kwargs, shape)
    )


def _are_ordered(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_are_ordered, value))
    if isinstance(value, Tensor):
        return value.ndim < 2 or value.layout.is_ordered
    return not isinstance(value, conversion.Outside) or value.__kind__ is type


def _wrapped(result: Any, layout: Layout | None, gives_scalars: bool) -> Any:
    if type(result) in (list, tuple):
        return type(result)(_wrapped(item, None, gives_scalars) for item in result)
    if not isinstance(result, Array):
        return result
    layout = layout or layouts.of_result(result.shape, [layouts.UNKNOWN])
    return Tensor.new(result, layout, is_scalar=gives_scalars and not result.ndim)


def store(out: Any, value: Array, casting: Any = "same_kind") -> Tensor:
    """Writes a result to the array given as ``out``."""
    if not isinstance(out, Tensor):
        raise TypeError("return arrays must be of ArrayType")
    require_cast(value.dtype, out.dtype, casting)
    out.write(value)
    return out


def require_cast(source: DType, target: DType, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(f"Cannot cast from {source!r} to {target!r} with casting rule {casting!r}")


def result_dtype(function: Callable[..., Any], x: Array, **options: Any) -> DType:
    """The dtype that NumPy's own function gives for an array of this one's."""
    return function(np.ones(2, x.dtype), **options).dtype  # type: ignore[no-any-return]
