"""Output for people and for programs. Names from a model never act as markup or control codes."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nativert_executor.errors import printable


def say(text: str = "", style: str = "") -> None:
    """Prints one line."""
    Console().print(Text(printable(text), style), soft_wrap=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table. A column whose heading starts with ``>`` is aligned to the right."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in columns:
        side: Any = "right" if heading.startswith(">") else "left"
        grid.add_column(heading.lstrip(">"), justify=side, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(grid, "")


def emit(report: object) -> None:
    """Prints strict JSON, in which NaN and infinity are null."""
    lenient = json.dumps(report, default=str)
    click.echo(json.dumps(json.loads(lenient, parse_constant=lambda _: None), indent=2))


def working(activity: str) -> AbstractContextManager[object]:
    """Shows a spinner on standard error, if that is a terminal."""
    console = Console(stderr=True)
    return console.status(Text(printable(activity))) if console.is_terminal else nullcontext()


def shapes(feeds: Mapping[str, object]) -> dict[str, list[int]]:
    """The shape of each feed. A sequence or a map has an empty one."""
    return {name: list(getattr(value, "shape", ())) for name, value in feeds.items()}


def listed(shapes: Mapping[str, list[int]]) -> str:
    """Such as ``ids [1, 16], mask [1, 16]``."""
    return ", ".join(f"{name} {shape}" for name, shape in shapes.items()) or "no inputs"


def counted(count: int, noun: str) -> str:
    """Such as ``1 step`` or ``2 steps``."""
    return f"{count} {noun}{'s' * (count != 1)}"


def size(count: float) -> str:
    """Bytes, in binary units."""
    power = min(int(math.log2(max(count, 1)) // 10), 4)
    return f"{count / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{count:.0f} B"


def duration(seconds: float) -> str:
    """In the unit that suits it."""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.2f} {unit}"
