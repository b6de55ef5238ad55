"""The examples run, and print what they promise."""

import re

import numpy as np
import trio
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.model.models import from_text


def test_the_demo_shows_states_plan_swaps_and_latency(example, capsys):
    trio.run(example("demo").main, 0.4)
    printed = capsys.readouterr().out
    assert "waiting" in printed and "running" in printed and "of 1 compiled program" in printed
    assert len(set(re.findall(r"plan (\d+) ", printed))) >= 2 and printed.count("p99") == 3


def test_the_debug_run_finds_the_damaged_step(example, capsys):
    example("debug_run").main()
    printed = capsys.readouterr().out
    assert printed.count("tensors agree") == 6
    assert "(MatMul 'contract') is the first to make a NaN" in printed


async def test_two_towers_rank_alike_as_forks_as_tasks_and_in_numpy(example, capsys):
    towers = example("two_towers")
    await towers.main()
    items = np.random.default_rng(1).standard_normal((500, 48), np.float32)
    user = towers.tower(towers.USERS[7], towers.USER_WEIGHTS)
    best = np.argsort(-towers.tower(items, towers.ITEM_WEIGHTS) @ user)[:5].tolist()
    printed = capsys.readouterr().out
    assert printed.count(str(best)) == printed.count("cancelled = True") == 2


def test_sentences_are_pooled_without_their_padding(example, tmp_path, capsys):
    """A stand-in with MiniLM's interface, in which padding has by far the largest vector."""
    vocabulary = {"[PAD]": 0, "cat": 1, "kitten": 2, "bank": 3}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "[PAD]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    graph = """g (int64[b, t] input_ids, int64[b, t] attention_mask, int64[b, t] token_type_ids)
        => (float[b, t, 2] hidden) { hidden = Gather(table, input_ids) }"""
    (tmp_path / "onnx").mkdir()
    table = np.float32([[-90, -90], [1, 0], [4, 3], [0, 1]])
    (tmp_path / "onnx/model.onnx").write_bytes(from_text(graph, table=table))
    arguments = ["cat cat cat", "kitten", "bank", f"--folder={tmp_path}"]
    example("embed_sentences").main(arguments, standalone_mode=False)
    assert capsys.readouterr().out.splitlines() == [
        " 0.80  cat cat cat  ->  kitten",
        " 0.80  kitten  ->  cat cat cat",
        " 0.60  bank  ->  kitten",
    ]
