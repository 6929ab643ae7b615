"""One request and its reply: its body, its deadline, a client that leaves, and how it ends in an error."""

import asyncio
import contextlib

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from letterpress.service.http.errors import DeadlineExceeded, Refusal
from letterpress.service.http.wire import EVENT_HEADERS, send_last_event, send_refusal

WATCH_AFTER = 0.01  # seconds; most requests are over by then, and never pay for a watcher
FAREWELL = 1.0  # seconds for a client to take an error


class ClientLeft(Exception):
    pass


class Exchange:
    def __init__(self, receive: Receive, send: Send, request_id: bytes) -> None:
        self._receive, self._send, self._id_header = receive, send, (b"x-request-id", request_id)
        self._body: bytes | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._left = self._complete = self._is_stream = False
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

    async def run(self, app: ASGIApp, scope: Scope, seconds: float) -> None:
        """The app is cancelled when the client leaves or the time is up, and so frees its work."""
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(None) as clock:
                timer = loop.call_later(WATCH_AFTER, self._start_watching, clock, loop.time() + seconds)
                try:
                    await app(scope, self._body_message, self.send)
                finally:
                    timer.cancel()
                    if self._watcher:
                        self._watcher.cancel()
        except TimeoutError:
            if self._left:
                raise ClientLeft from None
            raise DeadlineExceeded(f"the request took over {seconds:g} seconds; ask for less text") from None

    def _start_watching(self, clock: asyncio.Timeout, deadline: float) -> None:
        async def watch() -> None:
            await self._receive()  # with the body read, this returns only when the exchange is over
            if not self._complete and not clock.expired():
                self._left = True
                clock.reschedule(0)

        clock.reschedule(deadline)
        self._watcher = asyncio.create_task(watch())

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
