"""One column of a table that was saved as CSV or TSV."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from letterpress.model.errors import LetterpressError
from letterpress.model.training.corpus import is_named

SUFFIXES = (".csv", ".tsv")
DELIMITERS = "\t;,|"  # the first wins a tie, since a cell holds a comma more often than a tab
NO_DELIMITER = "\x1f"  # a control character that stands in for the delimiter of a single column
TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
ROWS_EXAMINED = 200
TABLE_SHARE = 0.8  # of those rows have the same number of cells

csv.field_size_limit(2**31 - 1)  # the file is in memory already, so the default of 131,072 letters guards nothing


class Row(NamedTuple):
    line: int
    cells: list[str]


def looks_like_a_table(text: str) -> bool:
    delimiter = _delimiter(text)
    is_prose = delimiter in ",;" and text.count(delimiter + " ") > text.count(delimiter) / 2  # "Paris, France"
    return _regular_share(text, delimiter) >= TABLE_SHARE and not is_prose


def column_advice(text: str) -> str:
    rows = _first_rows(text, _delimiter(text))
    if not rows:
        return "It is empty"
    shown = f"Its first row has {_listed(rows[0])}"
    if (full := _first_full_row(rows)) and full is not rows[0]:
        shown += f", and line {full.line} has {_listed(full)}"
    return f"{shown}: choose one with --column NAME (with no header, --column 1 is the first)"


def _listed(row: Row) -> str:
    return ", ".join(repr(cell[:30]) for cell in row.cells[:12])


def cells_of(path: Path, text: str, column: str, report: Callable[[str], None]) -> list[str]:
    """Return the cells under the heading `column`, or for a column's number that cell of every row."""
    delimiter = _delimiter(text)
    first_rows = _first_rows(text, delimiter)
    width, header = _usual_width(first_rows), None
    if column.isdecimal() and 1 <= int(column) <= width:
        place = int(column) - 1
        report(f"{path} is taken to have no header. If its first row is one, give --column the heading.")
    elif header := _header(first_rows, column):
        place, *others = [place for place, cell in enumerate(header.cells) if is_named(cell, column)]
        if others:
            raise LetterpressError(f"{path} has {1 + len(others)} columns named {column!r}; rename all but one")
        width = len(header.cells)
    else:
        raise LetterpressError(f"{path} has no column {column!r}. {column_advice(text)}")

    rows = _all_rows(path, text, delimiter if width > 1 else NO_DELIMITER, report)
    if header:
        rows = [row for row in rows if row.line > header.line and row.cells != header.cells]
    if width > 1 and rows and TOTAL.fullmatch(rows[-1].cells[0]):
        report(f"{path}, line {rows.pop().line:,} is left out, as a row of totals.")
    for row in rows:
        _check_row(path, row, width, place)
    return [cells[place] for _, cells in rows if place < len(cells)]


def _check_row(path: Path, row: Row, width: int, place: int) -> None:
    if any(row.cells[width:]):
        raise LetterpressError(
            f"{path}, line {row.line:,} has {len(row.cells)} cells and the table has {width}; "
            "put quotes around a cell that holds the separator"
        )
    if len(row.cells) == 1 < width and place == 0:  # a title or a footnote would be learnt as a sample
        raise LetterpressError(
            f"{path}, line {row.line:,} has only {row.cells[0][:30]!r} and the table has {width} cells; "
            "remove the line, or give it its other cells"
        )


def _header(first_rows: list[Row], column: str) -> Row | None:
    """Find the row that names the column. It may stand under a title, which fills fewer cells."""
    first_full = _first_full_row(first_rows)
    candidates = [row for row in first_rows if first_full and row.line <= first_full.line]
    return next((row for row in reversed(candidates) if any(is_named(cell, column) for cell in row.cells)), None)


def _first_full_row(rows: list[Row]) -> Row | None:
    """Find the first row that fills over half as many cells as the fullest one."""
    filled = [sum(map(bool, row.cells)) for row in rows]
    most = max(filled, default=0)
    return next((row for row, count in zip(rows, filled, strict=True) if count > most / 2), None)


def _delimiter(text: str) -> str:
    """Choose the delimiter that gives the most rows the same number of cells. For a single column it is the comma."""
    shares = {delimiter: _regular_share(text, delimiter) for delimiter in DELIMITERS}
    return max(shares, key=shares.__getitem__) if any(shares.values()) else ","


def _regular_share(text: str, delimiter: str) -> float:
    """Return the share of the first rows that have the usual number of cells, or 0 if that number is one."""
    rows = _first_rows(text, delimiter)
    width = _usual_width(rows)
    return sum(len(row.cells) == width for row in rows) / len(rows) if width > 1 else 0


def _usual_width(rows: list[Row]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else 0


def _first_rows(text: str, delimiter: str) -> list[Row]:
    try:
        return list(islice(rows_of(text, delimiter, strict=True), ROWS_EXAMINED))
    except LetterpressError:  # then each line is read by itself, so that a stray quote spoils only its own
        lines = enumerate(islice(io.StringIO(text), ROWS_EXAMINED), start=1)
        return [Row(number, row.cells) for number, line in lines for row in rows_of(line, delimiter, strict=False)]


def _all_rows(path: Path, text: str, delimiter: str, report: Callable[[str], None]) -> list[Row]:
    """Spreadsheets put quotes around cells. In other programs' TSV, and in a plain list, a quote is only a letter."""
    try:
        return list(rows_of(text, delimiter, strict=True))
    except LetterpressError as error:
        if delimiter not in ("\t", NO_DELIMITER):
            raise LetterpressError(f"{path}, {error}") from None
        report(f"{path}, {error}, so every quote is read as a letter.")
        return list(rows_of(text, delimiter, strict=False, quote=None))


def rows_of(text: str, delimiter: str, strict: bool, quote: str | None = '"') -> Iterator[Row]:
    """Yield the rows that are not blank, with each cell stripped."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if strict and delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                raise csv.Error("it has swallowed the next rows")
            if any(cleaned := [cell.strip() for cell in cells]):
                yield Row(line, cleaned)
            line = reader.line_num + 1
    except csv.Error as error:
        raise LetterpressError(f"line {line:,} has a quote that does not close its cell") from error
