"""A sample's progress as OpenAI's `choices`: a completion's text, a chat's answer, or a chat's call."""

import itertools
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from letterpress.model.tokenizers.base import letters_begun
from letterpress.service.core.generate import Generation
from letterpress.service.http.json_pieces import LongList
from letterpress.service.http.responses import Json
from letterpress.service.routes.openai.calls import CallReader
from letterpress.service.routes.openai.logprobs import logprob_objects, token_name, top_logprob_maps
from letterpress.service.routes.openai.tools import Function


class Choice(ABC):
    """Each call of `render` gives what is new since the last: one call for a plain reply, and many for a stream."""

    stop_reason = "stop"  # the finish reason of a sample that was not cut off

    def __init__(self, generation: Generation, index: int) -> None:
        self._generation, self._index = generation, index
        self._sample, self._pieces = generation.samples[index], generation.model.tokenizer.pieces
        self._is_first = True

    def render(self, text: str, final: bool, streaming: bool) -> Json:
        recorder = self._sample.logprobs
        logprobs = self._logprobs(recorder.take_new()) if recorder else None
        content = self._content(text, streaming)
        self._is_first = False
        finish_reason = self.stop_reason if self._sample.finish_reason == "stop" else "length"
        return {
            "index": self._index,
            **content,
            "logprobs": logprobs,
            "finish_reason": finish_reason if final else None,
        }

    def openings(self) -> list[Json]:
        """What a stream sends of the choice before any text."""
        return []

    @abstractmethod
    def _content(self, text: str, streaming: bool) -> Json: ...

    @abstractmethod
    def _logprobs(self, entries: np.ndarray) -> Json: ...


class TextChoice(Choice):
    def __init__(self, generation: Generation, index: int, echo: bool) -> None:
        super().__init__(generation, index)
        self._echo, self._offset = echo, self._sample.prompt.letter_count

    def _content(self, text: str, streaming: bool) -> Json:
        return {"text": self._sample.prompt.text + text if self._echo and self._is_first else text}

    def _logprobs(self, entries: np.ndarray) -> Json:
        generation, prompt, unscored, offsets = self._generation, self._sample.prompt, [], []
        if self._is_first and self._echo:
            echoed = generation.prompt_logprobs[self._index * len(generation.prompts) // len(generation.samples)]
            unscored, entries = prompt.tokens[: prompt.token_count - len(echoed)], np.concatenate([echoed, entries])
            offsets = generation.model.tokenizer.offsets(prompt.text, prompt.tokens)
        pieces = [self._pieces[token] for token in unscored + entries["token"].tolist()]
        for piece in pieces[len(offsets) :]:
            offsets.append(self._offset)
            self._offset += letters_begun(piece)
        nulls: list[Any] = [None] * len(unscored)
        return {
            "tokens": [*map(token_name, pieces)],
            "token_logprobs": nulls + entries["logprob"].tolist(),
            "top_logprobs": LongList(itertools.chain([nulls], top_logprob_maps(self._pieces, entries))),
            "text_offset": offsets,
        }


class ChatChoice(Choice):
    opening_content: str | None = ""

    def openings(self) -> list[Json]:
        """The role comes alone, as from OpenAI. The SDK counts the logprobs of a choice's first chunk twice."""
        role = {"role": "assistant", "content": self.opening_content}
        return [{"index": self._index, "delta": role, "logprobs": None, "finish_reason": None}]

    def _content(self, text: str, streaming: bool) -> Json:
        return {"delta": {"content": text}} if streaming else {"message": {"role": "assistant", "content": text}}

    def _logprobs(self, entries: np.ndarray) -> Json:
        return {"content": logprob_objects(self._pieces, entries), "refusal": None}


class CallChoice(ChatChoice):
    """A sample that is cut off before it has named a function gives no call."""

    stop_reason, opening_content = "tool_calls", None

    def __init__(self, generation: Generation, index: int, functions: list[Function]) -> None:
        super().__init__(generation, index)
        self._call, self._is_announced = CallReader(functions), False

    def _content(self, text: str, streaming: bool) -> Json:
        calls = self._new_calls(self._call.read(text))
        if streaming:
            return {"delta": {"tool_calls": [{"index": 0} | call for call in calls]} if calls else {}}
        return {"message": {"role": "assistant", "content": None, "tool_calls": calls or None}}

    def _new_calls(self, arguments: str) -> list[Json]:
        if self._call.name is None:
            return []
        if self._is_announced:
            return [{"function": {"arguments": arguments}}]
        self._is_announced = True
        return [
            {"id": self._call.id, "type": "function", "function": {"name": self._call.name, "arguments": arguments}}
        ]
