"""A request's handle on its work in the engine."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from letterpress.service.engine.sequence import Sequence
from letterpress.service.errors import ServiceError

if TYPE_CHECKING:
    from letterpress.service.engine.runner import Engine


class Job:
    """One request's sequences. Leaving its `with` block frees whatever they still hold."""

    def __init__(self, engine: "Engine", prompt_tokens: int, streams: bool) -> None:
        self._engine, self.prompt_tokens, self.streams = engine, prompt_tokens, streams
        self.sequences: list[Sequence] = []
        self.unfinished = 0
        self.error: ServiceError | None = None
        self.accepted_at = self.started_at = self.first_token_at = 0.0
        self._changed = asyncio.Event()

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *exception: object) -> None:
        self._engine.close(self)

    def submit(self, sequences: list[Sequence]) -> None:
        """Raises at once if the engine refuses. A job may submit again when its sequences are finished."""
        self._engine.submit(self, sequences)

    async def run(self, sequences: list[Sequence]) -> None:
        self.submit(sequences)
        while self.unfinished and not self.error:
            await self._changed.wait()
            self._changed.clear()
        if self.error:
            raise self.error

    async def pieces(self) -> AsyncIterator[list[tuple[int, str, bool]]]:
        """(sequence index, new text, whether that is its last), as text appears. The engine never waits."""
        sent = dict.fromkeys(range(len(self.sequences)), 0)
        while sent:
            if self.unfinished and not self.error:
                await self._changed.wait()
                self._changed.clear()
            if self.error:
                raise self.error
            pieces = []
            for index, length in list(sent.items()):
                sequence = self.sequences[index]
                final = bool(sequence.finish_reason)  # read first: a lane sets it after the text
                text = sequence.text[length:]
                sent[index] += len(text)
                if text or final:
                    pieces.append((index, text, final))
                if final:
                    del sent[index]
            yield pieces

    def wake(self) -> None:
        self._changed.set()
