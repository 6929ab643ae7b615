"""A vocabulary's bytes as arrays, so that a search handles thousands of tokens in one step."""

import codecs
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from letterpress.model.tokenizers.base import Tokenizer

NOT_UTF8 = "\ufffd"


class Pieces:
    """The tokens' pieces, one after the other. An offset is an index into those bytes."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.of_token = pieces = tokenizer.pieces
        self.bytes, offsets = tokenizer.joined_pieces
        self.starts, self.ends, self.lengths = offsets[:-1], offsets[1:], np.diff(offsets)
        self.is_text = self.lengths > 0
        self.is_text[[*tokenizer.ends, *tokenizer.special]] = False
        self.is_boundary = np.zeros(len(pieces), bool)  # between two texts
        self.is_boundary[[token for token in (tokenizer.start, *tokenizer.ends) if token is not None]] = True
        self._in_order = np.array(sorted(np.flatnonzero(self.is_text).tolist(), key=pieces.__getitem__), np.int64)

    def reaching_past(self, typed: bytes) -> np.ndarray:
        """The tokens that begin with these bytes, and have more."""
        bounds = (typed + b"\0", typed + b"\xff\xff")
        first, last = (bisect_left(self._in_order, bound, key=self.of_token.__getitem__) for bound in bounds)
        return self._in_order[first:last]

    def other_letters(self) -> Iterator[tuple[int, str | None]]:
        """Each offset whose byte is not ASCII, and the letter that begins there."""
        offsets = np.flatnonzero(self.bytes >= 0x80)
        ends = self.ends[np.searchsorted(self.ends, offsets, side="right")]
        for offset, end in zip(offsets.tolist(), ends.tolist(), strict=True):
            yield offset, first_letter(self.bytes[offset:end].tobytes())


def first_letter(utf8: bytes) -> str | None:
    """None if the bytes end inside it, and `NOT_UTF8` if they do not begin one."""
    return codecs.utf_8_decode(utf8[:4], "replace", False)[0][:1] or None
