"""What each token of a vocabulary does to a word or a line: it goes on with it, ends it, or both."""

import numpy as np

from letterpress.service.search.pieces import NOT_UTF8, Pieces
from letterpress.service.search.spans import Span


class TokenRoles:
    """A token that `closes` a span adds something to it first, and one of `ending` does not."""

    def __init__(self, span: Span, pieces: Pieces) -> None:
        self._pieces = pieces
        # By offset. A part of a character gets the benefit of the doubt.
        self._is_end = ~np.array([span.holds(chr(byte)) for byte in range(256)])[pieces.bytes]
        for offset, letter in pieces.other_letters():
            self._is_end[offset] = letter not in (None, NOT_UTF8) and not span.holds(letter or "")
        self._ends_before = np.concatenate([[0], np.cumsum(self._is_end, dtype=np.int32)])

        roles = np.zeros((3, len(pieces.of_token)), bool)
        roles[:, pieces.is_text] = self.past(np.flatnonzero(pieces.is_text), 0)
        ends, self.closes, self.goes_on = roles
        ends |= ~pieces.is_text if span.ends_at_any_special_token else pieces.is_boundary
        self.ending, self.any_closes = np.flatnonzero(ends), bool(self.closes.any())

    def past(self, tokens: np.ndarray, skipped: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which of these tokens end the span, close it and go on with it, after so many of their bytes."""
        starts = self._pieces.starts[tokens] + skipped
        ends, goes_on = self._is_end[starts], self._ends_before[self._pieces.ends[tokens]] == self._ends_before[starts]
        return ends, ~ends & ~goes_on, goes_on
