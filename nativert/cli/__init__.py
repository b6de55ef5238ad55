"""The ``nativert`` command."""

from __future__ import annotations

from typing import Any

import click

from nativert.cli.bench import bench
from nativert.cli.inspect import inspect
from nativert.cli.pack import pack
from nativert.cli.run import run
from nativert.cli.verify import verify
from nativert_executor.errors import printable


class _Commands(click.Group):
    """Reports a user's mistake as a message, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        from nativert_executor.errors import Error

        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # which click ends quietly
            raise
        except (Error, OSError, MemoryError) as error:
            message = "\n".join([str(error), *getattr(error, "__notes__", ())])
            lines = map(printable, message.split("\n"))
            raise click.ClickException("\n".join(lines)) from error


@click.group(
    cls=_Commands,
    commands=[run, inspect, verify, bench, pack],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="nativert", prog_name="nativert")
def main() -> None:
    """Run, inspect, verify and time ONNX and .pt2 models.

    \b
    Examples:
      nativert run model.onnx -i inputs.npz -o outputs.npz
      nativert inspect model.onnx --map plan.svg
      nativert verify model.onnx
      nativert bench model.onnx -s batch=32

    \b
    Exit codes:
      0  success
      1  the model or its inputs could not be used
      2  the command line is wrong
      3  verification failed
    """
