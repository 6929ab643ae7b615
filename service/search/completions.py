"""The likeliest endings of a word or of a line, by best-first search in batches.

A completion's probability is that of its letters followed by anything that ends it. None is likelier than a branch
that leads to it, so the search is complete once the last of the best completions beats every open branch.
"""

from collections.abc import Container

import numpy as np

from letterpress.model.config import Architecture
from letterpress.model.window import Window
from letterpress.service.engine.handle import RequestHandle
from letterpress.service.search.budget import BATCH, MAX_BATCH, Budget
from letterpress.service.search.continuations import Continuations
from letterpress.service.search.frontier import Frontier
from letterpress.service.search.ranking import Ranking
from letterpress.service.search.spans import Span
from letterpress.service.search.token_roles import TokenRoles

SEARCH_BYTES = 1 << 18  # for the open branches of a long search
MAX_LOGITS = 1 << 16  # of a batch that is larger than the smallest


class CompletionSearch:
    """What all searches for one kind of span on one model have in common."""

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
        """Add what follows the context to the ranking. Returns whether the budget ran out before the search ended."""
        frontier, budget = await self._read_prompt(request, window, context, ranking)
        while frontier.branches and not budget.is_spent:
            await self._read_best_branches(request, window, frontier, budget)
        return bool(frontier.branches)

    async def _read_prompt(
        self, request: RequestHandle, window: Window, context: list[int], ranking: Ranking
    ) -> tuple[Frontier, Budget]:
        """Open the first branches: those that follow the typed text, and those that respell its last word."""
        forks, reaches = await self._continuations.begin(request, window, context)
        budget = Budget(self._parameters, self._shape, window, len(forks.paths[0].tokens), self.max_forks)
        frontier = Frontier(self._span, self._roles, self._continuations, ranking)
        for reach in reaches:
            frontier.enter(reach, budget.max_open)
        budget.pay_for_reads(forks)
        frontier.advance(forks, budget.max_open)
        return frontier, budget

    async def _read_best_branches(
        self, request: RequestHandle, window: Window, frontier: Frontier, budget: Budget
    ) -> None:
        """Take one batch of branches off the frontier, and put back those that turn off from them."""
        batch = frontier.take(budget.batch_size(frontier.branches[0]))
        budget.pay_for_steps(batch)
        run_length = budget.run_length(len(batch), self._span.max_run)
        forks = await self._continuations.extend(request, window, batch, run_length, self._run_ends)
        budget.pay_for_reads(forks)
        frontier.advance(forks, budget.max_open)
