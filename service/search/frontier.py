"""The open branches of one search. Whatever ends along the way goes to its ranking."""

import codecs
from bisect import bisect_left
from operator import attrgetter

import numpy as np

from letterpress.service.search.continuations import Continuations, Reach
from letterpress.service.search.forks import Branch, Forks
from letterpress.service.search.pieces import NOT_UTF8
from letterpress.service.search.ranking import Ranking
from letterpress.service.search.spans import Span
from letterpress.service.search.token_roles import TokenRoles

_probability = attrgetter("probability")


class Frontier:
    """In each method, `max_open` is the most branches that the search's budget could still follow."""

    def __init__(self, span: Span, roles: TokenRoles, continuations: Continuations, ranking: Ranking) -> None:
        self._span, self._roles, self._continuations, self._ranking = span, roles, continuations, ranking
        self.branches: list[Branch] = []  # the likeliest first, after each `advance`

    def take(self, count: int) -> list[Branch]:
        """Remove the likeliest branches, and return them."""
        taken = self.branches[:count]
        del self.branches[:count]
        return taken

    def enter(self, reach: Reach, max_open: int) -> None:
        """A token that reaches past the typed text ends the span there, ends it later, or goes on with it."""
        ends, closes, goes_on = self._roles.past(reach.tokens, reach.typed_bytes)
        self._ranking.add(b"", float(reach.probabilities[ends].sum()))
        closing, going_on = (_likeliest(reach.probabilities, among, 0.0, max_open) for among in (closes, goes_on))
        self._rank_closed(self._continuations.follow_reach(reach, closing))
        self.branches += self._continuations.follow_reach(reach, going_on)

    def advance(self, forks: Forks, max_open: int) -> None:
        """Rank what ends at the forks, open what goes on from them, and drop what can no longer be among the best."""
        self._rank_endings(forks, max_open)
        floor = self._ranking.floor()
        self._open_branches(forks, floor, max_open)
        self._prune(floor, max_open)

    def _rank_endings(self, forks: Forks, max_open: int) -> None:
        negligible = self._ranking.negligible
        ended = forks.probabilities.take(self._roles.ending, axis=1).sum(axis=1)
        for fork in np.flatnonzero(ended > negligible).tolist():
            self._ranking.add(forks.beyond(fork), float(ended[fork]))
        if self._roles.any_closes:
            self._rank_closed(forks.follow(_likeliest(forks.probabilities, self._roles.closes, negligible, max_open)))

    def _rank_closed(self, branches: list[Branch]) -> None:
        """Rank branches whose last token holds the span's end and something before it, as ".\\n" does for a line."""
        for branch in branches:
            text = branch.beyond.decode(errors="replace")
            end = next((at for at, letter in enumerate(text) if not self._span.holds(letter)), len(text))
            self._ranking.add(text[:end].encode(), branch.probability)

    def _open_branches(self, forks: Forks, floor: float, max_open: int) -> None:
        if len(self.branches) >= max_open:  # the budget would run out before a branch below these
            floor = max(floor, min(map(_probability, self.branches[:max_open])))
        followers = forks.follow(_likeliest(forks.probabilities, self._roles.goes_on, floor, max_open))
        self.branches += [each for each in followers if each.beyond.isascii() or self._may_begin(each.beyond)]

    def _prune(self, floor: float, max_open: int) -> None:
        self.branches.sort(key=_probability, reverse=True)
        above_the_floor = bisect_left(self.branches, -floor, key=lambda branch: -branch.probability)
        del self.branches[min(above_the_floor, max_open) :]

    def _may_begin(self, utf8: bytes) -> bool:
        """Tokens that each may be in a word can still join into an emoji, or into no character at all."""
        text = codecs.utf_8_decode(utf8, "replace", False)[0]
        return NOT_UTF8 not in text and all(map(self._span.holds, text))


def _likeliest(probabilities: np.ndarray, among: np.ndarray, floor: float, limit: int) -> np.ndarray:
    """The flat indices of up to `limit` probabilities above the floor. `among` says which tokens count."""
    indices = ((probabilities > floor) & among).ravel().nonzero()[0]
    if len(indices) > limit:
        indices = indices[np.argpartition(-probabilities.take(indices), limit)[:limit]]
    return indices
