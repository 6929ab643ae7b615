"""The error for a pattern, a schema or a list of banned strings that cannot be served."""

from letterpress.model.errors import LetterpressError

MAX_CAUSE_LENGTH = 300


class GrammarError(LetterpressError):
    """Its message is the cause, worded to follow the name of a request's field."""

    def __init__(self, cause: str) -> None:
        """The cause may quote the request, so it is cut to one short line that can be sent."""
        super().__init__(" ".join(cause[:MAX_CAUSE_LENGTH].splitlines()).encode(errors="backslashreplace").decode())


class NothingToWrite(GrammarError):
    """The grammar allows no text, or only the empty one, in this model's tokens."""

    def __init__(self) -> None:
        super().__init__("leaves nothing that this model can write")
