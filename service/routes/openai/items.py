"""A sample's progress as the one output item of a response: a message, or a call."""

import secrets
from abc import ABC, abstractmethod
from typing import Any

from letterpress.service.core.generate import Generation
from letterpress.service.http.responses import Json
from letterpress.service.routes.openai.calls import CallReader
from letterpress.service.routes.openai.logprobs import logprob_objects
from letterpress.service.routes.openai.tools import Function


class OutputItem(ABC):
    """It takes the sample's text, whole or piece by piece, and gives the events that a stream sends for it."""

    def __init__(self, id_prefix: str) -> None:
        self._id, self._text, self._is_added = id_prefix + secrets.token_hex(12), "", False

    @abstractmethod
    def add(self, text: str) -> list[Json]: ...

    def end(self, status: str) -> list[Json]:
        return [*self._endings(), self._item_event("done", status)] if self._is_added else []

    def output(self, status: str) -> list[Json]:
        """The response's `output`. It is empty for a sample that was cut off before it had named a function."""
        return [self._item(status)] if self._is_added else []

    @abstractmethod
    def _fields(self) -> Json:
        """The item so far, apart from its id and status."""

    @abstractmethod
    def _endings(self) -> list[Json]:
        """The events that end its content."""

    def _item(self, status: str) -> Json:
        return {"id": self._id, "status": status} | self._fields()

    def _begin(self) -> Json:
        added = self._item_event("added", "in_progress")
        self._is_added = True
        return added

    def _item_event(self, stage: str, status: str) -> Json:
        return {"type": f"response.output_item.{stage}", "output_index": 0, "item": self._item(status)}

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "item_id": self._id, "output_index": 0} | fields


class MessageOutput(OutputItem):
    def __init__(self, generation: Generation) -> None:
        super().__init__("msg_")
        self._recorder, self._pieces = generation.samples[0].logprobs, generation.model.tokenizer.pieces

    def add(self, text: str) -> list[Json]:
        events = []
        if not self._is_added:
            events = [self._begin(), self._event("content_part.added", content_index=0, part=_text_part("", []))]
        self._text += text
        logprobs = logprob_objects(self._pieces, self._recorder.take_new()) if self._recorder else []
        if text or logprobs:
            events.append(self._event("output_text.delta", content_index=0, delta=text, logprobs=logprobs))
        return events

    def _fields(self) -> Json:
        content = [_text_part(self._text, self._logprobs())] if self._is_added else []
        return {"type": "message", "role": "assistant", "content": content}

    def _endings(self) -> list[Json]:
        return [
            self._event("output_text.done", content_index=0, text=self._text, logprobs=self._logprobs()),
            self._event("content_part.done", content_index=0, part=_text_part(self._text, self._logprobs())),
        ]

    def _logprobs(self) -> Any:
        return logprob_objects(self._pieces, self._recorder.recorded) if self._recorder else []


def _text_part(text: str, logprobs: Any) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}


class CallOutput(OutputItem):
    def __init__(self, functions: list[Function]) -> None:
        super().__init__("fc_")
        self._call = CallReader(functions)

    def add(self, text: str) -> list[Json]:
        arguments = self._call.read(text)
        events = [self._begin()] if self._call.name and not self._is_added else []
        self._text += arguments
        if arguments:
            events.append(self._event("function_call_arguments.delta", delta=arguments))
        return events

    def _fields(self) -> Json:
        return {"type": "function_call", "call_id": self._call.id, "name": self._call.name, "arguments": self._text}

    def _endings(self) -> list[Json]:
        return [self._event("function_call_arguments.done", name=self._call.name, arguments=self._text)]
