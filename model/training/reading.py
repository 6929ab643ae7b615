"""What there is to learn in the files that users bring: a text, a book, a list, a table or JSON."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from letterpress.model.errors import LetterpressError
from letterpress.model.training import json_lists, spreadsheets
from letterpress.model.training.corpus import joined, lines_of, on_one_line, read_file

type Report = Callable[[str], None]  # shows the user a line about how a file was read

WHOLE_LINES = "*"  # as a column: every line is a sample as it stands, whatever the file looks like
# A long title wraps the mark onto a second line.
GUTENBERG_MARK = re.compile(
    r"\*{3}\s*(START|END)\sOF\s(?:THE|THIS)\sPROJECT\sGUTENBERG(?:[^*]{0,300}\*{3}|.*)", re.IGNORECASE
)


def read_corpus(paths: Sequence[Path], lines: bool, column: str | None, report: Report) -> str:
    """Return the files' text, one after the other. A table or JSON gives one sample a line."""
    return joined(_text_of(path, lines or column is not None, column, report) for path in paths)


def values_in(path: Path, text: str, lines: bool, column: str | None, report: Report) -> list[str] | None:
    """Return a table's cells or JSON's strings, which may hold line breaks. Plain text gives None."""
    suffix = path.suffix.lower()
    may_be_anything = lines and suffix not in spreadsheets.SUFFIXES  # lists of every format are saved as .txt
    if suffix in json_lists.SUFFIXES or (may_be_anything and json_lists.looks_like_json(text)):
        values = json_lists.values_of(path, text, column)
        if not lines:
            raise LetterpressError(f"{path} is JSON. Learn its values with --lines")
        return values
    if column is not None:
        return spreadsheets.cells_of(path, text, column, report)
    if suffix in spreadsheets.SUFFIXES or (may_be_anything and spreadsheets.looks_like_a_table(text)):
        advice = spreadsheets.column_advice(text)
        raise LetterpressError(f"{path} is a table. {advice}, or take whole lines with --column '*'")
    return None


def _text_of(path: Path, lines: bool, column: str | None, report: Report) -> str:
    text = read_file(path)
    if column == WHOLE_LINES:
        return text

    values = values_in(path, text, lines, column, report)
    text = _without_gutenbergs_terms(path, text, report) if values is None else "\n".join(map(on_one_line, values))
    if lines:
        report(summary(path, lines_of(text)))
    return text


def _without_gutenbergs_terms(path: Path, text: str, report: Report) -> str:
    """Leave out what stands before a START mark or after an END mark. One file may hold several books."""
    pieces = GUTENBERG_MARK.split(text)
    if len(pieces) == 1:
        return text
    marks = [None, *map(str.upper, pieces[1::2]), None]
    parts = zip(marks, pieces[::2], marks[1:], strict=False)
    book = "".join(f"{part.strip()}\n" for before, part, after in parts if before != "END" and after != "START")
    report(
        f"{path} is a Project Gutenberg book. Only what stands between its START and END lines is read: "
        f"{len(book):,} of its {len(text):,} letters."
    )
    return book


def summary(path: Path, samples: list[str]) -> str:
    """A header or a footnote that was taken for a sample shows at one of the two ends."""
    if not samples:
        return f"{path} gives no samples."
    return f"{path} gives {len(samples):,} samples, from {samples[0][:40]!r} to {samples[-1][:40]!r}."
