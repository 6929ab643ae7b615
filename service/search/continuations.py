"""The ways in which typed text can go on, token by token. Next letters and whole words are built on these.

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

MAX_BACKED_UP = 8  # tokens


class Branch(NamedTuple):
    """The tokens `stem` and then `token`, which spell the typed text and then `beyond`."""

    probability: float  # given the typed text
    beyond: bytes
    stem: list[int]  # shared with its siblings
    token: int


class Fork(NamedTuple):
    """A branch that the model has read, and the probability of it followed by each token."""

    beyond: bytes
    tokens: list[int]
    probabilities: np.ndarray  # [vocabulary]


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
        (tokens,), (logprobs,) = await self._read(request, window, [context], scored=count + 1)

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
        return Fork(b"", tokens, _probabilities(logprobs[-1], own / total)), reaches

    async def extend(self, request: RequestHandle, window: Window, branches: list[Branch]) -> list[Fork]:
        """One more step of each branch, as one batch."""
        contexts = [[*branch.stem, branch.token] for branch in branches]
        texts, logprobs = await self._read(request, window, contexts, scored=1)
        return [
            Fork(branch.beyond, tokens, _probabilities(rows[0], branch.probability))
            for branch, tokens, rows in zip(branches, texts, logprobs, strict=True)
        ]

    def follow(self, fork: Fork, tokens: np.ndarray) -> list[Branch]:
        return [
            Branch(probability, fork.beyond + self._tokenizer.pieces[token], fork.tokens, token)
            for token, probability in zip(tokens.tolist(), fork.probabilities[tokens].tolist(), strict=True)
        ]

    def follow_reach(self, reach: Reach, chosen: np.ndarray) -> list[Branch]:
        """`chosen` are indices into its tokens."""
        pairs = zip(reach.tokens[chosen].tolist(), reach.probabilities[chosen].tolist(), strict=True)
        pieces, typed = self._tokenizer.pieces, reach.typed_bytes
        return [Branch(probability, pieces[token][typed:], reach.stem, token) for token, probability in pairs]

    async def _read(
        self, request: RequestHandle, window: Window, contexts: list[list[int]], scored: int
    ) -> tuple[list[list[int]], np.ndarray]:
        """What the window keeps of each context, and the log-probabilities [context, last positions, vocabulary]."""
        kept = [KeptLogits() for _ in contexts]
        sequences = [
            Sequence(request.backend, window, context, logits.observe, scored)
            for context, logits in zip(contexts, kept, strict=True)
        ]
        await request.run(sequences)
        await request.caller.take_turn()
        rows = log_softmax(np.concatenate([part for logits in kept for part in logits]), len(self._tokenizer.pieces))
        return [sequence.tokens for sequence in sequences], rows.reshape(len(contexts), scored, -1)


def _probabilities(logprobs: np.ndarray, before: float) -> np.ndarray:
    probabilities = np.exp(logprobs, dtype=np.float64)
    probabilities *= before
    return probabilities
