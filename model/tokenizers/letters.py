"""One token a letter, with any special tokens such as <unk> among them."""

from collections.abc import Sequence
from typing import Any

from letterpress.model.errors import LetterpressError
from letterpress.model.tokenizers.base import SPECIAL_NAME, UNKNOWN_NAME, Tokenizer
from letterpress.model.tokenizers.spelling import Alphabet, Spelling


def are_letters(tokens: Sequence[str]) -> bool:
    return all(len(token) == 1 or SPECIAL_NAME.fullmatch(token) for token in tokens)


class LetterTokenizer(Tokenizer):
    unit = "letter"
    letters: list[str]

    def __init__(self, letters: Sequence[str], start: int | None = None, end: int | None = None) -> None:
        self.letters, self.start, self.ends = list(letters), start, () if end is None else (end,)
        self.ids = {letter: token for token, letter in enumerate(self.letters)}
        plain = [letter for letter in self.letters if len(letter) == 1]
        if not plain or len(self.ids) != len(self.letters) or not are_letters(self.letters):
            raise LetterpressError("a letter vocabulary must hold single characters or names like <unk>, each once")
        self.pieces = [letter.encode() for letter in self.letters]
        self.special = frozenset(token for letter, token in self.ids.items() if len(letter) > 1)
        self._unknown = next(filter(UNKNOWN_NAME.fullmatch, self.letters), None)
        self._alphabet = Alphabet.of(plain)
        self._check_start_and_ends()

    @classmethod
    def of_lines(cls, letters: Sequence[str]) -> "LetterTokenizer":
        """The newline among the letters starts and ends each sample."""
        newline = letters.index("\n")
        return cls(letters, start=newline, end=newline)

    @property
    def reads_lines(self) -> bool:
        return self.start is not None and self.letters[self.start] == "\n"

    def encode(self, text: str) -> list[int]:
        if self._unknown is None:
            return list(map(self.ids.__getitem__, text))
        unknown = self.ids[self._unknown]
        return [self.ids.get(letter, unknown) for letter in text]

    def texts(self, tokens: Sequence[int]) -> list[str]:
        return [self.letters[token] for token in tokens]

    def to_json(self) -> dict[str, Any]:
        return {"vocabulary": self.letters, "start_token": self.start, "end_token": self.end}

    def spell(self, text: str, skip_unknown: bool = False) -> Spelling:
        if self._unknown is None:
            return self._alphabet.spell(text, skip_unknown)
        # The model was trained to read any other letter as this token, which `encode` will give it.
        return Spelling(text, {letter: self._unknown for letter in dict.fromkeys(text) if letter not in self.ids})
