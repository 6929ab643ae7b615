"""Any tokenizer.json, run by the tokenizers library."""

import dataclasses
import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from letterpress.model.errors import LetterpressError
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.tokenizers.chat import ChatTemplate
from letterpress.model.tokenizers.pieces import byte_alphabet, has_step, pieces_of
from letterpress.model.tokenizers.spelling import Alphabet, Spelling

END_OF_TEXT = "<|endoftext|>"
LONG_TEXT = 1000  # characters
MAX_CACHED_LETTERS = 1 << 14


def load_library(definition: dict[str, Any]) -> Any:
    """The tokenizers.Tokenizer for the content of a tokenizer.json, set to give all of a text's tokens every time."""
    import tokenizers  # a letter model never loads it

    try:
        library = tokenizers.Tokenizer.from_str(json.dumps(definition))
    except Exception as error:  # the library raises plain Exceptions
        raise LetterpressError(f"the tokenizer is damaged: {error}") from error
    library.no_padding()
    library.no_truncation()
    if getattr(library.model, "dropout", None):
        library.model.dropout = None
    return library


def byte_level_definition(vocabulary: Path, merges: Path) -> dict[str, Any]:
    """The tokenizer.json for GPT-2's older pair of files."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    try:
        library = Tokenizer(models.BPE.from_file(str(vocabulary), str(merges)))
    except Exception as error:  # the library raises plain Exceptions
        raise LetterpressError(f"{vocabulary} or {merges} is damaged: {error}") from error
    library.pre_tokenizer, library.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    if library.token_to_id(END_OF_TEXT) is not None:
        library.add_special_tokens([END_OF_TEXT])
    return json.loads(library.to_str())


def wrapping_tokens(library: Any) -> tuple[int | None, int | None]:
    """The tokens that the tokenizer puts before every text and after it, if it does."""
    from tokenizers import Tokenizer, models

    if library.post_processor is None:
        return None, None
    one_word = Tokenizer(models.WordLevel({"word": 0}))
    one_word.post_processor = library.post_processor
    wrapped = one_word.encode("word")
    place = wrapped.special_tokens_mask.index(0)
    before, after = wrapped.ids[:place], wrapped.ids[place + 1 :]
    if len(before) > 1:
        raise LetterpressError(f"the tokenizer puts {len(before)} tokens before every text; Letterpress serves one")
    return next(iter(before), None), next(iter(after), None)


def _has_every_byte(library: Any, definition: dict[str, Any]) -> bool:
    has_byte_letters = all(library.token_to_id(letter) is not None for letter in byte_alphabet())
    return (has_byte_letters and has_step(definition, "ByteLevel")) or _falls_back_on(library, bytes(range(256)))


def _falls_back_on(library: Any, utf8: bytes) -> bool:
    """Whether the tokenizer spells what it lacks in byte tokens such as <0x0A>, and has one for each of these bytes."""
    has_tokens = (library.token_to_id(f"<0x{byte:02X}>") is not None for byte in utf8)
    return getattr(library.model, "byte_fallback", False) and all(has_tokens)


def _alphabet_of(library: Any) -> Alphabet:
    """A letter is known if the tokenizer has a token for whatever its own first steps turn that letter into."""

    @lru_cache(MAX_CACHED_LETTERS)
    def is_known(letter: str) -> bool:
        text = library.normalizer.normalize_str(letter) if library.normalizer is not None else letter
        if library.pre_tokenizer is not None:
            text = "".join(word for word, _ in library.pre_tokenizer.pre_tokenize_str(text))
        return all(library.token_to_id(part) is not None or _falls_back_on(library, part.encode()) for part in text)

    names = [token.content for token in library.get_added_tokens_decoder().values()]
    return Alphabet(lambda text: all(map(is_known, set(text))), names)


class SubwordTokenizer(Tokenizer):
    unit: Literal["subword", "word"] = "subword"

    def __init__(
        self,
        definition: dict[str, Any],
        start: int | None = None,
        ends: Sequence[int] = (),
        chat_template: ChatTemplate | None = None,
    ) -> None:
        """`definition` is the content of a tokenizer.json."""
        self._library = load_library(definition)
        self.start, self.ends, self.chat_template = start, tuple(ends), chat_template
        self.pieces = pieces_of(self._library, definition)
        self.special = frozenset(
            token for token, added in self._library.get_added_tokens_decoder().items() if added.special
        )
        model = definition["model"]
        self._unknown: int | None = model.get("unk_id", self._library.token_to_id(model.get("unk_token") or ""))
        # With no token for the unknown, the library drops the letters that it lacks and says nothing.
        drops_letters = self._unknown is None and not _has_every_byte(self._library, definition)
        self._alphabet = _alphabet_of(self._library) if drops_letters else None
        self._check_start_and_ends()

    def spell(self, text: str, skip_unknown: bool = False) -> Spelling:
        return Spelling(text) if self._alphabet is None else self._alphabet.spell(text, skip_unknown)

    def encode(self, text: str) -> list[int]:
        try:
            if len(text) < LONG_TEXT:
                return self._library.encode(text, add_special_tokens=False).ids
            return self._library.encode_batch_fast([text], add_special_tokens=False)[0].ids  # it releases the GIL
        except Exception as error:
            raise LetterpressError(f"the model's tokenizer cannot read the text: {error}") from error

    def to_json(self) -> dict[str, Any]:
        return {
            "start_token": self.start,
            "end_token": self.end,
            "other_end_tokens": list(self.ends[1:]),
            "chat_template": self.chat_template and dataclasses.asdict(self.chat_template),
            "subwords": json.loads(self._library.to_str()),
        }
