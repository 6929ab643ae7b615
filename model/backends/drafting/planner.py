"""How many tokens to draft, judged by the time that passes have taken and by the share of drafts that were accepted.

Nothing here can change a text, only how soon it comes.
"""

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from letterpress.model.backends.base import Result, Row

MAX_DRAFT = 15  # tokens
# The tokens that a batch drafts to be timed, with at least one for each row. With fewer, the cost of starting would
# hide the gain. With more, the trial itself would slow a full batch down.
TRIAL_DRAFT = 6
MAX_DRAFTED_PROMPT = 16  # positions of a batch; reading more would take the draft longer than the pass that it saves
MIN_GAIN = 1.1  # over plain passes, which need fewer of the engine's steps
RETRY_AFTER = 32  # calls with the same choice, after which one call times the other choice again
KEPT_TIMES = 3  # the least of them counts, since a disturbance only ever adds time
SHORT_CONTEXT = 256  # positions of a batch, whose attention takes little beside the weights
HOPED_ACCEPTED, HOPED_REJECTED = 4.5, 0.5  # tokens that count as seen already
FADING = 0.97  # the weight that seen tokens keep at each call, so that a poor acceptance is tried again in time


@dataclass(slots=True)
class Timings:
    """The latest seconds for batches of one size and about one length of context."""

    plain_pass: deque[float] = field(default_factory=lambda: deque(maxlen=KEPT_TIMES))
    # What a round takes beyond a plain pass, for each token of its longest draft: the drafting and the checking.
    drafted_token: deque[float] = field(default_factory=lambda: deque(maxlen=KEPT_TIMES))
    calls_since_plain: int = 0
    calls_since_draft: int = RETRY_AFTER  # so that the first trial is due


@dataclass(slots=True)
class Acceptance:
    """The fading counts for one way of sampling. Tokens after a draft's first rejected one are not counted."""

    accepted: float = 0.0
    rejected: float = 0.0

    @property
    def chance(self) -> float:
        accepted = self.accepted + HOPED_ACCEPTED
        return accepted / (accepted + self.rejected + HOPED_REJECTED)


class Planner:
    def __init__(self, window: int) -> None:
        self._window = window
        self._timings: dict[Hashable, Timings] = defaultdict(Timings)
        self._acceptances: dict[Hashable, Acceptance] = defaultdict(Acceptance)

    def draft_lengths(self, rows: Sequence[Row]) -> list[int] | None:
        """The tokens to draft for each row, or None for plain passes. With all zeros, a round is one plain pass."""
        rooms, steps = [self._room(row) for row in rows], max([row.steps for row in rows], default=0)
        if steps < 2 or not any(rooms):
            return None
        timings, can_be_timed = self._timings[_kind_of_batch(rows)], self._only_decodes(rows)
        if can_be_timed and (not timings.plain_pass or timings.calls_since_plain >= RETRY_AFTER):
            return [0] * len(rows)
        length = self._best_length(rows, rooms, steps, timings) if timings.drafted_token else 0
        if not length and can_be_timed and timings.calls_since_draft >= RETRY_AFTER:
            length = min(math.ceil(TRIAL_DRAFT / len(rows)), steps - 1)
        if not length:
            return None
        return [min(length, room) if _can_start(row, rows) else 0 for row, room in zip(rows, rooms, strict=True)]

    def record(self, rows: Sequence[Row], results: list[Result], draft_seconds: float, real_seconds: float) -> None:
        """Learn from a call. `rows` are those that the real weights ran, with any drafts."""
        self._count_tokens(rows, results)
        if not self._only_decodes(rows):
            return
        timings = self._timings[_kind_of_batch(rows)]
        if longest := max([len(row.draft) for row in rows]):
            checking = max(real_seconds - min(timings.plain_pass), 0)
            timings.drafted_token.append((draft_seconds + checking) / longest)
            timings.calls_since_plain, timings.calls_since_draft = timings.calls_since_plain + 1, 0
        elif passes := max([len(result.tokens) for result in results]):
            timings.plain_pass.append(real_seconds / passes)
            timings.calls_since_plain, timings.calls_since_draft = 0, timings.calls_since_draft + 1

    def _best_length(self, rows: Sequence[Row], rooms: list[int], steps: int, timings: Timings) -> int:
        """The length that gives the most tokens a second, in a round no longer than `steps` plain passes."""
        token_cost = min(timings.drafted_token) / min(timings.plain_pass)  # in plain passes
        chances = [
            (self._acceptances[_kind_of_sampling(row)].chance, room)
            for row, room in zip(rows, rooms, strict=True)
            if room
        ]
        tokens: float = sum([row.steps > 0 for row in rows])
        best, best_rate = 0, MIN_GAIN * tokens
        for length in range(1, max(rooms) + 1):
            cost = 1 + length * token_cost
            if cost > steps:
                break
            tokens += sum([chance**length for chance, room in chances if length <= room])
            if tokens / cost > best_rate:
                best, best_rate = length, tokens / cost
        return best

    def _count_tokens(self, rows: Sequence[Row], results: list[Result]) -> None:
        for acceptance in self._acceptances.values():
            acceptance.accepted *= FADING
            acceptance.rejected *= FADING
        for row, result in zip(rows, results, strict=True):
            if row.draft:
                acceptance = self._acceptances[_kind_of_sampling(row)]
                acceptance.accepted += result.accepted
                acceptance.rejected += result.accepted < min(result.drafted, len(result.tokens))

    def _room(self, row: Row) -> int:
        """The longest draft that a row can have. Moving the window would overwrite what the check must read."""
        if not row.steps or row.trace:
            return 0
        return max(0, min(MAX_DRAFT, row.steps + row.spare_steps - 1, self._window - len(row.tokens)))

    def _only_decodes(self, rows: Sequence[Row]) -> bool:
        """Whether a plain pass holds one position of each row, so that its time stands for that of others."""
        return bool(rows) and all(
            0 < row.steps <= self._window - row.cached and len(row.tokens) == row.cached + 1 for row in rows
        )


def _can_start(row: Row, batch: Sequence[Row]) -> bool:
    """The draft must read what the cache lacks. It knows no grammar, and a grammar mostly decides the first token."""
    unread = len(row.tokens) - row.cached
    is_short = unread * len(batch) <= MAX_DRAFTED_PROMPT
    return unread == 1 or (is_short and not (row.sampler and row.sampler.follows_grammar))


def _kind_of_batch(rows: Sequence[Row]) -> Hashable:
    return len(rows), (sum([len(row.tokens) for row in rows]) // SHORT_CONTEXT).bit_length()


def _kind_of_sampling(row: Row) -> Hashable:
    """The settings on which the acceptance depends the most."""
    assert row.sampler
    sampling = row.sampler.sampling
    is_truncated = bool(sampling.top_k or sampling.top_p < 1 or sampling.min_p)
    return sampling.sampler, round(2 * min(sampling.temperature, 2)), is_truncated, row.sampler.follows_grammar
