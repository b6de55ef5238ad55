"""Code that is loaded without LLVM does what LLVM's own linker makes of it."""

import ctypes
import math
import platform
import sys

import numpy as np
import pytest

from nativert_executor.native import elf, linker
from nativert_executor.native.builder import Function
from nativert_executor.native.target import current_target
from nativert_executor.native.values import ADDRESS, F64, I64

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="only ELF for x86-64"
)


def code():
    """Two files: one calls the other, which has a constant and calls the C library."""
    inner = Function(I64, ADDRESS)
    data = inner.parameters[0].points_to(F64)
    data.store(0, inner.call("cos", F64, data.load(0) * 0.3))
    inner.give(7)
    outer = Function(I64, ADDRESS)
    outer.give(outer.call("inner", I64, outer.parameters[0]) + 1)
    definitions = outer.finish("outer"), inner.finish("inner")
    return [linker.assemble([definition], current_target()) for definition in definitions]


def check(loaded):
    data = np.array([2.0])
    function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(loaded.address("outer"))
    assert function(data.ctypes.data) == 8
    assert data[0] == math.cos(2.0 * 0.3)


def test_calls_and_constants_are_relocated():
    check(elf.Image(code()))


def test_what_it_cannot_load_is_left_to_llvm(monkeypatch):
    with pytest.raises(elf.NeedsLinkerError, match="inner"):
        elf.Image(code()[:1])
    monkeypatch.setattr(elf, "_R_X86_64_64", -1)
    with pytest.raises(elf.NeedsLinkerError, match="relocation"):
        elf.Image(code())
    check(linker.Library(code()))
