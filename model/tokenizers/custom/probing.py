"""What the engine must know of a vocabulary, found by calling its encode and decode."""

import random
from itertools import batched, product
from os.path import commonprefix

from letterpress.model.errors import LetterpressError
from letterpress.model.tokenizers.custom.codec import Codec

BROKEN = "\ufffd"  # what a decoder writes for a part of a character
RUN_TOKENS = 8  # in each text that tests whether pieces add up
MAX_WRAPPED_TEXTS = 200

type Bytes = list[tuple[int, int]]  # tokens that are one byte each, with those bytes


class Probe:
    """Decoders treat a text's first and last token apart, so each token is decoded beside a plain one."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._plain = self._plain_token()
        self._before = codec.decode([self._plain])
        self._after = codec.decode([self._plain] * 2)[len(self._before) :]

    def _plain_token(self) -> int:
        """A token that is a letter or a word, if there is one, and else any token with a text."""
        fallback = None
        for token in range(self._codec.size):
            text = (self._codec.try_decode([token]) or "").strip()
            if text.isalnum():
                return token
            if fallback is None and text and BROKEN not in text:
                fallback = token
        if fallback is None:
            self._codec.decode([self._codec.size - 1])  # its own error says more, if it has one
            raise LetterpressError("the vocabulary's decode gives no text for any id")
        return fallback

    @property
    def joins_with_spaces(self) -> bool:
        return self._after.startswith(" ") and not self._before.startswith(" ")

    def pieces(self) -> list[bytes | None]:
        """The bytes that each id adds to running text, or None for an id that does not decode."""
        texts = [self._between([token]) for token in range(self._codec.size)]
        pieces = [None if text is None else text.encode() for text in texts]
        broken = [token for token, text in enumerate(texts) if not text or BROKEN in text]
        if broken and (frames := self._frames()):
            for token in broken:
                pieces[token] = self._part_of_a_character(token, frames) or pieces[token]
        return pieces

    def _between(self, tokens: list[int]) -> str | None:
        text = self._codec.try_decode([self._plain, *tokens, self._plain])
        if text is None:
            return None
        text = text.removeprefix(self._before)
        return text.removesuffix(self._after if text.endswith(self._after) else self._after.lstrip())

    def _frames(self) -> list[tuple[Bytes, Bytes]]:
        """Bytes to put before and after a token, so that any parts of characters at its two ends become whole.

        They come from a rare character that encode spells with four tokens, one for each byte. Only a byte-level
        vocabulary has one.
        """
        for high, low in zip(range(0xA0, 0xB0), range(0x80, 0x90), strict=True):
            utf8 = bytes([0xF1, high, low, high])
            tokens = self._codec.try_encode(utf8.decode()) or []
            for four in (tokens[at : at + 4] for at in range(len(tokens) - 3)):
                whole, *parts = map(self._between, (four, four[1:], four[:3]))
                if whole == utf8.decode() and whole not in parts:
                    pairs = list(zip(four, utf8, strict=True))
                    # Some first bytes of a character must be followed by a high byte, and some by a low one.
                    endings = [[pair] * count for count in range(4) for pair in pairs[1:3]]
                    return list(product([pairs[:count] for count in range(4)], endings))
        return []

    def _part_of_a_character(self, token: int, frames: list[tuple[Bytes, Bytes]]) -> bytes | None:
        for before, after in frames:
            text = self._between([*(each for each, _ in before), token, *(each for each, _ in after)])
            first, last = (bytes(byte for _, byte in side) for side in (before, after))
            utf8 = text.encode() if text and BROKEN not in text else b""
            if len(utf8) > len(first + last) and utf8.startswith(first) and utf8.endswith(last):
                return utf8[len(first) : len(utf8) - len(last)]
        return None

    def pieces_add_up(self, pieces: list[bytes], tokens: list[int]) -> bool:
        """Whether decode only joins these tokens' pieces. One that tidies spaces, for instance, does more."""
        shuffled = random.Random(0).choices(tokens, k=max(len(tokens), 1000) * 2)
        for run in (*batched(shuffled, RUN_TOKENS), *([token] for token in tokens)):
            joined = b"".join(pieces[token] for token in run).decode(errors="replace")
            if self._codec.try_decode([self._plain, *run]) not in (None, self._before + joined):
                return False
        return True

    def wrapping(self, texts: list[str]) -> tuple[list[int], list[int]]:
        """The tokens that encode puts before every text, and those that it puts after."""
        empty = self._codec.try_encode("") or []
        others = list(filter(None, map(self._codec.try_encode, texts[:MAX_WRAPPED_TEXTS])))
        encoded = [empty, *(others or [self._codec.encode(self._before)])]  # an encode that never works raises here
        before = list(commonprefix(encoded))
        return before, list(commonprefix([tokens[len(before) :][::-1] for tokens in encoded]))[::-1]
