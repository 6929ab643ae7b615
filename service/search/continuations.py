"""The ways in which typed text can go on, token by token. Next letters and whole words are built on these.

Text that ends inside a subword ("Ameri") is spelt with tokens that the model would hardly choose. So we back
up over the last word, and at each token boundary in it take every token that reaches past what was typed.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from letterpress.model.sampling.distribution import log_softmax
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.window import Window
from letterpress.service.engine.handle import JobHandle
from letterpress.service.engine.sequence import TokenSequence

MOST_BACKED_UP = 8  # tokens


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


class KeptLogits(list[np.ndarray]):
    """A sequence's observer that keeps what it sees."""

    def observe(self, logits: np.ndarray, following: list[int]) -> None:
        self.append(logits)


class Continuations:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        tokens = (token for token in range(len(tokenizer.pieces)) if token not in tokenizer.ends)
        self._by_piece = sorted(tokens, key=tokenizer.pieces.__getitem__)

    def backed_up(self, context: list[int]) -> int:
        """The count of tokens in the last word, with the space before it."""
        count = 0
        for token in reversed(context[-MOST_BACKED_UP:]) if self._tokenizer.unit == "subword" else ():
            if token in self._tokenizer.ends or token == self._tokenizer.start:
                break
            count += 1
            if self._tokenizer.pieces[token][:1].isspace():
                break
        return count

    async def begin(self, job: JobHandle, window: Window, context: list[int]) -> tuple[Fork, list[Branch]]:
        """Every way on: the typed text's own tokens followed by any token, or a longer token in place of the last."""
        pieces, count = self._tokenizer.pieces, self.backed_up(context)
        if count == len(context) and self._tokenizer.end is not None:
            context = [self._tokenizer.end, *context]  # the first word needs something to follow
        count = min(count, len(context) - 1)
        (tokens,), (logprobs,) = await self._read(job, window, [context], scored=count + 1)

        # Work in logarithms until the typed text's own probability is divided out; it can be tiny.
        longer, log_typed = [], 0.0
        for line, at in zip(logprobs, range(len(tokens) - count, len(tokens)), strict=False):
            stem, typed = tokens[:at], self._tokenizer.utf8(tokens[at:])
            reaching = [token for token in self._starting_with(typed) if len(pieces[token]) > len(typed)]
            longer += [
                (log_typed + logprob, pieces[token][len(typed) :], stem, token)
                for token, logprob in zip(reaching, line[reaching].tolist(), strict=True)
            ]
            log_typed += float(line[tokens[at]])
        log_weights = np.array([log_typed, *(way[0] for way in longer)])
        own, *others = np.exp(log_weights - np.logaddexp.reduce(log_weights)).tolist()
        branches = [Branch(probability, *way[1:]) for probability, way in zip(others, longer, strict=True)]
        return Fork(b"", tokens, own * np.exp(logprobs[-1], dtype=np.float64)), branches

    async def extend(self, job: JobHandle, window: Window, branches: list[Branch]) -> list[Fork]:
        """One more step of each branch, as one batch."""
        contexts = [[*branch.stem, branch.token] for branch in branches]
        texts, logprobs = await self._read(job, window, contexts, scored=1)
        return [
            Fork(branch.beyond, tokens, branch.probability * np.exp(lines[0], dtype=np.float64))
            for branch, tokens, lines in zip(branches, texts, logprobs, strict=True)
        ]

    def follow(self, fork: Fork, tokens: np.ndarray) -> list[Branch]:
        return [
            Branch(probability, fork.beyond + self._tokenizer.pieces[token], fork.tokens, token)
            for token, probability in zip(tokens.tolist(), fork.probabilities[tokens].tolist(), strict=True)
        ]

    async def _read(
        self, job: JobHandle, window: Window, contexts: list[list[int]], scored: int
    ) -> tuple[list[list[int]], np.ndarray]:
        """What the window keeps of each context, and the log-probabilities [context, last positions, vocabulary]."""
        kept = [KeptLogits() for _ in contexts]
        sequences = [
            TokenSequence(window, context, observer=logits.observe, scored=scored)
            for context, logits in zip(contexts, kept, strict=True)
        ]
        await job.run(sequences)
        await job.caller.take_turn("planning")
        lines = log_softmax(np.concatenate([part for logits in kept for part in logits]), len(self._tokenizer.pieces))
        return [sequence.tokens for sequence in sequences], lines.reshape(len(contexts), scored, -1)

    def _starting_with(self, prefix: bytes) -> list[int]:
        piece = self._tokenizer.pieces.__getitem__
        first, last = (bisect_left(self._by_piece, bound, key=piece) for bound in (prefix, prefix + b"\xff\xff"))
        return self._by_piece[first:last]
