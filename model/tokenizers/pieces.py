"""The bytes that each token of a tokenizer.json adds to running text."""

import re
from typing import Any

from letterpress.model.errors import LetterpressError

BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")


def pieces_of(library: Any, definition: dict[str, Any]) -> list[bytes]:
    """`library` is the tokenizers.Tokenizer of `definition`. An id that no token has gets an empty piece."""
    size = max(library.get_vocab().values(), default=-1) + 1
    if not 1 < size <= 2 * library.get_vocab_size():
        raise LetterpressError("the tokenizer has next to no tokens for its ids; save it after it is trained")
    names = [library.id_to_token(token) or "" for token in range(size)]
    if has_step(definition, "ByteLevel"):
        byte_of, added = byte_alphabet(), library.get_added_tokens_decoder()
        return [
            name.encode()
            if token in added or not set(name) <= byte_of.keys()
            else bytes(map(byte_of.__getitem__, name))
            for token, name in enumerate(names)
        ]
    pieces = _decoded_between_others(library, names)
    if has_step(definition, "ByteFallback"):
        for token, name in enumerate(names):
            if byte := BYTE_TOKEN.fullmatch(name):
                pieces[token] = bytes.fromhex(byte[1])
    return pieces


def has_step(definition: dict[str, Any], kind: str) -> bool:
    """Whether the tokenizer splits or decodes with a step of this type."""

    def holds(step: dict[str, Any] | None) -> bool:
        inner = step.get("pretokenizers") or step.get("decoders") or [] if step else []
        return step is not None and (step.get("type") == kind or any(map(holds, inner)))

    return holds(definition.get("pre_tokenizer")) or holds(definition.get("decoder"))


def _decoded_between_others(library: Any, names: list[str]) -> list[bytes]:
    """Decoders treat a text's first and last token apart, so each token is decoded between two plain ones."""
    plain = next((token for token, name in enumerate(names) if name.isalnum()), len(names) - 1)
    before, twice = (library.decode([plain] * count, skip_special_tokens=False) for count in (1, 2))
    after = twice.removeprefix(before)
    texts = (library.decode([plain, token, plain], skip_special_tokens=False) for token in range(len(names)))
    return [text.removeprefix(before).removesuffix(after).encode() for text in texts]


def byte_alphabet() -> dict[str, int]:
    """GPT-2 writes a visible Latin-1 byte as itself, and the other bytes as U+0100 onwards."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    hidden = [byte for byte in range(256) if byte not in visible]
    return {chr(byte): byte for byte in visible} | {chr(256 + rank): byte for rank, byte in enumerate(hidden)}
