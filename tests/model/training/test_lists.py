"""Training on lines."""

from pathlib import Path

from letterpress.model.gpt import GPT
from letterpress.model.storage.folder import read_model
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.model.training.rows import TOKENS_PER_PASS, Rows
from tests.harness import letterpress, serving
from tests.model.training.runs import TINY, train


def test_lines_end_by_themselves_and_are_all_known():
    Path("names.txt").write_text(" ada \n\nbob\ncleo\n" * 30)
    letterpress("train", "names.txt", "--out", "names", "--lines", "--steps", 150, *TINY)
    with serving("names") as client:
        samples = client.generate(n=20, seed=1, temperature=0.3)["samples"]
    assert {(sample["text"], sample["finish_reason"]) for sample in samples} == {
        (name, "stop") for name in ("ada", "bob", "cleo")
    }
    known = read_model(Path("names")).known_lines
    assert len(known) == 3 and "ada" in known and "ad" not in known


def test_one_long_line_pads_no_more_than_one_pass(monkeypatch):
    text = "ada\n" * 40 + "b" * 1000
    rows = Rows.of(text, LetterTokenizer("\nabd", 0, 0), window=1001)
    assert rows.tokens.numel() == len(text) + 2

    sizes, hidden_states = [], GPT.hidden_states

    def record(gpt, tokens, *rest):
        sizes.append(tokens.numel())
        return hidden_states(gpt, tokens, *rest)

    monkeypatch.setattr(GPT, "hidden_states", record)
    Path("list.txt").write_text(text)
    train("out", "--lines", "--window", 1001, "--batch", 64, text="list.txt", steps=3)
    assert 1000 < max(sizes) <= TOKENS_PER_PASS
