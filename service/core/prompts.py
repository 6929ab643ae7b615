"""Typed text, or token ids, become what the model reads. Only the tokens that it can see are kept."""

import codecs
from collections.abc import AsyncIterator, Callable
from functools import partial
from itertools import islice
from typing import NamedTuple, NoReturn

from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.tokenizers.spelling import Spelling, UnknownLetters
from letterpress.model.window import Window
from letterpress.service.core.long_texts import BYTES_TO_ENCODE, PIECE, encode_after, pieces
from letterpress.service.core.parameters import TextParameters
from letterpress.service.core.results import PromptChanges
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import Caller
from letterpress.service.errors import InvalidRequest, UnknownLetter
from letterpress.service.search.continuations import MAX_BACKED_UP
from letterpress.service.search.spans import MAX_LINE_LENGTH

MAX_REPORTED = 256  # replaced letters, and skipped ones
TOKEN_BYTES = 40  # a list's entry, and its int
SHORTER = "send a shorter text"


class ChatText(str):
    """What a chat template wrote. It has put in any start token that the model needs."""


class Prompt(NamedTuple):
    context: list[int]  # what the model continues, from the first window that a request can need
    token_count: int
    letter_count: int
    changes: PromptChanges
    text: str  # as the model spells it; only its end, unless it was read whole
    tokens: list[int]  # likewise


async def read_prompt(
    model: ServedModel,
    caller: Caller,
    given: str | list[int],
    parameters: TextParameters,
    param: str = "prompt",
    whole: bool = False,
) -> Prompt:
    """`whole` is for requests that use all of the text, and not only the window at its end."""
    reader = _Reader(model.tokenizer, model.window(parameters), whole, adds_start=not isinstance(given, ChatText))
    if not isinstance(given, str):
        if whole:
            model.check_size(len(given), param)
        async for tokens, text in decode_ids(model.tokenizer, caller, given, param):
            reader.add(text, tokens)
    elif len(given) <= PIECE:
        reader.add_typed(given, 0)
    elif isinstance(given, ChatText):  # a cut could fall inside a long special token
        await encode_aside(caller, given, partial(reader.add_typed, given, 0))
    else:
        await _read_in_pieces(reader, caller, given)
    prompt = reader.prompt()
    if reader.sees_unknown_letter and (parameters.unknown or model.settings.unknown) == "error":
        assert isinstance(given, str)
        _refuse_unknown(model.tokenizer, given, reader.first_to_name(given), param)
    return prompt


