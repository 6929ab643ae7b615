"""uvicorn's HTTP connection, with the limits that it lacks."""

import asyncio
import itertools
import math
import time
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from letterpress.model.errors import LetterpressError
from letterpress.service.core.memory import RequestMemory, Reservation
from letterpress.service.errors import Overloaded
from letterpress.service.http.connections import Connections
from letterpress.service.http.errors import HeadersTooLarge, Malformed, TooSlow, closing_reply
from letterpress.service.http.exchange import ClientLeft
from letterpress.service.http.one_write import OneWrite
from letterpress.service.http.uploads import Upload
from letterpress.service.settings import Settings

MOST_HEADER_BYTES, MOST_HEADERS = 64 * 1024, 128
MOST_PIPELINED = 32  # requests
USUAL_HEADER_BYTES = 2048  # more than this counts against the memory budget while it arrives
MOST_UNCOUNTED_UNSENT = 8192  # bytes


class Connection(HttpToolsProtocol):
    """A request must arrive whole within `read_timeout`, and a reply must be taken within the keep-alive time.

    What it buffers, in either direction, counts against the memory budget.
    """

    def __init__(self, settings: Settings, memory: RequestMemory, others: Connections, **options: Any) -> None:
        super().__init__(**options)
        self._settings, self._memory, self._others = settings, memory, others
        self._half_headers, self._unsent = Reservation(memory), Reservation(memory)
        self._answering: RequestResponseCycle | None = None
        self._upload: Upload | None = None
        self._reading: asyncio.TimerHandle | None = None
        self._writing: asyncio.TimerHandle | None = None
        self._idling = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)
        self._in_request = self._in_headers = self._closes_after_body = False
        self._header_bytes = 0
        self._heard_at = time.monotonic()

    @property
    def is_answering(self) -> bool:
        """Whether a request has arrived whole, and its reply has not yet left."""
        is_working = bool(self.cycle and not self.cycle.response_complete and not self._in_request)
        return is_working or bool(self.pipeline) or self.transport.get_write_buffer_size() > 0

    @property
    def waiting_since(self) -> float:
        return math.inf if self.is_answering and not self.flow.write_paused else self._heard_at

    def drop(self) -> None:
        self.transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(MOST_UNCOUNTED_UNSENT)
        self._others.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._others.discard(self)
        for timer in (self._reading, self._writing, self._idling):
            if timer:
                timer.cancel()
        unstarted = [cycle.scope["reservation"] for cycle, _ in self.pipeline]  # type: ignore[typeddict-item]
        for reservation in (self._half_headers, self._unsent, *unstarted):
            reservation.release()
        self.pipeline.clear()
        if self._answering and not self._answering.response_complete:
            self._answering.disconnected = True  # uvicorn tells only the last of several pipelined requests
            if exchange := self._answering.scope.get("exchange"):
                exchange.interrupt(ClientLeft)  # type: ignore[attr-defined]

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        if cycle.scope["method"] == "POST":  # so a body follows its head
            cycle.transport = OneWrite(self.transport)  # type: ignore[assignment]
        super()._start_asgi_task(cycle, app)

    # Reading

    def data_received(self, data: bytes) -> None:
        self._in_request, self._heard_at = True, time.monotonic()
        try:
            self.parser.feed_data(data)
            if self._in_headers:
                self._count_half_headers(len(data))
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            ours = error.__context__ if isinstance(error.__context__, LetterpressError) else None  # from a callback
            self._refuse(ours or Malformed("this is not an HTTP/1.1 request"))
        except LetterpressError as error:
            self._refuse(error)
        if self._in_request and not self._reading:
            late = TooSlow(f"the request did not arrive whole within {self._settings.read_timeout:g} seconds")
            self._reading = self.loop.call_later(self._settings.read_timeout, self._refuse, late)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._in_request, self._in_headers, self._header_bytes = True, True, 0
        if len(self.pipeline) >= MOST_PIPELINED:
            raise Overloaded(f"a connection may pipeline at most {MOST_PIPELINED} requests")

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            header_bytes = len(self.url) + sum(map(len, itertools.chain(*self.headers)))
            self._check_headers(header_bytes)
            super().on_headers_complete()
            self._upload = Upload(self.scope, header_bytes, self._memory, self._settings.max_body_bytes)  # type: ignore[arg-type]
            # Closing while a body still arrives would reset the connection, and lose an early refusal.
            self._closes_after_body, self.cycle.keep_alive = not self.cycle.keep_alive, True
        self._in_headers = False
        if self._half_headers.size:
            self._half_headers.release()

    def on_body(self, body: bytes) -> None:
        if self._upload and not self.cycle.response_complete:
            super().on_body(body if self._upload.accepts(len(body)) else b"")

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._in_request = False
        if self._reading:
            self._reading.cancel()
            self._reading = None
        if self._closes_after_body:
            self.cycle.keep_alive = False
            if self.cycle.response_complete:  # it was refused before its body was in
                self.loop.call_soon(self.transport.close)
        super().on_message_complete()
        if self.flow.read_paused and not self.pipeline:
            self.flow.resume_reading()  # so that we see the client leave

    def _check_headers(self, size: int) -> None:
        if size > MOST_HEADER_BYTES or len(self.headers) > MOST_HEADERS:
            self.headers.clear()
            raise HeadersTooLarge(
                f"the headers are over the limit of {MOST_HEADER_BYTES:,} bytes or {MOST_HEADERS} lines"
            )

    def _count_half_headers(self, size: int) -> None:
        self._header_bytes += size
        self._check_headers(self._header_bytes)
        if self._header_bytes > USUAL_HEADER_BYTES:
            self._half_headers.take(size, "send smaller headers")

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 by default, and the parser then drops the body. Parse anew without the offer."""
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._refuse(Malformed("this server is not a proxy"))
            return
        headers = b"".join(b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"%s %s HTTP/1.1\r\n%s\r\n%s" % (method, self.url, headers, rest))

    # Writing

    def on_response_complete(self) -> None:
        """As uvicorn's, which also makes a timer for each reply. We keep one for the connection."""
        self._heard_at = time.monotonic()
        if not self.transport.is_closing():
            self.flow.resume_reading()
            if self.pipeline:
                self._start_asgi_task(*self.pipeline.pop())

    def _close_if_idle(self) -> None:
        idle = 0 if self._in_request or self.is_answering else time.monotonic() - self._heard_at
        if idle >= self.timeout_keep_alive:
            self.transport.close()
        else:
            self._idling = self.loop.call_later(max(self.timeout_keep_alive - idle, 0.01), self._close_if_idle)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unsent.count(self.transport.get_write_buffer_size())
        self._writing = self.loop.call_later(self.timeout_keep_alive, self.drop)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unsent.release()
        self._heard_at = time.monotonic()
        if self._writing:
            self._writing.cancel()

    def _refuse(self, error: LetterpressError) -> None:
        if self.transport.is_closing():
            return
        is_first_unanswered = not self.cycle or (
            self.cycle.response_complete if self._in_headers else not self.cycle.response_started
        )
        if is_first_unanswered and not self.pipeline:
            self.transport.write(closing_reply(error))
        self.transport.close()
