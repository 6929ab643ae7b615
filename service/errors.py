"""Why a request fails. `http/errors.py` gives each of these its status."""

from letterpress.model.errors import LetterpressError


class RequestError(LetterpressError):
    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param  # the field to blame


class InvalidRequest(RequestError):
    pass


class UnknownLetter(InvalidRequest):
    pass


class Unsupported(InvalidRequest):
    pass


class ContextLengthExceeded(InvalidRequest):
    """A chat does not fit the model's window."""


class TooMuchWork(InvalidRequest):
    """The request could not fit the memory budget or the deadline even alone."""


class ModelOverflow(InvalidRequest):
    """The weights give NaN or infinity on this text."""


class ModelError(InvalidRequest):
    """The model failed on this text alone."""


class UnknownModel(RequestError):
    pass


class Overloaded(RequestError):
    """The request would fit at a quieter moment."""


class Unavailable(RequestError):
    pass


class Failure(RequestError):
    """The fault is ours, and not the request's."""
