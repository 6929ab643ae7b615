"""How much a search reads in its next batch, and when it has read all that it may."""

from letterpress.model.config import Architecture
from letterpress.model.window import Window
from letterpress.service.search.forks import Branch, Forks

# Branches that take a step together. Some would have been ruled out, so they are fewer where each costs a window, and
# more only once the search has proved long.
BATCH, BATCH_PAST_THE_WINDOW, MAX_BATCH = 16, 4, 32
BATCH_SHARE = 0.5  # of the steps so far

# Where the model is sure of itself, as within a product's name, a branch runs on for several tokens in one step.
RUN_SURPRISE = 2.0  # nats that a run is expected to lose

# A search that reaches one of these limits gives the best that it has found by then. They count work and not seconds,
# so that a reply is the same under any load.
MAX_STEPS = 2048
MAX_READ_WORK = 4e10  # multiply-adds, at a token's price
MAX_MOVE_WORK = 3e11  # multiply-adds, for windows that are computed again
TOKEN_PRICE = 3  # times its arithmetic, since a small batch mostly waits for the weights
KV_PRICE = 100  # for each cached number, which a step reads and may have to copy


class Effort:
    def __init__(
        self, parameters: int, shape: Architecture | None, window: Window, length: int, max_forks: int
    ) -> None:
        """The search follows `length` tokens. `shape` is None for a model's own code, which has no KV cache."""
        if shape:
            kv_numbers = 2 * shape.blocks * shape.kv_heads * shape.head_size * length
            max_reads = MAX_READ_WORK / (TOKEN_PRICE * parameters + KV_PRICE * kv_numbers)
        else:  # each token computes its window again
            max_reads = MAX_MOVE_WORK / (parameters * min(length, window.size))
        self._max_reads = max(int(max_reads), BATCH) + 1  # the first fork is the prompt's own
        self._moves_left = MAX_MOVE_WORK / (parameters * max(window.move_cost, 1))
        self._window, self._max_forks = window, max_forks
        self._steps = self._reads = 0
        self._surprise = 1e-9  # nats

    @property
    def _steps_left(self) -> int:
        return min(MAX_STEPS - self._steps, self._max_reads - self._reads)

    @property
    def max_open(self) -> int:
        """The branches worth keeping: those that can still take a step, and one more to show that some could not."""
        return self._steps_left + 1

    @property
    def is_spent(self) -> bool:
        return self._steps_left <= 0 or self._moves_left <= 0

    def plan(self, open_branches: list[Branch], max_run: int) -> tuple[list[Branch], int]:
        """The first of the branches, which take the next step, and the most tokens that each reads in it."""
        size = min(max(int(BATCH_SHARE * self._steps), BATCH), MAX_BATCH)
        if len(open_branches[0].stem) >= self._window.size:
            size = BATCH_PAST_THE_WINDOW
        batch = open_branches[: min(size, self._max_forks, self._steps_left)]
        self._steps += len(batch)
        self._moves_left -= sum([len(branch.stem) >= self._window.size for branch in batch])
        room = min(self._max_forks, self._max_reads - self._reads) // len(batch)
        return batch, max(min(int(RUN_SURPRISE * self._reads / self._surprise), max_run, room), 1)

    def record(self, forks: Forks) -> None:
        self._reads += len(forks.probabilities)
        self._surprise += forks.surprise
