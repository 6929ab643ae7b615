"""Cutting a long text into pieces whose tokens add up to the whole's, so that no step is long or large."""

import re
from collections.abc import Iterator
from itertools import islice

from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.tokenizers.spelling import MAX_MARKS, continues_a_letter

PIECE = 4096  # characters, or token ids
OVERLAP = 32  # characters
BYTES_TO_ENCODE = 200  # that the tokenizers library takes for each byte of a text, while it works
WORD_END = re.compile(r"(?<=\w)\W")
SPACE_AFTER_WORD = re.compile(r"(?<=\S)\s")  # a whole-word token may hold marks, as "isn't" does
MAX_TRIES = 16


def pieces(text: str, tokenizer: Tokenizer) -> Iterator[tuple[int, int]]:
    """Yield each piece's start and end. A piece of subwords is longer than usual if it has no place to be cut."""
    start = 0
    while start < len(text):
        is_cut = tokenizer.can_be_cut and start + PIECE < len(text)
        end = _next_cut(text, start + PIECE, tokenizer) if is_cut else len(text)
        yield start, end
        start = end


def encode_after(before: str, text: str, tokenizer: Tokenizer) -> list[int]:
    """The tokens that `text` adds. Some tokenizers treat a text's start specially, so it is given some context."""
    if not before:
        return tokenizer.encode(text)
    overlap = tokenizer.spell(before[-OVERLAP:], skip_unknown=True).text  # it may begin with half a word
    return tokenizer.encode(overlap + text)[len(tokenizer.encode(overlap)) :]


def _next_cut(text: str, at: int, tokenizer: Tokenizer) -> int:
    if tokenizer.unit == "letter":
        nearby = range(at, min(at + MAX_MARKS + 1, len(text)))
        return next((cut for cut in nearby if not continues_a_letter(text[cut])), at)
    word_end = SPACE_AFTER_WORD if tokenizer.unit == "word" else WORD_END
    cuts = (match.start() for match in islice(word_end.finditer(text, at), MAX_TRIES))
    return next((cut for cut in cuts if _is_between_tokens(text, cut, tokenizer)), len(text))


def _is_between_tokens(text: str, at: int, tokenizer: Tokenizer) -> bool:
    before, across = (
        tokenizer.encode(tokenizer.spell(text[at - OVERLAP : end], skip_unknown=True).text)
        for end in (at, at + OVERLAP)
    )
    return across[: len(before)] == before
