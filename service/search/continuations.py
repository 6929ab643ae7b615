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
from letterpress.service.search.forks import Branch, Forks, Path
from letterpress.service.search.pieces import Pieces
from letterpress.service.search.runs import Run

MAX_BACKED_UP = 8  # tokens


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
        self.has_one_spelling = tokenizer.unit == "letter"  # of each text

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

    async def begin(self, request: RequestHandle, window: Window, context: list[int]) -> tuple[Forks, list[Reach]]:
        """Every way on: the typed text's own tokens followed by any token, or a longer token in place of the last."""
        count = self.backed_up(context)
        if count == len(context) and self._tokenizer.end is not None:
            context = [self._tokenizer.end, *context]  # the first word needs something to follow
        count = min(count, len(context) - 1)
        kept = KeptLogits()
        sequence = Sequence(request.backend, window, context, kept.observe, scored=count + 1)
        logprobs, tokens = await self._read(request, [sequence], [kept]), sequence.tokens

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
        return Forks([Path(own / total, b"", tokens, [])], logprobs[-1:], self._tokenizer), reaches

    async def extend(
        self, request: RequestHandle, window: Window, branches: list[Branch], run: int = 1, ends: tuple[int, ...] = ()
    ) -> Forks:
        """Read the branches as one batch, each with up to `run - 1` of the likeliest tokens after it.

        A run stops before any of `ends`, and where the window is full.
        """
        kept, sequences = [KeptLogits() for _ in branches], []
        for branch, logits in zip(branches, kept, strict=True):
            arguments = request.backend, window, [*branch.stem, branch.token], logits.observe
            length = min(run, window.size - len(branch.stem))
            sequences.append(Run(*arguments, length, ends) if length > 1 else Sequence(*arguments))
        logprobs = await self._read(request, sequences, kept)
        paths = []
        for branch, sequence in zip(branches, sequences, strict=True):
            tokens, given = sequence.tokens, sequence.prompt_length
            paths.append(Path(branch.probability, branch.beyond, tokens[:given], tokens[given:-1]))
        return Forks(paths, logprobs, self._tokenizer)

    def follow_reach(self, reach: Reach, chosen: np.ndarray) -> list[Branch]:
        """`chosen` are indices into its tokens."""
        pairs = zip(reach.tokens[chosen].tolist(), reach.probabilities[chosen].tolist(), strict=True)
        pieces, typed = self._tokenizer.pieces, reach.typed_bytes
        return [Branch(probability, pieces[token][typed:], reach.stem, token) for token, probability in pairs]

    async def _read(self, request: RequestHandle, sequences: list[Sequence], kept: list[KeptLogits]) -> np.ndarray:
        """The log-probabilities at the scored positions of one sequence after the other."""
        await request.run(sequences)
        await request.caller.take_turn()
        return log_softmax(np.concatenate([part for logits in kept for part in logits]), len(self._tokenizer.pieces))
