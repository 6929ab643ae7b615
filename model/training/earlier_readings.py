"""The texts that earlier releases may have read from the same files, so that their unfinished runs resume.

A run records its text's digest, which says which of these it was.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from letterpress.model.errors import LetterpressError
from letterpress.model.training.corpus import is_named, joined, normalised, on_one_line, read_file
from letterpress.model.training.spreadsheets import DELIMITERS, TOTAL, rows_of

SKIPPED_IN_0_2 = re.compile(r"sep=.?|```\w*")  # whole rows


def earlier_readings(paths: Sequence[Path], column: str | None) -> Iterator[str]:
    """Release 0.2 learnt books and JSON whole, and 0.1 did not normalise its text either."""
    texts = list(map(read_file, paths))
    yield normalised(joined(texts))
    yield joined(texts)
    for delimiter, has_header in itertools.product(DELIMITERS if column else "", (True, False)):
        with contextlib.suppress(LetterpressError, StopIteration, ValueError):  # 0.2 did not read it this way
            yield normalised(joined([_column_as_in_0_2(text, column or "", delimiter, has_header) for text in texts]))


def _column_as_in_0_2(text: str, column: str, delimiter: str, has_header: bool) -> str:
    """It let a quote in a TSV swallow rows, kept a footnote, and took a number for a heading where it could."""
    rows = [list(map(on_one_line, cells)) for _, cells in rows_of(text, delimiter, strict=False)]
    rows = [cells for cells in rows if not SKIPPED_IN_0_2.fullmatch("".join(cells))]
    if has_header:
        header = next(cells for cells in rows if any(is_named(cell, column) for cell in cells))
        index = [is_named(cell, column) for cell in header].index(True)
        rows = [cells for cells in rows[rows.index(header) :] if cells != header]
    else:
        index = int(column) - 1
    if rows and len(rows[0]) > 1 and TOTAL.fullmatch(rows[-1][0]):
        rows.pop()
    return "\n".join(cells[index] for cells in rows if index < len(cells))
