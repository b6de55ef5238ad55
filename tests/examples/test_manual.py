"""The manual's code runs, its links lead somewhere, and the API page leaves nothing out."""

import ast
import re
import shlex
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import nativert
from nativert import ops
from nativert.cli import main
from nativert.model.options import Keywords, Options
from nativert_planner import Planner

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ["getting-started", "async", "fork-and-wait", "memory", "debugging", "command-line"]
PAGES += ["jit", "onnxruntime", "cache"]


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_code_runs_and_prints_what_it_shows(page, example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(example("ranker").build())
    blocks = re.findall(
        r"(?ms)^```(python|console|text)\n(.*?)^```", (DOCS / f"{page}.md").read_text()
    )
    assert blocks
    names = {"__name__": "manual"}
    for number, (language, code) in enumerate(blocks):
        if "sys.modules[" in code:  # it would take onnxruntime from the tests that compare with it
            continue
        if language == "python":
            (path := tmp_path / f"block_{number}.py").write_text(code)
            exec(compile(code, path, "exec"), names)
        elif language == "text":
            assert capsys.readouterr().out.endswith(code)
        else:
            for line in code.splitlines():
                result = CliRunner().invoke(main, shlex.split(line.removeprefix("$ nativert")))
                assert result.exit_code == 0, result.output


async def run_fragments(page, **names):
    """Runs a page's Python in turn, inside a trio task, with the names that it assumes."""
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())
    assert blocks
    for code in blocks:
        outcome = eval(compile(code, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if outcome is not None:
            await outcome
    return names


async def test_the_readme(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(example("ranker").build())
    names = await run_fragments(DOCS.parent / "README.md", batch=np.ones((2, 64), np.float32))
    np.testing.assert_array_equal(names["outputs"]["scores"], names["scores"])


async def test_the_planners_page(nursery):
    given = {"Planner": Planner, "nursery": nursery, "lifetimes": [(0, 2), (1, 3)]}
    names = await run_fragments(DOCS / "planner.md", **given)
    assert names["plan"].total == 1536


async def test_the_executors_page(example):
    module = example("executor_by_hand")
    x = np.ones((2, module.COLUMNS), np.float32)
    given = {"program": module.softmax_program(), "x": x, "buffer": x.copy()}
    names = await run_fragments(DOCS / "executor.md", **given)
    np.testing.assert_allclose(names["y"], x / module.COLUMNS)


@pytest.mark.torch
async def test_the_page_on_torch_export(tmp_path, monkeypatch):
    import torch

    monkeypatch.chdir(tmp_path)
    module, x = torch.nn.Softshrink(), torch.arange(6.0).reshape(2, 3)
    given = {"torch": torch, "nativert": nativert, "module": module, "x": x}
    # The example of an operator is defined, but not registered over the real one.
    given |= {"aten": lambda *_: lambda function: function, "WIDENED": None, "Array": ops.Array}
    names = await run_fragments(DOCS / "torch-export.md", **given)
    np.testing.assert_array_equal(names["y"], module(x))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_their_headings():
    pages = [*DOCS.glob("*.md"), DOCS.parent / "README.md", DOCS.parent / "benchmarks/README.md"]
    links = [
        (page, page.parent / (name or page.name), anchor)
        for page in pages
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > len(pages)
    for page, target, anchor in links:
        assert target.exists() and (not anchor or anchor in anchors(target)), (page, target, anchor)


def test_the_api_page_has_every_name_option_and_statistic():
    text = (DOCS / "api.md").read_text()
    assert [field.name for field in fields(Options)] == list(Keywords.__annotations__)
    wanted = [f"nativert.{name}" for name in nativert.__all__]
    wanted += [f"`{field.name}`" for field in fields(Options) + fields(nativert.Statistics)]
    wanted += [f"`{name}" for name in vars(nativert.Model) if not name.startswith("_")]
    assert [name for name in wanted if name not in text] == []
