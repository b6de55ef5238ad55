"""What a traced function holds in place of an ndarray or a NumPy scalar."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from nativert.frontends.mutable import Mutable, Storage
from nativert.frontends.numpy.layouts import DENSE, Layout
from nativert.frontends.numpy.numbers import length
from nativert.frontends.numpy.places import Place
from nativert.frontends.numpy.recording import Retry, is_asked_by_user, recording, refuse
from nativert.frontends.numpy.symbolic import ARITHMETIC, Symbolic, call
from nativert.ir import sizes, tracing, values
from nativert.ir.dtypes import DType
from nativert.ir.graph import Array, Block, ancestors


@dataclass(eq=False)
class Memory(Storage):
    """A storage that knows which block made it, and what a write to it would bring into play.

    ``perhaps`` has the memories that NumPy might have made the same as this one.
    """

    block: Block = field(default_factory=lambda: tracing.current().blocks[-1])
    hangs_on_strides: bool = False
    hangs_on_shapes: bool = False
    perhaps: list[Memory] = field(default_factory=list)
    is_in_doubt: bool = False

    def check_readable(self) -> None:
        if self.block not in tracing.current().blocks:
            refuse("an array made in a branch, loop or fork is used outside it", "Return it.")
        if self.is_in_doubt:
            refuse(
                "an array was written after a call, such as a reshape, that may or may not have "
                "copied it",
                "Give that call a .copy().",
            )

    def may_be(self, other: Memory) -> None:
        """Notes that a write to either leaves the other unknown."""
        self.perhaps.append(other)
        other.perhaps.append(self)

    def prepare_write(self) -> None:
        state = recording()
        scope = state.scopes[-1] if state.scopes else None
        if scope and self.block in tracing.current().blocks[: scope.depth]:
            if scope.carried is None:
                refuse("a fork writes to an array from outside it", "Return a new array instead.")
            if self not in scope.carried:
                scope.carried.append(self)
                raise Retry
        state.needs_strides |= self.hangs_on_strides
        state.needs_shapes |= self.hangs_on_shapes
        others = list(self.perhaps)
        while others:
            if (other := others.pop()) is not self and not other.is_in_doubt:
                other.is_in_doubt = True
                others += other.perhaps


@dataclass(eq=False, repr=False)
class Tensor(Symbolic):
    """A scalar is immutable. A weak one stands for a Python number, and promotes like one.

    ``place`` is where the caller's own array is, if this is that very object, and ``owner`` where
    the one is that it is a view of.
    """

    mutable: Mutable
    layout: Layout = DENSE
    is_scalar: bool = False
    is_weak: bool = False
    is_read_only: bool = False
    place: Place | None = None
    owner: Place | None = None

    @classmethod
    def new(cls, value: Array, layout: Layout = DENSE, **traits: Any) -> Tensor:
        return cls(Mutable(Memory(value), (), value.shape, value.dtype), layout, **traits)

    @classmethod
    def weak(cls, value: Array) -> Tensor:
        return cls.new(value, is_scalar=True, is_weak=True)

    @property
    def memory(self) -> Memory:
        assert isinstance(self.mutable.storage, Memory)
        return self.mutable.storage

    def alias(self, mutable: Mutable, layout: Layout, *, is_read_only: bool = False) -> Tensor:
        if self.is_scalar:
            return Tensor.new(mutable.read())
        return Tensor(
            mutable, layout, is_read_only=is_read_only or self.is_read_only, owner=self.owner
        )

    def read(self) -> Array:
        self.memory.check_readable()
        return self.mutable.read()

    def write(self, value: Array) -> None:
        if self.is_scalar:
            raise TypeError(f"'numpy.{self.dtype}' object does not support item assignment")
        if self.is_read_only:
            raise ValueError("assignment destination is read-only")
        if self.owner and not recording().same(
            self.owner.attribute("flags").attribute("writeable")
        ):
            raise ValueError(f"assignment destination {self.owner.text} is read-only")
        self.memory.check_readable()
        self.memory.prepare_write()
        self.mutable.write(value)

    @property
    def is_decidable(self) -> bool:
        """Whether the value comes only from constants, sizes and numbers that can be guarded."""
        value, scalars = self.read(), recording().scalars
        inputs = (node for node in ancestors(value) if node.primitive == "parameter")
        return all(node in scalars for node in inputs) and values.is_decidable(value)

    def concrete(self) -> Any:
        if not self.is_decidable:
            refuse(
                "Python needs the value of an array, which is not known when compiling",
                "Use np.where or nativert.cond for an `if`, nativert.while_loop for a `while`, "
                "and @nativert.op for anything else.",
            )
        value = np.asarray(values.concrete(self.read())).view()
        value.flags.writeable = False
        return value.item() if self.is_weak else value[()] if self.is_scalar else value

    def operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        is_sequence = any(isinstance(x, list | tuple) for x in operands)
        is_foreign = any(x is None or isinstance(x, str) for x in operands)
        if is_foreign and function in (operator.eq, operator.ne) and not self.is_scalar:
            return call(np.full, self.shape, function is operator.ne)
        if is_foreign or (self.is_weak and is_sequence):
            return NotImplemented
        return call(function, *operands)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.concrete(), dtype)

    def __repr__(self) -> str:
        if is_asked_by_user():
            return repr(self.concrete())
        return f"<traced {self.dtype}{tracing.describe(self.mutable.shape)}>"

    def __getattr__(self, name: str) -> Any:
        if name in _LIKE_FUNCTIONS:
            return lambda *args, **kwargs: call(getattr(np, name), self, *args, **kwargs)
        if name.startswith("__") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        member = getattr(np.ndarray, name)
        return partial(call, member, self) if callable(member) else call(member, self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(np.ndarray):
            refuse(f"assigning to ndarray.{name} cannot be compiled", "Use reshape, or a[...] =.")
        object.__setattr__(self, name, value)

    @property
    def dtype(self) -> DType:
        return self.mutable.dtype

    @property
    def ndim(self) -> int:
        return self.mutable.ndim

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(length, self.mutable.shape))

    @property
    def size(self) -> Any:
        return length(sizes.product(self.mutable.shape))

    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.dtype.itemsize)
    real = property(lambda self: self)
    T = property(lambda self: call(np.transpose, self))
    mT = property(lambda self: call(np.matrix_transpose, self))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(call(np.any, self == value))

    def __getitem__(self, key: Any) -> Any:
        return call(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        call(operator.setitem, self, key, value)

    def __copy__(self) -> Any:
        return self if self.is_scalar else call(np.copy, self)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()


_LIKE_FUNCTIONS = frozenset(
    """all any argmax argmin argpartition argsort conj conjugate cumprod cumsum diagonal dot max
    mean min nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var
    """.split()  # noqa: SIM905
)


def _install_in_place(name: str) -> None:
    function = getattr(operator, f"__i{name}__")

    def method(self: Tensor, other: Any) -> Any:
        return NotImplemented if self.is_scalar else call(function, self, other)

    setattr(Tensor, f"__i{name}__", method)


for _name in ARITHMETIC:
    _install_in_place(_name)
