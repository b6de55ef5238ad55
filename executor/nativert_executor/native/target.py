"""The CPU that code is generated for: this one, unless ``NATIVERT_CPU`` names another."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache

from nativert_executor.errors import UnsupportedError

_V3 = frozenset({"avx", "avx2", "fma", "f16c"})
_V4 = _V3 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
_VNNI = _V4 | {"avx512vnni"}
# LLVM cannot be asked what a named CPU has, so these are the names that can be chosen.
_NAMED = {
    name: features
    for names, features in {
        "x86-64 x86-64-v2 generic neoverse-n1 cortex-a72": frozenset[str](),
        "x86-64-v3 haswell broadwell skylake znver1 znver2 znver3": _V3,
        "x86-64-v4 skylake-avx512": _V4,
        "cascadelake icelake-server": _VNNI,
        "cooperlake sapphirerapids znver4 znver5": _VNNI | {"avx512bf16"},
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Target:
    """An LLVM triple and CPU name. ``flags`` corrects the name's features, in LLVM's syntax."""

    triple: str
    cpu: str
    features: frozenset[str]
    flags: str = ""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.features >= _V4 else 32 if self.features >= _V3 else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32


def current_target() -> Target:
    return _target(os.environ.get("NATIVERT_CPU", ""))


@cache
def _target(name: str) -> Target:
    import llvmlite.binding as llvm

    triple, host = llvm.get_process_triple(), llvm.get_host_cpu_features()
    present = frozenset(feature for feature, on in host.items() if on)
    if not name:
        return Target(triple, llvm.get_host_cpu_name(), present, host.flatten())
    is_x86_name = name not in ("generic", "neoverse-n1", "cortex-a72")
    if name not in _NAMED or is_x86_name != triple.startswith("x86_64"):
        raise UnsupportedError(
            f"NATIVERT_CPU={name} is not a CPU that {triple} can be compiled for. "
            f"Unset it, or choose from: {', '.join(_NAMED)}."
        )
    if missing := _NAMED[name] - present:
        raise UnsupportedError(
            f"NATIVERT_CPU={name} needs {', '.join(sorted(missing))}, which this CPU lacks."
        )
    # A name must not bring in instructions that this CPU would trap on.
    absent = ",".join(f"-{feature}" for feature, on in host.items() if not on)
    return Target(triple, name, _NAMED[name], absent)
