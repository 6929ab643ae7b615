"""Every error that a client can see, and its one shape."""

from pydantic import BaseModel


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class ErrorReply(BaseModel):
    error: ErrorDetail


class ServiceError(Exception):
    status, type, code = 500, "server_error", "internal_error"
    headers: tuple[tuple[str, str], ...] = ()

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param

    def body(self) -> bytes:
        detail = ErrorDetail(message=str(self), type=self.type, param=self.param, code=self.code)
        return ErrorReply(error=detail).model_dump_json().encode()


class InvalidRequest(ServiceError):
    status, type, code = 422, "invalid_request_error", "invalid_value"


class UnknownLetter(InvalidRequest):
    code = "unknown_letter"


class Unsupported(InvalidRequest):
    code = "unsupported_option"


class Unauthorized(ServiceError):
    status, type, code = 401, "authentication_error", "invalid_api_key"
    headers = (("www-authenticate", "Bearer"),)


class CrossSite(ServiceError):
    status, type, code = 403, "permission_error", "origin_not_allowed"


class Malformed(InvalidRequest):
    status, code = 400, "malformed_request"


class NotFound(InvalidRequest):
    status, code = 404, "not_found"


class WrongMethod(InvalidRequest):
    status, code = 405, "method_not_allowed"


class TooSlow(InvalidRequest):
    status, code = 408, "request_timeout"


class TooLarge(InvalidRequest):
    status, code = 413, "body_too_large"


class HeadersTooLarge(InvalidRequest):
    status, code = 431, "headers_too_large"


class Overloaded(ServiceError):
    status, type, code = 429, "rate_limit_error", "queue_full"
    headers = (("retry-after", "1"),)


class Unavailable(ServiceError):
    status, code = 503, "unavailable"
    headers = (("retry-after", "1"),)


class DeadlineExceeded(ServiceError):
    status, code = 504, "deadline_exceeded"
    headers = (("x-should-retry", "false"),)  # the OpenAI SDK would ask twice more
