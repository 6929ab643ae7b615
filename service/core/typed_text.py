"""Stop strings and banned strings match as typed, apart from the kind of line end and the composition of accents."""

import unicodedata
from collections.abc import Iterable


def listed(strings: str | list[str] | None) -> list[str]:
    return [strings] if isinstance(strings, str) else strings or []


def forms_of(strings: Iterable[str]) -> set[str]:
    return {
        form
        for string in strings
        for lines in _line_end_forms(string)
        for form in (lines, unicodedata.normalize("NFC", lines), unicodedata.normalize("NFD", lines))
    }


def _line_end_forms(string: str) -> set[str]:
    unix = string.replace("\r\n", "\n").replace("\r", "\n")
    return {string, unix, unix.replace("\n", "\r\n")}
