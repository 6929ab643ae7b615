"""A Tokenizer over the owner's own encode and decode."""

import functools
import re
from collections.abc import Sequence
from typing import Any, Literal

from letterpress.model.errors import LetterpressError
from letterpress.model.tokenizers.base import SPECIAL_NAME, PieceReader, Tokenizer
from letterpress.model.tokenizers.chat import ChatTemplate
from letterpress.model.tokenizers.custom.codec import Codec
from letterpress.model.tokenizers.custom.probing import BROKEN, Probe
from letterpress.model.tokenizers.custom.writing import DecodingReader
from letterpress.model.tokenizers.spelling import Alphabet, Spelling, without_unknown_words

WORD_OR_MARK = re.compile(r"\w+|[^\w\s]")


class CustomTokenizer(Tokenizer):
    can_be_stored = False
    can_be_cut = False  # its encode may refuse half a word, or join tokens across any place

    def __init__(self, codec: Codec, ends: Sequence[int] = (), chat_template: ChatTemplate | None = None) -> None:
        """Without `ends`, a token that encode puts after every text ends a sample."""
        self._codec, self.chat_template, probe = codec, chat_template, Probe(codec)
        found = probe.pieces()
        self.undecodable = frozenset(token for token, piece in enumerate(found) if piece is None)
        texts = {token: piece.decode(errors="replace") for token, piece in enumerate(found) if piece}
        plain = {token: text for token, text in texts.items() if not SPECIAL_NAME.fullmatch(text.strip())}
        self._before, self._after = probe.wrapping([text.strip() for text in plain.values()])
        self.start, self.ends = next(iter(self._before), None), tuple(ends or self._after[-1:])

        # The ids after the last one that is used only pad the model's table.
        used = (set(range(codec.size)) - self.undecodable) | {*self._before, *self.ends}
        self.pieces = [piece or b"" for piece in found[: max(used) + 1]]
        self.special = frozenset(range(len(self.pieces))) - plain.keys()
        self._pieces_add_up = probe.pieces_add_up(self.pieces, sorted(used - self.undecodable))

        self.unit = self._unit_of(plain, probe.joins_with_spaces)
        if self.unit == "letter":
            self.letters = [texts.get(token, f"<{token}>") for token in range(len(self.pieces))]
        # Only a vocabulary that reads each of its letters alone can respell a text letter by letter.
        letters = set("".join(plain.values())) - {BROKEN}
        self._alphabet = Alphabet(self._can_read) if self.unit != "word" and all(map(self._can_read, letters)) else None

    def _unit_of(self, plain: dict[int, str], joins_with_spaces: bool) -> Literal["letter", "subword", "word"]:
        """`plain` has the text of each token that is not special."""
        joined = "".join(plain.values())
        if len(joined) == len(plain) and self._can_read(joined) and self.encode(joined) == list(plain):
            return "letter"
        continues_words = any(text[0].isalnum() for text in plain.values())
        return "word" if joins_with_spaces and not continues_words else "subword"

    def _can_read(self, text: str) -> bool:
        return not text or self._codec.try_encode(text) is not None

    def encode(self, text: str) -> list[int]:
        tokens = self._codec.encode(text) if text else []
        if tokens[: len(self._before)] == self._before:
            del tokens[: len(self._before)]
        if self._after and tokens[-len(self._after) :] == self._after:
            del tokens[-len(self._after) :]
        if max(tokens, default=0) >= len(self.pieces):
            raise LetterpressError(f"the vocabulary's encode gave the id {max(tokens):,}, which its decode refuses")
        return tokens

    def context(self, tokens: list[int]) -> list[int]:
        has_start = tokens[: len(self._before)] == self._before
        return super().context(tokens) if has_start else [*self._before, *tokens]

    def spell(self, text: str, skip_unknown: bool = False) -> Spelling:
        """Whatever the owner's encode accepts is left to it. Where it raises, we find the letters or words at fault."""
        if self._can_read(text):
            return Spelling(text)
        by_letters = self._alphabet.spell(text, skip_unknown) if self._alphabet else Spelling(text)
        if self._can_read(by_letters.text):
            return by_letters
        spelling = without_unknown_words(by_letters.text, self._unknown_words(by_letters.text), skip_unknown)
        spelling.replaced, spelling.skipped = by_letters.replaced, by_letters.skipped + spelling.skipped
        if not self._can_read(spelling.text):  # an encoder that splits at each space finds empty words
            odd_gaps = dict.fromkeys(re.findall(r"\s{2,}|[^\S ]", text), " ")
            spelling.replaced |= odd_gaps | dict.fromkeys(re.findall(r"\A\s+|(?<=\S)\s+\Z", text), "")
            spelling.text = " ".join(spelling.text.split())
        return spelling

    def _unknown_words(self, text: str) -> list[tuple[int, int]]:
        """Where each begins and ends. Marks beside a word are kept, if they can be read without it."""
        can_read, spans = functools.cache(self._can_read), []
        for chunk in re.finditer(r"\S+", text):
            if not can_read(chunk[0]):
                parts = list(WORD_OR_MARK.finditer(text, *chunk.span()))
                rest = "".join(part[0] for part in parts if can_read(part[0]))
                unknown = [part for part in parts if not can_read(part[0])] if rest and can_read(rest) else []
                spans += [match.span() for match in unknown or [chunk]]
        return spans

    def piece_reader(self, context: Sequence[int]) -> PieceReader:
        # A decoder leaves out the space before a text's first word, and pieces do not.
        if self._pieces_add_up and any(self.pieces[token] for token in context):
            return self.plain_pieces
        return DecodingReader(self._codec, [token for token in context if token not in self.undecodable], self.ends)

    def to_json(self) -> dict[str, Any]:
        """What tells this vocabulary from another, for a fingerprint. It cannot be rebuilt from this."""
        return {"pieces": [piece.hex() for piece in self.pieces], "start_tokens": self._before, "end_tokens": self.ends}
