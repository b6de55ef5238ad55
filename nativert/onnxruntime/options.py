"""onnxruntime's settings. Those about speed are accepted, and those about results are honoured or
refused."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from nativert_executor.errors import UnsupportedError

_HARMLESS_ENTRIES = (
    "memory.",
    "optimization.disable_specified_optimizers",
    "session.allow_released_opsets_only",
    "session.disable_aot_function_inlining",
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op",
    "session.intra_op",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
    "session.x64quantprecision",  # asks for integer sums that cannot saturate, as ours are
    "disable_synchronize_execution_providers",
)
_HARMLESS_VALUES = {
    "session.load_model_format": "ONNX",
    "session.set_denormal_as_zero": "0",
    "optimization.enable_gelu_approximation": "0",
    "mlas.enable_gemm_fastmath_arm64_bfloat16": "0",
}

_process_options: dict[str, Any] = {}


def set_seed(seed: int) -> None:
    """Seeds the random operators of the sessions that are made from now on."""
    _process_options["seed"] = seed % 2**64


class GraphOptimizationLevel(IntEnum):
    """nativert optimises in the same way at every level."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Both modes run alike."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """All orders run alike."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _checked(key: str, value: str) -> str:
    if not key.startswith(_HARMLESS_ENTRIES) and _HARMLESS_VALUES.get(key) != value:
        _refuse(f"the setting {key}={value}", "remove it")
    return value


def _refuse(what: str, advice: str) -> NoReturn:
    raise UnsupportedError(f"nativert does not honour {what}, which may change results; {advice}")


@dataclass(slots=True)
class SessionOptions:
    """Of the fields, only ``intra_op_num_threads`` changes how a model runs."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    fixed_lengths: dict[str, int] = field(default_factory=dict, init=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepts the entries that are known not to change results."""
        self._entries[key] = _checked(key, value)

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"SessionOptions does not have configuration with key: {key}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, length: int) -> None:
        """Makes the session declare, and require, this length for the axes of this name."""
        self.fixed_lengths[name] = length

    def add_free_dimension_override_by_denotation(self, denotation: str, length: int) -> NoReturn:
        _refuse("overrides by denotation", "use add_free_dimension_override_by_name")

    def add_initializer(self, *args: object) -> NoReturn:
        _refuse("initializers in the options", "use session.model.update_weights")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer

    def register_custom_ops_library(self, path: str) -> NoReturn:
        _refuse(f"the operator library {path}", "write its operators with nativert.op")

    def load_options(self) -> dict[str, Any]:
        """The same as keywords for `nativert.load`."""
        if self.enable_profiling:
            warnings.warn("no profile is written; use session.model.profile(feeds)", stacklevel=3)
        if self.optimized_model_filepath:
            warnings.warn("no optimised model is written to optimized_model_filepath", stacklevel=3)
        threads = {"threads": self.intra_op_num_threads} if self.intra_op_num_threads > 0 else {}
        return _process_options | threads


@dataclass(slots=True)
class RunOptions:
    """While ``terminate`` is set, runs with these options fail instead of starting."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Accepts the entries that are known not to change results."""
        self._entries[key] = _checked(key, value)

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"RunOptions does not have configuration with key: {key}")
        return self._entries[key]

    def add_active_adapter(self, adapter: object) -> NoReturn:
        _refuse("LoRA adapters", "feed the adapter's tensors as inputs")
