"""What the rest of Letterpress needs from any tokenizer."""

import codecs
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from letterpress.model.errors import LetterpressError
from letterpress.model.tokenizers.chat import ChatTemplate
from letterpress.model.tokenizers.spelling import Spelling

SPECIAL_NAME = re.compile(r"<[^\s<>]+>|\[[^\s\[\]]+\]")  # <unk>, <|endoftext|>, [PAD]
UNKNOWN_NAME = re.compile(r"[<\[|]+(unk|unknown|oov)[>\]|]+", re.IGNORECASE)

# Takes a sample's new tokens, and whether they are its last. Gives the UTF-8 that each adds to the sample's text.
type PieceReader = Callable[[Sequence[int], bool], list[bytes]]


def letters_begun(piece: bytes) -> int:
    """How many characters begin in these bytes of UTF-8."""
    return sum(not 0x80 <= byte < 0xC0 for byte in piece)


class Tokenizer(ABC):
    unit: Literal["letter", "subword", "word"]  # what a token is
    letters: list[str] | None = None  # each token's text, where the unit is a letter; a special token's is its name
    # Each token's UTF-8 as it stands in running text. A word has its space, and a subword may hold part of a character.
    pieces: list[bytes]
    start: int | None = None  # put before every text
    ends: tuple[int, ...] = ()  # each ends a sample, and is never part of its text
    special: frozenset[int] = frozenset()  # tokens such as <unk>, whose piece is a name and not text
    chat_template: ChatTemplate | None = None
    can_be_stored = True  # in a model folder
    can_be_cut = True  # whether a long text may be encoded in parts

    @property
    def end(self) -> int | None:
        """The usual end token."""
        return self.ends[0] if self.ends else None

    @property
    def reads_lines(self) -> bool:
        """Whether the model learnt from separate lines, such as names, and never saw past a line's end."""
        return False

    @property
    def has_chat_template(self) -> bool:
        return self.chat_template is not None

    @cached_property
    def puts_a_space_first(self) -> bool:
        """Whether a text's tokens begin with a space that the text does not have, as words and SentencePiece's do."""
        word = next((piece.strip() for piece in self.pieces if piece.strip().isalnum()), b"").decode()
        return self.decode(self.encode(self.spell(word, skip_unknown=True).text)).startswith(" ")

    @cached_property
    def joined_pieces(self) -> tuple[np.ndarray, np.ndarray]:
        """The pieces as compiled code reads them: their bytes end to end, and the offsets between which each lies."""
        offsets = np.cumsum([0, *map(len, self.pieces)], dtype=np.int64)
        return np.frombuffer(b"".join(self.pieces), np.uint8), offsets

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The ids of text that `spell` has passed."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """What a model folder's config.json keeps."""

    def spell(self, text: str, skip_unknown: bool = False) -> Spelling:
        return Spelling(text)

    def decode(self, tokens: Sequence[int]) -> str:
        """The text that these tokens add to a prompt."""
        return self.utf8(tokens).decode(errors="replace")

    def piece_reader(self, context: Sequence[int]) -> PieceReader:
        """The reader of one sample, which follows this context."""
        return self.plain_pieces

    def plain_pieces(self, tokens: Sequence[int], is_last: bool) -> list[bytes]:
        """The reader that takes each token's piece as it is. An end token adds no text."""
        pieces, ends = self.pieces, self.ends
        return [b"" if token in ends else pieces[token] for token in tokens]

    def texts(self, tokens: Sequence[int]) -> list[str]:
        """Each token's text. A character that is split belongs to the token that completes it."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        return [decoder.decode(self.pieces[token]) for token in tokens]

    def unfinished(self, tokens: Sequence[int]) -> list[int]:
        """The positions of the tokens that end in the middle of a character."""
        decoder, positions = codecs.getincrementaldecoder("utf-8")("replace"), []
        for position, token in enumerate(tokens):
            decoder.decode(self.pieces[token])
            waiting_bytes, _ = decoder.getstate()
            if waiting_bytes:
                positions.append(position)
        return positions

    def offsets(self, text: str, tokens: Sequence[int]) -> list[int]:
        """Where each of a text's tokens begins in that text. A space that the tokenizer added takes no room."""
        offsets, at = [], 0
        for piece in map(self.pieces.__getitem__, tokens):
            offsets.append(at)
            has_added_space = piece.startswith(b" ") and not text[at : at + 1].isspace()
            at = min(at + letters_begun(piece) - has_added_space, len(text))
        return offsets

    def utf8(self, tokens: Sequence[int]) -> bytes:
        return b"".join(map(self.pieces.__getitem__, tokens))

    def context(self, tokens: list[int]) -> list[int]:
        """What the model reads for a prompt. It is never empty."""
        if self.start is not None and tokens[:1] != [self.start]:
            return [self.start, *tokens]
        if tokens:
            return tokens
        if self.end is not None:
            return [self.end]
        return [next((self.pieces.index(blank) for blank in (b"\n", b" ") if blank in self.pieces), 0)]

    def _check_start_and_ends(self) -> None:
        if any(token is not None and token not in range(len(self.pieces)) for token in (self.start, *self.ends)):
            raise LetterpressError("the start and end tokens must be in the vocabulary")
