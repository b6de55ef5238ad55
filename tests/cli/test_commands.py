"""`run`, `inspect`, `verify` and `bench`, as a user meets them."""

import io
import json
import subprocess
import sys
from itertools import combinations, product
from pathlib import Path
from xml.etree import ElementTree

import click
import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from nativert import TensorInfo
from nativert.cli import main
from nativert.cli.arrays import read_inputs
from tests.model.models import LOOKUP, MLP, TABLE, assert_close, from_text, mlp, normal

X = normal(3, 64)


@pytest.fixture
def nativert(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mlp.onnx").write_bytes(MLP)
    Path("lookup.onnx").write_bytes(LOOKUP)
    np.save("x.npy", X)

    def invoke(line, code=0):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in line else result.output

    return invoke


def test_run_reads_and_writes_numpys_files(nativert):
    assert "[3, 64]" in nativert("run mlp.onnx -i x.npy -o y.npy")
    assert_close(np.load("y.npy"), mlp(X))
    np.savez_compressed("in.npz", x=np.asfortranarray(X[:, :32], np.float64))
    nativert("run lookup.onnx -i in.npz -i ids=[4,0,9] -o out.npz")
    with np.load("out.npz") as saved:
        assert list(saved) == ["sum", "rows"]
        assert_close(saved["sum"], TABLE[[4, 0, 9]] + X[:, :32])


def test_run_makes_up_inputs_of_the_sizes_asked_for(nativert):
    report = nativert("run lookup.onnx -s batch=5 --select rows --json")
    assert report["made_up_inputs"] == ["ids", "x"]
    assert report["outputs"]["rows"]["shape"] == [5, 32]
    report = nativert("run lookup.onnx -i ids=[7,8] --json")
    assert_close(report["outputs"]["rows"]["values"], TABLE[7:9])


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("run absent.onnx", 1, "No such file"),
        ("run x.npy", 1, "not an ONNX model"),
        ("run mlp.onnx -i absent.npy", 1, "No such file"),
        ("run mlp.onnx -i mlp.onnx", 1, "not a whole .npy"),
        ("run mlp.onnx -i z=x.npy", 1, "no input 'z'"),
        ("run mlp.onnx -i x=[1,2]", 1, "got shape [2]"),
        ("run mlp.onnx -i x=[[1],[1,2]]", 1, "cannot be made into an array"),
        ('run mlp.onnx -i x={"a":1}', 1, "must be an array of numbers"),
        ("run mlp.onnx -i x=one", 2, "JSON"),
        ("run mlp.onnx -i x.npy -i x.npy", 2, "2 arrays without names"),
        ("run mlp.onnx -s bach=2", 1, "Did you mean 'batch'"),
        ("run mlp.onnx -s batch", 2, "NAME=N"),
        ("run mlp.onnx -o absent/y.npy", 2, "no folder"),
        ("run lookup.onnx -o y.npy", 2, "holds one array"),
        ("run lookup.onnx -i ids=[40]", 1, "-i x=FILE.npy  (float32, shape [batch, 32])"),
        ("run lookup.onnx -s batch=2 -i ids=[1]", 1, "These inputs were made up"),
        ("verify lookup.onnx -i ids=[40]", 1, "'look'"),
    ],
)
def test_a_mistake_gets_a_message_and_an_exit_code(nativert, line, code, message):
    assert message in nativert(line, code)


