"""uvicorn's HTTP connection, with the limits that it lacks."""

import asyncio
from http import HTTPStatus
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from letterpress.service.errors import HeadersTooLarge, Malformed, ServiceError, TooSlow

MOST_HEADER_BYTES = 64 * 1024


class Connection(HttpToolsProtocol):
    """A request must arrive whole within `read_timeout`, and a reply must be taken within the keep-alive time."""

    def __init__(self, *arguments: Any, read_timeout: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._read_timeout = read_timeout
        self._reading: asyncio.TimerHandle | None = None
        self._writing: asyncio.TimerHandle | None = None
        self._in_request = self._in_headers = False
        self._header_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in (self._reading, self._writing, self.timeout_keep_alive_task):
            if timer:
                timer.cancel()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._in_request = True
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
            return
        except httptools.HttpParserError:
            self._refuse(Malformed("this is not an HTTP/1.1 request"))
            return
        if self._in_headers:
            self._header_bytes += len(data)
            if self._header_bytes > MOST_HEADER_BYTES:
                self._refuse(HeadersTooLarge(f"the headers are over the limit of {MOST_HEADER_BYTES:,} bytes"))
        if self._in_request and not self._reading:
            error = TooSlow(f"the request did not arrive whole within {self._read_timeout:g} seconds")
            self._reading = self.loop.call_later(self._read_timeout, self._refuse, error)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._in_request, self._in_headers, self._header_bytes = True, True, 0

    def on_headers_complete(self) -> None:
        self._in_headers = False
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._in_request = False
        if self._reading:
            self._reading.cancel()
            self._reading = None
        if self.cycle.response_complete:  # it was refused before its body was in
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )
        super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._writing = self.loop.call_later(self.timeout_keep_alive, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._writing:
            self._writing.cancel()

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 by default, and the parser then drops the body. Parse anew without the offer."""
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._refuse(Malformed("this server is not a proxy"))
            return
        headers = b"".join(b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"%s %s HTTP/1.1\r\n%s\r\n%s" % (method, self.url, headers, rest))

    def _refuse(self, error: ServiceError) -> None:
        if self.transport.is_closing():
            return
        if self._in_headers or not self.cycle or not self.cycle.response_started:
            body, status = error.body(), HTTPStatus(error.status)
            head = f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\nconnection: close\r\n"
            self.transport.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        self.transport.close()
