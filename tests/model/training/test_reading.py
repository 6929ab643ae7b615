"""The files that users bring give the clean text, or a message that names the cause."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, strategies
from typer.testing import CliRunner

from letterpress.model.errors import LetterpressError
from letterpress.model.training.corpus import lines_of
from letterpress.model.training.earlier_readings import earlier_readings
from letterpress.model.training.reading import read_corpus
from letterpress.service.cli import commands
from tests.harness import letterpress
from tests.model.training.runs import RHYME, TINY, train

NAMES = ["Krista", "Mary Ann", "Zoë"]
TABLE = "Name,Gender,Count\nKrista,F,656\nMary Ann,F,12\nZoë,F,7\n"
PEOPLE = [{"name": name, "count": 7} for name in NAMES]
TITLES = ["Paris, Texas", "I, Robot", "Crouching Tiger, Hidden Dragon", "Up", "Me, Myself, and I", "Yes, Minister"]
START, END = (f"*** {mark} OF THE PROJECT GUTENBERG EBOOK RHYMES ***\n" for mark in ("START", "END"))
TERMS = "You may copy it, give it away or re-use it.\n"


def samples(name, content, column=None):
    Path(name).write_text(content)
    return lines_of(read_corpus([Path(name)], True, column, print))


def json_lines(items):
    return "".join(json.dumps(item) + "\n" for item in items)


def as_a_spreadsheet_saves(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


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
        (TABLE.replace("Gender", '"Gender\nat birth"'), "Name"),
        ('Name;Song\nKrista;"a, b\nc, d\ne, f"\nMary Ann;"g, h\ni, j"\nZoë;k\n', "Name"),
        pytest.param(TABLE.replace("656", '"' + "long, " * 25_000 + '"'), "Name", id="a cell of 150,000 letters"),
        (TABLE + "Total,,675\n", "Name"),
        ("Baby names\n\n" + TABLE, "Name"),
        (TABLE.replace("Zoë", "Name,Gender,Count\nZoë"), "Name"),
        ('Note,Name\n"one, ""two""",Krista\n"a\nb","Mary\nAnn"\nblank,\nshort\n,Zoë\n', "Name"),
        ('"Name"\n"Krista"\nMary Ann\nZoë', "Name"),
        (TABLE.partition("\n")[2], "1"),
        (TABLE.replace("Name", "2024"), "2024"),
    ],
)
def test_a_column_is_read_as_spreadsheets_save_it(content, column):
    Path("names.csv").write_bytes(content.encode())
    assert lines_of(read_corpus([Path("names.csv")] * 2, True, column, print)) == NAMES * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.replace("Name", "First"), "no column 'Name'. Its first row has 'First', 'Gender', 'Count'"),
        (TABLE.replace("Gender", "name"), "2 columns named"),
        (TABLE + "Ada,F,1\nSmith, Jo,F,3\n", "line 6 has 4 cells and the table has 3"),
        (TABLE.replace("Mary", '"Mary'), "line 3 has a quote that does not close"),
        (TABLE + "Source: the census\n", "line 5 has only 'Source: the census'"),
        ("", "It is empty"),
    ],
)
def test_an_unclear_table_is_named(content, message):
    with pytest.raises(LetterpressError, match=message):
        samples("names.csv", content, "Name")


@pytest.mark.parametrize(("name", "delimiter"), [("names.csv", ","), ("names.txt", ","), ("names.txt", "\t")])
def test_a_table_is_not_learnt_as_lines(name, delimiter):
    Path(name).write_text((TABLE + "Ada,F,1\n" * 10).replace(",", delimiter))
    with pytest.raises(LetterpressError, match="'Name', 'Gender', 'Count'.*--column NAME"):
        train("out", "--lines", text=name)
    assert "6" not in train("names", "--column", "Name", text=name, steps=1).tokenizer.letters
    assert "6" in train("rows", "--column", "*", "--window", 20, text=name, steps=1).tokenizer.letters
    assert "nats" in letterpress("eval", name, "--model", "names", "--column", "Name", "--samples", 0)


@pytest.mark.parametrize(
    "content", ["Paris, France\nLyon, France\n", "ada\nbob,jr\ncleo\n", "[1] a\n{b}\n", '"Hello\nthere\n']
)
def test_a_list_with_commas_brackets_or_quotes_is_a_list(content):
    assert samples("list.txt", content) == content.splitlines()


