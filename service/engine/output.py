"""A sample's text as it grows, and where it stops."""

import codecs
from collections.abc import Sequence

from letterpress.model.tokenizers.base import PieceReader


class Output:
    """Works on UTF-8 bytes, so that stop strings match across tokens. The result does not depend on
    how the tokens are grouped: the stop string that ends first wins, and of those the longest."""

    def __init__(self, read_pieces: PieceReader, stops: Sequence[bytes], min_tokens: int = 0, healed: int = 0) -> None:
        """No stop string begins in the first `min_tokens`. The first `healed` bytes are the prompt's own."""
        self._read_pieces, self.stops = read_pieces, stops
        self._protected_tokens, self._healed = min_tokens, healed
        self._search_from = 0  # in the pending bytes
        self._held_back = max(map(len, stops), default=1) - 1  # so many bytes may yet begin a stop string
        self._pending = b""
        self.stopped = False

    def add(self, tokens: list[int], ended: bool, is_last: bool) -> int:
        """Take new tokens, and return how many of them count. Those past a stop string do not."""
        self.stopped = ended
        pieces = self._read_pieces(tokens, ended or is_last)
        before = len(self._pending) - self._healed
        self._pending += b"".join(pieces)[self._healed :]
        self._healed = 0
        if self._protected_tokens > 0:
            self._search_from = before + sum(map(len, pieces[: self._protected_tokens]))
            self._protected_tokens -= len(tokens)
        if not self.stops:
            return len(tokens)
        found = [(self._pending.find(stop, self._search_from), stop) for stop in self.stops]
        matches = [(at + len(stop), at) for at, stop in found if at >= 0]
        if not matches:
            return len(tokens)
        end, start = min(matches)
        self._pending, self.stopped, count = self._pending[:start], True, 0
        while before < end:
            before += len(pieces[count])
            count += 1
        return count

    def take(self, final: bool) -> str:
        """The new text that is sure to stay. It never ends inside a character."""
        sure = self._pending if final else self._pending[: max(0, len(self._pending) - self._held_back)]
        text, used = codecs.utf_8_decode(sure, "replace", final)
        self._pending = self._pending[used:]
        self._search_from = max(0, self._search_from - used)
        return text
