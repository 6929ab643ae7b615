"""How much a search reads in its next batch, and when it has read all that it may.

A search pays for three things. A step follows one branch. A read is one token that the model reads in a step. A move
computes the window again, for a branch that has outgrown it.
"""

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


class Budget:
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
        self._surprise = 1e-9  # nats over all reads; never 0, since it divides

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

    def batch_size(self, best: Branch) -> int:
        """The most branches that take the next step together, when this one is the likeliest."""
        size = min(max(int(BATCH_SHARE * self._steps), BATCH), MAX_BATCH)
        if self._moves_the_window(best):
            size = BATCH_PAST_THE_WINDOW
        return min(size, self._max_forks, self._steps_left)

    def run_length(self, batch_size: int, max_run: int) -> int:
        """The most tokens that each branch of a batch reads. The surer the model has been so far, the more."""
        worth_reading = int(RUN_SURPRISE * self._reads / self._surprise)
        affordable = min(self._max_forks, self._max_reads - self._reads) // batch_size
        return max(min(worth_reading, affordable, max_run), 1)

    def pay_for_steps(self, batch: list[Branch]) -> None:
        self._steps += len(batch)
        self._moves_left -= sum(map(self._moves_the_window, batch))

    def pay_for_reads(self, forks: Forks) -> None:
        self._reads += len(forks.probabilities)
        self._surprise += forks.surprise

    def _moves_the_window(self, branch: Branch) -> bool:
        return len(branch.stem) >= self._window.size
