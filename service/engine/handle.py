"""A request's side of its work in the engine.

Requests are coroutines, so that each is written once. The server runs them on its event loop, and the library
on the calling thread. A `Caller` is what differs between the two.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from typing import Literal, NamedTuple, TypeVar

from letterpress.service.engine.engine import Engine
from letterpress.service.engine.job import Job, ModelQueue
from letterpress.service.engine.sequence import TokenSequence

BRIEF = 1 / 16  # of a burst, which is about what HTTP and Python take for any request
MOST_BRIEF_POSITIONS = 48  # in a tiny model, attention and sampling outweigh the products that size a burst

Chore = Literal["parsing", "reading", "planning", "replying"]
Outcome = TypeVar("Outcome")


class Caller(ABC):
    serves_others = False  # its thread goes on with other requests while this one waits

    @abstractmethod
    def dispatch(self) -> None:
        """See to it that `Engine.dispatch` is called, until it returns False."""

    @abstractmethod
    def wake(self) -> None:
        """From any thread: end the present `wait`, or the next."""

    @abstractmethod
    async def wait(self) -> None:
        """It may also return for no reason."""

    @abstractmethod
    async def take_turn(self, chore: Chore) -> None:
        """Call this before a millisecond or more of Python's own work, so that other requests keep moving."""

    @abstractmethod
    async def offload(self, work: Callable[[], Outcome]) -> Outcome:
        """For long work that cannot be cut up. It must mostly run without the GIL."""

    async def outcome_of(self, future: Future[Outcome]) -> Outcome:
        """Wait for another thread. Work that has not begun is dropped if the request ends first."""
        future.add_done_callback(lambda _: self.wake())
        try:
            while not future.done():
                await self.wait()
            return future.result()
        finally:
            future.cancel()

    @abstractmethod
    def reserve(self, size: int, remedy: str) -> None:
        """Count so many more bytes against the memory budget until the request is over, or refuse it."""


class NewText(NamedTuple):
    sample: int
    text: str
    written: int  # the sample's tokens so far
    is_last: bool


class JobHandle:
    """An admitted job. Leaving its `with` block frees whatever it still holds."""

    def __init__(self, engine: Engine, queue: ModelQueue, caller: Caller, positions: int, remedy: str) -> None:
        self._engine, self.caller = engine, caller
        self._job = Job(queue, caller.wake)
        is_brief = positions < min(BRIEF * int(queue.backend.step_budget), MOST_BRIEF_POSITIONS)
        self._job.is_mostly_python = caller.serves_others and is_brief
        engine.admit(self._job, positions, remedy)

    def __enter__(self) -> "JobHandle":
        return self

    def __exit__(self, *exception: object) -> None:
        self._engine.close(self._job)

    async def run(self, sequences: list[TokenSequence]) -> None:
        self._submit(sequences, streams=False)
        job = self._job
        while job.unfinished and not job.error:
            await self.caller.wait()
        if job.error:
            raise job.error

    async def stream(self, sequences: list[TokenSequence]) -> AsyncIterator[list[NewText]]:
        """Text as it appears. The engine never waits for it to be taken."""
        self._submit(sequences, streams=True)
        job, sent = self._job, dict.fromkeys(range(len(sequences)), 0)
        while sent:
            if job.unfinished and not job.error:
                await self.caller.wait()
            if job.error:
                raise job.error
            news = []
            for index, length in list(sent.items()):
                is_last = bool(sequences[index].finish_reason)  # read first: a worker sets it after the text
                whole, written = sequences[index].so_far
                text, sent[index] = whole[length:], len(whole)
                if text or is_last:
                    news.append(NewText(index, text, written, is_last))
                if is_last:
                    del sent[index]
            yield news

    def _submit(self, sequences: list[TokenSequence], streams: bool) -> None:
        self._job.streams = streams
        self._engine.submit(self._job, sequences)
        self.caller.dispatch()
