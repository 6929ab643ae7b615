"""Typed text in the letters that a model has."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from letterpress.model.errors import LetterpressError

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
HANGUL_IN_PARTS = "[\u1100-\u1112][\u1161-\u1175][\u11a8-\u11c2]?"
MAX_MARKS = 8  # accents on one letter; it bounds the cost of normalising
MAX_NAMED = 8  # unknown letters in one message


class UnknownLetters(LetterpressError):
    def __init__(self, positions: dict[str, int]) -> None:
        self.positions = positions
        named = [f"{letter!r} at position {at}" for letter, at in islice(positions.items(), MAX_NAMED)]
        more = f" and {len(positions) - len(named):,} more" if len(positions) > len(named) else ""
        super().__init__(f"the model's vocabulary lacks {', '.join(named)}{more}")


@dataclass
class Spelling:
    """Typed text in the letters that a model has."""

    text: str
    replaced: dict[str, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)


class Alphabet:
    def __init__(self, can_read: Callable[[str], bool], names: Iterable[str] = ()) -> None:
        """`can_read` says if the model has all of a text's letters. `names`, such as <s>, are read whole."""
        self._can_read, self._names = can_read, frozenset(names)
        self._any_name = "".join(f"{re.escape(name)}|" for name in sorted(self._names, key=len, reverse=True))

    @classmethod
    def of(cls, letters: Iterable[str]) -> "Alphabet":
        stranger = re.compile(f"[^{re.escape(''.join(letters))}]")
        return cls(lambda text: not stranger.search(text))

    def spell(self, text: str, skip_unknown: bool = False) -> Spelling:
        """Keep every letter the model has, and give the others their nearest form."""
        if self._can_read(text):
            return Spelling(text)
        distinct = set(text)
        marks = re.escape("".join(filter(unicodedata.combining, distinct)))
        # What a person sees as one letter: CRLF, a Hangul syllable in parts, or a base with its accents.
        accents = f"[{marks}]{{0,{MAX_MARKS}}}" if marks else ""
        typed = re.findall(f"{self._any_name}\r\n|{HANGUL_IN_PARTS}|.{accents}", text, re.DOTALL)

        forms = {letter: self._nearest(letter) for letter in dict.fromkeys(typed)}
        unknown = [letter for letter, form in forms.items() if form is None]
        if unknown and not skip_unknown:
            raise UnknownLetters(
                {letter: text.find(letter) if rank < MAX_NAMED else 0 for rank, letter in enumerate(unknown)}
            )
        replaced = {letter: form for letter, form in forms.items() if form is not None and form != letter}
        return Spelling("".join(filter(None, map(forms.__getitem__, typed))), replaced, unknown)

    def _nearest(self, letter: str) -> str | None:
        return letter if letter in self._names else next(filter(self._can_read, _forms(letter)), None)


def without_unknown_words(text: str, spans: list[tuple[int, int]], skip_unknown: bool) -> Spelling:
    """Leave out the words that begin and end at these places, or name them in an error."""
    first_places: dict[str, int] = {}
    for begin, end in spans:
        first_places.setdefault(text[begin:end], begin)
    if spans and not skip_unknown:
        raise UnknownLetters(first_places)
    cuts = [0, *(place for span in spans for place in span), len(text)]
    kept = "".join(text[begin:end] for begin, end in zip(cuts[::2], cuts[1::2], strict=True))
    return Spelling(kept, skipped=list(first_places))


def _forms(letter: str) -> Iterator[str]:
    """The spellings of one typed letter, nearest first."""
    yield letter
    yield from LOOKALIKES.get(letter, ())
    plain = unicodedata.normalize("NFKD", letter)
    bare = "".join(part for part in plain if not unicodedata.combining(part))
    with_accents = (unicodedata.normalize("NFC", letter), unicodedata.normalize("NFD", letter), plain)
    for forms in (with_accents, (bare,)):
        yield from forms
        for form in forms:
            # Through upper case, ı becomes i and ς becomes σ. Ligatures and ß get longer, and are left for later.
            cases = (form.lower(), form.upper().lower(), form.upper())
            yield from (other for other in cases if len(other) == len(form))
    spelt_out = bare.casefold()
    yield from (spelt_out.upper(), spelt_out) if bare.isupper() else (spelt_out, spelt_out.upper())


def continues_a_letter(character: str) -> bool:
    """Whether it may belong with the character before it, so that a text must not be cut there."""
    return character == "\n" or bool(unicodedata.combining(character)) or "\u1161" <= character <= "\u11c2"
