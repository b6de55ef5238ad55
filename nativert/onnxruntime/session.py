"""InferenceSession, over a nativert model."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import nativert
from nativert.onnxruntime.binding import IOBinding, OrtValue
from nativert.onnxruntime.description import ModelMetadata, NodeArg, argument_of, metadata_of
from nativert.onnxruntime.options import RunOptions, SessionOptions
from nativert_executor.errors import ExecutionError, InputError, ModelError, UnsupportedError

PROVIDER = "CPUExecutionProvider"
_Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None


class MissingInputError(InputError, ValueError):
    """Programs written for onnxruntime catch ValueError when an input is left out."""


class InferenceSession:
    """A loaded model. ``model`` is the `nativert.Model` behind it."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: _Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: object = None,
        enable_fallback: object = None,
        read_config_from_model: int = 0,
    ) -> None:
        if read_config_from_model:
            raise UnsupportedError("nativert does not read settings from the model; pass them in")
        self._options = sess_options or SessionOptions()
        self.set_providers(providers, provider_options)
        self.model = nativert.load(path_or_bytes, **self._options.load_options())
        header, fixed = self.model.source.header, self._options.fixed_lengths
        if header is None:
            self.model.close()
            raise ModelError("InferenceSession takes ONNX files; open a .pt2 with nativert.load")
        self._metadata = metadata_of(header, self.model.metadata)
        self._inputs = [argument_of(x, fixed) for x in header.inputs if not x.has_initializer]
        self._overridable = [argument_of(x, fixed) for x in header.inputs if x.has_initializer]
        self._outputs = [argument_of(x, fixed) for x in header.outputs]
        self._strings = {x.name for x in header.inputs if x.type == "tensor(string)"}
        self._required = {info.name for info in self.model.inputs if not info.optional}
        self._fixed_axes = [
            (info.name, axis, fixed[length])
            for info in self.model.inputs
            for axis, length in enumerate(info.shape or ())
            if isinstance(length, str) and length in fixed
        ]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them."""
        if run_options is not None and run_options.terminate:
            raise ExecutionError("the run was not started, since its terminate flag is set")
        if missing := self._required.difference(input_feed):
            raise MissingInputError(
                f"the inputs {sorted(missing)} are missing; got {list(input_feed)}"
            )
        feeds = {k: v.content if isinstance(v, OrtValue) else v for k, v in input_feed.items()}
        for name in self._strings.intersection(feeds):
            feeds[name] = np.array(feeds[name], object)
        for name, axis, length in self._fixed_axes:
            if name in feeds and (shape := np.shape(feeds[name]))[axis : axis + 1] != (length,):
                raise InputError(
                    f"the options fix axis {axis} of input {name!r} at {length}; got {list(shape)}"
                )
        names = output_names or [argument.name for argument in self._outputs]
        results = self.model.run(feeds, list(dict.fromkeys(names)) if output_names else None)
        return [results[name] for name in names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls ``callback(results, user_data, error_text)`` from another thread."""
        feeds = dict(input_feed)

        def work() -> None:
            try:
                results, message = self.run(output_names, feeds, run_options), ""
            except Exception as error:  # of any kind, or the caller would wait for ever
                results, message = [], str(error) or repr(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs on the bound inputs, and copies results into the outputs that have buffers."""
        if not iobinding.outputs:
            raise InputError("no output is bound; call bind_output first")
        results = self.run(list(iobinding.outputs), iobinding.inputs, run_options)
        iobinding.results.clear()
        for buffer, result in zip(iobinding.outputs.values(), results, strict=True):
            if buffer is not None:
                buffer.update_inplace(result)
            iobinding.results.append(buffer or OrtValue(result))

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self,
        providers: _Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """As in onnxruntime, a provider that is not available gives a warning and the CPU runs."""
        for provider in [providers] if isinstance(providers, str) else providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) != PROVIDER:
                warnings.warn(f"{name} is not available; nativert runs on the CPU", stacklevel=2)

    def end_profiling(self) -> str:
        """No profile is written, so there is no file name."""
        return ""

    def enable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    disable_fallback = enable_fallback
