"""A request's parameters become the sampler's settings, its samples' seeds and its stop strings."""

import json
import random
from typing import Any

import numpy as np

from letterpress.model.sampling.distribution import token_mask
from letterpress.model.sampling.grammar.compiler import Constraints
from letterpress.model.sampling.sampler import Sampling
from letterpress.service.core.parameters import MAX_PATTERN_LENGTH, DrawParameters, ResponseFormat, SamplingParameters
from letterpress.service.core.served import ServedModel
from letterpress.service.core.typed_text import forms_of, listed
from letterpress.service.engine.callers import Caller
from letterpress.service.errors import InvalidRequest, Unsupported

LOW_32_BITS = 0xFFFFFFFF
_seeds = random.Random()  # our own, so that a notebook's random.seed does not fix them
ANY_OBJECT = '{"type": "object"}'


def draw_settings(model: ServedModel, parameters: DrawParameters, **more: Any) -> Sampling:
    """What acts alike on tokens, and on the letters that a subword model's tokens add up to."""
    top_k = parameters.top_k or 0
    return Sampling(
        temperature=parameters.temperature,
        top_k=top_k if top_k < model.vocabulary_size else 0,
        top_p=parameters.top_p,
        min_p=parameters.min_p,
        sampler=parameters.sampler or model.defaults.sampler,
        **more,
    )


async def token_sampling(
    model: ServedModel, caller: Caller, parameters: DrawParameters, schema: str | None = None
) -> Sampling:
    allowed = _allowed_tokens(model, parameters)
    constraints = constraints_of(parameters, schema, allowed)
    return draw_settings(
        model,
        parameters,
        mask=_mask(model, allowed, parameters),
        end_tokens=model.tokenizer.ends,
        logits_width=model.logits_width,
        logits_type=model.logits_type,
        noise_type=model.noise_type,
        min_tokens=parameters.min_tokens,
        repetition_penalty=parameters.repetition_penalty,
        frequency_penalty=parameters.frequency_penalty,
        presence_penalty=parameters.presence_penalty,
        grammar=await model.grammars.find(caller, constraints) if constraints else None,
    )


def constraints_of(
    parameters: DrawParameters, schema: str | None = None, allowed: list[int] | None = None
) -> Constraints | None:
    if parameters.pattern is None and schema is None and not parameters.banned:
        return None
    if parameters.pattern is not None and schema is not None:
        raise InvalidRequest("pattern: send a pattern or a JSON response_format, not both", "pattern")
    banned = tuple(listed(parameters.banned))
    return Constraints(parameters.pattern, schema, banned, None if allowed is None else tuple(allowed))


def schema_of(response_format: ResponseFormat | None) -> str | None:
    if response_format is None or response_format.type == "text":
        return None
    if response_format.json_schema is None or response_format.json_schema.schema_ is None:
        return ANY_OBJECT
    try:
        schema = json.dumps(response_format.json_schema.schema_, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        raise InvalidRequest("response_format has a schema that is not plain JSON", "response_format") from None
    if len(schema) > MAX_PATTERN_LENGTH:
        raise InvalidRequest(f"response_format is too large: over {MAX_PATTERN_LENGTH:,} characters", "response_format")
    return schema


def _allowed_tokens(model: ServedModel, parameters: DrawParameters) -> list[int] | None:
    tokenizer = model.tokenizer
    if parameters.allowed is None:
        return None
    if tokenizer.letters is None:
        raise Unsupported(
            f"allowed works on letter models only, and this model writes {tokenizer.unit}s; use pattern", "allowed"
        )
    allowed = allowed_indices(tokenizer.letters, parameters.allowed)
    if parameters.min_tokens and set(tokenizer.ends).issuperset(allowed):
        raise InvalidRequest("min_tokens cannot be met, since allowed holds only the end of a text", "min_tokens")
    return [*allowed, *tokenizer.ends]  # an end token is never put into a text


def allowed_indices(letters: list[str], allowed: str | list[str]) -> list[int]:
    wanted = set("".join(allowed))
    indices = [index for index, letter in enumerate(letters) if letter in wanted]
    if not indices:
        raise InvalidRequest("allowed holds no letter that the model can write", "allowed")
    return indices


def _mask(model: ServedModel, allowed: list[int] | None, parameters: DrawParameters) -> np.ndarray | None:
    if allowed is None and not parameters.logit_bias:
        return None
    size = model.vocabulary_size
    bias = {int(token): amount for token, amount in (parameters.logit_bias or {}).items()}
    if max(bias, default=0) >= size:
        raise InvalidRequest(f"logit_bias: token ids must be from 0 to {size - 1}", "logit_bias")
    return token_mask(size, allowed, bias)


def first_seed(model: ServedModel, parameters: DrawParameters) -> int:
    """A seed that gives the same text as the request's, and that JavaScript's numbers hold exactly."""
    seed = model.settings.seed if parameters.seed is None else parameters.seed
    if seed is None:
        return _seeds.getrandbits(32)
    return seed if abs(seed) < 2**53 - 2**10 else seed & LOW_32_BITS


def sample_seed(first: int, index: int) -> int:
    """The index is scrambled, one to one, so that requests with neighbouring seeds share no samples."""
    if not index:
        return first
    for multiplier in (0x9E3779B1, 0x85EBCA6B):
        index = index * multiplier & LOW_32_BITS
        index ^= index >> 15
    return (first + index) & LOW_32_BITS


def stop_sequences(parameters: SamplingParameters) -> tuple[bytes, ...]:
    stops = listed(parameters.stop)
    if "" in stops:
        raise InvalidRequest("stop: a stop string cannot be empty", "stop")
    return tuple([form.encode() for form in forms_of(stops)])
