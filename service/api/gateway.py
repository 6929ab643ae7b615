"""What every request passes: access, the body's size, the deadline, a client's leaving, errors, metrics and log."""

import asyncio
import contextlib
import logging
import random
import re
import secrets
import time
from collections.abc import Collection

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from letterpress.service.api.wire import send_error, send_events
from letterpress.service.errors import CrossSite, DeadlineExceeded, Overloaded, ServiceError, TooLarge, Unauthorized
from letterpress.service.logs import log_request
from letterpress.service.metrics import Metrics
from letterpress.service.settings import Settings

OPEN_PATHS = frozenset({"/", "/health", "/ready", "/metrics", "/docs", "/openapi.json"})
PLAYGROUND_FILES = "/playground/"
CLIENT_LEFT = 499
WATCH_AFTER = 0.01  # seconds; most requests are over by then, and never pay for a watcher
REFUSALS_A_SECOND = 400
FAREWELL = 1.0  # seconds for a client to take an error
is_request_id = re.compile(rb"[\w.-]{1,64}").fullmatch


class Gateway:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics, routes: Collection[str]) -> None:
        self._app, self._settings, self._metrics, self._routes = app, settings, metrics, frozenset(routes)
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None
        self._next_refusal = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, path, headers = time.perf_counter(), scope["path"], dict(scope["headers"])
        request_id = headers.get(b"x-request-id")
        if not request_id or not is_request_id(request_id):
            request_id = b"%016x" % random.getrandbits(64)
        exchange = Exchange(receive, send, request_id)
        try:
            self._check_access(scope["method"], path, headers)
            await exchange.read_body(headers, self._settings.max_body_bytes)
            await exchange.run(self._app, scope, self._settings.request_timeout)
        except ClientLeft:
            exchange.status = CLIENT_LEFT
        except ServiceError as error:
            if isinstance(error, Overloaded):
                await self._pace_refusals()
            await exchange.fail(400 if error.status == 422 and path.startswith("/v1/") else error.status, error)
        except Exception:
            logging.getLogger(__name__).exception("a route failed", extra={"request_id": request_id.decode()})
            await exchange.fail(500, ServiceError("the server failed; its log has the cause"))
        route, seconds = path if path in self._routes else "other", time.perf_counter() - began
        self._metrics.request_finished(route, exchange.status, seconds)
        log_request(request_id.decode(), scope["method"], route, exchange.status, seconds)

    async def _pace_refusals(self) -> None:
        """Clients that retry at once would spend the cores on 429s, so a flood of those is answered slowly."""
        now = time.monotonic()
        self._next_refusal = min(max(self._next_refusal, now - 0.2) + 1 / REFUSALS_A_SECOND, now + 1)
        await asyncio.sleep(self._next_refusal - now)

    def _check_access(self, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        if method == "POST" and b"origin" in headers and headers.get(b"sec-fetch-site") != b"same-origin":
            origin, allowed = headers[b"origin"].decode("latin-1"), self._settings.cors_origins
            is_own = headers[b"origin"].partition(b"://")[2] == headers.get(b"host")
            if not (is_own or origin in allowed or "*" in allowed):
                raise CrossSite("this page's origin may not call the service; add it to LETTERPRESS_CORS_ORIGINS")
        if self._key and path not in OPEN_PATHS and not path.startswith(PLAYGROUND_FILES):
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not secrets.compare_digest(key.strip(), self._key):
                raise Unauthorized("send the service's API key as the header Authorization: Bearer KEY")


class ClientLeft(Exception):
    pass


class Exchange:
    """One request and its reply."""

    def __init__(self, receive: Receive, send: Send, request_id: bytes) -> None:
        self._receive, self._send, self._id_header = receive, send, (b"x-request-id", request_id)
        self._body: bytes | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._left = self._complete = False
        self.status = 0

    async def read_body(self, headers: dict[bytes, bytes], limit: int) -> None:
        parts, size, more = [], 0, int(headers.get(b"content-length", 0)) <= limit
        while more and size <= limit:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientLeft
            parts.append(message["body"])
            size, more = size + len(parts[-1]), message["more_body"]
        if size > limit or not parts:
            raise TooLarge(f"the body is over the limit of {limit:,} bytes; send a shorter text")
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
            self.status = message["status"]
        else:
            self._complete = not message.get("more_body")

    async def fail(self, status: int, error: ServiceError) -> None:
        """Once a reply has begun it is a stream, and the error is its last event."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FAREWELL):
                if not self.status:
                    await send_error(self.send, status, error)
                elif not self._complete:
                    await send_events(self.send, [error.body()], last=True)
        self.status = status
