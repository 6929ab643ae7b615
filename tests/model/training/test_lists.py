"""--lines and --column."""

from pathlib import Path

import pytest

from letterpress.model.errors import LetterpressError
from letterpress.model.gpt import GPT
from letterpress.model.storage.folder import read_model
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.model.training.corpus import lines_of, read_text, refuse_tables
from letterpress.model.training.rows import TOKENS_PER_PASS, Rows
from tests.harness import letterpress, serving
from tests.model.training.runs import TINY, train

NAMES = ["Krista", "Mary Ann", "Zoë"]
TABLE = "Name,Gender,Count\nKrista,F,656\nMary Ann,F,12\nZoë,F,7\n"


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


@pytest.mark.parametrize(
    ("content", "column"),
    [
        (TABLE, "Name"),
        (TABLE, " name "),
        ("\ufeff" + TABLE.replace("\n", "\r\n"), "Name"),
        (TABLE.replace(",", "\t"), "Name"),
        (TABLE.replace(",", ", "), "Name"),
        (TABLE.replace(",", ";").replace("656", "6,5"), "Name"),
        ("sep=;\n" + TABLE.replace(",", ";"), "Name"),
        ("Name,,\nof 2024,,\n,,\n" + TABLE + ",,\n\n", "Name"),
        (f"```csv\n{TABLE}```\n", "Name"),
        (TABLE + "Total,,675\n", "Name"),
        ("Baby names\n\n" + TABLE, "Name"),
        (TABLE.replace("Zoë", "Name,Gender,Count\nZoë"), "Name"),
        ('Note,Name\n"one, ""two""",Krista\n"a\nb","Mary\nAnn"\nblank,\nshort\n,Zoë\n', "Name"),
        ('"Name"\n"Krista"\nMary Ann\nZoë', "Name"),
        (TABLE.partition("\n")[2], "1"),
        (TABLE.replace("Name", "2"), "2"),
    ],
)
def test_a_column_is_read_as_spreadsheets_save_it(content, column):
    Path("names.csv").write_bytes(content.encode())
    assert lines_of(read_text([Path("names.csv")] * 2, column)) == NAMES * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.replace("Name", "First"), "no column 'Name'. Its first row has 'First', 'Gender', 'Count'"),
        (TABLE.replace("Gender", "name"), "2 columns named"),
        (TABLE + "Ada,F,1\nSmith, Jo,F,3\n", "line 6 has 4 cells and the table has 3"),
        (TABLE.replace("Mary", '"Mary'), "line 3 has a quote that does not close"),
        ("", "It is empty"),
    ],
)
def test_an_unclear_table_is_named(content, message):
    Path("names.csv").write_text(content)
    with pytest.raises(LetterpressError, match=message):
        read_text([Path("names.csv")], "Name")


@pytest.mark.parametrize(("name", "delimiter"), [("names.csv", ","), ("names.txt", ","), ("names.txt", "\t")])
def test_a_table_is_not_learnt_as_lines(name, delimiter):
    Path(name).write_text((TABLE + "Ada,F,1\n" * 10).replace(",", delimiter))
    with pytest.raises(LetterpressError, match="'Name', 'Gender', 'Count'.*--column NAME"):
        train("out", "--lines", text=name)
    assert "6" not in train("names", "--column", "Name", text=name, steps=1).tokenizer.letters
    assert "6" in train("rows", "--column", "*", "--window", 20, text=name, steps=1).tokenizer.letters
    assert "nats" in letterpress("eval", name, "--model", "names", "--column", "Name", "--samples", 0)


@pytest.mark.parametrize("content", ["Paris, France\nLyon, France\n", "ada\nbob,jr\ncleo\n", '"Hello\nthere\n'])
def test_a_list_with_commas_or_quotes_is_no_table(content):
    Path("list.txt").write_text(content)
    refuse_tables([Path("list.txt")])
    assert read_text([Path("list.txt")]) == content
