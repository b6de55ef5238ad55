import os

# onnxruntime, which the tests compare with, would otherwise report its use over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
