"""What the commands that run a model share: its path, its options and its inputs."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate

import click

from nativert.cli.text import working

if TYPE_CHECKING:
    from nativert.model.loaded import LoadedModel
    from nativert.model.samples import Sampler


@dataclass(frozen=True)
class Job:
    """A loaded model, and what the user said of its inputs."""

    model: LoadedModel
    sampler: Sampler
    as_json: bool
    load_seconds: float

    def feeds(self, outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """The given inputs, and made-up values for the rest. The model is compiled for them."""
        model = self.model
        return self.sampler.accepted(lambda x: model._obtain(model._run_request(x, outputs)))

    @property
    def made_up(self) -> list[str]:
        """The names of the inputs that `feeds` makes up."""
        return [info.name for info in self.sampler.wanted]

    def advice(self) -> str:
        """The options that would replace what was made up."""
        from nativert.model.samples import size_names
        from nativert.model.signature import spelt

        wanted, chosen = self.sampler.wanted, replace(self.sampler, sizes={}).known()
        lines = ["These inputs were made up. Give real ones with -i inputs.npz, or one at a time:"]
        for info in wanted:
            option = shlex.quote(f"{info.name}={'NUMBER' if info.shape == () else 'FILE.npy'}")
            lines.append(f"  -i {option}  ({info.dtype}, shape {spelt(info.shape)})")
        free = {name: None for info in wanted for name in size_names(info) if name not in chosen}
        if free:
            options = " ".join(f"-s {shlex.quote(f'{name}=N')}" for name in free)
            lines.append(f"Or choose their sizes: {options}")
        return "\n".join(lines)


def _sizes(_: click.Context, __: click.Parameter, items: Sequence[str]) -> dict[str, int]:
    sizes = {}
    for item in items:
        name, _equals, length = item.rpartition("=")
        if not name or not length.isdecimal():
            raise click.BadParameter(f"it must be NAME=N, such as batch=4; got {item!r}")
        sizes[name] = int(length)
    return sizes


class Destination(click.Path):
    """A file to write, in a folder that exists."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, writable=True, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not Path(value).parent.is_dir():
            self.fail(f"there is no folder {Path(value).parent}", param, ctx)
        return super().convert(value, param, ctx)


_OPTIONS = (
    click.argument("path", metavar="MODEL"),
    click.option(
        "--input",
        "-i",
        "inputs",
        metavar="[NAME=]VALUE",
        multiple=True,
        help="A .npz file of inputs, a .npy file for one, or NAME=JSON. Others are made up.",
    ),
    click.option(
        "--size",
        "-s",
        "sizes",
        metavar="NAME=N",
        multiple=True,
        callback=_sizes,
        help="The length of a named axis in made-up inputs. One with no name is INPUT.AXIS.",
    ),
    click.option(
        "--threads", metavar="N", type=click.IntRange(min=1), help="[default: all the cores]"
    ),
    click.option("--precision", type=click.Choice(["float32", "bfloat16", "int8"])),
    click.option("--fuse/--no-fuse", default=True, help="Let operators share kernels."),
    click.option("--in-place/--no-in-place", default=True, help="Write over dying tensors."),
    click.option("--host-ops/--no-host-ops", default=True, help="Let operators run in Python."),
    click.option("--cache/--no-cache", default=True, help="Keep compiled code on disk."),
    click.option("--debug", is_flag=True, default=None, help="Verify memory at every step."),
    click.option(
        "--seed",
        metavar="N",
        type=click.IntRange(min=0),
        default=0,
        help="For made-up inputs and random operators.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print JSON."),
)


def takes_job(function: Callable[Concatenate[Job, ...], None]) -> Callable[..., None]:
    """Gives a command the shared options, and calls it with them as a `Job`."""

    @wraps(function)
    def command(
        path: str, inputs: Sequence[str], sizes: Mapping[str, int], as_json: bool, **rest: Any
    ) -> None:
        from nativert.cli.arrays import read_inputs
        from nativert.model.loading import load
        from nativert.model.options import Keywords
        from nativert.model.samples import Sampler
        from nativert_executor import ExecutionError, InputError

        options = {name: rest.pop(name) for name in rest.keys() & Keywords.__annotations__.keys()}
        with working(f"Reading {path}"):
            start = time.perf_counter()
            model = load(path, **options)
            seconds = time.perf_counter() - start
        with model:
            given = read_inputs(inputs, model.inputs)
            job = Job(model, Sampler(model, given, sizes, seed=options["seed"]), as_json, seconds)
            try:
                function(job, **rest)
            except (InputError, ExecutionError) as error:
                if job.made_up:
                    error.add_note(job.advice())
                raise

    for option in reversed(_OPTIONS):
        command = option(command)
    return command
