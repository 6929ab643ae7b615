"""Which requests a server takes on: its queue, its deadline and its memory. Only the event loop's thread comes here.

The library has none of these limits.
"""

from letterpress.service.engine.request import Request
from letterpress.service.errors import Overloaded, TooMuchWork, Unavailable

MIB = 1 << 20
USABLE_TIME = 0.8  # of the deadline, that accepted work may fill
SHARE_FOR_ANY = 7 / 8  # of the queue; the rest is kept for work that is much shorter than what fills it
TIMES_SHORTER_FOR_THE_REST = 4
# A request must leave free so many times its own memory, up to a share of the whole. So large ones never take the
# room that small ones need.
ROOM_FOR_SMALLER, SPARE_MEMORY_SHARE = 16, 0.25


class Admission:
    def __init__(self, max_queue: int, deadline: float) -> None:
        self._max_queue, self._deadline = max_queue, deadline
        self.requests: set[Request] = set()
        self.is_accepting = True

    def check_room(self) -> None:
        if not self.is_accepting:
            raise Unavailable("the server is shutting down; send the request again")
        if len(self.requests) >= self._max_queue:
            # A request that has generated all its text, and waits only for a slow reader, gives up its place.
            self.requests -= {request for request in self.requests if request.is_finished and request.first_token_at}
        if len(self.requests) >= self._max_queue:
            raise Overloaded(f"{self._max_queue} requests are in progress already; try again shortly")

    def admit(self, request: Request, remedy: str) -> None:
        self.check_room()
        model, cost = request.model, request.remaining
        if cost > model.backend.step_budget:  # what fits into one step always has time
            if (seconds := model.throughput.min_seconds(cost)) > self._deadline:
                raise TooMuchWork(
                    f"this request would take {seconds:,.3g} seconds or more, "
                    f"and the deadline is {self._deadline:g}; {remedy}"
                )
            if self.requests:
                self._check_load(model.throughput.likely_seconds(cost))
        self.requests.add(request)

    def _check_load(self, seconds: float) -> None:
        """Requests take equal turns, so another delays this one by no more than the shorter of the two takes."""
        others = [other.model.throughput.likely_seconds(other.remaining) for other in self.requests]
        if seconds + sum([min(seconds, other) for other in others]) > USABLE_TIME * self._deadline:
            raise Overloaded("the server has too much work to finish this request in time; try again shortly")
        is_nearly_full = len(others) >= SHARE_FOR_ANY * self._max_queue
        if is_nearly_full and TIMES_SHORTER_FOR_THE_REST * seconds > sum(others) / len(others):
            raise Overloaded("the server has too many long requests in progress; try again shortly")


class RequestMemory:
    """The part of the memory budget that holds requests' bodies, samples and unsent replies."""

    def __init__(self, limit: int = 0) -> None:
        self.limit, self.used = limit, 0

    def take(self, size: int, held: int, remedy: str) -> None:
        """Count so many more bytes for a request that holds `held` already, or refuse it."""
        total, spare = held + size, SPARE_MEMORY_SHARE * self.limit
        if total > self.limit - spare:
            raise TooMuchWork(
                f"this request needs {total / MIB:,.0f} MiB of memory, and the limit for one is "
                f"{(self.limit - spare) / MIB:,.0f} MiB (see --memory-mb); {remedy}"
            )
        if self.used + size + min(ROOM_FOR_SMALLER * total, spare) > self.limit:
            raise Overloaded("the server's memory is taken by other requests; try again shortly")
        self.used += size
