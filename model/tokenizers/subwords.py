"""GPT-2's byte-level subword tokens. Needs the `gpt2` extra."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from letterpress.model.errors import LetterpressError
from letterpress.model.tokenizers.base import Tokenizer

MISSING_EXTRA = "GPT-2 models need the gpt2 extra: run pip install '.[gpt2]' in the Letterpress checkout"
END_OF_TEXT = "<|endoftext|>"


class SubwordTokenizer(Tokenizer):
    unit = "subword"

    def __init__(self, library: Any, end: int | None) -> None:
        """`library` is a tokenizers.Tokenizer. Without a usable `end`, GPT-2's own token ends a text."""
        self._library = library
        library.no_padding()
        library.no_truncation()
        added = {token: word.content.encode() for token, word in library.get_added_tokens_decoder().items()}
        byte_of = _byte_alphabet()
        self.pieces = [
            added.get(token) or bytes(byte_of[symbol] for symbol in library.id_to_token(token))
            for token in range(library.get_vocab_size())
        ]
        self.end = end if end in range(len(self.pieces)) else library.token_to_id(END_OF_TEXT)

    @classmethod
    def from_definition(cls, definition: dict[str, Any], end: int | None = None) -> "SubwordTokenizer":
        """From the content of a tokenizer.json."""
        with _library() as tokenizers:
            if "ByteLevel" not in json.dumps(definition["pre_tokenizer"]):
                raise ValueError("it is not byte-level")
            return cls(tokenizers.Tokenizer.from_str(json.dumps(definition)), end)

    @classmethod
    def from_merges(cls, vocabulary: Path, merges: Path, added: list[str], end: int | None) -> "SubwordTokenizer":
        with _library() as tokenizers:
            library = tokenizers.Tokenizer(tokenizers.models.BPE.from_file(str(vocabulary), str(merges)))
            library.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
            library.add_special_tokens([END_OF_TEXT] * (library.token_to_id(END_OF_TEXT) is not None) + added)
            return cls(library, end)

    def encode(self, text: str) -> list[int]:
        if len(text) < 1000:
            return self._library.encode(text, add_special_tokens=False).ids
        return self._library.encode_batch_fast([text], add_special_tokens=False)[0].ids  # this one releases the GIL

    def to_json(self) -> dict[str, Any]:
        return {"subwords": json.loads(self._library.to_str()), "end_token": self.end}


@contextlib.contextmanager
def _library() -> Iterator[Any]:
    try:
        import tokenizers
    except ImportError:
        raise LetterpressError(MISSING_EXTRA) from None
    try:
        yield tokenizers
    except Exception as error:  # the library raises plain Exceptions
        raise LetterpressError(f"the tokenizer is not of GPT-2's kind, or is damaged: {error}") from error


def _byte_alphabet() -> dict[str, int]:
    """GPT-2 writes a visible Latin-1 byte as itself, and the other bytes as U+0100 onwards."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    hidden = [byte for byte in range(256) if byte not in visible]
    return {chr(byte): byte for byte in visible} | {chr(256 + rank): byte for rank, byte in enumerate(hidden)}
