"""The owner's encode and decode, which may return many types and raise anything."""

import operator
from collections.abc import Sequence
from typing import Any

from letterpress.model.errors import LetterpressError
from letterpress.model.user_model import summary


def functions_of(vocabulary: Any) -> tuple[Any, Any] | None:
    """The encode and decode of an object that has both, or of a pair of functions. None for anything else."""
    is_pair = isinstance(vocabulary, tuple) and len(vocabulary) == 2
    encode, decode = vocabulary if is_pair else (getattr(vocabulary, name, None) for name in ("encode", "decode"))
    return (encode, decode) if callable(encode) and callable(decode) else None


class Codec:
    def __init__(self, encode: Any, decode: Any, size: int) -> None:
        """`size` is the number of the model's logits."""
        self._encode, self._decode, self.size = encode, decode, size

    def encode(self, text: str) -> list[int]:
        try:
            tokens = _as_ids(self._encode(text))
        except Exception as error:
            raise LetterpressError(f"the vocabulary's encode failed ({summary(error)})") from error
        for token in tokens:
            if not 0 <= token < self.size:
                raise LetterpressError(f"the vocabulary's encode gave the id {token:,} to a model of {self.size:,} ids")
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        try:
            text = self._decode(list(tokens))
            str.encode(text)  # it must be a string, and one that can be sent
        except Exception as error:
            raise LetterpressError(f"the vocabulary's decode failed ({summary(error)})") from error
        return text

    def try_encode(self, text: str) -> list[int] | None:
        try:
            return self.encode(text)
        except LetterpressError:
            return None

    def try_decode(self, tokens: Sequence[int]) -> str | None:
        try:
            return self.decode(tokens)
        except LetterpressError:
            return None


def _as_ids(encoded: Any) -> list[int]:
    """From a list, an array or a tensor, which may be a batch of one, or from the tokenizers library's Encoding."""
    ids = getattr(encoded, "ids", encoded)
    return list(map(operator.index, ids.reshape(-1).tolist() if hasattr(ids, "reshape") else ids))
