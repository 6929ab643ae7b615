"""What the process is asked, and what it answers."""

from typing import NamedTuple

from letterpress.model.errors import LetterpressError

CPU_SECONDS = 0.5
MEMORY_BYTES = 96 << 20
MOST_STATES = 30_000
LONGEST_CAUSE = 300

BYTES = 256
DEAD, FREE = 0, 1  # two states of every automaton: nothing may follow, and anything may
NEVER = 2**31 - 1  # the distance from a state that cannot finish


class PatternError(LetterpressError):
    """The cause, worded to follow the name of a request's field."""

    def __init__(self, cause: str) -> None:
        """It may quote the request, so it is cut to one short line that can be sent."""
        super().__init__(cause.partition("\n")[0][:LONGEST_CAUSE].encode(errors="backslashreplace").decode())


class Order(NamedTuple):
    pattern: str | None
    schema: str | None  # JSON
    banned: tuple[str, ...]
    pieces: list[bytes]  # tokens that are enough to write whatever the model may write


class Answer(NamedTuple):
    start: int
    transitions: bytes  # uint16 [state, column]
    columns: bytes  # each byte's
    distances: list[int]  # for each state, how many of the pieces it takes to finish
    is_last: list[bool]  # the text is finished there, and nothing can follow
