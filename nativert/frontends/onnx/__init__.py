"""The ONNX front end."""

from nativert.frontends.onnx.reader import read

__all__ = ["read"]
