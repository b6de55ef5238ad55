"""`nativert pack` writes a safe plan, or says why it cannot."""

import csv

import pytest
from click.testing import CliRunner

from nativert.cli.pack import pack
from nativert_planner import ALGORITHMS

CHAIN = "id,lower,upper,size\na,0,2,8\nb,1,3,4\nc,2,4,8\n"


@pytest.fixture
def run(tmp_path):
    def run(text, *options):
        (tmp_path / "in.csv").write_text(text)
        arguments = [str(tmp_path / "in.csv"), "--output", str(tmp_path / "out.csv"), *options]
        return CliRunner().invoke(pack, arguments, catch_exceptions=False)

    return run


@pytest.mark.parametrize("algorithm", [name for name in ALGORITHMS if name != "bump"])
def test_offsets_are_added_to_the_rows(run, tmp_path, algorithm):
    result = run(CHAIN, "--algorithm", algorithm, "--capacity", "12")
    assert result.output == "3 buffers in 12 bytes, 0.00% above the lower bound of 12\n"
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines())) == [
        ["id", "lower", "upper", "size", "offset"],
        ["a", "0", "2", "8", "0"],
        ["b", "1", "3", "4", "8"],
        ["c", "2", "4", "8", "0"],
    ]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CHAIN, ["--capacity", "11"], "12 bytes are live at once"),
        (CHAIN, ["--capacity", "12", "--algorithm", "bump"], "the best takes 20 bytes"),
        (CHAIN + "d,0,x,1\n", [], "in.csv: line 5: upper must be a whole number; got 'x'"),
    ],
)
def test_a_failure_is_explained_and_writes_nothing(run, tmp_path, text, options, message):
    result = run(text, *options)
    assert result.exit_code == 1
    assert message in result.output
    assert not (tmp_path / "out.csv").exists()
