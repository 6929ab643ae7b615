"""/v1/completions and /v1/chat/completions."""

import secrets
import time
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from letterpress.service.core.generate import Extras, Generation, start_generation
from letterpress.service.core.parameters import MAX_SAMPLES
from letterpress.service.core.prompts import MAX_REPORTED, ChatTokens, encode_aside
from letterpress.service.core.results import PromptChanges
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import Caller
from letterpress.service.errors import InvalidRequest, Unsupported
from letterpress.service.http.json_pieces import LongList
from letterpress.service.http.responses import Events, Json
from letterpress.service.http.routing import Post
from letterpress.service.routes.openai.choices import ChatChoice, Choice, TextChoice
from letterpress.service.routes.openai.fingerprint import system_fingerprint
from letterpress.service.routes.openai.schemas import (
    ChatReply,
    ChatRequest,
    CompletionReply,
    CompletionRequest,
    SharedOptions,
)


class Form(NamedTuple):
    """What differs between the two routes."""

    choice: type[Choice]
    id_prefix: str
    object: str
    chunk_object: str
    prompt_param: str


TEXT = Form(TextChoice, "cmpl-", "text_completion", "text_completion", "prompt")
CHAT = Form(ChatChoice, "chatcmpl-", "chat.completion", "chat.completion.chunk", "messages")
ROLES = {"developer": "system", "function": "tool"}  # as chat templates know them


async def completions(model: ServedModel, caller: Caller, parameters: CompletionRequest) -> Json | Events:
    """OpenAI's completions."""
    if parameters.best_of not in (None, parameters.n or 1):
        raise Unsupported("best_of: this server does not implement the option; leave it out", "best_of")
    prompt: Any = parameters.prompt or ""
    prompts = prompt if isinstance(prompt, list) and not isinstance(prompt[0], int) else [prompt]
    extras = Extras(parameters.logprobs, bool(parameters.echo))
    return await Completion(TEXT, model, caller, parameters, prompts, extras).reply()


async def chat_completions(model: ServedModel, caller: Caller, parameters: ChatRequest) -> Json | Events:
    """OpenAI's chat format. A model with no chat template continues the messages' texts, joined by newlines."""
    if parameters.top_logprobs and not parameters.logprobs:
        raise InvalidRequest("top_logprobs needs logprobs to be true", "top_logprobs")
    for tools, choice in (("tools", "tool_choice"), ("functions", "function_call")):
        if getattr(parameters, tools) and getattr(parameters, choice) != "none":
            raise Unsupported(f'{tools}: this server calls none; leave them out, or send {choice} "none"', tools)
    if parameters.max_completion_tokens is not None:
        parameters.max_tokens = parameters.max_completion_tokens
    top_logprobs = (parameters.top_logprobs or 0) if parameters.logprobs else None
    extras = Extras(top_logprobs, within_window=model.tokenizer.has_chat_template)
    prompts = [await _chat_prompt(model, caller, parameters)]
    return await Completion(CHAT, model, caller, parameters, prompts, extras).reply()


async def _chat_prompt(model: ServedModel, caller: Caller, parameters: ChatRequest) -> str | ChatTokens:
    joined = _separator(model.tokenizer.letters).join([message.text for message in parameters.messages])
    if not model.tokenizer.has_chat_template:
        return joined
    messages = [{"role": ROLES.get(each.role, each.role), "content": each.text} for each in parameters.messages]
    return ChatTokens(await encode_aside(caller, joined, partial(model.tokenizer.chat, messages)) or ())


def _separator(letters: list[str] | None) -> str:
    return next((blank for blank in "\n " if letters is None or blank in letters), "")


class Completion(NamedTuple):
    form: Form
    model: ServedModel
    caller: Caller
    parameters: SharedOptions
    prompts: list[Any]
    extras: Extras

    async def reply(self) -> Json | Events:
        if self.parameters.ignore_eos and self.model.tokenizer.ends:
            raise Unsupported("ignore_eos: this model's end token always ends a sample; leave it out", "ignore_eos")
        if len(self.prompts) * (self.parameters.n or 1) > MAX_SAMPLES:
            raise InvalidRequest(f"n: the prompts times n must be at most {MAX_SAMPLES}", "n")
        if self.parameters.unknown is None and "unknown" not in self.model.settings.model_fields_set:
            # An unchanged application cannot send `unknown`. But a score of other text than was sent would be wrong.
            self.parameters.unknown = "error" if self.extras.scores_prompts else "skip"
        return self._stream() if self.parameters.stream else await self._whole()

    async def _whole(self) -> Json:
        with await self._start() as generation:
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
        with await self._start() as generation:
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

    async def _start(self) -> Generation:
        param = self.form.prompt_param
        return await start_generation(self.model, self.caller, self.parameters, self.prompts, param, self.extras)

    def _choices(self, generation: Generation) -> list[Choice]:
        return [self.form.choice(generation, index, self.extras.echo) for index in range(len(generation.samples))]

    async def _head(self, kind: str, generation: Generation) -> Json:
        return {
            "id": self.form.id_prefix + secrets.token_hex(12),
            "object": kind,
            "created": int(time.time()),
            "model": self.model.name,
            "system_fingerprint": await system_fingerprint(self.model, self.caller),
        } | _prompt_changes(generation)


def _prompt_changes(generation: Generation) -> Json:
    """OpenAI's replies have no such field, so it comes only if the model read other text than the prompts sent."""
    changes = [prompt.changes for prompt in generation.prompts]
    replaced = {letter: form for each in changes for letter, form in each.replaced.items()}
    skipped = list(dict.fromkeys([letter for each in changes for letter in each.skipped]))
    outside_window = sum([each.outside_window for each in changes])
    if not (replaced or skipped or outside_window):
        return {}
    merged = PromptChanges(
        replaced=dict(islice(replaced.items(), MAX_REPORTED)),
        skipped=skipped[:MAX_REPORTED],
        outside_window=outside_window,
    )
    return {"prompt_changes": merged}


def _usage(generation: Generation) -> Json:
    read, written = generation.prompt_tokens, generation.completion_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


ROUTES = [
    Post("/v1/completions", completions, CompletionReply),
    Post("/v1/chat/completions", chat_completions, ChatReply),
]
