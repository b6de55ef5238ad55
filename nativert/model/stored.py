"""A loaded model's Programs, by way of the disk cache."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nativert.cache.residue import release_llvm
from nativert.cache.weights import LEAST_PACK
from nativert.ir.dtypes import Data
from nativert.model.compiling import Recipe, compile_request, compile_traced, refuse_baked
from nativert.model.options import Feeds, Options
from nativert.model.requests import Request
from nativert_executor import Program

if TYPE_CHECKING:
    from nativert.cache.shelf import Shelf
    from nativert.compiler import Compiled
    from nativert.ir.graph import Weight


class UnmatchedProgramError(Exception):
    """A cached Program did not come out the same again, so its weights cannot be remade."""


@dataclass(frozen=True)
class Stored:
    """``request_for`` makes the model's request for some feeds and outputs."""

    shelf: Shelf
    options: Options
    request_for: Callable[[Feeds, Sequence[str]], Request]

    def obtain(
        self, request: Request, *, must_batch: bool
    ) -> tuple[Program, Recipe, Sequence[Any]]:
        """`compile_request`, unless some process has done that already."""
        options, arguments = self.options, request.arguments(None)
        assert not isinstance(arguments, str)
        settings = options.precision, options.fuse, options.in_place, options.max_batch > 1
        purpose = request.key, settings
        if found := self._find(purpose, arguments):
            return *found, arguments
        with self.shelf.turn(purpose):
            if found := self._find(purpose, arguments):
                return *found, arguments
            program, recipe, arguments = compile_request(
                request, options, {}, must_batch=must_batch, folder=self.shelf.folder
            )
            shapes = tuple(getattr(argument, "shape", ()) for argument in arguments)
            self.shelf.save(purpose, program, (shapes, recipe.batched, recipe.is_pure))
        if sum(weight.nbytes for weight in program.weights) >= LEAST_PACK:
            release_llvm()
        return program, recipe, arguments

    def _find(self, purpose: object, arguments: Sequence[Any]) -> tuple[Program, Recipe] | None:
        if (found := self.shelf.find(purpose, arguments)) is None:
            return None
        program, (shapes, batched, is_pure) = found
        weights = _Repacker(self, replace(program, weights=()), shapes)
        return program, Recipe(None, weights, frozenset(), batched, is_pure, is_cached=True)


@dataclass
class _Repacker:
    """A cached Program has no graph. The first update of its weights retraces how it was made."""

    stored: Stored
    program: Program
    shapes: Sequence[tuple[int, ...]]
    compiled: Compiled | None = None
    baked: frozenset[Weight] = frozenset()

    def __call__(self, replaced: Mapping[Weight, Weight]) -> Sequence[Data]:
        if self.compiled is not None:
            refuse_baked(self.baked, replaced)
            return self.compiled.weights(replaced)
        names = [port.name for port in self.program.outputs]
        traced = self.stored.request_for(self._feeds(), names).trace()
        compiled = compile_traced(traced, self.stored.options, replaced)
        bare = replace(compiled.program, weights=())
        if bare != self.program:
            raise UnmatchedProgramError
        self.compiled, self.baked = replace(compiled, program=bare), traced.graph.baked
        return compiled.program.weights

    def _feeds(self) -> dict[str, Data]:
        feeds = {}
        for port, shape in zip(self.program.inputs, self.shapes, strict=True):
            dtype = self.program.tensors[port.tensor].dtype
            feeds[port.name] = array = np.zeros(shape, dtype)
            if port.value is not None:
                array[...] = np.frombuffer(port.value, dtype).reshape(shape)
        return feeds
