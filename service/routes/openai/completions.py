"""/v1/completions and /v1/chat/completions."""

import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from letterpress.service.core.generate import Extras, Generation
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import Caller
from letterpress.service.errors import InvalidRequest, Unsupported
from letterpress.service.http.json_pieces import LongList
from letterpress.service.http.responses import Events, Json
from letterpress.service.http.routing import Post
from letterpress.service.routes.openai.choices import CallChoice, ChatChoice, Choice, TextChoice
from letterpress.service.routes.openai.fingerprint import system_fingerprint
from letterpress.service.routes.openai.generation import prompt_changes, start_chat, start_completion
from letterpress.service.routes.openai.options import SharedOptions
from letterpress.service.routes.openai.schemas import ChatReply, ChatRequest, CompletionReply, CompletionRequest


class Form(NamedTuple):
    """The names that differ between the two routes' replies."""

    id_prefix: str
    object: str
    chunk_object: str


TEXT = Form("cmpl-", "text_completion", "text_completion")
CHAT = Form("chatcmpl-", "chat.completion", "chat.completion.chunk")


async def completions(model: ServedModel, caller: Caller, parameters: CompletionRequest) -> Json | Events:
    """OpenAI's completions."""
    if parameters.best_of not in (None, parameters.n or 1):
        raise Unsupported("best_of: this server does not implement the option; leave it out", "best_of")
    prompt: Any = parameters.prompt or ""
    prompts = prompt if isinstance(prompt, list) and not isinstance(prompt[0], int) else [prompt]
    extras = Extras(parameters.logprobs, bool(parameters.echo))
    start = partial(start_completion, model, caller, parameters, prompts, "prompt", extras)
    return await Completion(TEXT, caller, parameters, start, partial(TextChoice, echo=extras.echo)).reply()


async def chat_completions(model: ServedModel, caller: Caller, parameters: ChatRequest) -> Json | Events:
    """OpenAI's chat format. A model with no chat template continues the messages' texts, joined by newlines."""
    if parameters.top_logprobs and not parameters.logprobs:
        raise InvalidRequest("top_logprobs needs logprobs to be true", "top_logprobs")
    if parameters.functions and parameters.function_call != "none":
        raise Unsupported("functions: this older form is not implemented; send tools in its place", "functions")
    top_logprobs = (parameters.top_logprobs or 0) if parameters.logprobs else None
    extras = Extras(top_logprobs, within_window=model.tokenizer.has_chat_template)
    functions = parameters.forced_functions()
    start = partial(start_chat, model, caller, parameters, functions, extras)
    choice = partial(CallChoice, functions=functions) if functions else ChatChoice
    return await Completion(CHAT, caller, parameters, start, choice).reply()


class Completion(NamedTuple):
    form: Form
    caller: Caller
    parameters: SharedOptions
    start: Callable[[], Awaitable[Generation]]
    choice: Callable[[Generation, int], Choice]  # renders the sample with that index

    async def reply(self) -> Json | Events:
        return self._stream() if self.parameters.stream else await self._whole()

    async def _whole(self) -> Json:
        with await self.start() as generation:
            await generation.finish()
        rendered = (
            [choice.render(sample.text, final=True, streaming=False)]
            for choice, sample in zip(self._choices(generation), generation.samples, strict=True)
        )
        head = await self._head(self.form.object, generation)
        return head | {"choices": LongList(rendered), "usage": _usage(generation)}

    async def _stream(self) -> Events:
        options = self.parameters.stream_options
        with_usage, always = (options.include_usage, options.continuous_usage_stats) if options else (False, False)
        with await self.start() as generation:
            head, choices = await self._head(self.form.chunk_object, generation), self._choices(generation)

            def chunks(parts: Iterable[Json]) -> Iterator[Json]:
                usage = {"usage": _usage(generation) if always else None} if with_usage or always else {}
                return (head | {"choices": [part]} | usage for part in parts)

            yield []
            openings = [part for choice in choices for part in choice.openings()]
            async for news in generation.stream():  # the openings wait for it, so that they flatter no first-token time
                texts = (choices[new.sample].render(new.text, new.is_last, streaming=True) for new in news)
                yield chunks(chain(openings, texts))
                openings = []
        if with_usage:
            yield [head | {"choices": [], "usage": _usage(generation)}]

    def _choices(self, generation: Generation) -> list[Choice]:
        return [self.choice(generation, index) for index in range(len(generation.samples))]

    async def _head(self, kind: str, generation: Generation) -> Json:
        return {
            "id": self.form.id_prefix + secrets.token_hex(12),
            "object": kind,
            "created": int(time.time()),
            "model": generation.model.name,
            "system_fingerprint": await system_fingerprint(generation.model, self.caller),
        } | prompt_changes(generation)


def _usage(generation: Generation) -> Json:
    read, written = generation.prompt_tokens, generation.completion_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


ROUTES = [
    Post("/v1/completions", completions, CompletionReply),
    Post("/v1/chat/completions", chat_completions, ChatReply),
]
