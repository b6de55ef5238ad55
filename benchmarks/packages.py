"""Runs the magika and piper packages, unmodified, on onnxruntime and on its stand-in.

``python -m benchmarks.packages ZOO``. The exit status is 1 if their answers differ.
"""

from __future__ import annotations

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np

_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx.json"
_TEXT = "Hello there. The quick brown fox jumps over the lazy dog, twice!"
# magika takes variances as differences of squares. For a short file, which is mostly padding,
# the order of a sum then moves its probabilities by as much as 2%.
_SCORE_ERROR = 1e-3
_AUDIO_ERROR = 1e-3


def answers(
    zoo: Path, files: list[Path], *, stand_in: bool
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """magika's labels and scores, and piper's audio with its noise at zero."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if stand_in:
        import nativert.onnxruntime

        sys.modules["onnxruntime"] = nativert.onnxruntime
    from huggingface_hub import hf_hub_download
    from magika import Magika
    from piper import PiperVoice, SynthesisConfig

    results = Magika().identify_paths(files)
    voice = PiperVoice.load(zoo / "piper.onnx", hf_hub_download(*_VOICE))
    chunks = voice.synthesize(_TEXT, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return (
        [str(result.output.label) for result in results],
        np.array([result.score for result in results]),
        np.concatenate([chunk.audio_float_array for chunk in chunks]),
    )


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
        runs = [pool.submit(answers, zoo, files, stand_in=ours) for ours in (True, False)]
        (labels, scores, audio), expected = (run.result() for run in runs)
    same = sum(a == b for a, b in zip(labels, expected[0], strict=True))
    score_error, audio_error = _error(scores, expected[1]), _error(audio, expected[2])
    click.echo(f"magika: {same} of {len(files)} labels agree; scores differ by {score_error:.1e}")
    click.echo(f"piper: {len(audio)} samples differ by {audio_error:.1e}")
    if not (same == len(files) and score_error <= _SCORE_ERROR and audio_error <= _AUDIO_ERROR):
        sys.exit(1)


if __name__ == "__main__":
    main()
