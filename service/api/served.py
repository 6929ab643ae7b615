"""The served model as the routes see it: typed text and request fields become the engine's terms here."""

import asyncio
import secrets
from dataclasses import dataclass
from typing import Any, NamedTuple

from letterpress.model.backends.base import Backend
from letterpress.model.sampling.distribution import token_mask
from letterpress.model.sampling.sampler import Sampling
from letterpress.model.storage.folder import Model
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.model.tokenizers.spelling import Spelling, UnknownLetters
from letterpress.model.window import largest_stride, window_start
from letterpress.service.api.fields import Allowed, Stop, TextBody, stop_strings
from letterpress.service.engine.runner import Engine
from letterpress.service.engine.sequence import Recipe
from letterpress.service.errors import InvalidRequest, UnknownLetter, Unsupported
from letterpress.service.metrics import Metrics
from letterpress.service.settings import Settings

LONG_TEXT = 4096  # letters; a longer text is read in a thread, so that other requests keep moving


class Prompt(NamedTuple):
    spelling: Spelling
    tokens: list[int]
    context: list[int]  # what the model reads: the tokens, after a start token where one is needed
    outside_window: int

    @property
    def changes(self) -> dict[str, Any]:
        spelling = self.spelling
        return {"replaced": spelling.replaced, "skipped": spelling.skipped, "outside_window": self.outside_window}


@dataclass
class Served:
    model: Model
    backend: Backend
    engine: Engine
    metrics: Metrics
    settings: Settings
    draining: bool = False

    def __post_init__(self) -> None:
        self.name, self.tokenizer, self.window = self.model.name, self.model.tokenizer, self.model.architecture.window
        self.largest_stride = largest_stride(self.model.architecture.window)

    async def read(self, given: str | list[int], body: TextBody, param: str = "prompt") -> Prompt:
        if len(given) > LONG_TEXT:
            return await asyncio.to_thread(self._read, given, body, param)
        return self._read(given, body, param)

    def _read(self, given: str | list[int], body: TextBody, param: str) -> Prompt:
        if isinstance(given, str):
            try:
                spelling = self.tokenizer.spell(given, (body.unknown or self.settings.unknown) == "skip")
            except UnknownLetters as error:
                raise UnknownLetter(
                    f'{param}: {error}. Send "unknown": "skip" to leave such letters out', param
                ) from None
            tokens = self.tokenizer.encode(spelling.text)
        else:
            tokens, spelling = given, Spelling(self.decode(given, param))
        context = self.tokenizer.context(tokens)
        unseen = window_start(len(context), self.window, self.stride(body)) - (len(context) - len(tokens))
        return Prompt(spelling, tokens, context, max(0, unseen))

    def decode(self, tokens: list[int], param: str) -> str:
        if tokens and not 0 <= min(tokens) <= max(tokens) < len(self.tokenizer.pieces):
            raise InvalidRequest(f"{param}: token ids must be from 0 to {len(self.tokenizer.pieces) - 1}", param)
        return self.tokenizer.decode(tokens)

    def stride(self, body: TextBody) -> int:
        if body.stride and body.stride > self.largest_stride:
            raise InvalidRequest(f"stride must be at most {self.largest_stride}, half the window", "stride")
        return body.stride or self.settings.stride

    def max_tokens(self, wanted: int, is_explicit: bool) -> int:
        """A default above the server's limit is lowered to it."""
        if is_explicit and wanted > self.settings.max_tokens:
            raise InvalidRequest(f"max_tokens must be at most {self.settings.max_tokens}", "max_tokens")
        return min(wanted, self.settings.max_tokens)

    def recipe(self, body: TextBody, max_tokens: int = 0, sampling: Sampling = Sampling(), stop: Stop = None) -> Recipe:  # noqa: B008
        stops = tuple(map(self._stop, stop_strings(stop)))
        return Recipe(self.tokenizer, self.window, self.stride(body), max_tokens, sampling, stops)

    def _stop(self, stop: str) -> bytes:
        if not stop:
            raise InvalidRequest("stop: a stop string cannot be empty", "stop")
        try:
            return (self.tokenizer.spell(stop).text or stop).encode()
        except UnknownLetters:
            return stop.encode()  # the model cannot write it, so it never stops a sample

    def sampling(self, temperature: float, top_k: int | None, top_p: float, allowed: Allowed = None) -> Sampling:
        size, mask = len(self.tokenizer.pieces), None
        if allowed is not None:
            if not isinstance(self.tokenizer, LetterTokenizer):
                raise Unsupported("allowed works on letter models only; this model writes subwords", "allowed")
            mask = token_mask(size, self.allowed_indices(self.tokenizer.letters, allowed))
        return Sampling(float(temperature), top_k if top_k and top_k < size else 0, float(top_p), mask)

    def check_size(self, tokens: int, param: str) -> None:
        if tokens > (limit := self.settings.max_request_tokens):
            raise InvalidRequest(
                f"{param}: this request would write or score {tokens:,} tokens, and the limit is {limit:,}; split it",
                param,
            )

    def allowed_indices(self, letters: list[str], allowed: str | list[str]) -> list[int]:
        """A letter model's end token is never written into a text, so it stays allowed."""
        wanted, end = set("".join(allowed)), self.tokenizer.end
        indices = [index for index, letter in enumerate(letters) if letter in wanted]
        if not indices:
            raise InvalidRequest("allowed holds no letter that the model can write", "allowed")
        return [*indices, end] if end is not None and isinstance(self.tokenizer, LetterTokenizer) else indices


def seed_for(given: int | None) -> int:
    """A seed that gives the same text as `given`, and that JavaScript's numbers hold exactly."""
    if given is None:
        return secrets.randbits(32)
    return given if abs(given) < 2**53 - 2**10 else given & 0xFFFFFFFF
