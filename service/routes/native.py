"""Letterpress's own POST routes. Most are a use case of the core, as it stands."""

from typing import Any

from pydantic import Field

from letterpress.model.sampling.sampler import Draw
from letterpress.service.core import generation, inspection, keyboard, results, scoring, tokens
from letterpress.service.core.parameters import (
    GenerateParameters,
    InspectParameters,
    NextLetterParameters,
    TokenizeParameters,
)
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.handle import Caller, NewText
from letterpress.service.errors import InvalidRequest
from letterpress.service.http.json_pieces import NUMBERS_AT_ONCE, array_in_slices, in_slices
from letterpress.service.http.posts import Post
from letterpress.service.http.wire import Events, Json


class GenerateRequest(GenerateParameters):
    stream: bool = Field(default=False, description="Reply with server-sent events.")
    stream_usage: bool = Field(default=False, description="Each piece of a stream counts its sample's tokens so far.")


async def generate(model: ServedModel, caller: Caller, parameters: GenerateRequest) -> Json | Events:
    """Continue a prompt."""
    if parameters.stream:
        return _stream(model, caller, parameters)
    if parameters.stream_usage:
        raise InvalidRequest("stream_usage needs stream to be true", "stream_usage")
    return _generate_reply(await generation.generate(model, caller, parameters), parameters)


async def _stream(model: ServedModel, caller: Caller, parameters: GenerateRequest) -> Events:
    with await generation.start_generation(model, caller, parameters, [parameters.prompt]) as started:
        yield []
        async for news in started.stream():
            yield [_text_event(new, parameters) for new in news if new.text]
    yield [_generate_reply(started.result(), parameters)]


def _text_event(new: NewText, parameters: GenerateRequest) -> Json:
    event: Json = {"text": new.text}
    if parameters.n:
        event["index"] = new.sample
    if parameters.stream_usage:
        event["completion_tokens"] = new.written
    return event


def _generate_reply(result: results.GenerateResult, parameters: GenerateRequest) -> Json:
    reply = vars(result) | {"samples": [vars(sample).copy() for sample in result.samples]}
    for each in (reply, *reply["samples"]) if parameters.stream else ():
        del each["text"]  # the stream has sent it
    if not parameters.n:
        del reply["samples"]
    return reply


async def next_letter(model: ServedModel, caller: Caller, parameters: NextLetterParameters) -> Any:
    """The next letter, and the probabilities that it was drawn from."""
    return await keyboard.next_letter(model, caller, parameters, list_candidates=_candidates_json)


def _candidates_json(letters: list[str], drawn: Draw) -> list[Json]:
    """Dicts take half the time of dataclasses, to make and to send."""
    pairs = zip(drawn.candidates, drawn.probabilities, strict=True)
    return [{"letter": letters[token], "probability": probability} for token, probability in pairs]


async def inspect(model: ServedModel, caller: Caller, parameters: InspectParameters) -> Any:
    """Where each head looks, and how each position's vector grows through the blocks."""
    result = await inspection.inspect(model, caller, parameters)
    return vars(result) | {"attention": array_in_slices(result.attention)}


async def tokenize(model: ServedModel, caller: Caller, parameters: TokenizeParameters) -> Any:
    """Text to token ids."""
    return {"tokens": in_slices((await tokens.tokenize(model, caller, parameters)).tokens, NUMBERS_AT_ONCE)}


ROUTES = [
    Post("/generate", generate, results.GenerateResult),
    Post("/next-letter", next_letter, results.NextLetterResult),
    Post("/score", scoring.score, results.ScoreResult),
    Post("/complete-word", keyboard.complete_word, results.CompleteWordResult),
    Post("/inspect", inspect, results.InspectResult),
    Post("/tokenize", tokenize, results.TokenizeResult),
    Post("/detokenize", tokens.detokenize, results.DetokenizeResult),
]
