"""One token a letter."""

from collections.abc import Sequence
from typing import Any

from letterpress.model.errors import LetterpressError
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.tokenizers.spelling import Alphabet, Spelling


class LetterTokenizer(Tokenizer):
    unit = "letter"
    letters: list[str]

    def __init__(self, letters: Sequence[str], start: int | None = None, end: int | None = None) -> None:
        self.letters, self.start, self.end = list(letters), start, end
        self.ids = {letter: token for token, letter in enumerate(self.letters)}
        if len(self.ids) != len(self.letters) or any(len(letter) != 1 for letter in self.letters):
            raise LetterpressError("a letter vocabulary must hold single characters, each once")
        if any(token is not None and not 0 <= token < len(self.letters) for token in (start, end)):
            raise LetterpressError("the start and end tokens must be in the vocabulary")
        self.pieces = [letter.encode() for letter in self.letters]
        self._alphabet = Alphabet(self.letters)

    def encode(self, text: str) -> list[int]:
        return list(map(self.ids.__getitem__, text))

    def texts(self, tokens: Sequence[int]) -> list[str]:
        return [self.letters[token] for token in tokens]

    def to_json(self) -> dict[str, Any]:
        return {"vocabulary": self.letters, "start_token": self.start, "end_token": self.end}

    def spell(self, text: str, skip_unknown: bool = False) -> Spelling:
        return self._alphabet.spell(text, skip_unknown)
