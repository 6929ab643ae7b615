"""Where a new connection waits until it has said something, and until the event loop has time for it.

The loop's own listener takes one connection a round, in order, so a probe would wait behind a whole flood. Here a
connection costs only its socket, and probes go first.
"""

import asyncio
import contextlib
import resource
import socket
import time
from collections import OrderedDict
from collections.abc import Callable

from letterpress.service.errors import Overloaded
from letterpress.service.http.connections import Connections
from letterpress.service.http.errors import closing_reply

PROBES = (b"GET /health", b"GET /ready", b"GET /metrics")
PROBE_ROOM = 1.25  # times the limit on served connections
WANTED_FILES, SPARE_FILES = 16384, 64  # the spare ones are for everything that is not a connection
ACCEPTED_AT_ONCE, LET_IN_AT_ONCE = 512, 8  # in one round of the loop
LEAST_SILENCE = 0.1  # seconds, before a connection counts as silent
PAUSE = 0.01  # seconds, when there is no room


class Lobby:
    def __init__(
        self, listener: socket.socket, protocol: Callable[[], asyncio.Protocol], inside: Connections, patience: float
    ) -> None:
        """A connection that says nothing for `patience` seconds is closed."""
        self._listener, self._protocol, self._inside, self._patience = listener, protocol, inside, patience
        files = _allow_files(max(WANTED_FILES, 2 * inside.limit))
        self._most_sockets = files - min(SPARE_FILES, files // 2)
        inside.limit = min(inside.limit, self._most_sockets * 7 // 8)
        self._silent: OrderedDict[socket.socket, float] = OrderedDict()  # and when each came
        self._queued: OrderedDict[socket.socket, None] = OrderedDict()
        self._entering: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        self._doorman: asyncio.Handle | None = None
        listener.setblocking(False)
        self._loop.add_reader(listener.fileno(), self._accept)
        self._sweeper = self._loop.call_soon(self._sweep)

    def close(self) -> None:
        self._sweeper.cancel()
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()
        while self._silent:
            self._close_oldest_silent()
        while self._queued:
            self._queued.popitem()[0].close()

    def _accept(self) -> None:
        for _ in range(ACCEPTED_AT_ONCE):
            if self._is_full() and not self._make_room():
                return
            try:
                connection, _ = self._listener.accept()
            except OSError:  # none is waiting, or it has left already
                return
            if not self._place(connection):
                self._silent[connection] = time.monotonic()
                self._loop.add_reader(connection.fileno(), self._hear, connection)

    def _is_full(self) -> bool:
        return len(self._silent) + len(self._queued) + len(self._entering) + len(self._inside) >= self._most_sockets

    def _make_room(self) -> bool:
        self._inside.warn_of_dropping(self._most_sockets)
        has_waited = self._silent and time.monotonic() - next(iter(self._silent.values())) > LEAST_SILENCE
        if has_waited or len(self._silent) > len(self._queued):
            self._close_oldest_silent()
        elif self._queued:
            _turn_away(self._queued.popitem()[0])
        return not self._is_full()

    def _hear(self, connection: socket.socket) -> None:
        self._loop.remove_reader(connection.fileno())
        del self._silent[connection]
        if not self._place(connection):
            connection.close()

    def _place(self, connection: socket.socket) -> bool:
        """False if it has said nothing yet."""
        try:
            beginning = connection.recv(16, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except OSError:
            beginning = b""
        if not beginning:
            connection.close()
        elif beginning.startswith(PROBES) and len(self._inside) + len(self._entering) < PROBE_ROOM * self._inside.limit:
            self._let_in(connection)
        else:
            self._queued[connection] = None
            self._doorman = self._doorman or self._loop.call_soon(self._let_some_in)
        return True

    def _let_some_in(self) -> None:
        has_room = self._inside.make_room()
        for _ in range(min(LET_IN_AT_ONCE, len(self._queued)) if has_room else 0):
            self._let_in(self._queued.popitem(last=False)[0])
        self._doorman = self._loop.call_later(0 if has_room else PAUSE, self._let_some_in) if self._queued else None

    def _let_in(self, connection: socket.socket) -> None:
        async def enter() -> None:
            try:
                await self._loop.connect_accepted_socket(self._protocol, connection)
            except OSError:  # it has left
                connection.close()

        task = self._loop.create_task(enter())
        self._entering.add(task)
        task.add_done_callback(self._entering.discard)

    def _sweep(self) -> None:
        while self._silent and time.monotonic() - next(iter(self._silent.values())) > self._patience:
            self._close_oldest_silent()
        self._sweeper = self._loop.call_later(self._patience / 8, self._sweep)

    def _close_oldest_silent(self) -> None:
        connection, _ = self._silent.popitem(last=False)
        self._loop.remove_reader(connection.fileno())
        connection.close()


def _turn_away(connection: socket.socket) -> None:
    with connection, contextlib.suppress(OSError):
        connection.setblocking(False)
        connection.recv(1 << 16)  # closing with unread bytes would reset the connection, and lose the reply
        connection.send(closing_reply(Overloaded("too many connections are open; try again shortly")))


def _allow_files(wanted: int) -> int:
    """Raise the limit on open files if need be, and return how many of `wanted` it allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
