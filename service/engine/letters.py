"""Scores for the next letter, from a model whose tokens are letters or subwords."""

import codecs
from collections import defaultdict

import numpy as np

from letterpress.model.native.vectors import padded
from letterpress.model.tokenizers.base import Tokenizer, letters_begun
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.service.engine.continuations import Continuations, KeptLogits, Path
from letterpress.service.engine.job import Job
from letterpress.service.engine.sequence import Recipe, Sequence

# A path that ends inside a character takes another step, if it is this likely and among so many best.
LEAST_FOLLOWED, MOST_FOLLOWED = 1e-3, 4


class NextLetters:
    def __init__(self, tokenizer: Tokenizer, window: int, continuations: Continuations) -> None:
        self._tokenizer, self._window, self._continuations = tokenizer, window, continuations
        if not isinstance(tokenizer, LetterTokenizer):
            firsts = [
                "" if token == tokenizer.end else _first_letter(piece) for token, piece in enumerate(tokenizer.pieces)
            ]
            self._letters = sorted({letter for letter in firsts if letter is not None})
            rank = {letter: index for index, letter in enumerate(self._letters)}
            self._letter_of_token = np.array([len(rank) if letter is None else rank[letter] for letter in firsts])
            self._openers = np.flatnonzero(self._letter_of_token == len(rank))
            self._completers = np.flatnonzero([not letters_begun(piece[:1]) for piece in tokenizer.pieces])

    async def logits(self, job: Job, context: list[int], stride: int) -> tuple[list[str], np.ndarray]:
        """Letters and their logits, padded for the sampler. The empty letter is the end of a subword model's text."""
        if isinstance(self._tokenizer, LetterTokenizer):
            kept = KeptLogits()
            await job.run([Sequence(Recipe(self._tokenizer, self._window, stride), context, observer=kept.observe)])
            return self._tokenizer.letters, kept[0][0]

        fork, paths = await self._continuations.begin(job, context, stride)
        by_letter = np.bincount(self._letter_of_token, fork.probabilities).tolist()
        probabilities = defaultdict(float, zip(self._letters, by_letter, strict=False))
        paths += self._continuations.follow(fork, self._openers)
        while unfinished := _add_finished(paths, probabilities):
            forks = await self._continuations.extend(job, unfinished)
            paths = [path for fork in forks for path in self._continuations.follow(fork, self._completers)]

        letters = sorted(letter for letter, total in probabilities.items() if total > 0 and letter != "\ufffd")
        logits = np.zeros(padded(len(letters)), np.float32)
        logits[: len(letters)] = np.log([probabilities[letter] for letter in letters])
        return letters, logits


def _add_finished(paths: list[Path], probabilities: dict[str, float]) -> list[Path]:
    """Count the paths that hold a whole letter, and return those of the others that are worth a step."""
    unfinished = []
    for path in paths:
        if (letter := _first_letter(path.beyond)) is not None:
            probabilities[letter] += path.probability
        elif path.probability >= LEAST_FOLLOWED:
            unfinished.append(path)
    return sorted(unfinished, key=lambda path: -path.probability)[:MOST_FOLLOWED]


def _first_letter(utf8: bytes) -> str | None:
    """None if the bytes end inside it, and U+FFFD if they are not UTF-8."""
    return codecs.utf_8_decode(utf8[:4], "replace", False)[0][:1] or None
