"""Host steps: the rare operators that run in Python, on onnx's reference implementation."""
