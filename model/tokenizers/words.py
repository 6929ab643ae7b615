"""One token a word: a tokenizer.json whose model is WordLevel."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from letterpress.model.errors import LetterpressError
from letterpress.model.tokenizers.base import SPECIAL_NAME, UNKNOWN_NAME
from letterpress.model.tokenizers.chat import ChatTemplate
from letterpress.model.tokenizers.spelling import Spelling, without_unknown_words
from letterpress.model.tokenizers.subwords import SubwordTokenizer, load_library

SUBWORD_MARK = re.compile(r"^ $|\s\S|\S\s|^[Ġ▁]|^##\w|</w>$")


class WordTokenizer(SubwordTokenizer):
    unit = "word"
    puts_a_space_first = True

    def spell(self, text: str, skip_unknown: bool = False) -> Spelling:
        """A word that the model lacks is read as its token for the unknown, if it has one."""
        unknown = self._unknown_words(text)
        if self._unknown is not None:
            name = self._library.id_to_token(self._unknown)
            return Spelling(text, {text[begin:end]: name for begin, end in unknown})
        return without_unknown_words(text, unknown, skip_unknown)

    def _unknown_words(self, text: str) -> list[tuple[int, int]]:
        """Where each begins and ends."""
        marking, unknown = self._marking
        encoding = marking.encode_batch([text], add_special_tokens=False)[0]
        return [span for token, span in zip(encoding.ids, encoding.offsets, strict=True) if token == unknown]

    @cached_property
    def _marking(self) -> tuple[Any, int]:
        """A copy of the tokenizer that gives unknown words an id of their own, and that id."""
        definition, unknown = json.loads(self._library.to_str()), len(self.pieces)
        definition["model"]["vocab"]["\0"], definition["model"]["unk_token"] = unknown, "\0"
        return load_library(definition), unknown


def from_definition(
    definition: dict[str, Any], start: int | None, ends: Sequence[int], chat_template: ChatTemplate | None = None
) -> SubwordTokenizer:
    """Words or subwords, whichever this tokenizer.json holds."""
    is_words = definition["model"].get("type") == "WordLevel"
    return (WordTokenizer if is_words else SubwordTokenizer)(definition, start, ends, chat_template)


def word_definition(words: Sequence[str]) -> dict[str, Any]:
    """The tokenizer.json for a list of words. The list itself shows how its text was split."""
    from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

    if part := next(filter(SUBWORD_MARK.search, words), None):
        raise LetterpressError(
            f"the vocabulary holds {part[:40]!r}, so its tokens are parts of words, and a list does not say how a "
            "text is split into them; give the tokenizer.json, or the tokenizers.Tokenizer"
        )
    special = list(filter(SPECIAL_NAME.fullmatch, words))
    plain = [word for word in words if not SPECIAL_NAME.fullmatch(word)]
    unknown = next(filter(UNKNOWN_NAME.fullmatch, special), "<unk>")
    library = Tokenizer(models.WordLevel({word: token for token, word in enumerate(words)}, unknown))
    library.add_special_tokens(special)
    if all(word == word.lower() for word in plain):
        library.normalizer = normalizers.Lowercase()

    # A mark that is a token of its own, and is in no other, was split off the words beside it.
    uses = Counter(letter for word in plain for letter in word)
    marks = "".join(word for word in plain if len(word) == 1 and not word.isalnum() and uses[word] == 1)
    escaped = "".join(f"\\x{{{ord(mark):x}}}" for mark in marks)
    token_pattern = rf"[{escaped}]|[^\s{escaped}]+" if marks else r"\S+"
    library.pre_tokenizer = pre_tokenizers.Split(Regex(token_pattern), "removed", invert=True)
    return json.loads(library.to_str())
