"""Which requests the engine takes on."""

import math
import time

from letterpress.service.engine.job import Job
from letterpress.service.errors import Overloaded, TooMuchWork, Unavailable

USABLE_TIME = 0.8  # of the deadline, that accepted work may fill
SHARE_FOR_ANY = 7 / 8  # of the queue; the rest is kept for work that is much shorter than what fills it
MUCH_SHORTER = 4
QUIET_AFTER = 0.02  # seconds


class Admission:
    def __init__(self, max_queue: float, deadline: float) -> None:
        self._max_queue, self._deadline = max_queue, deadline
        self.jobs: set[Job] = set()
        self.accepting = True
        self._overlapped_at = -math.inf  # when a request last arrived beside another

    @property
    def is_quiet(self) -> bool:
        """Whether requests come one at a time."""
        return len(self.jobs) <= 1 and time.monotonic() - self._overlapped_at > QUIET_AFTER

    def check_room(self) -> None:
        if not self.accepting:
            raise Unavailable("the server is shutting down; send the request again")
        if len(self.jobs) >= self._max_queue:
            raise Overloaded(f"{self._max_queue} requests are in progress already; try again shortly")

    def admit(self, job: Job, positions: int, remedy: str) -> None:
        self.check_room()
        if (seconds := job.queue.pace.least_seconds(positions)) > self._deadline:
            raise TooMuchWork(
                f"this request would take {seconds:,.3g} seconds or more, "
                f"and the deadline is {self._deadline:g}; {remedy}"
            )
        if self.jobs and positions > int(job.queue.backend.step_budget):
            self._check_load(job.queue.pace.likely_seconds(positions))
        job.accepted_at, job.remaining = time.monotonic(), positions
        if self.jobs:
            self._overlapped_at = job.accepted_at
        self.jobs.add(job)

    def _check_load(self, seconds: float) -> None:
        """Requests take equal turns, so another delays this one by no more than the shorter of the two takes."""
        others = [other.queue.pace.likely_seconds(other.remaining) for other in self.jobs]
        if seconds + sum([min(seconds, other) for other in others]) > USABLE_TIME * self._deadline:
            raise Overloaded("the server has too much work to finish this request in time; try again shortly")
        if len(others) >= SHARE_FOR_ANY * self._max_queue and MUCH_SHORTER * seconds > sum(others) / len(others):
            raise Overloaded("the server has too many long requests in progress; try again shortly")
