"""How fast the engine has been working, to tell whether more work would finish in time."""

from letterpress.model.backends.base import PASS_OVERHEAD, Backend
from letterpress.service.engine.scheduler import Burst

MEMORY = 0.98  # the weight that the past keeps at each burst
FIRST_GUESS = 0.001  # seconds a burst; hopeful, so that a fresh server refuses nothing it can do


class Pace:
    def __init__(self, backend: Backend) -> None:
        self._lanes = backend.workers
        self._seconds, self._positions = FIRST_GUESS, float(backend.burst_positions)

    def record(self, burst: Burst, positions: int, seconds: float) -> None:
        passes = max([row.steps or 1 for row in burst.rows])
        self._seconds = self._seconds * MEMORY + seconds / (1 if burst.alone else self._lanes)
        self._positions = self._positions * MEMORY + positions + passes * PASS_OVERHEAD

    def seconds_for(self, positions: int) -> float:
        return positions * self._seconds / self._positions
