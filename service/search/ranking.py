"""The completions that a search has found so far."""

import heapq
from collections import defaultdict
from collections.abc import Container
from operator import itemgetter

from letterpress.service.search.pieces import NOT_UTF8
from letterpress.service.search.spans import Span

NEGLIGIBLE_SHARE = 1e-5  # of the floor


class Ranking:
    """The spellings of one completion add up."""

    def __init__(self, span: Span, typed: str, count: int, banned: Container[str], has_one_spelling: bool) -> None:
        self._span, self.typed, self._count, self._banned = span, typed, count, banned
        self._probabilities: dict[str, float] = defaultdict(float)  # by what follows the typed text
        self._negligible_share = 1 if has_one_spelling else NEGLIGIBLE_SHARE
        self.negligible = 0.0  # a spelling that is no likelier makes no difference to the best

    def add(self, beyond: bytes, probability: float) -> None:
        rest = beyond.decode(errors="replace")
        whole = self.typed + rest
        if probability > 0 and NOT_UTF8 not in rest and whole not in self._banned and self._span.may_be_offered(whole):
            self._probabilities[rest] += probability

    def best(self) -> list[tuple[str, float]]:
        best = heapq.nlargest(self._count, self._probabilities.items(), key=itemgetter(1))
        return [(self.typed + rest, probability) for rest, probability in best]

    def floor(self) -> float:
        """What a completion must beat to be among the best."""
        if len(self._probabilities) < self._count:
            return 0.0
        floor = heapq.nlargest(self._count, self._probabilities.values())[-1]
        self.negligible = self._negligible_share * floor
        return floor
