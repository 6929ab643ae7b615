"""A request's parameters become the sampler's settings, its samples' seeds and its stop strings."""

import secrets
import unicodedata

from letterpress.model.sampling.distribution import token_mask
from letterpress.model.sampling.sampler import Sampling
from letterpress.service.core.parameters import DrawParameters, WritingParameters
from letterpress.service.core.served import ServedModel
from letterpress.service.errors import InvalidRequest, Unsupported

LOW_32_BITS = 0xFFFFFFFF


def draw_settings(model: ServedModel, parameters: DrawParameters) -> Sampling:
    """What acts alike on tokens, and on the letters that a subword model's tokens add up to."""
    top_k = parameters.top_k or 0
    return Sampling(
        temperature=float(parameters.temperature),
        top_k=top_k if top_k < model.architecture.vocabulary_size else 0,
        top_p=float(parameters.top_p),
        sampler=parameters.sampler or model.defaults.sampler,
    )


def token_sampling(model: ServedModel, parameters: DrawParameters) -> Sampling:
    tokenizer, mask = model.tokenizer, None
    if parameters.allowed is not None:
        if tokenizer.letters is None:
            raise Unsupported(f"allowed works on letter models only; this model writes {tokenizer.unit}s", "allowed")
        # An end token is never written into a text, so it stays allowed.
        allowed = [*allowed_indices(tokenizer.letters, parameters.allowed), *tokenizer.ends]
        mask = token_mask(len(tokenizer.pieces), allowed)
    return draw_settings(model, parameters)._replace(
        mask=mask, end_tokens=tokenizer.ends, logits_width=model.logits_width
    )


def allowed_indices(letters: list[str], allowed: str | list[str]) -> list[int]:
    wanted = set("".join(allowed))
    indices = [index for index, letter in enumerate(letters) if letter in wanted]
    if not indices:
        raise InvalidRequest("allowed holds no letter that the model can write", "allowed")
    return indices


def first_seed(parameters: DrawParameters) -> int:
    """A seed that gives the same text as the request's, and that JavaScript's numbers hold exactly."""
    if parameters.seed is None:
        return secrets.randbits(32)
    return parameters.seed if abs(parameters.seed) < 2**53 - 2**10 else parameters.seed & LOW_32_BITS


def sample_seed(first: int, index: int) -> int:
    """The index is scrambled, one to one, so that requests with neighbouring seeds share no samples."""
    if not index:
        return first
    for multiplier in (0x9E3779B1, 0x85EBCA6B):
        index = index * multiplier & LOW_32_BITS
        index ^= index >> 15
    return (first + index) & LOW_32_BITS


def stop_sequences(parameters: WritingParameters) -> tuple[bytes, ...]:
    """A stop matches as typed, apart from the kind of line end and the composition of accents."""
    stops = [parameters.stop] if isinstance(parameters.stop, str) else parameters.stop or []
    if "" in stops:
        raise InvalidRequest("stop: a stop string cannot be empty", "stop")
    forms = {
        form.encode()
        for stop in stops
        for lines in _line_end_forms(stop)
        for form in (lines, unicodedata.normalize("NFC", lines), unicodedata.normalize("NFD", lines))
    }
    return tuple(forms)


def _line_end_forms(stop: str) -> set[str]:
    unix = stop.replace("\r\n", "\n").replace("\r", "\n")
    return {stop, unix, unix.replace("\n", "\r\n")}
