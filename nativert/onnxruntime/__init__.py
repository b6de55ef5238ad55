"""Stands in for the onnxruntime module.

Write ``import nativert.onnxruntime as onnxruntime`` or, for code that is not yours, set
``sys.modules["onnxruntime"] = nativert.onnxruntime`` before importing it.
"""

from nativert.onnxruntime import capi
from nativert.onnxruntime.binding import IOBinding, OrtValue
from nativert.onnxruntime.description import ModelMetadata, NodeArg
from nativert.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_seed,
)
from nativert.onnxruntime.session import PROVIDER, InferenceSession

__version__ = "1.32.0"
"""The release whose interface this follows, for the programs that check."""

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def get_available_providers() -> list[str]:
    """Only the CPU's."""
    return [PROVIDER]


def get_device() -> str:
    """Always the CPU."""
    return "CPU"


def get_version_string() -> str:
    """The same as ``__version__``."""
    return __version__


def _nothing_to_do(*args: object, **kwargs: object) -> None:
    """nativert has no telemetry, no log of its own and no libraries to load."""


get_all_providers = get_available_providers
disable_telemetry_events = enable_telemetry_events = preload_dlls = _nothing_to_do
set_default_logger_severity = set_default_logger_verbosity = _nothing_to_do
