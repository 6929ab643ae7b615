"""How fast a model has been running, to tell whether more work would finish in time."""

import math

from letterpress.model.backends.base import Backend

DECAY = 0.98  # the weight that the past keeps at each step
TRUSTED_AFTER = 16  # steps; until then we assume a fast machine, so that a fresh server refuses nothing that it can do


class Throughput:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._seconds, self._cost = backend.min_token_seconds * backend.step_budget, backend.step_budget
        self._best_token_seconds, self._full_steps = math.inf, 0

    def record(self, cost: float, passes: int, seconds: float) -> None:
        """`seconds` are the whole machine's: a step on one of two workers counts half."""
        overhead = max(passes, 1) * self._backend.pass_cost
        self._seconds = self._seconds * DECAY + seconds
        self._cost = self._cost * DECAY + cost + overhead
        if cost >= self._backend.step_budget / 2 and cost >= 2 * overhead:  # a step that shows the machine's speed
            self._best_token_seconds = min(self._best_token_seconds, seconds / cost)
            self._full_steps += 1

    def likely_seconds(self, cost: float) -> float:
        """The time that this work takes at the speed of recent steps."""
        return cost * self._seconds / self._cost

    def min_seconds(self, cost: float) -> float:
        """The time at the best speed that this machine has shown, so that load does not change what is possible."""
        is_measured = self._full_steps >= TRUSTED_AFTER
        return cost * (self._best_token_seconds if is_measured else self._backend.min_token_seconds)
