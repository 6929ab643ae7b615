"""The likeliest endings of a word or of a line, by best-first search in batches.

A completion's probability is that of its letters followed by anything that ends it. None is likelier than a branch
that leads to it, so the search is complete once the last of the best completions beats every open branch.
"""

import codecs
from bisect import bisect_left
from collections.abc import Container
from operator import attrgetter

import numpy as np

from letterpress.model.config import Architecture
from letterpress.model.window import Window
from letterpress.service.engine.handle import RequestHandle
from letterpress.service.search.continuations import Continuations, Reach
from letterpress.service.search.effort import BATCH, MAX_BATCH, Effort
from letterpress.service.search.forks import Branch, Forks
from letterpress.service.search.pieces import NOT_UTF8
from letterpress.service.search.ranking import Ranking
from letterpress.service.search.spans import Span
from letterpress.service.search.token_roles import TokenRoles

SEARCH_BYTES = 1 << 18  # for the open branches of a long search
MAX_LOGITS = 1 << 16  # of a batch that is larger than the smallest

_probability = attrgetter("probability")


class CompletionSearch:
    def __init__(self, span: Span, parameters: int, shape: Architecture | None, continuations: Continuations) -> None:
        """`shape` is None for a model's own code, which has no KV cache."""
        self._span, self._continuations, self._parameters, self._shape = span, continuations, max(parameters, 1), shape
        self._roles = TokenRoles(span, continuations.pieces)
        self.max_forks = min(max(MAX_LOGITS // len(continuations.pieces.of_token), BATCH), MAX_BATCH * span.max_run)
        self._run_ends = tuple(np.flatnonzero(~self._roles.goes_on).tolist()) if span.max_run > 1 else ()

    def ranking(self, text: str, count: int, banned: Container[str]) -> Ranking:
        """An empty ranking of what completes this text."""
        return Ranking(self._span, self._span.typed(text), count, banned, self._continuations.has_one_spelling)

    async def run(self, request: RequestHandle, window: Window, context: list[int], ranking: Ranking) -> bool:
        """Add what follows the context to the ranking. Returns whether the search was cut short by its limit."""
        forks, reaches = await self._continuations.begin(request, window, context)
        effort = Effort(self._parameters, self._shape, window, len(forks.paths[0].tokens), self.max_forks)
        open_branches = [branch for reach in reaches for branch in self._enter(reach, ranking, effort.max_open)]
        del reaches  # these arrays and the forks' are large, and the search may wait long
        while True:
            effort.record(forks)
            open_branches = self._advance(forks, open_branches, ranking, effort.max_open)
            del forks
            if not open_branches or effort.is_spent:
                return bool(open_branches)
            batch, run = effort.plan(open_branches, self._span.max_run)
            del open_branches[: len(batch)]
            forks = await self._continuations.extend(request, window, batch, run, self._run_ends)

    def _enter(self, reach: Reach, ranking: Ranking, limit: int) -> list[Branch]:
        """A token that reaches past the typed text ends the span there, ends it later, or goes on with it."""
        ends, closes, goes_on = self._roles.past(reach.tokens, reach.typed_bytes)
        ranking.add(b"", float(reach.probabilities[ends].sum()))
        closing, going_on = (_likeliest(reach.probabilities, among, 0.0, limit) for among in (closes, goes_on))
        self._close(self._continuations.follow_reach(reach, closing), ranking)
        return self._continuations.follow_reach(reach, going_on)

    def _advance(self, forks: Forks, open_branches: list[Branch], ranking: Ranking, limit: int) -> list[Branch]:
        """Rank what ends at the forks, and return the branches that are still worth a step, best first."""
        self._rank(forks, ranking, limit)
        floor = bar = ranking.floor()
        if len(open_branches) >= limit:  # the steps left would run out before a branch below these
            bar = max(floor, min(map(_probability, open_branches[:limit])))
        followers = forks.follow(_likeliest(forks.probabilities, self._roles.goes_on, bar, limit))
        open_branches += [each for each in followers if each.beyond.isascii() or self._may_begin(each.beyond)]
        open_branches.sort(key=_probability, reverse=True)
        alive = bisect_left(open_branches, -floor, key=lambda branch: -branch.probability)
        return open_branches[: min(alive, limit)]

    def _rank(self, forks: Forks, ranking: Ranking, limit: int) -> None:
        ended = forks.probabilities.take(self._roles.ending, axis=1).sum(axis=1)
        for fork in np.flatnonzero(ended > ranking.negligible).tolist():
            ranking.add(forks.beyond(fork), float(ended[fork]))
        if self._roles.any_closes:
            self._close(
                forks.follow(_likeliest(forks.probabilities, self._roles.closes, ranking.negligible, limit)), ranking
            )

    def _close(self, branches: list[Branch], ranking: Ranking) -> None:
        """Rank branches whose last token holds the span's end and something before it, as ".\\n" does for a line."""
        for branch in branches:
            text = branch.beyond.decode(errors="replace")
            end = next((at for at, letter in enumerate(text) if not self._span.holds(letter)), len(text))
            ranking.add(text[:end].encode(), branch.probability)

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