@pytest.mark.parametrize("name", ["names.csv", "names.TSV"])
def test_a_table_is_not_learnt_as_prose(name):
    Path(name).write_text(TABLE * 20)
    with pytest.raises(LetterpressError, match="is a table.*'Name', 'Gender', 'Count'.*--column NAME"):
        train("out", text=name)


@pytest.mark.parametrize("name", ["titles.csv", "titles.txt"])
@pytest.mark.parametrize("save", ["\n".join, lambda lines: as_a_spreadsheet_saves([line] for line in lines)])
def test_a_single_column_keeps_its_commas(name, save):
    assert samples(name, save(["title", *TITLES]), "title") == TITLES


def test_the_header_of_a_single_column_is_never_learnt_in_silence(capsys):
    content = "\n".join(["title", *TITLES])
    with pytest.raises(LetterpressError, match="first row has 'title'.*--column NAME"):
        samples("titles.csv", content)
    samples("titles.txt", content)
    assert "7 samples, from 'title' to 'Yes, Minister'" in capsys.readouterr().out


@pytest.mark.parametrize("header", [["title", "year"], []])
@pytest.mark.parametrize(
    "titles", [['"Weird Al" Yankovic', "Up", "Her"], ['"Unclosed', "Up", "Her"], ["Up", '"Open', "Her", 'Seven 7"']]
)
def test_a_quote_in_a_plain_tsv_is_a_letter(header, titles):
    content = "\n".join("\t".join(row) for row in [header, *([title, "1999"] for title in titles)])
    assert samples("titles.tsv", content, "title" if header else "1") == titles


CELLS = strategies.text('ab ,;|"\t\n', min_size=1, max_size=8)


@given(strategies.lists(strategies.tuples(CELLS, CELLS), min_size=1, max_size=6), strategies.sampled_from(",;\t"))
def test_whatever_a_spreadsheet_saves_is_read_back(tmp_path_factory, rows, delimiter):
    if delimiter == "\t":  # a tab and a line break in one cell are taken for swallowed rows
        rows = [[cell.replace("\t", "a") for cell in row] for row in rows]
    path = tmp_path_factory.getbasetemp() / "any.csv"
    read = samples(path, as_a_spreadsheet_saves([("name", "note"), *rows], delimiter), "name")
    assert [sample.split() for sample in read] == [name.split() for name, _ in rows if name.split()]


def test_a_column_by_number_says_that_a_header_would_be_learnt(capsys):
    assert samples("names.csv", TABLE, "1") == ["Name", *NAMES]
    said = capsys.readouterr().out
    assert "taken to have no header" in said and "from 'Name' to 'Zoë'" in said


@pytest.mark.parametrize("content", ["1,Krista\n2,Mary Ann\n3,Zoë\n", "Krista,1\nMary Ann,2\nZoë,3\n"])
def test_a_number_in_a_cell_is_no_heading(content):
    assert samples("names.csv", content, "2" if content.startswith("1") else "1") == NAMES


@pytest.mark.parametrize("name", ["names.json", "names.txt"])
@pytest.mark.parametrize(
    ("content", "column"),
    [
        (json.dumps(NAMES), None),
        (json.dumps(NAMES, indent=2, ensure_ascii=False), None),
        (json.dumps(PEOPLE, indent=2), "name"),
        (json_lines(PEOPLE), "Name"),
        ("\ufeff" + json_lines(PEOPLE).replace("\n", "\r\n\r\n"), "name"),
        (json_lines({"text": name} for name in NAMES), None),
        (json_lines([{"count": 1}, {}, *PEOPLE, {"name": None}, {"name": " "}]), "name"),
        (json_lines(PEOPLE).replace("Mary ", "Mary\\n"), "name"),
    ],
)
def test_json_gives_its_values(name, content, column):
    assert samples(name, content, column) == NAMES


def test_json_lines_may_hold_strings_and_numbers_stay_as_written():
    assert samples("titles.jsonl", '"Up"\n1984\n2.50\n') == ["Up", "1984", "2.50"]


