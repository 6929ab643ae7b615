"""What every request passes: access, errors, metrics and the log."""

import asyncio
import logging
import random
import re
import secrets
import time
from collections.abc import Collection

from starlette.types import ASGIApp, Receive, Scope, Send

from letterpress.model.errors import LetterpressError
from letterpress.service.errors import Failure
from letterpress.service.http.errors import CrossSite, Unauthorized, refusal_of
from letterpress.service.http.exchange import ClientLeft, Deadlines, Exchange
from letterpress.service.logs import RequestLog
from letterpress.service.metrics import Metrics
from letterpress.service.settings import Settings

OPEN_PATHS = frozenset({"/", "/health", "/ready", "/metrics", "/docs", "/openapi.json"})
PLAYGROUND_FILES, DOCS_FILES = "/playground/", "/docs/files/"
CLIENT_LEFT = 499
REFUSALS_A_SECOND = 400
is_request_id = re.compile(rb"[\w.-]{1,64}").fullmatch


class Gateway:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics, routes: Collection[str]) -> None:
        self._app, self._settings, self._metrics, self._routes = app, settings, metrics, frozenset(routes)
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None
        self._deadlines, self._log = Deadlines(settings.request_timeout), RequestLog()
        self._next_refusal = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, path, headers = time.perf_counter(), scope["path"], dict(scope["headers"])
        request_id = headers.get(b"x-request-id")
        if not request_id or not is_request_id(request_id):
            request_id = b"%016x" % random.getrandbits(64)
        exchange, refusal = Exchange(receive, send, request_id), None
        scope["exchange"] = exchange  # for the connection to interrupt
        try:
            self._check_access(scope["method"], path, headers)
            await exchange.read_body(scope)
            self._deadlines.add(exchange)
            await exchange.run(self._app, scope)
        except ClientLeft:
            exchange.status = CLIENT_LEFT
        except LetterpressError as error:
            refusal = refusal_of(error, path)
        except Exception:
            logging.getLogger(__name__).exception("a route failed", extra={"request_id": request_id.decode()})
            refusal = refusal_of(Failure("the server failed; its log has the cause"))
        finally:
            self._deadlines.remove(exchange)
            del scope["exchange"]
        if refusal:  # out here, the error does not keep the request's data alive
            scope["reservation"].release()
            if refusal.status == 429:
                await self._pace_refusals()
            await exchange.fail(refusal)
        route, seconds = path if path in self._routes else "other", time.perf_counter() - began
        self._metrics.request_finished(route, scope.get("model", ""), exchange.status, seconds)
        self._log.add(request_id.decode(), scope["method"], route, exchange.status, seconds)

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
        if self._key and path not in OPEN_PATHS and not path.startswith((PLAYGROUND_FILES, DOCS_FILES)):
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not secrets.compare_digest(key.strip(), self._key):
                raise Unauthorized("send the service's API key as the header Authorization: Bearer KEY")
