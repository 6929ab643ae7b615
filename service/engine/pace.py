"""How fast a model has been running, to tell whether more work would finish in time."""

from letterpress.model.backends.base import Backend
from letterpress.model.backends.transformer import PASS_OVERHEAD

MEMORY = 0.98  # the weight that the past keeps at each burst
TRUSTED_AFTER = 16  # full bursts


class Pace:
    def __init__(self, backend: Backend) -> None:
        self._full_burst = int(backend.step_budget)
        self._workers = backend.workers
        self._guess = backend.min_token_seconds
        self._seconds, self._positions = self._guess * self._full_burst, float(self._full_burst)
        self._fastest, self._full_bursts = float("inf"), 0

    def record(self, positions: int, passes: int, seconds: float, all_threads: bool) -> None:
        seconds /= 1 if all_threads else self._workers
        self._seconds = self._seconds * MEMORY + seconds
        self._positions = self._positions * MEMORY + positions + passes * PASS_OVERHEAD
        if 2 * positions >= self._full_burst and positions >= 8 * passes:
            self._fastest = min(self._fastest, seconds / positions)
            self._full_bursts += 1

    def likely_seconds(self, positions: int) -> float:
        """At the speed of recent bursts."""
        return positions * self._seconds / self._positions

    def least_seconds(self, positions: int) -> float:
        """At the best speed that this machine has shown, so that load does not change what is possible."""
        return positions * (self._fastest if self._full_bursts >= TRUSTED_AFTER else self._guess)