def test_a_value_may_be_long_or_hold_an_equals_sign_or_start_at_home(nativert, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    np.save("rate=0.1.npy", X)
    for value in json.dumps(X.tolist(), separators=",:"), "rate=0.1.npy", "~/x.npy":
        assert_close(
            nativert(f"run mlp.onnx -i x={value} --json")["outputs"]["y"]["values"], mlp(X)
        )


def test_strings_go_from_json_to_a_file_and_back(nativert):
    Path("same.onnx").write_bytes(from_text("g (string[n] x) => (string[n] y) { y = Identity(x) }"))
    nativert('run same.onnx -i x=["a=b","é"] -o y.npy')
    assert nativert("run same.onnx -i y.npy --json")["outputs"]["y"]["values"] == ["a=b", "é"]


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_file_of_inputs_with_any_byte_damaged_gives_no_traceback(save, tmp_path):
    save(buffer := io.BytesIO(), X[0, :8])
    whole, refused = buffer.getvalue(), 0
    for at, byte in product(range(len(whole)), b" \xff"):
        (path := tmp_path / "x.npz").write_bytes(whole[:at] + bytes([byte]) + whole[at + 1 :])
        try:
            read_inputs([str(path)], [TensorInfo("x", X.dtype, None)])
        except click.FileError:
            refused += 1
    assert refused > 100


def test_inspect_shows_a_plan_whose_live_slots_are_apart(nativert):
    report = nativert("inspect mlp.onnx -s batch=8 --no-fuse --no-in-place --json --map plan.svg")
    assert report["inputs"][0]["shape"] == ["batch", 64]
    assert (len(report["steps"]), report["host_steps"]) == (3, 0)
    assert report["arena_bytes"] == report["live_bytes"] == 2 * 8 * 256 * 4
    for a, b in combinations(sorted(report["slots"], key=lambda slot: slot["offset"]), 2):
        assert a["offset"] + a["size"] <= b["offset"]
    assert len(ElementTree.parse("plan.svg").findall(".//{*}title")) == len(report["slots"]) == 2


def test_inspect_says_why_a_step_runs_in_python(nativert):
    text = "g (float[2] x) => (string[2] y) { [spell] y = Cast<to = 8>(x) }"
    Path("host.onnx").write_bytes(from_text(text))
    assert "Cast 'spell': " in nativert("inspect host.onnx")
    nativert("run host.onnx --no-host-ops", 1)


def test_names_stay_text_in_the_terminal_the_map_and_the_files(nativert):
    name, proto = "[/red]</title>&\x1b[2J", onnx.load_from_string(MLP)
    proto.graph.node[0].name = name
    proto.graph.input[0].name = proto.graph.node[0].input[0] = name
    proto.graph.output[0].name = proto.graph.node[-1].output[0] = "file"
    onnx.save(proto, "odd.onnx")
    output = nativert("inspect odd.onnx --no-fuse --map plan.svg") + nativert(
        "run odd.onnx -o o.npz"
    )
    assert "[/red]</title>&\\x1b[2J" in output and "\x1b" not in output
    assert "</title>&" in ElementTree.parse("plan.svg").find(".//{*}title").text
    with np.load("o.npz") as saved:
        assert list(saved) == ["file"]


def test_verify_sweeps_sizes_and_plans(nativert):
    report = nativert("verify mlp.onnx --json")
    assert report["passed"]
    assert {run["shapes"]["x"][0] for run in report["runs"]} == {1, 2, 3}
    assert report["runs"][-1]["plan_version"] >= 2


def test_sizes_that_no_guess_suits_are_asked_for_by_name(nativert):
    text = "g (float[?, ?] x, int64 k) => (float[?, 3] y) { y = MatMul(x, w) }"
    Path("odd.onnx").write_bytes(from_text(text, w=normal(77, 3)))
    message = nativert("verify odd.onnx", 1)
    assert "-i k=NUMBER" in message and "-s x.0=N -s x.1=N" in message
    nativert("verify odd.onnx -s x.1=77 --rounds 1")


def test_verify_fails_at_the_first_nan(nativert):
    text = "g (float[n, 16] x) => (float[n, 16] y) { [root] a = Sqrt(x) y = Exp(a) }"
    Path("nan.onnx").write_bytes(from_text(text))
    report = nativert("verify nan.onnx --no-fuse", 3)
    assert "(Sqrt 'root') is the first to make a NaN" in report and "were made up" in report


def test_bench_times_the_whole_and_each_step(nativert):
    report = nativert("bench mlp.onnx --seconds 0.01 --no-fuse --trace trace.json --json")
    assert list(report["seconds"]) == ["load", "compile", "first_run", "median", "p99"]
    assert report["statistics"]["runs"] == report["runs"] + 1
    assert len(report["steps"]) == len(json.loads(Path("trace.json").read_text())["traceEvents"])
    assert report["operations"] == 2 * 2 * 64 * 256
    rate = report["operations"] / report["seconds"]["median"]
    assert report["share_of_peak"] == pytest.approx(rate / report["peak"])
    assert "MatMul 'up'" in nativert("bench mlp.onnx --seconds 0 --no-fuse")


def test_every_command_has_examples_in_its_help(nativert):
    for command in main.commands:
        assert f"  nativert {command} " in nativert(f"{command} --help")
    shown = subprocess.check_output([sys.executable, "-m", "nativert", "--help"], text=True)
    assert "Exit codes" in shown
