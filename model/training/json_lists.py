"""The texts in a JSON list or in JSON Lines."""

import json
import re
from pathlib import Path
from typing import Any

from letterpress.model.errors import LetterpressError
from letterpress.model.training.corpus import is_named

SUFFIXES = (".json", ".jsonl", ".ndjson")
OPENING = re.compile(r'\s*(\{\s*"|\[\s*["{])')  # of an object, or of a list of strings or objects
NEXT_VALUE = re.compile(r"\S")
SURROGATE = re.compile("[\ud800-\udfff]")
MAX_KEYS_SHOWN = 12


def looks_like_json(text: str) -> bool:
    return bool(OPENING.match(text))


def values_of(path: Path, text: str, column: str | None) -> list[str]:
    """Return the strings, or what each object has under the key `column`. Objects of a single key need no `column`."""
    items = _items(path, text)
    if not items:
        return []
    keys = list(dict.fromkeys(key for item in items if isinstance(item, dict) for key in item))
    chosen = keys if column is None else [key for key in keys if is_named(key, column)]
    if (keys or column is not None) and len(chosen) != 1:
        chosen = [_exact_key(path, keys, column)]

    values = []
    for number, item in enumerate(items, start=1):
        if chosen and not isinstance(item, dict | None):
            raise LetterpressError(f"{path}, item {number:,} is not an object, as the others are")
        value = item.get(chosen[0]) if chosen and item is not None else item
        if value is not None and not isinstance(value, str):
            where = f" under {chosen[0]!r}" if chosen else ""
            raise LetterpressError(
                f"{path}, item {number:,} holds {json.dumps(value)[:40]}{where}, which is not a text"
            )
        if value and SURROGATE.search(value):
            raise LetterpressError(f"{path}, item {number:,} holds half of a letter: {value[:40]!r}")
        values.append(value or "")
    return values


def _exact_key(path: Path, keys: list[str], column: str | None) -> str:
    if column in keys:
        return column
    if not keys:
        raise LetterpressError(f"{path} holds no objects, so it has no key {column!r}; give --lines, and no --column")
    problem = "holds JSON objects" if column is None else f"has no key {column!r}"
    names = ", ".join(repr(key[:30]) for key in keys[:MAX_KEYS_SHOWN])
    raise LetterpressError(f"{path} {problem}. Its keys are {names}: choose one with --column NAME")


def _items(path: Path, text: str) -> list[Any]:
    """Read one JSON value after another. If there is just one and it is a list, its items count. Numbers stay text."""
    decoder, values, end = json.JSONDecoder(parse_int=str, parse_float=str), [], 0
    try:
        while start := NEXT_VALUE.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise LetterpressError(
            f"{path} is not valid JSON ({error}); mend it, or take its lines as they are with --column '*'"
        ) from None
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values
