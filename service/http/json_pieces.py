"""JSON in pieces, so that a large reply is never whole in memory and never holds the event loop."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import orjson

NUMBERS_AT_ONCE = 1 << 12


class LongList:
    """A JSON array whose successive slices are made only when they are sent."""

    def __init__(self, slices: Iterable[Any]) -> None:
        self.slices = slices


def in_slices(items: Any, size: int, render: Callable[[Any], Any] = lambda items: items) -> Any:
    """`render` turns a slice of a list or an array into a list."""
    if len(items) <= size:
        return render(items)
    return LongList(render(items[start : start + size]) for start in range(0, len(items), size))


def array_in_slices(array: np.ndarray) -> Any:
    if array.size <= NUMBERS_AT_ONCE or array[0].size <= NUMBERS_AT_ONCE:
        return in_slices(array, max(NUMBERS_AT_ONCE * len(array) // max(array.size, 1), 1))
    return LongList([array_in_slices(part)] for part in array)


def json_pieces(value: Any) -> Iterator[bytes]:
    try:
        whole = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
    except TypeError:  # there is a LongList inside
        if isinstance(value, dict):
            yield from _joined(b"{", (_member(name, each) for name, each in value.items()), b"}")
        elif isinstance(value, list):
            yield from _joined(b"[", map(json_pieces, value), b"]")
        elif isinstance(value, LongList):
            yield from _joined(b"[", (_elements(each) for each in value.slices if len(each)), b"]")
        else:
            raise
    else:
        yield whole


def _member(name: str, value: Any) -> Iterator[bytes]:
    yield orjson.dumps(name) + b":"
    yield from json_pieces(value)


def _elements(items: Any) -> Iterator[bytes]:
    """An array without its brackets."""
    pieces = json_pieces(items)
    held = next(pieces)[1:]
    for piece in pieces:
        yield held
        held = piece
    yield held[:-1]


def _joined(opening: bytes, parts: Iterable[Iterator[bytes]], closing: bytes) -> Iterator[bytes]:
    yield opening
    for index, part in enumerate(parts):
        if index:
            yield b","
        yield from part
    yield closing
