"""/v1/responses: a chat in OpenAI's newer format, with nothing stored."""

import secrets
import time

import orjson
from pydantic_core import to_json

from letterpress.service.core.generate import Extras, Generation
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import Caller
from letterpress.service.http.responses import Events, Json, NamedEvents
from letterpress.service.http.routing import Post
from letterpress.service.routes.openai.generation import prompt_changes, start_chat
from letterpress.service.routes.openai.items import CallOutput, MessageOutput, OutputItem
from letterpress.service.routes.openai.response_schemas import ResponseReply, ResponseRequest

REPEATED = ("instructions", "max_output_tokens", "metadata", "temperature", "tool_choice", "tools", "top_p")


async def responses(model: ServedModel, caller: Caller, parameters: ResponseRequest) -> Json | Events:
    """OpenAI's responses, without stored state. The text is that of a chat with the same messages."""
    response = Response(model, caller, parameters)
    return response.stream() if parameters.stream else await response.whole()


class Response:
    def __init__(self, model: ServedModel, caller: Caller, parameters: ResponseRequest) -> None:
        self._model, self._caller, self._parameters = model, caller, parameters
        self._functions = parameters.forced_functions()
        self._truncation = parameters.truncation or ("disabled" if model.tokenizer.has_chat_template else "auto")

    async def whole(self) -> Json:
        with await self._start() as generation:
            await generation.finish()
        item = self._output_item(generation)
        item.add(generation.samples[0].text)
        return self._begun(generation) | _outcome(generation, item)

    async def stream(self) -> Events:
        with await self._start() as generation:
            begun, item = self._begun(generation), self._output_item(generation)
            yield []
            openings = [{"type": f"response.{stage}", "response": begun} for stage in ("created", "in_progress")]
            async for (new,) in generation.stream():  # the openings wait for it, so as to flatter no first-token time
                yield openings + item.add(new.text)
                openings = []
        ended = begun | _outcome(generation, item)
        yield [*item.end(ended["status"]), {"type": f"response.{ended['status']}", "response": ended}]

    async def _start(self) -> Generation:
        parameters = self._parameters
        wants_logprobs = parameters.top_logprobs or "message.output_text.logprobs" in parameters.include
        top_logprobs = (parameters.top_logprobs or 0) if wants_logprobs and not self._functions else None
        extras = Extras(top_logprobs, within_window=self._truncation == "disabled")
        return await start_chat(self._model, self._caller, parameters, self._functions, extras)

    def _output_item(self, generation: Generation) -> OutputItem:
        return CallOutput(self._functions) if self._functions else MessageOutput(generation)

    def _begun(self, generation: Generation) -> Json:
        """The response before any text."""
        repeated = {name: getattr(self._parameters, name) for name in REPEATED}
        repeated["text"] = {"format": self._parameters.text.format or {"type": "text"}}
        return {
            "id": "resp_" + secrets.token_hex(12),
            "object": "response",
            "created_at": int(time.time()),
            "model": self._model.name,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
            "parallel_tool_calls": False,
            "store": False,
            "truncation": self._truncation,
            **{name: _as_sent(value) for name, value in repeated.items()},
            **prompt_changes(generation),
        }


def _as_sent(value: object) -> orjson.Fragment:
    """A request may hold integers that are too large for orjson."""
    return orjson.Fragment(to_json(value, by_alias=True, exclude_none=True, inf_nan_mode="null"))


def _outcome(generation: Generation, item: OutputItem) -> Json:
    """What a response gains when its sample has ended."""
    is_cut_off = generation.samples[0].finish_reason == "length"
    status = "incomplete" if is_cut_off else "completed"
    read, written = generation.prompt_tokens, generation.completion_tokens
    return {
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut_off else None,
        "output": item.output(status),
        "usage": {
            "input_tokens": read,
            # Reuse is not reported, since that would tell a client what others have sent.
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": read + written,
        },
    }


ROUTES = [Post("/v1/responses", responses, ResponseReply, NamedEvents)]
