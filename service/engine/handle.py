"""A use case's side of its request in the engine."""

from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple, Self

from letterpress.service.engine.callers import Caller
from letterpress.service.engine.engine import Engine
from letterpress.service.engine.request import Request
from letterpress.service.engine.sequence import Sequence


class NewText(NamedTuple):
    sample: int
    text: str
    generated: int  # the sample's tokens so far
    is_last: bool


class RequestHandle:
    """An admitted request. Leaving its `with` block aborts whatever is unfinished."""

    def __init__(self, engine: Engine, request: Request, caller: Caller) -> None:
        self._engine, self._request = engine, request
        self.caller, self.backend = caller, request.model.backend

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._request.is_finished:
            self._engine.abort(self._request)

    async def run(self, sequences: Iterable[Sequence]) -> None:
        request = self._submit(sequences, streams=False)
        while not request.is_finished:
            await self.caller.wait()
        if request.error:
            raise request.error

    async def stream(self, sequences: Iterable[Sequence]) -> AsyncIterator[list[NewText]]:
        """Yield text as it appears. The engine never waits for it to be taken."""
        samples = list(sequences)
        request, sent = self._submit(samples, streams=True), dict.fromkeys(range(len(samples)), 0)
        while sent:
            if request.error:
                raise request.error
            news = []
            for index, length in list(sent.items()):
                is_last = bool(samples[index].finish_reason)  # read first: a worker sets it after the text
                whole, generated = samples[index].so_far
                text, sent[index] = whole[length:], len(whole)
                if text or is_last:
                    news.append(NewText(index, text, generated, is_last))
                if is_last:
                    del sent[index]
            if news:
                yield news
            else:
                await self.caller.wait()

    def _submit(self, sequences: Iterable[Sequence], streams: bool) -> Request:
        request = self._request
        unfinished = [sequence for sequence in sequences if not sequence.finish_reason]
        request.streams, request.is_finished = streams, not unfinished
        if unfinished:
            self._engine.submit(request, unfinished)
        return request
