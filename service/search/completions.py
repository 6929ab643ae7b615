"""The likeliest endings of a word or of a line, by best-first search in batches.

A completion's probability is that of its letters followed by anything that ends it. None is likelier than a branch
that leads to it, so the search is complete once the last of the best completions beats every open branch.
"""

import codecs
from operator import attrgetter

import numpy as np

from letterpress.model.config import Architecture
from letterpress.model.window import Window
from letterpress.service.engine.handle import RequestHandle
from letterpress.service.search.continuations import Branch, Continuations, Fork, Reach
from letterpress.service.search.pieces import NOT_UTF8
from letterpress.service.search.ranking import Ranking
from letterpress.service.search.spans import Span
from letterpress.service.search.token_roles import TokenRoles

# Branches that take a step together. Some would have been ruled out, so they are fewer where each costs a window.
BATCH, BATCH_PAST_THE_WINDOW = 16, 4
SEARCH_BYTES = 1 << 18  # for the open branches of a long search

# Where the model is sure of itself, as within a product's name, a branch runs on for several tokens in one step.
RUN_SURPRISE = 2.0  # nats that a run is expected to lose
MAX_RUN_LOGITS = 1 << 16

# A search that reaches one of these limits gives the best that it has found by then. They count work and not seconds,
# so that a reply is the same under any load.
MAX_STEPS = 2048
MAX_STEP_WORK = 4e10  # multiply-adds, at a step's price
MAX_MOVE_WORK = 3e11  # multiply-adds, for windows that are computed again
STEP_PRICE = 3  # times its arithmetic, since a small batch mostly waits for the weights
KV_PRICE = 100  # for each cached number, which a step reads and may have to copy


class CompletionSearch:
    def __init__(self, span: Span, parameters: int, shape: Architecture | None, continuations: Continuations) -> None:
        """`shape` is None for a model's own code, which has no KV cache."""
        self.span, self._continuations, self._parameters, self._shape = span, continuations, max(parameters, 1), shape
        self._roles = TokenRoles(span, continuations.pieces)
        self.max_run = min(span.max_run, max(MAX_RUN_LOGITS // len(continuations.pieces.of_token), 1))
        self._run_ends = tuple(np.flatnonzero(~self._roles.goes_on).tolist()) if self.max_run > 1 else ()

    async def run(self, request: RequestHandle, window: Window, context: list[int], ranking: Ranking) -> bool:
        """Add what follows the context to the ranking. Returns whether the search was cut short by its limit."""
        root, reaches = await self._continuations.begin(request, window, context)
        steps_left, reads_left, moves_left = (
            MAX_STEPS,
            self._max_reads(window, len(root.tokens)),
            self._max_moves(window),
        )
        limit = min(steps_left, reads_left)
        open_branches = [branch for reach in reaches for branch in self._enter(reach, ranking, limit + 1)]
        open_branches = self._advance([root], open_branches, ranking, limit + 1)
        reads, surprise = 1, root.surprise
        del root, reaches  # their arrays are large, and the search may wait long

        while open_branches and limit > 0 and moves_left > 0:
            size = min(BATCH if len(open_branches[0].stem) < window.size else BATCH_PAST_THE_WINDOW, limit)
            batch, open_branches = open_branches[:size], open_branches[size:]
            run = max(1, int(min(RUN_SURPRISE * reads / max(surprise, 1e-9), self.max_run, reads_left / len(batch))))
            forks = await self._continuations.extend(request, window, batch, run, self._run_ends)
            read = sum([len(fork.probabilities) for fork in forks])
            reads, surprise = reads + read, surprise + sum([fork.surprise for fork in forks])
            steps_left, reads_left = steps_left - len(batch), reads_left - read
            moves_left -= sum([len(branch.stem) >= window.size for branch in batch])
            limit = min(steps_left, reads_left)
            open_branches = self._advance(forks, open_branches, ranking, limit + 1)
            del forks
        return bool(open_branches)

    def _enter(self, reach: Reach, ranking: Ranking, limit: int) -> list[Branch]:
        """A token that reaches past the typed text ends the span there, ends it later, or goes on with it."""
        ends, closes, goes_on = self._roles.past(reach.tokens, reach.typed_bytes)
        ranking.add(b"", float(reach.probabilities[ends].sum()))
        self._close(
            self._continuations.follow_reach(reach, _likeliest(reach.probabilities, closes, 0.0, limit)), ranking
        )
        return self._continuations.follow_reach(reach, _likeliest(reach.probabilities, goes_on, 0.0, limit))

    def _advance(self, forks: list[Fork], open_branches: list[Branch], ranking: Ranking, limit: int) -> list[Branch]:
        """Rank what ends at the forks, and return the branches that are still worth a step, best first."""
        for fork in forks:
            self._rank(fork, ranking, limit)
        floor = bar = ranking.floor()
        if len(open_branches) >= limit:  # the steps left would run out before a branch below these
            bar = max(floor, min([branch.probability for branch in open_branches[:limit]]))
        for fork in forks:
            followers = self._continuations.follow(
                fork, _likeliest(fork.probabilities, self._roles.goes_on, bar, limit)
            )
            open_branches += [each for each in followers if each.beyond.isascii() or self._may_begin(each.beyond)]
        alive = [branch for branch in open_branches if branch.probability > floor]
        return sorted(alive, key=attrgetter("probability"), reverse=True)[:limit]

    def _rank(self, fork: Fork, ranking: Ranking, limit: int) -> None:
        for taken, probability in enumerate(fork.probabilities.take(self._roles.ending, axis=1).sum(axis=1).tolist()):
            if probability > ranking.negligible:
                ranking.add(self._continuations.beyond(fork, taken), probability)
        if self._roles.any_closes:
            closing = _likeliest(fork.probabilities, self._roles.closes, ranking.negligible, limit)
            self._close(self._continuations.follow(fork, closing), ranking)

    def _close(self, branches: list[Branch], ranking: Ranking) -> None:
        """Rank branches whose last token holds the span's end and something before it, as ".\\n" does for a line."""
        for branch in branches:
            text = branch.beyond.decode(errors="replace")
            end = next((at for at, letter in enumerate(text) if not self.span.holds(letter)), len(text))
            ranking.add(text[:end].encode(), branch.probability)

    def _may_begin(self, utf8: bytes) -> bool:
        """Tokens that each may be in a word can still join into an emoji, or into no character at all."""
        text = codecs.utf_8_decode(utf8, "replace", False)[0]
        return NOT_UTF8 not in text and all(map(self.span.holds, text))

    def _max_reads(self, window: Window, length: int) -> int:
        if shape := self._shape:
            kv_numbers = 2 * shape.blocks * shape.kv_heads * shape.head_size * length
            reads = MAX_STEP_WORK / (STEP_PRICE * self._parameters + KV_PRICE * kv_numbers)
        else:  # each one computes its window again
            reads = MAX_MOVE_WORK / (self._parameters * min(length, window.size))
        return max(int(reads), BATCH)

    def _max_moves(self, window: Window) -> float:
        return MAX_MOVE_WORK / (self._parameters * max(window.move_cost, 1))


def _likeliest(probabilities: np.ndarray, among: np.ndarray, floor: float, limit: int) -> np.ndarray:
    """The flat indices of up to `limit` probabilities above the floor. `among` says which tokens count."""
    indices = ((probabilities > floor) & among).ravel().nonzero()[0]
    if len(indices) > limit:
        indices = indices[np.argpartition(-probabilities.take(indices), limit)[:limit]]
    return indices
