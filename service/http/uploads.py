"""A request's place in the memory budget, from its headers to the end of its reply.

It is taken as the headers are parsed. By the time that the request's task first ran, a flood would be in memory.
"""

from starlette.types import ASGIApp, Receive, Scope, Send

from letterpress.service.core.memory import RequestMemory, Reservation
from letterpress.service.errors import RequestError, TooMuchWork
from letterpress.service.http.errors import TooLarge

PREPAID_BYTES = 1 << 14  # for its prompt and its sample, so that a small request is counted only once
REQUEST_BYTES = PREPAID_BYTES + (1 << 13)  # and its task, its scope and its small objects
BODY_COPIES = 5  # its bytes, and its text at up to four bytes a character


class Upload:
    """It leaves `reservation` in the scope, and `refusal` if the body is not to be kept."""

    def __init__(self, scope: Scope, header_bytes: int, memory: RequestMemory, limit: int) -> None:
        self._scope, self._limit = scope, limit
        self._reservation = scope["reservation"] = Reservation(memory)
        self._received = self._counted = 0
        self._is_refused = False
        declared = int(dict(scope["headers"]).get(b"content-length", 0))
        if scope["method"] == "POST" or declared or header_bytes > REQUEST_BYTES // 4:  # a probe always gets in
            self._count(declared, REQUEST_BYTES + header_bytes)

    def accepts(self, size: int) -> bool:
        self._received += size
        if self._received > self._counted and not self._is_refused:  # it declared no length
            self._count(self._received)
        return not self._is_refused

    def _count(self, body_bytes: int, other_bytes: int = 0) -> None:
        try:
            if body_bytes > self._limit:
                raise TooLarge(f"the body is over the limit of {self._limit:,} bytes; send a shorter text")
            self._reservation.take(other_bytes + BODY_COPIES * (body_bytes - self._counted), "send a shorter text")
            self._counted = body_bytes
        except RequestError as error:
            self._is_refused = True
            self._scope["refusal"] = TooLarge(str(error)) if isinstance(error, TooMuchWork) else error


class ReleaseMemory:
    """The outermost middleware."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        finally:
            scope["reservation"].release()
