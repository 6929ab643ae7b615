"""A sample's progress as OpenAI's `choices`, in the completions form and in the chat form."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from letterpress.model.tokenizers.base import letters_begun
from letterpress.service.core.generate import Generation
from letterpress.service.http.json_pieces import LongList, in_slices
from letterpress.service.http.responses import Json

ENTRIES_AT_ONCE = 64

Pair = tuple[int, float]


class Choice(ABC):
    """Each call of `render` gives what is new since the last: one call for a plain reply, and many for a stream."""

    def __init__(self, generation: Generation, index: int, echo: bool) -> None:
        self._generation, self._index, self._echo = generation, index, echo
        self._sample, self._pieces = generation.samples[index], generation.model.tokenizer.pieces
        self._is_first, self._entries_sent = True, 0

    def render(self, text: str, final: bool, streaming: bool) -> Json:
        logprobs = None
        if self._sample.logprobs is not None:
            entries = self._sample.logprobs.recorded[self._entries_sent :]
            self._entries_sent += len(entries)
            logprobs = self._logprobs(entries)
        content = self._content(text, streaming)
        self._is_first = False
        finish_reason = self._sample.finish_reason if final else None
        return {"index": self._index, **content, "logprobs": logprobs, "finish_reason": finish_reason}

    def openings(self) -> list[Json]:
        """What a stream sends of the choice before any text."""
        return []

    @abstractmethod
    def _content(self, text: str, streaming: bool) -> Json: ...

    @abstractmethod
    def _logprobs(self, entries: np.ndarray) -> Json: ...

    def _name(self, token: int) -> str:
        """A token's text. One that is part of a character is spelt out, as OpenAI does."""
        try:
            return self._pieces[token].decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in self._pieces[token])


class TextChoice(Choice):
    _offset = 0

    def _content(self, text: str, streaming: bool) -> Json:
        return {"text": self._sample.prompt.text + text if self._echo and self._is_first else text}

    def _logprobs(self, entries: np.ndarray) -> Json:
        generation, prompt, unscored, offsets = self._generation, self._sample.prompt, [], []
        if self._is_first:
            self._offset = prompt.letter_count
        if self._is_first and self._echo:
            echoed = generation.prompt_logprobs[self._index * len(generation.prompts) // len(generation.samples)]
            unscored, entries = prompt.tokens[: prompt.token_count - len(echoed)], np.concatenate([echoed, entries])
            offsets = generation.model.tokenizer.offsets(prompt.text, prompt.tokens)
        tokens = unscored + entries["token"].tolist()
        for token in tokens[len(offsets) :]:
            offsets.append(self._offset)
            self._offset += letters_begun(self._pieces[token])
        nulls: list[Any] = [None] * len(unscored)
        tops = (self._tops(entries[at : at + ENTRIES_AT_ONCE]) for at in range(0, len(entries), ENTRIES_AT_ONCE))
        return {
            "tokens": [*map(self._name, tokens)],
            "token_logprobs": nulls + entries["logprob"].tolist(),
            "top_logprobs": LongList(itertools.chain([nulls], tops)),
            "text_offset": offsets,
        }

    def _tops(self, entries: np.ndarray) -> list[dict[str, float]]:
        return [
            {self._name(token): logprob for token, logprob in [*likeliest, own]} for own, likeliest in _pairs(entries)
        ]


class ChatChoice(Choice):
    def openings(self) -> list[Json]:
        """The role comes alone, as from OpenAI. The SDK counts the logprobs of a choice's first chunk twice."""
        role = {"role": "assistant", "content": ""}
        return [{"index": self._index, "delta": role, "logprobs": None, "finish_reason": None}]

    def _content(self, text: str, streaming: bool) -> Json:
        return {"delta": {"content": text}} if streaming else {"message": {"role": "assistant", "content": text}}

    def _logprobs(self, entries: np.ndarray) -> Json:
        return {"content": in_slices(entries, ENTRIES_AT_ONCE, self._entries), "refusal": None}

    def _entries(self, entries: np.ndarray) -> list[Json]:
        def entry(token: int, logprob: float) -> Json:
            return {"token": self._name(token), "logprob": logprob, "bytes": list(self._pieces[token])}

        return [
            entry(*own) | {"top_logprobs": [entry(*top) for top in likeliest]} for own, likeliest in _pairs(entries)
        ]


def _pairs(entries: np.ndarray) -> Iterator[tuple[Pair, Iterable[Pair]]]:
    """Each entry's own token and log-probability, and those of the likeliest."""
    columns = (entries[name].tolist() for name in ("token", "logprob", "top_tokens", "top_logprobs"))
    for token, logprob, top_tokens, top_logprobs in zip(*columns, strict=True):
        yield (token, logprob), zip(top_tokens, top_logprobs, strict=True)
