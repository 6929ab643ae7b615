"""The connections that are being served: how many there may be, and who makes way for a new one."""

import logging
import math
import time
from operator import attrgetter
from typing import Protocol

LEAST_LIMIT, PER_REQUEST = 1024, 4
DROPPED_SHARE = 1 / 16  # at a time, so that a flood does not pay for a search at each arrival
LEAST_SILENCE = 0.5  # seconds; a client between two requests is not silent
SECONDS_BETWEEN_WARNINGS = 10


class Droppable(Protocol):
    @property
    def waiting_since(self) -> float:
        """When it began to wait for its client; infinity if it does not."""

    def drop(self) -> None: ...


class Connections(set[Droppable]):
    def __init__(self, max_queue: int) -> None:
        self.limit = max(LEAST_LIMIT, PER_REQUEST * max_queue)
        self._warned_at = -math.inf

    def make_room(self) -> bool:
        if len(self) >= self.limit:
            self.warn_of_dropping(self.limit)
            latest = time.monotonic() - LEAST_SILENCE
            silent = sorted((each for each in self if each.waiting_since < latest), key=attrgetter("waiting_since"))
            for connection in silent[: math.ceil(DROPPED_SHARE * self.limit)]:
                self.discard(connection)
                connection.drop()
        return len(self) < self.limit

    def warn_of_dropping(self, count: int) -> None:
        if (now := time.monotonic()) - self._warned_at > SECONDS_BETWEEN_WARNINGS:
            self._warned_at = now
            message = "%d connections are open, so those that have been silent longest are closed"
            logging.getLogger(__name__).warning(message, count)
