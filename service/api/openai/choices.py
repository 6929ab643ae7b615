"""A sequence's progress as OpenAI's `choices`, in the completions form and in the chat form."""

from abc import ABC, abstractmethod

from letterpress.model.tokenizers.base import Tokenizer, letters_begun
from letterpress.service.api.served import Prompt
from letterpress.service.api.wire import Json
from letterpress.service.engine.logprobs import Prediction, Predictions
from letterpress.service.engine.sequence import Recipe, Sequence


class Choice(ABC):
    """Each call of `render` gives what is new since the last: one call for a plain reply, and many for a stream."""

    def __init__(self, index: int, recipe: Recipe, prompt: Prompt, seed: int, top: int | None, echo: bool) -> None:
        self._index, self._prompt, self._echo = index, prompt, echo
        self._tokenizer: Tokenizer = recipe.tokenizer
        self._predictions = None if top is None else Predictions(len(recipe.tokenizer.pieces), top)
        observer = None if self._predictions is None else self._predictions.observe
        scored = len(prompt.context) if echo and observer else 1
        self.sequence = Sequence(recipe, prompt.context, seed, observer, scored)
        self._is_first, self._predictions_sent = True, 0

    def render(self, text: str, final: bool, streaming: bool) -> Json:
        logprobs = None
        if self._predictions is not None:
            new = self._predictions[self._predictions_sent :]
            self._predictions_sent += len(new)
            logprobs = self._logprobs(new)
        content = self._content(text, streaming)
        self._is_first = False
        finish_reason = self.sequence.finish_reason if final else None
        return {"index": self._index, **content, "logprobs": logprobs, "finish_reason": finish_reason}

    @abstractmethod
    def _content(self, text: str, streaming: bool) -> Json: ...

    @abstractmethod
    def _logprobs(self, predictions: list[Prediction]) -> Json: ...

    def _name(self, token: int) -> str:
        """A token's text. One that is part of a character is spelt out, as OpenAI does."""
        piece = self._tokenizer.pieces[token]
        try:
            return piece.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)


class TextChoice(Choice):
    _offset = 0

    def _content(self, text: str, streaming: bool) -> Json:
        return {"text": self._prompt.spelling.text + text if self._echo and self._is_first else text}

    def _logprobs(self, predictions: list[Prediction]) -> Json:
        prompt = self._prompt
        if self._is_first and not self._echo:
            self._offset = len(prompt.spelling.text)
        unscored = prompt.tokens[:1] if self._is_first and self._echo and prompt.context == prompt.tokens else []
        tokens, offsets = unscored + [each.token for each in predictions], []
        for token in tokens:
            offsets.append(self._offset)
            self._offset += letters_begun(self._tokenizer.pieces[token])
        tops = [
            {self._name(token): logprob for token, logprob in [*each.likeliest, (each.token, each.logprob)]}
            for each in predictions
        ]
        return {
            "tokens": [*map(self._name, tokens)],
            "token_logprobs": [None] * len(unscored) + [each.logprob for each in predictions],
            "top_logprobs": [None] * len(unscored) + tops,
            "text_offset": offsets,
        }


class ChatChoice(Choice):
    def _content(self, text: str, streaming: bool) -> Json:
        message = {"role": "assistant", "content": text} if self._is_first else {"content": text}
        return {"delta" if streaming else "message": message}

    def _logprobs(self, predictions: list[Prediction]) -> Json:
        def entry(token: int, logprob: float) -> Json:
            return {"token": self._name(token), "logprob": logprob, "bytes": list(self._tokenizer.pieces[token])}

        content = [
            entry(each.token, each.logprob) | {"top_logprobs": [entry(*top) for top in each.likeliest]}
            for each in predictions
        ]
        return {"content": content, "refusal": None}
