"""Letterpress's own POST routes. Most are a use case of the core, as it stands."""

from typing import Any

from pydantic import Field

from letterpress.model.sampling.sampler import Draw
from letterpress.service.core import results
from letterpress.service.core.complete_line import complete_line
from letterpress.service.core.complete_word import complete_word
from letterpress.service.core.generate import generate, start_generation
from letterpress.service.core.inspect import inspect
from letterpress.service.core.next_letter import next_letter
from letterpress.service.core.parameters import (
    GenerateParameters,
    InspectParameters,
    NextLetterParameters,
    TokenizeParameters,
)
from letterpress.service.core.score import score
from letterpress.service.core.served import ServedModel
from letterpress.service.core.tokenize import detokenize, tokenize
from letterpress.service.engine.callers import Caller
from letterpress.service.engine.handle import NewText
from letterpress.service.errors import InvalidRequest
from letterpress.service.http.json_pieces import NUMBERS_AT_ONCE, array_in_slices, in_slices
from letterpress.service.http.responses import Events, Json
from letterpress.service.http.routing import Post


class GenerateRequest(GenerateParameters):
    stream: bool = Field(default=False, description="Reply with server-sent events.")
    stream_usage: bool = Field(default=False, description="Each piece of a stream counts its sample's tokens so far.")


async def post_generate(model: ServedModel, caller: Caller, parameters: GenerateRequest) -> Json | Events:
    """Continue a prompt."""
    if parameters.stream:
        return _stream(model, caller, parameters)
    if parameters.stream_usage:
        raise InvalidRequest("stream_usage needs stream to be true", "stream_usage")
    return _generate_reply(await generate(model, caller, parameters), parameters)


async def _stream(model: ServedModel, caller: Caller, parameters: GenerateRequest) -> Events:
    with await start_generation(model, caller, parameters, [parameters.prompt]) as started:
        yield []
        async for news in started.stream():
            yield [_text_event(new, parameters) for new in news if new.text]
    yield [_generate_reply(started.result(), parameters)]


def _text_event(new: NewText, parameters: GenerateRequest) -> Json:
    event: Json = {"text": new.text}
    if parameters.n:
        event["index"] = new.sample
    if parameters.stream_usage:
        event["completion_tokens"] = new.generated
    return event


def _generate_reply(result: results.GenerateResult, parameters: GenerateRequest) -> Json:
    reply = vars(result) | {"samples": [vars(sample).copy() for sample in result.samples]}
    for each in (reply, *reply["samples"]) if parameters.stream else ():
        del each["text"]  # the stream has sent it
    if not parameters.n:
        del reply["samples"]
    return reply


async def post_next_letter(model: ServedModel, caller: Caller, parameters: NextLetterParameters) -> Any:
    """The next letter, and the probabilities that it was drawn from."""
    return await next_letter(model, caller, parameters, list_candidates=_candidates_json)


def _candidates_json(letters: list[str], drawn: Draw) -> list[Json]:
    """Plain dicts are made and encoded several times as fast as the library's records."""
    pairs = zip(drawn.candidates, drawn.probabilities, strict=True)
    return [{"letter": letters[index], "probability": probability} for index, probability in pairs]


async def post_inspect(model: ServedModel, caller: Caller, parameters: InspectParameters) -> Any:
    """Where each head looks, and how each position's vector grows through the blocks."""
    result = await inspect(model, caller, parameters)
    return vars(result) | {"attention": array_in_slices(result.attention)}


async def post_tokenize(model: ServedModel, caller: Caller, parameters: TokenizeParameters) -> Any:
    """Text to token ids."""
    return {"tokens": in_slices((await tokenize(model, caller, parameters)).tokens, NUMBERS_AT_ONCE)}


ROUTES = [
    Post("/generate", post_generate, results.GenerateResult),
    Post("/next-letter", post_next_letter, results.NextLetterResult),
    Post("/score", score, results.ScoreResult),
    Post("/complete-word", complete_word, results.CompleteWordResult),
    Post("/complete-line", complete_line, results.CompleteLineResult),
    Post("/inspect", post_inspect, results.InspectResult),
    Post("/tokenize", post_tokenize, results.TokenizeResult),
    Post("/detokenize", detokenize, results.DetokenizeResult),
]
