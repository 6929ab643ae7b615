"""GPT-2's byte-level subword tokens. Needs the `gpt2` extra."""

import json
from typing import Any

from model.errors import LetterpressError
from model.tokenizer import Tokenizer

MISSING_EXTRA = "GPT-2 models need the gpt2 extra: run pip install '.[gpt2]' in the Letterpress checkout"


class SubwordTokenizer(Tokenizer):
    def __init__(self, definition: dict[str, Any], end: int | None) -> None:
        """`definition` is the content of a tokenizer.json, as the tokenizers library writes it."""
        try:
            import tokenizers
        except ImportError:
            raise LetterpressError(MISSING_EXTRA) from None

        self._library = tokenizers.Tokenizer.from_str(json.dumps(definition))
        self._library.no_padding()
        self._library.no_truncation()
        self.end = end
        added = {token: word.content.encode() for token, word in self._library.get_added_tokens_decoder().items()}
        byte_of = _byte_alphabet()
        self.pieces = [
            added.get(token) or bytes(byte_of[symbol] for symbol in self._library.id_to_token(token))
            for token in range(self._library.get_vocab_size())
        ]
        if end is not None and not 0 <= end < len(self.pieces):
            raise LetterpressError("the end token must be in the vocabulary")

    def encode(self, text: str) -> list[int]:
        # Of the library's methods, the batch ones release the GIL; single letters are not worth a thread.
        if len(text) < 1000:
            return self._library.encode(text, add_special_tokens=False).ids
        return self._library.encode_batch_fast([text], add_special_tokens=False)[0].ids

    def to_json(self) -> dict[str, Any]:
        return {"subwords": json.loads(self._library.to_str()), "end_token": self.end}


def _byte_alphabet() -> dict[str, int]:
    """GPT-2 writes a visible Latin-1 byte as itself, and the other bytes as U+0100 onwards."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    hidden = [byte for byte in range(256) if byte not in visible]
    return {chr(byte): byte for byte in visible} | {chr(256 + rank): byte for rank, byte in enumerate(hidden)}
