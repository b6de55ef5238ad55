"""onnxruntime's names for nativert's errors."""

from nativert_executor import errors

Fail = errors.Error
InvalidArgument = errors.InputError
InvalidGraph = InvalidProtobuf = NoModel = NoSuchFile = errors.ModelError
EngineError = EPFail = RuntimeException = errors.ExecutionError
NotImplemented = errors.UnsupportedError