@pytest.mark.parametrize(
    ("content", "column", "message"),
    [
        (json_lines(PEOPLE), None, "Its keys are 'name', 'count': choose one with --column NAME"),
        (json.dumps(PEOPLE), "title", "no key 'title'. Its keys are 'name', 'count'"),
        (json.dumps(NAMES), "name", "no objects"),
        (json_lines(PEOPLE)[:-5], "name", "not valid JSON .*line 3"),
        (json_lines([*PEOPLE, "Ada"]), "name", "item 4 is not an object"),
        (json_lines([*PEOPLE, {"name": ["Ada"]}]), "name", "item 4 holds .*Ada.* under 'name', which is not a text"),
        ('["Ada", "\\ud83d"]', None, "item 2 holds half of a letter"),
        pytest.param("[" * 100_000, None, "not valid JSON", id="deep"),
    ],
)
def test_unclear_json_is_named(content, column, message):
    with pytest.raises(LetterpressError, match=message):
        samples("names.json", content, column)


def test_json_trains_the_model_that_its_values_train():
    Path("names.txt").write_text("\n".join(NAMES * 10))
    Path("names.json").write_text(json.dumps(NAMES * 10))
    Path("people.jsonl").write_text(json_lines(PEOPLE * 10))
    expected = train("plain", "--lines", text="names.txt", steps=2).fingerprint
    with pytest.raises(LetterpressError, match="names.json is JSON. Learn its values with --lines"):
        train("list", text="names.json")
    assert train("list", "--lines", text="names.json", steps=2).fingerprint == expected
    assert train("objects", "--column", "name", text="people.jsonl", steps=2).fingerprint == expected


@pytest.mark.parametrize(
    ("content", "books"),
    [
        (f"{TERMS}\n{START}\n{RHYME}\n{END}\n{TERMS}", 1),
        (f"{TERMS}{START}{RHYME}{END}{TERMS}".replace("THE", "THIS").replace("*** ", "***"), 1),
        (f"{TERMS}{START}{RHYME}{END}{TERMS}".replace("RHYMES", "RHYMES, AND\nMORE RHYMES"), 1),
        (f"{RHYME}{END}{TERMS}", 1),
        (f"{TERMS}{START}{RHYME}", 1),
        (f"{TERMS}{START}{RHYME}{END}{TERMS}" * 2, 2),
    ],
    ids=["today's", "older", "a long title", "no start", "no end", "two books"],
)
def test_a_gutenberg_book_is_what_stands_between_its_marks(content, books):
    Path("book.txt").write_text(content, newline="\r\n")
    assert read_corpus([Path("book.txt")], False, None, print) == RHYME * books


def test_a_gutenberg_book_is_trained_and_evaluated_without_its_terms():
    Path("book.txt").write_text(TERMS + START + RHYME + END + TERMS * 10)
    printed = letterpress("train", "book.txt", "--out", "book", "--steps", 2, "--window", 16, *TINY)
    assert "Only what stands between its START and END lines is read" in printed
    train("rhyme", steps=2, device="auto")
    book, rhyme = (letterpress("eval", f"{name}.txt", "--model", name, "--samples", 0) for name in ("book", "rhyme"))
    assert book == rhyme


def test_a_terminal_that_has_only_ascii_does_not_end_the_run():
    command = ["train", "rhyme.txt", "--out", "out", "--steps", "2", "--window", "16", *TINY]
    result = CliRunner(charset="ascii").invoke(commands.app, command, catch_exceptions=False)
    assert "\\u04" in result.stdout and "Kept step 2" in result.stdout


@pytest.mark.parametrize(
    ("table", "column", "read_by_0_2"),
    [
        ('name\tn\n"Ada\t1\nBob\t2\nCy"\t3\nDi\t4\nEd\t5\nFlo\t6\n', "name", "Ada\t1 Bob\t2 Cy\nDi\nEd\nFlo"),
        (
            "sep=;\nname;n\nAda;1\nBob;2\nCy;3\nDi;4\nEd;5\nSource: census\n",
            "name",
            "Ada\nBob\nCy\nDi\nEd\nSource: census",
        ),
        ("```csv\n2,1\nx,Ada\ny,Bob\nTotal,2\n```\n", "1", "Ada\nBob"),
    ],
)
def test_a_run_can_find_the_text_that_release_0_2_read_from_its_table(table, column, read_by_0_2):
    Path("table.csv").write_text(table)
    assert read_by_0_2 in earlier_readings([Path("table.csv")], column)
