"""Text to token ids and back."""

import codecs
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from model.errors import LetterpressError

# Other ways to spell a letter, nearest first, beyond those that Unicode itself defines.
LOOKALIKES = {
    "\r\n": ["\n"],
    **dict.fromkeys("\r\v\f\x85\u2028\u2029", ["\n"]),
    "\n": ["\r\n"],
    "\t": [" "],
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2032\u02bc\u00b4`", ["'", "\u2019"]),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb", ['"', "'"]),
    "'": ["\u2019"],
    '"': ["\u201d", "'"],
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", ["-"]),
    **dict.fromkeys("\u2014\u2015", ["--"]),
    **dict.fromkeys("\ufeff\u200b\u200c\u200d\u200e\u200f\u2060\u00ad\ufe0f", [""]),  # invisible
}
MOST_MARKS = 8  # accents on one letter; it bounds the cost of normalising
MOST_NAMED = 8  # unknown letters in one message


def letters_begun(piece: bytes) -> int:
    """How many characters begin in these bytes of UTF-8."""
    return sum(not 0x80 <= byte < 0xC0 for byte in piece)


class UnknownLetters(LetterpressError):
    def __init__(self, positions: dict[str, int]) -> None:
        named = [f"{letter!r} at position {at}" for letter, at in islice(positions.items(), MOST_NAMED)]
        more = f" and {len(positions) - len(named):,} more" if len(positions) > len(named) else ""
        super().__init__(f"the model's vocabulary lacks {', '.join(named)}{more}")


@dataclass
class Spelling:
    """Typed text in the letters that a model has."""

    text: str
    replaced: dict[str, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)


class Tokenizer(ABC):
    pieces: list[bytes]  # each token's UTF-8; a subword token may hold part of a character
    start: int | None = None  # put before every text
    end: int | None = None  # ends a sample, and is never part of its text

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


class LetterTokenizer(Tokenizer):
    """One token a letter."""

    def __init__(self, letters: Sequence[str], start: int | None = None, end: int | None = None) -> None:
        self.letters, self.start, self.end = list(letters), start, end
        self.ids = {letter: token for token, letter in enumerate(self.letters)}
        if len(self.ids) != len(self.letters) or any(len(letter) != 1 for letter in self.letters):
            raise LetterpressError("a letter vocabulary must hold single characters, each once")
        if any(token is not None and not 0 <= token < len(self.letters) for token in (start, end)):
            raise LetterpressError("the start and end tokens must be in the vocabulary")
        self.pieces = [letter.encode() for letter in self.letters]
        self._stranger = re.compile(f"[^{re.escape(''.join(self.letters))}]")

    def encode(self, text: str) -> list[int]:
        return list(map(self.ids.__getitem__, text))

    def texts(self, tokens: Sequence[int]) -> list[str]:
        return [self.letters[token] for token in tokens]

    def to_json(self) -> dict[str, Any]:
        return {"vocabulary": self.letters, "start_token": self.start, "end_token": self.end}

    def spell(self, text: str, skip_unknown: bool = False) -> Spelling:
        """Keep every letter the model has, and give the others their nearest form."""
        if not self._stranger.search(text):
            return Spelling(text)
        distinct = set(text)
        marks = re.escape("".join(filter(unicodedata.combining, distinct)))
        # What a person sees as one letter: CRLF, a Hangul syllable in parts, or a base with its accents.
        accents = f"[{marks}]{{0,{MOST_MARKS}}}" if marks else ""
        typed = re.findall(f"\r\n|[\u1100-\u1112][\u1161-\u1175][\u11a8-\u11c2]?|.{accents}", text, re.DOTALL)

        forms = {letter: self._nearest(letter) for letter in dict.fromkeys(typed)}
        unknown = [letter for letter, form in forms.items() if form is None]
        if unknown and not skip_unknown:
            raise UnknownLetters(
                {letter: text.find(letter) if rank < MOST_NAMED else 0 for rank, letter in enumerate(unknown)}
            )
        replaced = {letter: form for letter, form in forms.items() if form is not None and form != letter}
        return Spelling("".join(filter(None, map(forms.__getitem__, typed))), replaced, unknown)

    def _nearest(self, letter: str) -> str | None:
        return next((form for form in _forms(letter) if not self._stranger.search(form)), None)


def _forms(letter: str) -> Iterator[str]:
    """The spellings of one typed letter, nearest first."""
    yield letter
    yield from LOOKALIKES.get(letter, ())
    plain = unicodedata.normalize("NFKD", letter)
    bare = "".join(part for part in plain if not unicodedata.combining(part))
    for form in (unicodedata.normalize("NFC", letter), unicodedata.normalize("NFD", letter), plain, bare):
        yield from (form, form.lower(), form.upper(), form.casefold())
