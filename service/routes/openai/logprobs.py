"""Recorded log-probabilities in OpenAI's two forms."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from letterpress.service.http.json_pieces import in_slices
from letterpress.service.http.responses import Json

ENTRIES_AT_ONCE = 64

type Pair = tuple[int, float]


def token_name(piece: bytes) -> str:
    """A token's text. One that is part of a character is spelt out, as OpenAI does."""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)


def top_logprob_maps(pieces: list[bytes], entries: np.ndarray) -> Iterator[list[dict[str, float]]]:
    """The form of completions, in slices: for each token, its own and the likeliest names with their numbers."""
    for start in range(0, len(entries), ENTRIES_AT_ONCE):
        yield [
            {token_name(pieces[token]): logprob for token, logprob in [*likeliest, own]}
            for own, likeliest in _pairs(entries[start : start + ENTRIES_AT_ONCE])
        ]


def logprob_objects(pieces: list[bytes], entries: np.ndarray) -> Any:
    """The form of chats and responses: a list with an object for each token."""

    def described(token: int, logprob: float) -> Json:
        return {"token": token_name(pieces[token]), "logprob": logprob, "bytes": list(pieces[token])}

    def render(some: np.ndarray) -> list[Json]:
        return [
            described(*own) | {"top_logprobs": [described(*top) for top in likeliest]}
            for own, likeliest in _pairs(some)
        ]

    return in_slices(entries, ENTRIES_AT_ONCE, render)


def _pairs(entries: np.ndarray) -> Iterator[tuple[Pair, Iterable[Pair]]]:
    """Each entry's own token and log-probability, and those of the likeliest."""
    columns = (entries[name].tolist() for name in ("token", "logprob", "top_tokens", "top_logprobs"))
    for token, logprob, top_tokens, top_logprobs in zip(*columns, strict=True):
        yield (token, logprob), zip(top_tokens, top_logprobs, strict=True)
