"""The limits that only a server can keep, added to uvicorn's HTTP protocol. The app keeps all the others."""

import asyncio
import re
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from letterpress.model.errors import LetterpressError
from letterpress.service.http.errors import HeadersTooLarge, Malformed, TooSlow, closing_reply

MAX_HEADER_BYTES, MAX_HEADERS = 64 * 1024, 128
MAX_PIPELINED = 32  # requests
MAX_HELD_BYTES = 1 << 13  # of a reply, that wait for the end of the round
# Java's client offers HTTP/2 by default. uvicorn declines, but its parser then drops the request's body.
HTTP2_OFFER = re.compile(rb"\r\nupgrade: *h2c(?=\r\n)", re.IGNORECASE)


class JoinedWrites:
    """A transport whose small writes in one round of the event loop share a system call and a packet.

    uvicorn writes a reply's headers and its body apart, which slows the benchmark "C. Next letter".
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self._held = transport, loop, b""
        self.is_closing, self.abort = transport.is_closing, transport.abort

    def write(self, data: bytes) -> None:
        is_first, self._held = not self._held, self._held + data
        if len(self._held) > MAX_HELD_BYTES:
            self._flush()
        elif is_first:
            self._loop.call_soon(self._flush)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self._transport.is_closing():
            self._transport.write(held)


class LimitedProtocol(HttpToolsProtocol):
    """Headers must be small and arrive within `read_timeout`. A reply must be taken within the keep-alive time."""

    def __init__(self, read_timeout: float, **options: Any) -> None:
        super().__init__(**options)
        self._read_timeout = read_timeout
        self._header_bytes: int | None = None  # that have arrived, while headers are being read
        self._reading: asyncio.TimerHandle | None = None
        self._writing: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, JoinedWrites(transport, self.loop))
        self._reading = self.loop.call_later(self._read_timeout, self._time_out)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in filter(None, (self._reading, self._writing)):
            timer.cancel()

    def data_received(self, data: bytes | memoryview) -> None:
        data = bytes(data)
        super().data_received(HTTP2_OFFER.sub(b"", data) if b"h2c" in data else data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            self._check_headers(self._header_bytes)
            self._reading = self._reading or self.loop.call_later(self._read_timeout, self._time_out)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._header_bytes = 0

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        if self._reading:
            self._reading.cancel()
            self._reading = None
        self._check_headers(len(self.url) + sum([len(name) + len(value) for name, value in self.headers]))
        if len(self.pipeline) >= MAX_PIPELINED:
            self.transport.close()
        if self.transport.is_closing():
            raise ConnectionAbortedError  # which stops the parser
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """The rest of a refused upload is dropped, only as fast as the app asks for it (benchmark "pressure")."""
        if self.cycle.response_started and not self.cycle.response_complete:
            self.flow.pause_reading()
            body = b""
        super().on_body(body)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._writing = self.loop.call_later(self.timeout_keep_alive, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._writing:
            self._writing.cancel()

    def send_400_response(self, msg: str) -> None:
        self._refuse(Malformed("this is not an HTTP/1.1 request"))

    def _check_headers(self, size: int) -> None:
        if size > MAX_HEADER_BYTES or len(self.headers) > MAX_HEADERS:
            limit = f"{MAX_HEADER_BYTES:,} bytes or {MAX_HEADERS} lines"
            self._refuse(HeadersTooLarge(f"the headers are over the limit of {limit}"))

    def _time_out(self) -> None:
        if self._header_bytes is not None:
            self._refuse(TooSlow(f"the request did not arrive whole within {self._read_timeout:g} seconds"))
        self.transport.close()

    def _refuse(self, error: LetterpressError) -> None:
        if not self.transport.is_closing():
            self.transport.write(closing_reply(error))
            self.transport.close()
