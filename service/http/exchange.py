"""One request and its reply: its place in the server's limits, its body, and how it ends early."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from starlette.types import Message, Receive, Send

from letterpress.service.engine.admission import Admission, RequestMemory
from letterpress.service.engine.callers import AsyncCaller
from letterpress.service.engine.request import Request
from letterpress.service.errors import TooMuchWork
from letterpress.service.http.errors import DeadlineExceeded, Refusal, TooLarge, TooSlow
from letterpress.service.settings import AppSettings

WATCH_AFTER = 0.02  # seconds; a request that is answered sooner is spared a task that listens for its client
FAREWELL = 1.0  # seconds for a client to take an error
REQUEST_BYTES = 1 << 13  # of its task, its scope and its small objects
BODY_COPIES = 5  # its bytes, and its text at up to four bytes a character
JSON = (b"content-type", b"application/json")
CLOSE = (b"connection", b"close")


class ClientLeft(Exception):
    pass


class Limits:
    """What the requests of one app share."""

    def __init__(self, settings: AppSettings, memory: RequestMemory) -> None:
        self.settings, self.memory = settings, memory
        self.admission = Admission(settings.max_queue, settings.request_timeout)
        self.exchanges: set[Exchange] = set()  # in progress
        self.is_draining = False


class Exchange(AsyncCaller):
    """Work inside its `with` block is cancelled when the client leaves or time is up, and the block raises why."""

    def __init__(self, limits: Limits, receive: Receive, send: Send, request_id: bytes) -> None:
        super().__init__()
        self._limits, self._receive, self._send, self._request_id = limits, receive, send, request_id
        self.began = time.monotonic()
        self.status, self.model = 0, ""  # for the metrics
        self.is_uploading = self._is_complete = False
        self.error_event: Callable[[bytes], bytes] | None = None  # in a stream, frames a refusal's body
        self._charged = 0
        self._request: Request | None = None
        self._cause: Exception | None = None
        self._watcher: asyncio.TimerHandle | asyncio.Task[None] | None = None

    def __enter__(self) -> None:
        self._task = asyncio.current_task()
        self._limits.exchanges.add(self)

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        limits = self._limits
        limits.exchanges.discard(self)
        limits.admission.requests.discard(self._request)
        limits.memory.used -= self._charged
        self._request = None
        if self._watcher:
            self._watcher.cancel()
        if self._cause and self._task and not self._task.uncancel() and kind is asyncio.CancelledError:
            raise self._cause from None

    def check_room(self) -> None:
        self._limits.admission.check_room()

    def admit(self, request: Request, remedy: str) -> None:
        self._limits.admission.admit(request, remedy)
        self._request = request

    def charge(self, size: int, remedy: str) -> None:
        self._limits.memory.take(size, self._charged, remedy)
        self._charged += size

    async def read_body(self, declared: int) -> bytes:
        """The body is charged before it arrives, as far as its length is declared. The clocks start here."""
        self._charge_body(declared, REQUEST_BYTES + BODY_COPIES * declared)
        self._watcher = self.loop.call_later(WATCH_AFTER, self._check)
        parts, size = [], 0
        while self.is_uploading:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientLeft
            parts.append(message.get("body", b""))
            size, self.is_uploading = size + len(parts[-1]), message.get("more_body", False)
            if size > declared:
                self._charge_body(size, BODY_COPIES * (size - declared))
                declared = size
        return b"".join(parts)

    async def send(self, message: Message) -> None:
        if message["type"] != "http.response.start":
            self._is_complete = not message.get("more_body")
            await self._send(message)
            return
        message["headers"] = headers = [*message.get("headers", ()), (b"x-request-id", self._request_id)]
        if self._limits.is_draining or self.is_uploading:
            headers.append(CLOSE)
        await self._send(message)
        self.status = message["status"]

    def interrupt(self, cause: Exception) -> None:
        if self._task and not self._cause:
            self._cause = cause
            self._task.cancel()

    async def refuse(self, refusal: Refusal) -> None:
        """In a stream that has begun, the error is the last event. JSON that has begun can only be cut off."""
        upload_left = max(self.began + self._limits.settings.read_timeout - time.monotonic(), 0) * self.is_uploading
        with contextlib.suppress(TimeoutError, OSError):
            async with asyncio.timeout(upload_left + FAREWELL):
                if not self.status:
                    await self._send_refusal(refusal, upload_left)
                elif self.error_event and not self._is_complete:
                    await self.send({"type": "http.response.body", "body": self.error_event(refusal.body)})
        self.status = refusal.status

    async def _send_refusal(self, refusal: Refusal, upload_left: float) -> None:
        headers = [JSON, (b"content-length", b"%d" % len(refusal.body))]
        headers += [(name.encode(), value.encode()) for name, value in refusal.headers.items()]
        await self.send({"type": "http.response.start", "status": refusal.status, "headers": headers})
        await self.send({"type": "http.response.body", "body": refusal.body, "more_body": True})
        # Closing while the body still arrives would reset the connection, and the client would lose the refusal.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(upload_left):
                while self.is_uploading and (await self._receive()).get("more_body"):
                    await self.take_turn()
        await self.send({"type": "http.response.body", "body": b""})

    def _charge_body(self, size: int, memory: int) -> None:
        if size > (limit := self._limits.settings.max_body_bytes):
            raise TooLarge(f"the body is over the limit of {limit:,} bytes; send a shorter text")
        try:
            self.charge(memory, "send a shorter text")
        except TooMuchWork as error:
            raise TooLarge(str(error)) from None

    def _check(self) -> None:
        """The request has taken a while. See whether it is late, and from now on whether its client has left."""
        settings, seconds = self._limits.settings, time.monotonic() - self.began
        if not self.is_uploading:
            self._watcher = self.loop.create_task(self._watch(settings.request_timeout - seconds))
        elif seconds < settings.read_timeout:
            self._watcher = self.loop.call_later(min(seconds, settings.read_timeout - seconds), self._check)
        else:
            self.interrupt(TooSlow(f"the request did not arrive whole within {settings.read_timeout:g} seconds"))

    async def _watch(self, seconds_left: float) -> None:
        try:
            async with asyncio.timeout(seconds_left):
                while (await self._receive())["type"] != "http.disconnect":
                    pass
            if not self._is_complete:  # a server also says so when the reply is over
                self.interrupt(ClientLeft())
        except TimeoutError:
            deadline = self._limits.settings.request_timeout
            self.interrupt(DeadlineExceeded(f"the request took over {deadline:g} seconds; ask for less text"))
