"""The open connections together: how many there may be, and who makes way for a new one."""

import contextlib
import logging
import math
import resource
import time
from typing import Protocol

SPARE_FILES = 64  # for everything that is not a connection
LEAST_WANTED, WANTED_PER_REQUEST = 1024, 4
DROPPED_SHARE = 1 / 16  # at a time, so that a flood does not pay for a search at each arrival
SECONDS_BETWEEN_WARNINGS = 10


class Droppable(Protocol):
    @property
    def waiting_since(self) -> float:
        """When it began to wait for its client; infinity if it does not."""

    def drop(self) -> None: ...


class Connections:
    def __init__(self, max_queue: int) -> None:
        wanted = max(LEAST_WANTED, WANTED_PER_REQUEST * max_queue)
        files = _allow_files(wanted + SPARE_FILES)
        self._limit = files - min(SPARE_FILES, files // 2)
        self._open: set[Droppable] = set()
        self._warned_at = -math.inf

    def add(self, connection: Droppable) -> None:
        if len(self._open) >= self._limit:
            self._drop_the_most_silent()
        self._open.add(connection)

    def discard(self, connection: Droppable) -> None:
        self._open.discard(connection)

    def _drop_the_most_silent(self) -> None:
        waiting = sorted((each for each in self._open if each.waiting_since < math.inf), key=_waiting_since)
        for connection in waiting[: math.ceil(DROPPED_SHARE * self._limit)]:
            self._open.discard(connection)
            connection.drop()
        if (now := time.monotonic()) - self._warned_at > SECONDS_BETWEEN_WARNINGS:
            self._warned_at = now
            message = "%d connections are open, so those that have been silent longest are closed"
            logging.getLogger(__name__).warning(message, self._limit)


def _waiting_since(connection: Droppable) -> float:
    return connection.waiting_since


def _allow_files(wanted: int) -> int:
    """Raise the limit on open files if need be, and return how many of `wanted` it allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
