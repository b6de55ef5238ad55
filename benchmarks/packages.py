"""Runs the magika and piper packages, unmodified, on onnxruntime and on its stand-in.

``python -m benchmarks.packages ZOO``. The exit status is 1 if their answers differ.
"""

from __future__ import annotations

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import click
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx.json"
_TEXT = "Hello there. The quick brown fox jumps over the lazy dog, twice!"
_SCORE_ERROR = 1e-4
_AUDIO_ERROR = 1e-3


@dataclass(frozen=True)
class Answers:
    """What magika fed its model, got back and concluded, and piper's audio without noise."""

    features: np.ndarray
    scores: np.ndarray
    labels: list[str]
    audio: np.ndarray


def answers(zoo: Path, files: list[Path], *, stand_in: bool) -> Answers:
    """Runs both packages on one of the two runtimes."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if stand_in:
        import nativert.onnxruntime

        sys.modules["onnxruntime"] = nativert.onnxruntime
    from huggingface_hub import hf_hub_download
    from magika import Magika
    from onnxruntime import InferenceSession
    from piper import PiperVoice, SynthesisConfig

    run, calls = InferenceSession.run, []

    def recorded(session: Any, names: list[str], feeds: dict[str, Any]) -> Any:
        outputs = run(session, names, feeds)
        calls.append((np.array(feeds["bytes"], np.int32), outputs[0]))
        return outputs

    with mock.patch.object(InferenceSession, "run", recorded):
        labels = [str(result.output.label) for result in Magika().identify_paths(files)]
    features, scores = map(np.concatenate, zip(*calls, strict=True))
    voice = PiperVoice.load(zoo / "piper.onnx", hf_hub_download(*_VOICE))
    chunks = voice.synthesize(_TEXT, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    audio = np.concatenate([chunk.audio_float_array for chunk in chunks])
    return Answers(features, scores, labels, audio)


def _in_numpy(path: Path, features: np.ndarray, real: int) -> np.ndarray:
    """magika's scores by onnx's reference, with the element type ``real`` for every float."""
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            values = numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(real))
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for node in model.graph.node:
        if node.op_type == "Cast" and node.attribute[0].i == TensorProto.FLOAT:
            node.attribute[0].i = real
    evaluator: Any = ReferenceEvaluator(model)
    return np.concatenate([evaluator.run(None, {"bytes": row[None]})[0] for row in features])


def _scores_are_right(path: Path, ours: Answers, theirs: Answers) -> bool:
    """Compares each file's scores with float64's.

    magika takes variances as differences of squares, which cancel for a short file that is mostly
    padding. No float32 runtime is near there, so ours may be twice as far as the worse of two.
    """
    exact = _in_numpy(path, theirs.features, TensorProto.DOUBLE)
    plain = _in_numpy(path, theirs.features, TensorProto.FLOAT)
    scores = {"nativert": ours.scores, "onnxruntime": theirs.scores, "NumPy in float32": plain}
    errors = {name: np.array(list(map(_error, x, exact))) for name, x in scores.items()}
    for name, each in errors.items():
        figures = f"median {np.median(each):.1e}, worst {each.max():.1e}"
        click.echo(f"magika: error of {name} against float64: {figures}")
    own, *others = errors.values()
    return bool(np.all(own <= np.maximum(_SCORE_ERROR, 2 * np.maximum(*others))))


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(zoo: Path) -> None:
    # NumPy's own folder has sources, tables, libraries and text. Take two files of each kind.
    paths = sorted(path for path in Path(np.__file__).parent.rglob("*.*") if path.is_file())
    kinds = sorted({path.suffix for path in paths})
    files = [path for kind in kinds for path in [p for p in paths if p.suffix == kind][:2]]
    # A package binds its runtime when it is imported, so each runtime needs a new process.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        runs = [pool.submit(answers, zoo, files, stand_in=choice) for choice in (True, False)]
        ours, theirs = (run.result() for run in runs)
    same = sum(a == b for a, b in zip(ours.labels, theirs.labels, strict=True))
    click.echo(f"magika: {same} of {len(files)} labels agree")
    scores_are_right = _scores_are_right(zoo / "magika.onnx", ours, theirs)
    audio_error = _error(ours.audio, theirs.audio)
    click.echo(f"piper: {len(ours.audio)} samples differ by {audio_error:.1e}")
    if not (same == len(files) and scores_are_right and audio_error <= _AUDIO_ERROR):
        sys.exit(1)


if __name__ == "__main__":
    main()
