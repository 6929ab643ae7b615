"""One request and its reply: its body, its deadline, a client that leaves, and how it ends in an error."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from letterpress.service.http.errors import DeadlineExceeded, Refusal
from letterpress.service.http.wire import EVENT_HEADERS, send_last_event, send_refusal

FAREWELL = 1.0  # seconds for a client to take an error


class ClientLeft(Exception):
    pass


class Exchange:
    def __init__(self, receive: Receive, send: Send, request_id: bytes) -> None:
        self._receive, self._send, self._id_header = receive, send, (b"x-request-id", request_id)
        self._body: bytes | None = None
        self._task: asyncio.Task[None] | None = None
        self._cause: Callable[[], Exception] | None = None
        self._complete = self._is_stream = False
        self.status = 0

    async def read_body(self, scope: Scope) -> None:
        """The connection has checked its size, and drops the rest of one that it refuses."""
        parts, more = [], True
        while more and "refusal" not in scope:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientLeft
            parts.append(message["body"])
            more = message["more_body"]
        if "refusal" in scope:
            raise scope.pop("refusal")
        self._body = b"".join(parts)

    async def run(self, app: ASGIApp, scope: Scope) -> None:
        self._task = task = asyncio.current_task()
        try:
            await app(scope, self._body_message, self.send)
        except asyncio.CancelledError:
            if task and self._cause and not task.uncancel():
                raise self._cause() from None
            raise
        finally:
            self._task = None

    def interrupt(self, cause: Callable[[], Exception]) -> None:
        """Cancel the app, which so frees its work. `run` then raises the cause."""
        if self._task and not self._cause and not self._complete:
            self._cause = cause
            self._task.cancel()

    async def _body_message(self) -> Message:
        if self._body is None:
            await asyncio.Event().wait()  # the next message is the client's leaving, on which we cancel the app
        body, self._body = self._body, None
        return {"type": "http.request", "body": body}

    async def send(self, message: Message) -> None:
        starts = message["type"] == "http.response.start"
        if starts:
            message["headers"] = [*message["headers"], self._id_header]
        await self._send(message)
        if starts:
            self.status, self._is_stream = message["status"], EVENT_HEADERS[0] in message["headers"]
        else:
            self._complete = not message.get("more_body")

    async def fail(self, refusal: Refusal) -> None:
        """In a stream that has begun, the error is the last event. JSON that has begun can only be cut off."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FAREWELL):
                if not self.status:
                    await send_refusal(self.send, refusal)
                elif self._is_stream and not self._complete:
                    await send_last_event(self.send, refusal.body)
        self.status = refusal.status


class Deadlines:
    """All requests have the same time, so they expire in order, and one timer serves them all."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._due: dict[Exchange, float] = {}
        self._has_timer = False

    def add(self, exchange: Exchange) -> None:
        self._due[exchange] = time.monotonic() + self._seconds
        if not self._has_timer:
            self._expire()

    def remove(self, exchange: Exchange) -> None:
        self._due.pop(exchange, None)

    def _expire(self) -> None:
        now = time.monotonic()
        for exchange in list(itertools.takewhile(lambda each: self._due[each] <= now, self._due)):
            self.remove(exchange)
            exchange.interrupt(self._too_late)
        self._has_timer = bool(self._due)
        if self._due:
            asyncio.get_running_loop().call_later(max(next(iter(self._due.values())) - now, 0.001), self._expire)

    def _too_late(self) -> Exception:
        return DeadlineExceeded(f"the request took over {self._seconds:g} seconds; ask for less text")
