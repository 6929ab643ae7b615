"""The ways in which typed text can go on, token by token. Next letters and whole words are built on these.

Text that ends inside a subword ("Ameri") is spelt with tokens that the model would hardly choose. So we back
up over the last word, and at each token boundary in it take every token that reaches past what was typed.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from letterpress.model.sampling.distribution import log_softmax
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.service.engine.job import Job
from letterpress.service.engine.sequence import Recipe, Sequence

MOST_BACKED_UP = 8  # tokens


class Path(NamedTuple):
    """Tokens that spell the typed text and then `beyond`."""

    probability: float  # given the typed text
    beyond: bytes
    tokens: list[int]
    parent: Sequence

    @property
    def is_cached(self) -> bool:
        return len(self.tokens) <= self.parent.recipe.window


class Fork(NamedTuple):
    """A path, and the probability of it followed by each token."""

    path: Path
    probabilities: np.ndarray  # [vocabulary]


class Continuations:
    def __init__(self, tokenizer: Tokenizer, window: int) -> None:
        self._tokenizer, self._window = tokenizer, window
        tokens = (token for token in range(len(tokenizer.pieces)) if token != tokenizer.end)
        self._by_piece = sorted(tokens, key=tokenizer.pieces.__getitem__)

    async def begin(self, job: Job, context: list[int], stride: int) -> tuple[Fork, list[Path]]:
        """Every way on: the typed text's own tokens followed by any token, or a longer token in place of the last."""
        pieces, count = self._tokenizer.pieces, self._backed_up(context)
        if count == len(context) and self._tokenizer.end is not None:
            context = [self._tokenizer.end, *context]  # the first word needs something to follow
        count = min(count, len(context) - 1)
        recipe = Recipe(self._tokenizer, self._window, stride, has_children=True)
        (root,), (logprobs,) = await self._score(job, recipe, [(context, None)], count + 1)

        # Work in logarithms until the typed text's own probability is divided out; it can be tiny.
        longer, log_path = [], 0.0
        for index, at in enumerate(range(len(context) - count, len(context))):
            typed = self._tokenizer.utf8(context[at:])
            longer += [
                (log_path + float(logprobs[index, token]), pieces[token][len(typed) :], at, token)
                for token in self._starting_with(typed)
                if len(pieces[token]) > len(typed)
            ]
            log_path += float(logprobs[index, context[at]])
        log_weights = np.array([log_path, *(way[0] for way in longer)])
        own, *others = np.exp(log_weights - np.logaddexp.reduce(log_weights)).tolist()

        dropped = len(context) - len(root.tokens)
        paths = [
            Path(probability, beyond, [*context[dropped:at], token], root)
            for probability, (_, beyond, at, token) in zip(others, longer, strict=True)
        ]
        return _fork(Path(own, b"", root.tokens, root), logprobs[-1]), paths

    async def extend(self, job: Job, paths: list[Path]) -> list[Fork]:
        """One more step of each path, as one batch."""
        texts: list[tuple[list[int], Sequence | None]] = [(path.tokens, path.parent) for path in paths]
        sequences, logprobs = await self._score(job, paths[0].parent.recipe, texts, 1)
        return [
            _fork(Path(path.probability, path.beyond, sequence.tokens, sequence), lines[0])
            for path, sequence, lines in zip(paths, sequences, logprobs, strict=True)
        ]

    def follow(self, fork: Fork, tokens: np.ndarray) -> list[Path]:
        _, beyond, before, parent = fork.path
        return [
            Path(probability, beyond + self._tokenizer.pieces[token], [*before, token], parent)
            for token, probability in zip(tokens.tolist(), fork.probabilities[tokens].tolist(), strict=True)
        ]

    async def _score(
        self, job: Job, recipe: Recipe, texts: list[tuple[list[int], Sequence | None]], scored: int
    ) -> tuple[list[Sequence], list[np.ndarray]]:
        kept = [KeptLogits() for _ in texts]
        sequences = [
            Sequence(recipe, tokens, observer=logits.observe, scored=scored, parent=parent)
            for (tokens, parent), logits in zip(texts, kept, strict=True)
        ]
        await job.run(sequences)
        lines = log_softmax(np.concatenate([part for logits in kept for part in logits]), len(recipe.tokenizer.pieces))
        for logits in kept:
            logits.clear()  # a parent outlives its logits
        return sequences, list(lines.reshape(len(texts), scored, -1))

    def _backed_up(self, context: list[int]) -> int:
        """The count of tokens in the last word, with the space before it."""
        if isinstance(self._tokenizer, LetterTokenizer):
            return 0
        count = 0
        for token in reversed(context[-MOST_BACKED_UP:]):
            if token == self._tokenizer.end:
                break
            count += 1
            if self._tokenizer.pieces[token][:1].isspace():
                break
        return count

    def _starting_with(self, prefix: bytes) -> list[int]:
        piece = self._tokenizer.pieces.__getitem__
        first, last = (bisect_left(self._by_piece, bound, key=piece) for bound in (prefix, prefix + b"\xff\xff"))
        return self._by_piece[first:last]


class KeptLogits(list[np.ndarray]):
    """A sequence's observer that keeps what it sees."""

    def observe(self, logits: np.ndarray, following: list[int]) -> None:
        self.append(logits)


def _fork(path: Path, logprobs: np.ndarray) -> Fork:
    return Fork(path, path.probability * np.exp(logprobs, dtype=np.float64))
