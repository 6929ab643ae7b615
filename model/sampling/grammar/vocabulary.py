"""A model's tokens, in the forms that a grammar needs."""

import os
import string
import sys
from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from letterpress.model.sampling.grammar.banned import BYTES
from letterpress.model.sampling.grammar.matcher import MatcherTokens
from letterpress.model.sampling.grammar.regex import class_of

MAX_PIECE_BYTES = 255  # a longer token is never generated under a grammar
FIRST_BYTES, FOLLOWING_BYTES = {*range(0x80), *range(0xC2, 0xF5)}, set(range(0x80, 0xC0))  # of characters in UTF-8
PLAIN = (string.digits + string.ascii_letters + string.punctuation + " ").encode()
NO_TOKEN = -1
# The trie's nodes stand in depth-first order, so a node's subtree ends where its next sibling begins.
NODE = np.dtype([("token", "i4"), ("subtree_end", "i4"), ("depth", "u1"), ("byte", "u1")], align=True)


class Vocabulary:
    """The tokens that write text. For llguidance, ids past the model's stand for single bytes and for the end."""

    def __init__(self, pieces: Sequence[bytes], excluded: Collection[int]) -> None:
        """The `excluded` tokens write no text."""
        self.pieces = [
            b"" if token in excluded or len(piece) > MAX_PIECE_BYTES else piece for token, piece in enumerate(pieces)
        ]
        self.sorted_tokens = sorted(filter(self.pieces.__getitem__, range(len(pieces))), key=self.pieces.__getitem__)
        self._sorted_pieces = [self.pieces[token] for token in self.sorted_tokens]
        self.nodes = _trie(self.sorted_tokens, self._sorted_pieces)

        single_bytes = {piece[0] for piece in self.pieces if len(piece) == 1}
        lacking = set(b"".join(self.pieces)) - single_bytes
        self._all_pieces = [*self.pieces, *[bytes([byte]) for byte in sorted(lacking)], b"", b""]
        self.end = len(self._all_pieces) - 1
        self.utf8 = np.frombuffer(b"".join(self._all_pieces) + b"\xff", np.uint8)  # so that every id has a byte to read
        self.offsets = np.cumsum([0, *map(len, self._all_pieces)], dtype=np.int64)  # of each id's bytes
        self.byte_ids = np.full(BYTES, self.end - 1, np.uint32)  # an empty piece, for the bytes that no token has
        ids = np.flatnonzero(np.diff(self.offsets) == 1)
        self.byte_ids[self.utf8[self.offsets[ids]]] = ids
        self.max_piece_bytes = max(map(len, self.pieces))

        # `alphabet` is llguidance's class of the characters that the tokens can write, or "" for any.
        # With `spells_freely`, a text in it can be finished from any token's end. With whole words, it cannot.
        try:
            letters = sorted(set("".join(map(bytes.decode, self.pieces))))
        except UnicodeDecodeError:
            self.splits_characters, absent = True, sorted(FIRST_BYTES - single_bytes - lacking)
            self.alphabet = class_of(map(_characters_beginning, absent), is_negated=True) if absent else ""
            self.spells_freely = not lacking and single_bytes >= FOLLOWING_BYTES
        else:
            self.splits_characters = False
            self.alphabet = class_of(zip(letters, letters, strict=True)) if letters else ""
            self.spells_freely = {letter.encode() for letter in letters} <= set(self.pieces)
        spelt = bytes(single_bytes)
        basic = {self.pieces[token]: token for token in self.sorted_tokens}
        basic = {piece: token for piece, token in basic.items() if len(piece) == 1 or piece.strip(spelt)}
        # These pieces are enough to write whatever the model can. Of GPT-2's 50,257, they are 256.
        self.basic_pieces = sorted(basic, key=lambda piece: (len(piece), PLAIN.find(piece[:1]) % BYTES, piece))
        self.basic_tokens = [basic[piece] for piece in self.basic_pieces]

    @cached_property
    def matcher_tokens(self) -> MatcherTokens:
        """llguidance would take a piece that begins with the byte 255, which no text has, for a special token."""
        return MatcherTokens([b"" if b"\xff" in piece else piece for piece in self._all_pieces])

    def writable(self, texts: Sequence[str]) -> list[bytes]:
        """Those of the texts that basic pieces can write one character at a time."""
        basic = set(self.basic_pieces)

        def is_writable(utf8: bytes) -> bool:
            return utf8 in basic or all(bytes([byte]) in basic for byte in utf8)

        lacking = {each for each in set("".join(texts)) if not is_writable(each.encode(errors="surrogatepass"))}
        return [text.encode() for text in texts if lacking.isdisjoint(text)]

    def ids_of(self, text: bytes) -> np.ndarray:
        """The text as one id for each byte."""
        return self.byte_ids[np.frombuffer(text, np.uint8)]

    def tokens_beginning(self, prefix: bytes) -> list[int]:
        """The tokens whose pieces begin with `prefix`, in the order of their pieces."""
        first, last = (bisect_left(self._sorted_pieces, bound) for bound in (prefix, prefix + b"\xff" * BYTES))
        return self.sorted_tokens[first:last]

    def mask_of(self, tokens: Sequence[int] | np.ndarray) -> np.ndarray:
        """One bit for each id, as llguidance lays a mask out."""
        bits = np.zeros((self.end // 32 + 1) * 32, np.bool_)
        bits[tokens] = True
        return np.packbits(bits, bitorder="little").view(np.uint32)

    def tokens_in(self, mask: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")[: len(self.pieces)])


def _characters_beginning(byte: int) -> tuple[str, str]:
    """The first and the last character whose UTF-8 begins with this byte."""
    codes = range(sys.maxunicode + 1)
    first, after = (
        bisect_left(codes, bound, key=lambda code: chr(code).encode(errors="surrogatepass")[0])
        for bound in (byte, byte + 1)
    )
    return chr(first), chr(0xD7FF if byte == 0xED else after - 1)  # surrogates are no characters


def _trie(tokens: list[int], pieces: list[bytes]) -> np.ndarray:
    """`pieces` are sorted. One that stands twice has its last node twice."""
    lengths = np.array(list(map(len, pieces)), np.int64)
    shared = [len(os.path.commonprefix(pair)) for pair in pairwise([b"", *pieces])]
    new_nodes = np.maximum(lengths - np.array(shared, np.int64), 1)
    nodes = np.zeros(new_nodes.sum(), NODE)
    depths = np.arange(len(nodes)) - np.repeat(new_nodes.cumsum() - lengths, new_nodes)
    nodes["depth"], nodes["token"] = depths, NO_TOKEN
    nodes["token"][new_nodes.cumsum() - 1] = tokens
    nodes["byte"] = np.frombuffer(b"".join(pieces), np.uint8)[np.repeat(lengths.cumsum() - lengths, new_nodes) + depths]
    for depth in range(lengths.max(initial=0)):
        level, no_deeper = np.flatnonzero(depths == depth), np.append(np.flatnonzero(depths <= depth), len(nodes))
        nodes["subtree_end"][level] = no_deeper[np.searchsorted(no_deeper, level, side="right")]
    return nodes
