"""Text files as one text, and the tenth of it that is held back."""

import hashlib
import random
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from letterpress.model.errors import LetterpressError

# No-break spaces become plain ones. Soft hyphens, zero-width spaces and stray BOMs go.
UNSEEN_LETTERS = str.maketrans("\u00a0\u202f", "  ", "\u00ad\u200b\u2060\ufeff")


def read_text(paths: Sequence[Path]) -> str:
    """Return all that the files hold, one after the other."""
    return joined(map(read_file, paths))


def joined(texts: Iterable[str]) -> str:
    """Each text begins on a line of its own."""
    whole = ""
    for text in texts:
        whole += text if not whole or whole.endswith("\n") else "\n" + text
    return whole


def read_file(path: Path) -> str:
    """Return a file's text, with no BOM and with LF line ends."""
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


def on_one_line(text: str) -> str:
    return " ".join(lines_of(text))


def is_named(heading: str, column: str) -> bool:
    """Whether a table's heading or a JSON key is the one that --column names."""
    return on_one_line(normalised(heading)).casefold() == on_one_line(normalised(column)).casefold()


def split(text: str, lines: bool) -> tuple[str, str]:
    """The training text and the validation tenth: the end of a text, or a fixed random choice of lines."""
    if not lines:
        cut = int(0.9 * len(text))
        return text[:cut], text[cut:]
    shuffled = lines_of(text)
    random.Random(0).shuffle(shuffled)
    cut = int(0.9 * len(shuffled))
    return "\n".join(shuffled[:cut]), "\n".join(shuffled[cut:])
