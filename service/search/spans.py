"""What a search can complete: a word, or a line. They differ in where they end."""

import unicodedata
from abc import ABC, abstractmethod

MAX_WORD_LENGTH, MAX_LINE_LENGTH = 64, 4096  # letters already typed


class Span(ABC):
    max_run: int  # the most tokens that the model reads of one branch before the search chooses again
    ends_at_any_special_token: bool  # such as <unk>, and not only at one that ends a text

    @abstractmethod
    def holds(self, letter: str) -> bool:
        """Whether the letter may stand in it. Any other letter ends it."""

    @abstractmethod
    def may_be_offered(self, text: str) -> bool: ...

    @abstractmethod
    def typed(self, text: str) -> str:
        """The unfinished one at the end of a text."""


class WordSpan(Span):
    max_run, ends_at_any_special_token = 1, True

    def holds(self, letter: str) -> bool:
        return letter in "'\u2019" or letter.isdecimal() or unicodedata.category(letter)[0] in "LM"

    def may_be_offered(self, text: str) -> bool:
        return any(map(str.isalnum, text)) and all(map(self.holds, text)) and not _is_mark(text[0])

    def typed(self, text: str) -> str:
        start = len(text)
        while start > max(0, len(text) - MAX_WORD_LENGTH) and self.holds(text[start - 1]):
            start -= 1
        while start < len(text) and _is_mark(text[start]):  # it belongs to what came before, such as an emoji
            start += 1
        return text[start:]


class LineSpan(Span):
    max_run, ends_at_any_special_token = 32, False

    def holds(self, letter: str) -> bool:
        return letter not in ("\n", "\r")

    def may_be_offered(self, text: str) -> bool:
        return bool(text.strip())

    def typed(self, text: str) -> str:
        return text[max(text.rfind("\n"), text.rfind("\r")) + 1 :]


WORD, LINE = WordSpan(), LineSpan()


def _is_mark(letter: str) -> bool:
    return unicodedata.category(letter)[0] == "M"
