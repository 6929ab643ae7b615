"""One column of a list that a spreadsheet saved, as CSV or TSV."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from letterpress.model.errors import LetterpressError

WHOLE_LINES = "*"  # as a column: the file is no table, whatever it looks like
DELIMITERS = "\t;,|"  # the first wins a tie, since a cell holds a comma more often than a tab
SUFFIXES = (".csv", ".tsv")
DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)  # a first line that Excel understands
CODE_FENCE = re.compile(r"```\w*")  # around a table that was pasted from a chat or a README
TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
ROWS_EXAMINED = 200
TABLE_SHARE = 0.8  # of those rows have the same number of cells


class Record(NamedTuple):
    line: int
    cells: list[str]


def refuse_table(path: Path, text: str) -> None:
    """A model that learnt whole rows would write `rista,F,656`."""
    delimiter, width = _layout(text)
    is_prose = delimiter in ",;" and text.count(delimiter + " ") > text.count(delimiter) / 2  # "Paris, France"
    if (path.suffix.lower() in SUFFIXES and text.strip()) or (width > 1 and not is_prose):
        raise LetterpressError(f"{path} is a table. {_advice(text)}, or learn whole lines with --column '*'")


def cells_of(path: Path, text: str, column: str) -> list[str]:
    """The cells under the heading `column`; or, for a number that is no heading, that cell of every row."""
    try:
        records = list(_records(text, _layout(text)[0], strict=True))
    except LetterpressError as error:
        raise LetterpressError(f"{path}, {error}") from None
    width = _usual_width(records)
    if header := _header(records, column):
        places = [place for place, cell in enumerate(header.cells) if _is_named(cell, column)]
        if len(places) > 1:
            raise LetterpressError(f"{path} has {len(places)} columns named {column!r}; rename all but one")
        place, width = places[0], len(header.cells)
        records = [record for record in records if record.line > header.line and record.cells != header.cells]
    elif column.isdecimal() and 1 <= int(column) <= width:
        place = int(column) - 1
    else:
        raise LetterpressError(f"{path} has no column {column!r}. {_advice(text)}")
    if width > 1 and records and TOTAL.fullmatch(records[-1].cells[0]):
        records.pop()
    for line, cells in records:
        if any(cells[width:]):
            raise LetterpressError(
                f"{path}, line {line:,} has {len(cells)} cells and the table has {width}; "
                "put quotes around a cell that holds the separator"
            )
    return [cells[place] for _, cells in records if place < len(cells)]


def _header(records: list[Record], column: str) -> Record | None:
    """The row that names the column, which may stand under a title. A title fills fewer cells."""
    first_full = _first_full_row(records)
    candidates = [record for record in records[:ROWS_EXAMINED] if first_full and record.line <= first_full.line]
    return next((row for row in reversed(candidates) if any(_is_named(cell, column) for cell in row.cells)), None)


def _first_full_row(records: list[Record]) -> Record | None:
    """The first row that fills more than one cell, or the first of a single column."""
    examined = records[:ROWS_EXAMINED]
    filled = [sum(map(bool, record.cells)) for record in examined]
    most = max(filled, default=0)
    return next((record for record, count in zip(examined, filled, strict=True) if count > most / 2), None)


def _is_named(cell: str, column: str) -> bool:
    return cell.casefold() == column.strip().casefold()


def _advice(text: str) -> str:
    first = _first_full_row(_examined(text, _layout(text)[0]))
    if first is None:
        return "It is empty"
    names = ", ".join(repr(cell[:30]) for cell in first.cells[:12])
    return f"Its first row has {names}: choose one with --column NAME (with no header, --column 1 is the first)"


def _layout(text: str) -> tuple[str, int]:
    """The delimiter that gives most rows the same number of cells, and that number. A single column has 1."""
    declared = DECLARED_DELIMITER.match(text)
    best, best_share = (",", 1), 0.0
    for delimiter in declared[1] if declared else DELIMITERS:
        records = _examined(text, delimiter)
        width = _usual_width(records)
        share = sum(len(record.cells) == width for record in records) / max(1, len(records))
        if declared or (width > 1 and share >= TABLE_SHARE and share > best_share):
            best, best_share = (delimiter, width), share
    return best


def _usual_width(records: list[Record]) -> int:
    return Counter(len(record.cells) for record in records).most_common(1)[0][0] if records else 0


def _examined(text: str, delimiter: str) -> list[Record]:
    return list(islice(_records(text[: csv.field_size_limit()], delimiter, strict=False), ROWS_EXAMINED))


def _records(text: str, delimiter: str, strict: bool) -> Iterator[Record]:
    """The rows that are not blank, each cell stripped and on one line."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    if DECLARED_DELIMITER.match(text):
        next(reader)
    line = reader.line_num + 1
    try:
        for row in reader:
            cells = [re.sub(r"\s*\n\s*", " ", cell.strip()) for cell in row]
            if any(cells) and not CODE_FENCE.fullmatch("".join(cells)):
                yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise LetterpressError(f"line {line:,} has a quote that does not close its cell ({error})") from error
