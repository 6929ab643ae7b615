"""A sample's text from a decoder that does more than join its tokens."""

from collections import deque
from collections.abc import Collection, Sequence
from os.path import commonprefix

from letterpress.model.tokenizers.custom.codec import Codec

SETTLING_TOKENS = 3  # text is handed on once so many more tokens have left it as it was
CONTEXT_TOKENS = 128  # the fewest tokens that decode is shown before a new one, if there are so many


class DecodingReader:
    """A later token can change earlier text, as when a comma removes the space before it. So the last text waits."""

    def __init__(self, codec: Codec, context: Sequence[int], ends: Collection[int]) -> None:
        self._codec, self._ends = codec, ends
        self._tokens = list(context[-CONTEXT_TOKENS:])
        self._refused: deque[int] = deque(maxlen=SETTLING_TOKENS + 1)
        self._handed_on = len(codec.try_decode(self._tokens) or "")  # letters of the text of those tokens
        self._waiting = deque([""], maxlen=SETTLING_TOKENS + 1)  # the rest of that text, after each recent token

    def __call__(self, tokens: Sequence[int], is_last: bool) -> list[bytes]:
        texts = ["" if token in self._ends else self._add(token) for token in tokens]
        if is_last and texts:
            texts[-1] += self._waiting[-1]
        return [text.encode() for text in texts]

    def _add(self, token: int) -> str:
        text = self._text_with(token)
        if text is None:
            return ""
        self._waiting.append(text[self._handed_on :])
        settled = commonprefix(list(self._waiting))
        self._waiting = deque((rest[len(settled) :] for rest in self._waiting), SETTLING_TOKENS + 1)
        self._handed_on += len(settled)
        if len(self._tokens) > 2 * CONTEXT_TOKENS:
            self._forget_old_tokens()
        return settled

    def _text_with(self, token: int) -> str | None:
        """A decoder may refuse half a character until its end comes. Tokens that it still refuses then are left out."""
        self._refused.append(token)
        for first in range(len(self._refused)):
            tokens = self._tokens + list(self._refused)[first:]
            if (text := self._codec.try_decode(tokens)) is not None:
                self._tokens = tokens
                self._refused.clear()
                return text
        return None

    def _forget_old_tokens(self) -> None:
        recent = self._tokens[-CONTEXT_TOKENS:]
        text = self._codec.try_decode(recent)
        if text is not None and text.endswith(self._waiting[-1]):
            self._tokens, self._handed_on = recent, len(text) - len(self._waiting[-1])