async def decode_ids(
    tokenizer: Tokenizer, caller: Caller, tokens: list[int], param: str
) -> AsyncIterator[tuple[list[int], str]]:
    """Yield the ids piece by piece, each with its text."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    for start in range(0, len(tokens), PIECE):
        if start:
            await caller.take_turn()
        piece = tokens[start : start + PIECE]
        if not 0 <= min(piece) <= max(piece) < len(tokenizer.pieces):
            raise InvalidRequest(f"{param}: token ids must be from 0 to {len(tokenizer.pieces) - 1}", param)
        yield piece, decoder.decode(tokenizer.utf8(piece), final=start + PIECE >= len(tokens))


async def encode_aside[Outcome](caller: Caller, text: str, encode: Callable[[], Outcome]) -> Outcome:
    """Tokenize a text that cannot be cut up. That takes long, and far more memory than the text does."""
    caller.charge(BYTES_TO_ENCODE * len(text.encode()), SHORTER)
    return await caller.offload(encode)


async def _read_in_pieces(reader: "_Reader", caller: Caller, text: str) -> None:
    for start, end in pieces(text, reader.tokenizer):
        await caller.take_turn()
        piece = text[start:end]
        if len(piece) > 4 * PIECE:
            await encode_aside(caller, piece, partial(reader.add_typed, piece, start))
        else:
            reader.add_typed(piece, start)


def _refuse_unknown(tokenizer: Tokenizer, text: str, start: int, param: str) -> NoReturn:
    """There is an unknown letter or word at `start`, or soon after it."""
    try:
        tokenizer.spell(text[start : start + 2 * PIECE])
    except UnknownLetters as found:
        cause = str(UnknownLetters({letter: start + at for letter, at in found.positions.items()}))
    else:
        cause = "the model's vocabulary lacks a part of it"
    raise UnknownLetter(f'{param}: {cause}. Send "unknown": "skip" to leave such letters out', param)


class _Reader:
    """Takes a prompt piece by piece. It skips unknown letters, and notes whether the model would have seen one."""

    def __init__(self, tokenizer: Tokenizer, window: Window, whole: bool, adds_start: bool) -> None:
        self.tokenizer, self._window, self.whole, self._adds_start = tokenizer, window, whole, adds_start
        self.token_count = self._letter_count = 0
        self._tokens: list[int] = []
        self._texts: list[str] = []
        self._changes = PromptChanges({}, [], 0)
        self._added_start = 0  # tokens that the tokenizer puts before the text's own
        self._line_break: int | None = None  # the last one's index among the tokens, for a model that reads lines
        self._last_unknown: tuple[int, int] | None = None  # its index in the typed text, and among the tokens
        self._first_unknown = 0  # in the typed text
        self._visible = 0  # tokens at the end

    def add_typed(self, piece: str, start: int) -> None:
        """The piece begins at `start` in the typed text."""
        spelling = self.tokenizer.spell(piece, skip_unknown=True)
        self.add(spelling.text, encode_after(self._texts[-1] if self._texts else "", spelling.text, self.tokenizer))
        if spelling.skipped:
            self._note_unknown(piece, start, spelling)
        if spelling.replaced:
            self._changes.replaced = dict(islice((self._changes.replaced | spelling.replaced).items(), MAX_REPORTED))

    def add(self, text: str, tokens: list[int]) -> None:
        if not tokens:
            return
        tokenizer = self.tokenizer
        if self._adds_start and not self.token_count:
            self._added_start = len(tokenizer.context(tokens[:1])) - 1
        if tokenizer.reads_lines and tokenizer.end in tokens:
            self._line_break = self.token_count + len(tokens) - 1 - tokens[::-1].index(tokenizer.end)
        self.token_count += len(tokens)
        self._letter_count += len(text)
        if self.whole:
            self._tokens += tokens
            self._texts.append(text)
        else:
            self._tokens = (self._tokens + tokens)[-(self._window.size + MAX_BACKED_UP + 1) :]
            self._texts = [("".join(self._texts) + text)[-(MAX_LINE_LENGTH + 1) :]]

    def prompt(self) -> Prompt:
        begins = -self._added_start if self._line_break is None else self._line_break  # among the tokens
        length = self.token_count - begins
        start = self._window.start(length)
        self._changes.outside_window = max(begins + start, 0)
        self._visible = length - start if start or self._line_break is not None else self._window.size
        kept = length - self._window.start(max(length - MAX_BACKED_UP, 0))
        context = self._tokens[-kept:] if 0 < kept <= self.token_count else self.tokenizer.context(self._tokens)
        return Prompt(context, self.token_count, self._letter_count, self._changes, "".join(self._texts), self._tokens)

    @property
    def sees_unknown_letter(self) -> bool:
        if self._last_unknown is None:
            return False
        return self.whole or self.token_count - self._last_unknown[1] < self._visible

    def first_to_name(self, typed: str) -> int:
        """Where a search of the typed text finds the unknown letters that matter."""
        assert self._last_unknown
        last = self._last_unknown[0]
        if self.whole or not self._changes.outside_window:
            return self._first_unknown
        return min(max(len(typed) - self._visible, last - PIECE, 0), last)

    def _note_unknown(self, piece: str, start: int, spelling: Spelling) -> None:
        if self._last_unknown is None:
            self._first_unknown = start + piece.find(spelling.skipped[0])
        last, letter = max((piece.rfind(letter), letter) for letter in spelling.skipped)
        following = self.tokenizer.spell(piece[last + len(letter) :], skip_unknown=True).text
        self._last_unknown = start + last, self.token_count - len(self.tokenizer.encode(following))
        self._changes.skipped = list(dict.fromkeys(self._changes.skipped + spelling.skipped))[:MAX_REPORTED]
