"""The ways in which typed text can go on, token by token. Next letters, words and lines are built on these.

Text that ends inside a subword ("Ameri") is spelt with tokens that the model would hardly choose. So we back
up over the last word, and at each token boundary in it take every token that reaches past what was typed.
"""

import math
from typing import NamedTuple

import numpy as np

from letterpress.model.sampling.distribution import log_softmax
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.window import Window
from letterpress.service.engine.handle import RequestHandle
from letterpress.service.engine.sequence import Sequence
from letterpress.service.search.pieces import Pieces
from letterpress.service.search.runs import Run

MAX_BACKED_UP = 8  # tokens


class Branch(NamedTuple):
    """The tokens `stem` and then `token`, which spell the typed text and then `beyond`."""

    probability: float  # given the typed text
    beyond: bytes
    stem: list[int]  # shared with its siblings
    token: int


class Fork(NamedTuple):
    """A branch that the model has read, and perhaps the tokens `onward` after it. Any token may turn off from those."""

    beyond: bytes
    tokens: list[int]
    onward: list[int]
    # By [tokens of `onward` that were taken, the token that turns off there]. The next one of `onward` has 0.
    probabilities: np.ndarray
    surprise: float  # of the likeliest token at each of those places, in nats, added up


class Reach(NamedTuple):
    """The tokens that could stand after `stem`, since they begin with the rest of the typed text and have more."""

    stem: list[int]
    typed_bytes: int  # of each token
    tokens: np.ndarray
    probabilities: np.ndarray  # of each of them, given the typed text


class KeptLogits(list[np.ndarray]):
    """A sequence's observer that keeps what it sees."""

    def observe(self, logits: np.ndarray, following: list[int]) -> None:
        self.append(logits)


class Continuations:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.pieces = Pieces(tokenizer)

    def backed_up(self, context: list[int]) -> int:
        """The count of tokens in the last word, with the space before it."""
        count = 0
        for token in reversed(context[-MAX_BACKED_UP:]) if self._tokenizer.unit == "subword" else ():
            if token in self._tokenizer.ends or token == self._tokenizer.start:
                break
            count += 1
            if self._tokenizer.pieces[token][:1].isspace():
                break
        return count

    async def begin(self, request: RequestHandle, window: Window, context: list[int]) -> tuple[Fork, list[Reach]]:
        """Every way on: the typed text's own tokens followed by any token, or a longer token in place of the last."""
        count = self.backed_up(context)
        if count == len(context) and self._tokenizer.end is not None:
            context = [self._tokenizer.end, *context]  # the first word needs something to follow
        count = min(count, len(context) - 1)
        kept = KeptLogits()
        sequence = Sequence(request.backend, window, context, kept.observe, scored=count + 1)
        (logprobs,), tokens = await self._read(request, [sequence], [kept]), sequence.tokens

        # Work in logarithms until the typed text's own probability is divided out; it can be tiny.
        ways, log_typed = [], 0.0
        for row, at in zip(logprobs, range(len(tokens) - count, len(tokens)), strict=False):
            typed = self._tokenizer.utf8(tokens[at:])
            if len(reaching := self.pieces.reaching_past(typed)):
                ways.append(
                    Reach(tokens[:at], len(typed), reaching, np.add(row[reaching], log_typed, dtype=np.float64))
                )
            log_typed += float(row[tokens[at]])
        highest = max([log_typed, *(way.probabilities.max() for way in ways)])
        own, weights = math.exp(log_typed - highest), [np.exp(way.probabilities - highest) for way in ways]
        total = own + sum([each.sum() for each in weights])
        reaches = [way._replace(probabilities=each / total) for way, each in zip(ways, weights, strict=True)]
        return _fork(b"", tokens, [], logprobs[-1:], own / total), reaches

    async def extend(
        self, request: RequestHandle, window: Window, branches: list[Branch], run: int = 1, ends: tuple[int, ...] = ()
    ) -> list[Fork]:
        """Read the branches as one batch, each with up to `run - 1` of the likeliest tokens after it.

        A run stops before any of `ends`, and where the window is full.
        """
        kept, sequences = [KeptLogits() for _ in branches], []
        for branch, logits in zip(branches, kept, strict=True):
            arguments = request.backend, window, [*branch.stem, branch.token], logits.observe
            length = min(run, window.size - len(branch.stem))
            sequences.append(Run(*arguments, length, ends) if length > 1 else Sequence(*arguments))
        forks = []
        for branch, sequence, rows in zip(branches, sequences, await self._read(request, sequences, kept), strict=True):
            tokens, onward = sequence.tokens[: sequence.prompt_length], sequence.tokens[sequence.prompt_length : -1]
            forks.append(_fork(branch.beyond, tokens, onward, rows, branch.probability))
        return forks

    def beyond(self, fork: Fork, taken: int) -> bytes:
        """What a fork spells past the typed text, with so many of its onward tokens."""
        return fork.beyond + self._tokenizer.utf8(fork.onward[:taken]) if taken else fork.beyond

    def follow(self, fork: Fork, places: np.ndarray) -> list[Branch]:
        """The branches that turn off at these flat indices of the fork's probabilities."""
        branches, pieces = [], self._tokenizer.pieces
        for place, probability in zip(places.tolist(), fork.probabilities.take(places).tolist(), strict=True):
            taken, token = divmod(place, len(pieces))
            stem = fork.tokens + fork.onward[:taken] if taken else fork.tokens
            branches.append(Branch(probability, self.beyond(fork, taken) + pieces[token], stem, token))
        return branches

    def follow_reach(self, reach: Reach, chosen: np.ndarray) -> list[Branch]:
        """`chosen` are indices into its tokens."""
        pairs = zip(reach.tokens[chosen].tolist(), reach.probabilities[chosen].tolist(), strict=True)
        pieces, typed = self._tokenizer.pieces, reach.typed_bytes
        return [Branch(probability, pieces[token][typed:], reach.stem, token) for token, probability in pairs]

    async def _read(
        self, request: RequestHandle, sequences: list[Sequence], kept: list[KeptLogits]
    ) -> list[np.ndarray]:
        """Each sequence's log-probabilities, by [position, token]."""
        await request.run(sequences)
        await request.caller.take_turn()
        joined = [logits[0] if len(logits) == 1 else np.concatenate(logits) for logits in kept]
        return [log_softmax(logits, len(self._tokenizer.pieces)) for logits in joined]


def _fork(beyond: bytes, tokens: list[int], onward: list[int], logprobs: np.ndarray, probability: float) -> Fork:
    probabilities = np.exp(logprobs, dtype=np.float64)
    surprise = -float(logprobs[-1].max())
    if onward:
        taken = np.arange(len(onward)), onward
        before = np.cumprod(probabilities[taken])
        probabilities[taken] = 0
        probabilities[1:] *= before[:, None]
        surprise -= math.log(before[-1])
    probabilities *= probability
    return Fork(beyond, tokens, onward, probabilities, surprise)
