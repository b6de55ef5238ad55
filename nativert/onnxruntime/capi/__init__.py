"""Where programs import onnxruntime's exceptions from."""

from nativert.onnxruntime.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
