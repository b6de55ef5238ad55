"""Odd and damaged CSV files are refused, or are packed and written so that they read the same."""

import tempfile
from pathlib import Path
from random import Random

from click.testing import CliRunner

from nativert.cli import main
from nativert_planner import read_csv
from tests.fuzz.damage import ODD_FLOATS, ODD_INTEGERS, damaged_bytes

ODD_CELLS = [
    *ODD_INTEGERS,
    *ODD_FLOATS,
    "",
    '"',
    '"1,024"',
    "1 000",
    "1E+99",
    "9" * 39,
    "=1",
    "'=1",
    "٣",
]


def attempt(seed):
    rng, rows = Random(seed), [["id", "lower", "upper", "size", "alignment"]]
    for name in range(rng.randint(0, 8)):
        lower = rng.randrange(6)
        row = [name, lower, lower + rng.randint(1, 4), rng.randrange(99), rng.choice([1, 3, 64])]
        rows.append([rng.choice(ODD_CELLS) if rng.random() < 0.04 else cell for cell in row])
    delimiter = rng.choice(",;\t")
    content = (
        rng.choice(["\n", "\r\n"]).join(delimiter.join(map(str, row)) for row in rows).encode()
    )
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.csv"), Path(folder, "out.csv")
        source.write_bytes(damaged_bytes(rng, content) if rng.random() < 0.5 else content)
        arguments = ["pack", str(source), "--output", str(target), "--seconds", "0.01"]
        if CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code:
            return "refused"
        assert read_csv(target) == read_csv(source)
    return "packed"
