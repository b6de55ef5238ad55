"""Turns functions into object code, and object code into addresses."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from nativert_executor.native.elf import Image, NeedsLinkerError
from nativert_executor.native.target import Target, current_target

if TYPE_CHECKING:
    from nativert_executor.native.builder import Definition

# llvmlite's own lock has no fork handler. This one is held around every use, and across a fork.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)

_ATTRIBUTES = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'


@contextmanager
def _llvm() -> Iterator[Any]:
    with _lock:
        yield _initialised()


@cache
def _initialised() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def _machine(llvm: Any, target: Target) -> Any:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.flags, opt=2, jit=True
    )


def assemble(definitions: Sequence[Definition], target: Target, *, listing: bool = False) -> bytes:
    """Compiles functions, which may call each other by name, to one object file or its listing."""
    declarations = {name: text for d in definitions for name, text in d.declarations.items()}
    for definition in definitions:
        declarations.pop(definition.name, None)
    source = "\n".join([*declarations.values(), *(d.text for d in definitions), _ATTRIBUTES])
    with (
        _llvm() as llvm,
        llvm.create_context() as context,
        _machine(llvm, target) as machine,
        llvm.parse_assembly(source, context) as module,
    ):
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()  # invalid IR would abort the process further on
        _promote_variables(llvm, module, machine)
        return machine.emit_assembly(module).encode() if listing else machine.emit_object(module)  # type: ignore[no-any-return]


def _promote_variables(llvm: Any, module: Any, machine: Any) -> None:
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    # llvmlite never frees a builder's 1.5 KB of callbacks. Nor can one builder serve twice, since
    # each run leaves callbacks in it that point into that run's stack.
    with llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)) as builder:
        passes.run(module, builder)
    # `close` finds a base class's empty `_dispose` first, and would leak the passes.
    llvm.NewPassManager._dispose(passes)
    passes.detach()


class Library:
    """Object files loaded into this process. Their code is freed with this object."""

    def __init__(self, code: Sequence[bytes], target: Target | None = None) -> None:
        self._loaded: Image | _Engine
        try:
            self._loaded = Image(code)
        except NeedsLinkerError:
            self._loaded = _Engine(code, target or current_target())

    def address(self, name: str) -> int:
        if not (address := self._loaded.address(name)):
            raise LookupError(f"the object code does not define {name}")
        return address


class _Engine:
    """LLVM's own linker, which knows every format and CPU."""

    def __init__(self, code: Sequence[bytes], target: Target) -> None:
        with _llvm() as llvm:
            context = llvm.create_context()
            module = llvm.parse_assembly("", context)
            module.triple = target.triple
            self._engine = llvm.create_mcjit_compiler(module, _machine(llvm, target))
            for data in code:
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(data))
            self._engine.finalize_object()
        # At exit a daemon thread may still be inside the code.
        weakref.finalize(self, _unload, self._engine, context).atexit = False

    def address(self, name: str) -> int:
        with _lock:
            address: int = self._engine.get_function_address(name)
        return address


def _unload(engine: Any, context: Any) -> None:
    with _lock:
        engine.close()
        context.close()
