"""An inference runtime for async Python, with a memory layout that is planned in the background.

    model = nativert.load("model.onnx")
    outputs = model.run({"x": x})

    async with nativert.open_model("model.onnx") as model:      # trio or asyncio
        outputs = await model.run_async({"x": x})

Each name is imported when it is first used, so ``import nativert`` costs next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nativert.control import cond as cond
    from nativert.control import fork as fork
    from nativert.control import wait as wait
    from nativert.control import while_loop as while_loop
    from nativert.custom import constant as constant
    from nativert.custom import op as op
    from nativert.frontends.source import TensorInfo as TensorInfo
    from nativert.model.base import Model as Model
    from nativert.model.jitted import jit as jit
    from nativert.model.loading import load as load
    from nativert.model.loading import open_model as open_model
    from nativert.model.profiling import Profile as Profile
    from nativert.model.statistics import Statistics as Statistics
    from nativert.model.streams import Stream as Stream
    from nativert_executor import Error as Error
    from nativert_executor import ExecutionError as ExecutionError
    from nativert_executor import InputError as InputError
    from nativert_executor import LayoutSettings as LayoutSettings
    from nativert_executor import Limiter as Limiter
    from nativert_executor import MemoryLimitError as MemoryLimitError
    from nativert_executor import ModelError as ModelError
    from nativert_executor import OverlapError as OverlapError
    from nativert_executor import OverloadedError as OverloadedError
    from nativert_executor import StepEvent as StepEvent
    from nativert_executor import UnsupportedError as UnsupportedError
    from nativert_executor import Window as Window
    from nativert_executor import Workspace as Workspace

_EXPORTS = {
    "nativert.control": ("cond", "fork", "wait", "while_loop"),
    "nativert.custom": ("constant", "op"),
    "nativert.frontends.source": ("TensorInfo",),
    "nativert.model.base": ("Model",),
    "nativert.model.jitted": ("jit",),
    "nativert.model.loading": ("load", "open_model"),
    "nativert.model.profiling": ("Profile",),
    "nativert.model.statistics": ("Statistics",),
    "nativert.model.streams": ("Stream",),
    "nativert_executor": ("LayoutSettings", "Limiter", "StepEvent", "Window", "Workspace"),
    "nativert_executor.errors": (
        "Error",
        "ExecutionError",
        "InputError",
        "MemoryLimitError",
        "ModelError",
        "OverlapError",
        "OverloadedError",
        "UnsupportedError",
    ),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:  # or type checkers would accept any misspelt name
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            value = getattr(import_module(_HOMES[name]), name)
        elif name in ("backend", "onnxruntime"):
            value = import_module(f"nativert.{name}")
        elif name == "__version__":
            value = import_module("importlib.metadata").version("nativert")
        else:
            raise AttributeError(f"module 'nativert' has no attribute {name!r}")
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
