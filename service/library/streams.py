"""`gpt.stream` and `gpt.aio.stream`."""

import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from letterpress.service.core.generate import Generation, start_generation
from letterpress.service.core.parameters import GenerateParameters
from letterpress.service.core.results import GenerateResult
from letterpress.service.engine.callers import AsyncCaller, BlockingCaller, Caller
from letterpress.service.engine.handle import NewText
from letterpress.service.library.calls import Session, fields_of, signature_of
from letterpress.service.validation import validate


class Piece(str):
    """New text of a stream. It is a string, and also has the fields of the route's events."""

    index: int  # type: ignore[assignment]  # of its sample

    @property
    def text(self) -> str:
        return str(self)


class _Pieces:
    """Pieces of text as they appear. Dropping the stream, or `close`, stops its work."""

    def __init__(self, session: Session, parameters: GenerateParameters) -> None:
        self.result: GenerateResult | None = None  # once the stream has ended
        self._session, self._parameters = session, parameters
        self._generation: Generation | None = None
        self._unread: deque[NewText] = deque()
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        if self._generation:
            self._abort()

    async def _start(self, caller: Caller) -> None:
        model, parameters = self._session.model(), self._parameters
        generation = await start_generation(model, caller, parameters, [parameters.prompt])
        self._abort = weakref.finalize(self, generation.__exit__)
        self._generation, self._news = generation, generation.stream()

    async def _next_piece(self) -> Piece | None:
        assert self._generation
        try:
            while not self._unread and not self._is_closed:
                self._unread.extend([new for new in await anext(self._news) if new.text])
        except StopAsyncIteration:
            self.result = self._generation.result()
            self.close()
        except BaseException:
            self.close()
            raise
        if self._is_closed:
            return None
        new = self._unread.popleft()
        piece = Piece(new.text)
        piece.index = new.sample
        return piece


class Stream(_Pieces, Iterator[Piece]):
    def __init__(self, session: Session, parameters: GenerateParameters) -> None:
        super().__init__(session, parameters)
        self._caller = BlockingCaller()
        self._caller.run(self._start(self._caller))

    def __next__(self) -> Piece:
        if (piece := self._caller.run(self._next_piece())) is None:
            raise StopIteration
        return piece


class AsyncStream(_Pieces, AsyncIterator[Piece]):
    async def __anext__(self) -> Piece:
        if not self._generation:
            await self._start(AsyncCaller())
        if (piece := await self._next_piece()) is None:
            raise StopAsyncIteration
        return piece

    async def aclose(self) -> None:
        self.close()


class StreamMethod[**Keywords, AnyStream: (Stream, AsyncStream)]:
    """Continue a prompt, and yield the text as it appears."""

    def __init__(self, session: Session, kind: Callable[Keywords, Any], stream_class: type[AnyStream]) -> None:
        self._session, self.__signature__ = session, signature_of(kind, "prompt")
        self._stream_class: type[AnyStream] = stream_class

    def __call__(self, text: str | None = None, /, *args: Keywords.args, **fields: Keywords.kwargs) -> AnyStream:
        given = fields_of(args if text is None else (text, *args), fields, "prompt")
        return self._stream_class(self._session, validate(GenerateParameters, given))
