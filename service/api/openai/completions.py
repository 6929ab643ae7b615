"""/v1/completions and /v1/chat/completions."""

import secrets
import time
from typing import Any, NamedTuple

from letterpress.service.api.fields import MOST_SAMPLES, stop_strings
from letterpress.service.api.generation import DEFAULT_MAX_TOKENS
from letterpress.service.api.openai.choices import ChatChoice, Choice, TextChoice
from letterpress.service.api.openai.schemas import (
    ChatReply,
    ChatRequest,
    CompletionReply,
    CompletionRequest,
    SharedOptions,
)
from letterpress.service.api.served import Served, seed_for
from letterpress.service.api.wire import Events, Json, Post
from letterpress.service.errors import InvalidRequest, Unsupported


class Form(NamedTuple):
    """What differs between the two routes."""

    choice: type[Choice]
    id_prefix: str
    object: str
    chunk_object: str
    prompt_param: str
    default_max_tokens: int


TEXT = Form(TextChoice, "cmpl-", "text_completion", "text_completion", "prompt", 16)
CHAT = Form(ChatChoice, "chatcmpl-", "chat.completion", "chat.completion.chunk", "messages", DEFAULT_MAX_TOKENS)


def routes(served: Served) -> list[Post]:
    async def completions(body: CompletionRequest) -> Any:
        """OpenAI's completions."""
        if body.best_of not in (None, body.n or 1):
            raise Unsupported("best_of: this server does not implement the option; leave it out", "best_of")
        prompt: Any = body.prompt or ""
        prompts = prompt if isinstance(prompt, list) and not isinstance(prompt[0], int) else [prompt]
        return await complete(TEXT, body, prompts, body.max_tokens, body.logprobs, bool(body.echo))

    async def chat_completions(body: ChatRequest) -> Any:
        """OpenAI's chat format. This is a base model: the messages' texts are joined by newlines and continued."""
        if body.top_logprobs and not body.logprobs:
            raise InvalidRequest("top_logprobs needs logprobs to be true", "top_logprobs")
        max_tokens = body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens
        top = (body.top_logprobs or 0) if body.logprobs else None
        return await complete(
            CHAT, body, ["\n".join(message.text for message in body.messages)], max_tokens, top, False
        )

    async def complete(
        form: Form, body: SharedOptions, given: list[Any], max_tokens: int | None, top: int | None, echo: bool
    ) -> Json | Events:
        served.engine.check_room()
        if body.ignore_eos and served.tokenizer.end is not None:
            raise Unsupported("ignore_eos: this model's end token always ends a sample; leave it out", "ignore_eos")
        if len(given) * (n := body.n or 1) > MOST_SAMPLES:
            raise InvalidRequest(f"n: the prompts times n must be at most {MOST_SAMPLES}", "n")
        max_tokens = served.max_tokens(
            form.default_max_tokens if max_tokens is None else max_tokens, max_tokens is not None
        )
        temperature, top_p = (1.0 if value is None else value for value in (body.temperature, body.top_p))
        sampling = served.sampling(temperature, body.top_k, top_p, body.allowed)
        stops = [stop for stop in stop_strings(body.stop) if stop]
        recipe, seed = served.recipe(body, max_tokens, sampling, stops), seed_for(body.seed)

        prompts = [await served.read(each, body, form.prompt_param) for each in given]
        prompt_tokens = sum(len(prompt.tokens) for prompt in prompts)
        served.check_size(n * (len(prompts) * max_tokens + echo * prompt_tokens), form.prompt_param if echo else "n")
        choices = [
            form.choice(number * n + sample, recipe, prompt, seed + sample, top, echo)
            for number, prompt in enumerate(prompts)
            for sample in range(n)
        ]
        head = {
            "id": form.id_prefix + secrets.token_hex(12),
            "object": form.chunk_object if body.stream else form.object,
            "created": int(time.time()),
            "model": served.name,
            "system_fingerprint": f"{served.model.fingerprint}-{served.backend.name}-{served.backend.device}",
        }
        if body.stream:
            return stream(body, head, choices, prompt_tokens)
        with served.engine.job(prompt_tokens) as job:
            await job.run([choice.sequence for choice in choices])
        rendered = [choice.render(choice.sequence.text, final=True, streaming=False) for choice in choices]
        return head | {"choices": rendered, "usage": _usage(choices, prompt_tokens)}

    async def stream(body: SharedOptions, head: Json, choices: list[Choice], prompt_tokens: int) -> Events:
        options = body.stream_options
        with_usage, always = (options.include_usage, options.continuous_usage_stats) if options else (False, False)
        with served.engine.job(prompt_tokens, streams=True) as job:
            job.submit([choice.sequence for choice in choices])
            yield []
            async for pieces in job.pieces():
                usage = {"usage": _usage(choices, prompt_tokens) if always else None} if with_usage or always else {}
                yield [
                    head | {"choices": [choices[index].render(text, final, streaming=True)]} | usage
                    for index, text, final in pieces
                ]
        if with_usage:
            yield [head | {"choices": [], "usage": _usage(choices, prompt_tokens)}]

    return [
        Post("/v1/completions", completions, CompletionReply),
        Post("/v1/chat/completions", chat_completions, ChatReply),
    ]


def _usage(choices: list[Choice], prompt_tokens: int) -> Json:
    written = sum(choice.sequence.written for choice in choices)
    return {"prompt_tokens": prompt_tokens, "completion_tokens": written, "total_tokens": prompt_tokens + written}
