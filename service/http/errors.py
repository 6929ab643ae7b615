"""The errors that only HTTP has, the table from errors to statuses, and the one shape that clients see."""

from http import HTTPStatus
from typing import NamedTuple

from pydantic import BaseModel

from letterpress.model.errors import LetterpressError
from letterpress.service import errors
from letterpress.service.errors import RequestError


class Unauthorized(RequestError): ...


class CrossSite(RequestError): ...


class Malformed(RequestError): ...


class NotFound(RequestError): ...


class TooSlow(RequestError): ...


class TooLarge(RequestError): ...


class HeadersTooLarge(RequestError): ...


class DeadlineExceeded(RequestError): ...


class WrongMethod(RequestError):
    def __init__(self, allowed: str) -> None:
        super().__init__(f"this route takes {allowed}")
        self.allowed = allowed


class Kind(NamedTuple):
    status: int
    code: str
    type: str = "invalid_request_error"
    headers: dict[str, str] = {}


RETRY = {"retry-after": "1"}
KINDS: dict[type, Kind] = {
    Malformed: Kind(400, "malformed_request"),
    Unauthorized: Kind(401, "invalid_api_key", "authentication_error", {"www-authenticate": "Bearer"}),
    CrossSite: Kind(403, "origin_not_allowed", "permission_error"),
    NotFound: Kind(404, "not_found"),
    errors.UnknownModel: Kind(404, "not_found"),
    WrongMethod: Kind(405, "method_not_allowed"),
    TooSlow: Kind(408, "request_timeout"),
    TooLarge: Kind(413, "body_too_large"),
    LetterpressError: Kind(422, "invalid_value"),
    errors.UnknownLetter: Kind(422, "unknown_letter"),
    errors.Unsupported: Kind(422, "unsupported_option"),
    errors.ContextLengthExceeded: Kind(422, "context_length_exceeded"),
    errors.TooMuchWork: Kind(422, "too_much_work"),
    errors.ModelOverflow: Kind(422, "model_overflow"),
    errors.ModelError: Kind(422, "model_error"),
    errors.Overloaded: Kind(429, "queue_full", "rate_limit_error", RETRY),
    HeadersTooLarge: Kind(431, "headers_too_large"),
    errors.Failure: Kind(500, "internal_error", "server_error"),
    errors.Unavailable: Kind(503, "unavailable", "server_error", RETRY),
    # The OpenAI SDK would ask twice more.
    DeadlineExceeded: Kind(504, "deadline_exceeded", "server_error", {"x-should-retry": "false"}),
}


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class ErrorReply(BaseModel):
    error: ErrorDetail


class Refusal(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def invalid_status(path: str) -> int:
    """OpenAI's clients take only a 400 for a bad request."""
    return 400 if path.startswith("/v1/") else 422


def refusal_of(error: LetterpressError, path: str = "") -> Refusal:
    kind = next(KINDS[ancestor] for ancestor in type(error).__mro__ if ancestor in KINDS)
    param = error.param if isinstance(error, RequestError) else None
    reply = ErrorReply(error=ErrorDetail(message=str(error), type=kind.type, param=param, code=kind.code))
    return Refusal(
        status=invalid_status(path) if kind.status == 422 else kind.status,
        headers={"allow": error.allowed} if isinstance(error, WrongMethod) else kind.headers,
        body=reply.model_dump_json().encode(),
    )


def closing_reply(error: LetterpressError) -> bytes:
    """A whole HTTP reply, for a connection that the app will not see."""
    code, headers, body = refusal_of(error)
    headers = headers | {"content-type": "application/json", "content-length": str(len(body)), "connection": "close"}
    lines = [f"HTTP/1.1 {code} {HTTPStatus(code).phrase}", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body
