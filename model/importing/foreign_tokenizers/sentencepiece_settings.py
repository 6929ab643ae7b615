"""The settings that a SentencePieceProcessor shows only in its serialised model.

That is a protocol buffer. SentencePiece does not install the protobuf package, so its few fields are read here.
"""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

# The numbers in sentencepiece_model.proto
PIECES, TRAINER, NORMALIZER = 1, 2, 3
PIECE_TEXT, PIECE_TYPE, USER_DEFINED = 1, 3, 4
MODEL_TYPE, MODEL_TYPES = 3, {1: "unigram", 2: "bpe", 3: "word", 4: "char"}
CHARACTER_MAP, ADD_DUMMY_PREFIX, REMOVE_EXTRA_WHITESPACES = 2, 3, 4
# The ways in which a protocol buffer writes a value
VARINT, FIXED_SIZES = 0, {1: 8, 5: 4}


class Settings(NamedTuple):
    model_type: str
    user_symbols: list[str]  # each is a token wherever it stands; the longest come first
    character_map: bytes
    adds_first_space: bool
    removes_extra_spaces: bool


def read_settings(serialised: bytes) -> Settings:
    model = dict(_fields(serialised))
    trainer, normalizer = (dict(_fields(model.get(part, b""))) for part in (TRAINER, NORMALIZER))
    pieces = (dict(_fields(value)) for number, value in _fields(serialised) if number == PIECES)
    symbols = [piece[PIECE_TEXT].decode() for piece in pieces if piece.get(PIECE_TYPE) == USER_DEFINED]
    return Settings(
        MODEL_TYPES[trainer.get(MODEL_TYPE, 1)],
        sorted(symbols, key=len, reverse=True),
        normalizer.get(CHARACTER_MAP, b""),
        bool(normalizer.get(ADD_DUMMY_PREFIX, True)),
        bool(normalizer.get(REMOVE_EXTRA_WHITESPACES, True)),
    )


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, and its value as an integer or as bytes."""
    stream = io.BytesIO(message)
    while stream.tell() < len(message):
        number, kind = divmod(_varint(stream), 8)
        yield number, _varint(stream) if kind == VARINT else stream.read(FIXED_SIZES.get(kind) or _varint(stream))


def _varint(stream: io.BytesIO) -> int:
    """An integer with seven bits in each byte, the lowest first. The top bit says that another byte follows."""
    byte = stream.read(1)[0]
    return byte if byte < 0x80 else byte - 0x80 + (_varint(stream) << 7)
