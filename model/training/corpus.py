"""Text files as one text, and the tenth of it that is held back."""

import hashlib
import random
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from letterpress.model.errors import LetterpressError
from letterpress.model.training.spreadsheets import WHOLE_LINES, cells_of, refuse_table

# No-break spaces become plain ones. Soft hyphens, zero-width spaces and stray BOMs go.
UNSEEN_LETTERS = str.maketrans("\u00a0\u202f", "  ", "\u00ad\u200b\u2060\ufeff")


def read_text(paths: Sequence[Path], column: str | None = None) -> str:
    """The files' text, one after the other, with no BOM and with LF line ends. A `column` gives one cell a line."""
    text = ""
    for path in paths:
        content = _read_file(path)
        if column not in (None, WHOLE_LINES):
            content = "\n".join(cells_of(path, content, column))
        text += content if not text or text.endswith("\n") else "\n" + content
    return text


def refuse_tables(paths: Sequence[Path]) -> None:
    """For files that are to be read as lists, with no column named."""
    for path in paths:
        refuse_table(path, _read_file(path))


def _read_file(path: Path) -> str:
    try:
        content = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise LetterpressError(f"{path} is not UTF-8 (see byte {error.start:,}); save it as UTF-8") from error
    if "\0" in content:
        raise LetterpressError(f"{path} holds NUL bytes, so it is binary or UTF-16; save it as UTF-8")
    return content


def normalised(text: str) -> str:
    """What looks like one letter is one entry in the vocabulary, however it was typed."""
    return unicodedata.normalize("NFC", text.translate(UNSEEN_LETTERS))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def lines_of(text: str) -> list[str]:
    return [stripped for line in text.split("\n") if (stripped := line.strip())]


def split(text: str, lines: bool) -> tuple[str, str]:
    """The training text and the validation tenth: the end of a text, or a fixed random choice of lines."""
    if not lines:
        cut = int(0.9 * len(text))
        return text[:cut], text[cut:]
    shuffled = lines_of(text)
    random.Random(0).shuffle(shuffled)
    cut = int(0.9 * len(shuffled))
    return "\n".join(shuffled[:cut]), "\n".join(shuffled[cut:])
