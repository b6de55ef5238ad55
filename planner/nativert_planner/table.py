"""minimalloc's CSV format: `id,lower,upper,size`, an optional `alignment`, and `offset` added."""

import csv
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

from nativert_planner.plan import Buffer, Plan

_REQUIRED = ("id", "lower", "upper", "size")
_COLUMNS = (*_REQUIRED, "alignment")
_HEADER_WITHIN = 50  # rows, which leaves room for a title
_LONGEST_NUMBER = 40
_TOTALS = ("total", "totals", "grand total", "sum")

_PLAIN = re.compile(r"([+-]?\d+)(?:[.,]0*)?")
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([,.'\s\u2019])(?:\d{2,3}\2)*\d{3})(?:(?!\2)[.,]0+)?")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_SCIENTIFIC = re.compile(r"[+-]?\d(?:[.,]\d+)?[eE]\+?\d{1,2}")
# A spreadsheet would run such an id as a formula, unless an apostrophe marks it as text.
_FORMULA = re.compile(r"'*(?![+-]?\d+$)[=+@-]")


class TableError(ValueError):
    """A CSV file does not describe buffers."""


@dataclass(frozen=True, slots=True)
class Table:
    """Buffers, with the id that each has in its file."""

    ids: tuple[str, ...]
    buffers: tuple[Buffer, ...]


def read_csv(path: str | os.PathLike[str]) -> Table:
    """Read buffers from a CSV file, or raise `TableError` with the line that is wrong.

    Cells may be separated by commas, semicolons or tabs. Columns may come in any order and case.
    Other columns, empty rows and rows above the header are ignored.
    """
    # Only ids can be other than ASCII, and whatever their encoding they are written back intact.
    text = Path(path).read_text(encoding="utf-8-sig", errors="surrogateescape")
    try:
        return _parse(text)
    except TableError as error:
        raise TableError(f"{path}: {error}") from None


def write_csv(path: str | os.PathLike[str], table: Table, plan: Plan) -> None:
    """Write `table` with the offsets of `plan`. It has `alignment` if any buffer needs one."""
    aligned = any(buffer.alignment > 1 for buffer in table.buffers)
    columns = _COLUMNS if aligned else _REQUIRED
    rows: list[list[object]] = [[*columns, "offset"]]
    for name, buffer, offset in zip(table.ids, table.buffers, plan.offsets, strict=True):
        numbers = [getattr(buffer, column) for column in columns[1:]]
        rows.append([f"'{name}" if _FORMULA.match(name) else name, *numbers, offset])
    with open(path, "w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def _parse(text: str) -> Table:
    delimiter, header, rows = _find_header(text)
    lines: dict[str, int] = {}
    buffers = []
    for line, cells in rows:
        try:
            if any(cells[len(header) :]):
                raise ValueError(
                    f"the header has {len(header)} columns; this row has {len(cells)}. "
                    f"Quote any cell that holds {delimiter!r}"
                )
            row = dict(zip(header, cells, strict=False))
            name = row.get("id", "")
            if not name:
                raise ValueError("the id is empty")
            if _FORMULA.match(name):
                name = name.removeprefix("'")
            if lines.setdefault(name, line) != line:
                raise ValueError(f"ids must differ; {name!r} is also on line {lines[name]}")
            row["alignment"] = row.get("alignment") or "1"
            numbers = [_integer(key, row.get(key, ""), delimiter) for key in _COLUMNS[1:]]
            buffers.append(Buffer(*numbers))
        except ValueError as error:
            raise TableError(f"line {line}: {error}") from None
    table = Table(tuple(lines), tuple(buffers))
    if _ends_with_a_total(table):
        raise TableError(
            f"line {lines[table.ids[-1]]}: {table.ids[-1]!r} adds up the rows above it. "
            f"Remove it, or if it is a buffer, give it another id"
        )
    return table


def _ends_with_a_total(table: Table) -> bool:
    if len(table.ids) < 3 or table.ids[-1].lower().rstrip(":") not in _TOTALS:
        return False
    *others, last = table.buffers
    return last.size == sum(b.size for b in others) and last.upper == sum(b.upper for b in others)


def _find_header(text: str) -> tuple[str, list[str], Iterator[tuple[int, list[str]]]]:
    """The delimiter that splits some early row into the header, that row, and the rest."""
    nearest = list(_REQUIRED)
    for delimiter in ",;\t":
        rows = _rows(text, delimiter)
        for line, cells in islice(rows, _HEADER_WITHIN):
            header = [cell.lower() for cell in cells]
            missing = [column for column in _REQUIRED if column not in header]
            nearest = min(nearest, missing, key=len)
            if missing:
                continue
            for column in _COLUMNS:
                if header.count(column) > 1:
                    raise TableError(f"line {line}: there are two columns named {column!r}")
            while not header[-1]:
                header.pop()
            return delimiter, header, rows
    raise TableError(
        f"there must be a header with the columns {', '.join(_REQUIRED)}; "
        f"found no {', '.join(nearest)}. Add it, and save the file as CSV in UTF-8"
    )


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with its line number."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise TableError(f"line {reader.line_num}: this is not CSV ({error})") from None


def _integer(column: str, cell: str, delimiter: str) -> int:
    """A whole number, in any spreadsheet format that keeps all its digits and has one reading."""
    text = cell.replace("−", "-") if len(cell) <= _LONGEST_NUMBER else ""
    # Where commas separate cells they are not decimal marks, so "1,024" has one reading there.
    if (match := _EITHER.fullmatch(text)) and not match[1] == delimiter == ",":
        raise ValueError(
            f"{column} {cell!r} could be a decimal or thousands. Write it with digits only"
        )
    if match := _GROUPED.fullmatch(text):
        return int(match[1].replace(match[2], ""))
    if match := _PLAIN.fullmatch(text):
        return int(match[1])
    if _SCIENTIFIC.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        if len(number.as_tuple().digits) <= number.adjusted():
            raise ValueError(
                f"{column} {cell!r} may have been rounded. Format the column to show every digit"
            )
        if number == int(number):
            return int(number)
    raise ValueError(f"{column} must be a whole number; got {cell[:_LONGEST_NUMBER]!r}")
