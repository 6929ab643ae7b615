"""What the rest of Letterpress needs from any tokenizer."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

from letterpress.model.tokenizers.spelling import Spelling


def letters_begun(piece: bytes) -> int:
    """How many characters begin in these bytes of UTF-8."""
    return sum(not 0x80 <= byte < 0xC0 for byte in piece)


class Tokenizer(ABC):
    unit: Literal["letter", "subword", "word"]  # what a token is
    letters: list[str] | None = None  # each token's text, where the unit is a letter
    pieces: list[bytes]  # each token's UTF-8; a subword token may hold part of a character
    start: int | None = None  # put before every text
    end: int | None = None  # ends a sample, and is never part of its text

    @property
    def ends(self) -> tuple[int, ...]:
        """Every token that ends a sample."""
        return () if self.end is None else (self.end,)

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The ids of text that `spell` has passed."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """What a model folder's config.json keeps."""

    def spell(self, text: str, skip_unknown: bool = False) -> Spelling:
        return Spelling(text)

    def decode(self, tokens: Sequence[int]) -> str:
        return self.utf8(tokens).decode(errors="replace")

    def texts(self, tokens: Sequence[int]) -> list[str]:
        """Each token's text. A character that is split belongs to the token that completes it."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        return [decoder.decode(self.pieces[token]) for token in tokens]

    def utf8(self, tokens: Sequence[int]) -> bytes:
        return b"".join([self.pieces[token] for token in tokens])

    def context(self, tokens: list[int]) -> list[int]:
        """What the model reads for a prompt. It is never empty."""
        if self.start is not None and tokens[:1] != [self.start]:
            return [self.start, *tokens]
        if tokens:
            return tokens
        if self.end is not None:
            return [self.end]
        return [next((self.pieces.index(blank) for blank in (b"\n", b" ") if blank in self.pieces), 0)]
