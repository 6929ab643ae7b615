"""What every request passes: access, the POST routes, errors, metrics and the log.

This is the innermost middleware of the FastAPI app, so a user's own middleware sees every request and reply.
"""

import asyncio
import logging
import random
import re
import secrets
import time
from collections.abc import Callable, Collection, Mapping

from starlette.types import ASGIApp, Receive, Scope, Send

from letterpress.model.errors import LetterpressError
from letterpress.service.errors import Failure
from letterpress.service.http.errors import CrossSite, Unauthorized, refusal_of
from letterpress.service.http.exchange import ClientLeft, Exchange, Limits
from letterpress.service.http.routing import PostRoute

OPEN_PATHS = frozenset({"/", "/health", "/ready", "/metrics", "/docs", "/openapi.json"})
PLAYGROUND_FILES, DOCS_FILES = "/playground/", "/docs/files/"
CLIENT_LEFT = 499
REFUSALS_A_SECOND = 400
is_request_id = re.compile(rb"[\w.-]{1,64}").fullmatch

type Report = Callable[[bytes, str, str, str, int, float], None]  # request id, method, route, model, status, seconds


class Gateway:
    def __init__(
        self, app: ASGIApp, limits: Limits, posts: Mapping[str, PostRoute], paths: Collection[str], report: Report
    ) -> None:
        """`paths` are the routes that metrics and logs may name, since they hold none of a client's text."""
        self._app, self._limits, self._posts, self._paths, self._report = app, limits, posts, frozenset(paths), report
        key = limits.settings.api_key
        self._key = key.get_secret_value().encode() if key else None
        self._next_refusal = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        method, path, headers = scope["method"], _path_in_app(scope), dict(scope["headers"])
        request_id = headers.get(b"x-request-id")
        if not request_id or not is_request_id(request_id):
            request_id = b"%016x" % random.getrandbits(64)
        exchange, refusal = Exchange(self._limits, receive, send, request_id), None
        route = self._posts.get(path) if method == "POST" else None
        exchange.is_uploading = route is not None
        try:
            with exchange:
                self._check_access(method, path, headers)
                if route:
                    await route.answer(scope, exchange, int(headers.get(b"content-length", 0)))
                else:
                    await self._app(scope, receive, exchange.send)
                    exchange.model = scope.get("model", "")
        except (ClientLeft, ConnectionError):  # a server may also raise that when we send
            exchange.status = CLIENT_LEFT
        except LetterpressError as error:
            refusal = refusal_of(error, path)
        except Exception:
            logging.getLogger(__name__).exception("a route failed", extra={"request_id": request_id.decode()})
            refusal = refusal_of(Failure("the server failed; its log has the cause"))
        if refusal:  # out here, the error does not keep the request's data alive
            if refusal.status == 429 and not exchange.is_uploading:  # an upload that waited would pile up
                await self._pace_refusals()
            await exchange.refuse(refusal)
        label, seconds = path if path in self._paths else "other", time.monotonic() - exchange.began
        self._report(request_id, method, label, exchange.model, exchange.status, seconds)

    async def _pace_refusals(self) -> None:
        """Clients that retry at once would spend the cores on 429s, so a flood is answered slowly.

        The benchmark "overload" measures this.
        """
        now = time.monotonic()
        self._next_refusal = min(max(self._next_refusal, now - 0.2) + 1 / REFUSALS_A_SECOND, now + 1)
        await asyncio.sleep(self._next_refusal - now)

    def _check_access(self, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        if method == "POST" and b"origin" in headers and headers.get(b"sec-fetch-site") != b"same-origin":
            origin, allowed = headers[b"origin"].decode("latin-1"), self._limits.settings.cors_origins
            is_own = headers[b"origin"].partition(b"://")[2] == headers.get(b"host")
            if not (is_own or origin in allowed or "*" in allowed):
                raise CrossSite("this page's origin may not call the service; add it to the setting cors_origins")
        if self._key and path not in OPEN_PATHS and not path.startswith((PLAYGROUND_FILES, DOCS_FILES)):
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not secrets.compare_digest(key.strip(), self._key):
                raise Unauthorized("send the service's API key as the header Authorization: Bearer KEY")


def _path_in_app(scope: Scope) -> str:
    """The path without the prefix under which the app is mounted."""
    path, prefix = scope["path"], scope.get("root_path")
    return path[len(prefix) :] if prefix and path.startswith(f"{prefix}/") else path
