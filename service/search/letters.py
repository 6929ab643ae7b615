"""Logits for the next letter, from a model whose tokens are subwords."""

import codecs
from collections import defaultdict

import numpy as np

from letterpress.model.native.vectors import padded
from letterpress.model.tokenizers.base import Tokenizer, letters_begun
from letterpress.model.window import Window
from letterpress.service.engine.handle import JobHandle
from letterpress.service.search.continuations import Branch, Continuations

# A branch that ends inside a character takes another step, if it is this likely and among so many best.
LEAST_FOLLOWED, MOST_FOLLOWED = 1e-3, 4


class LetterSearch:
    def __init__(self, tokenizer: Tokenizer, continuations: Continuations) -> None:
        self._continuations, ends = continuations, tokenizer.ends
        firsts = ["" if token in ends else _first_letter(piece) for token, piece in enumerate(tokenizer.pieces)]
        self._letters = sorted({letter for letter in firsts if letter is not None})
        rank = {letter: index for index, letter in enumerate(self._letters)}
        self._letter_of_token = np.array([len(rank) if letter is None else rank[letter] for letter in firsts])
        self._openers = np.flatnonzero(self._letter_of_token == len(rank))
        self._completers = np.flatnonzero([not letters_begun(piece[:1]) for piece in tokenizer.pieces])

    async def logits(self, job: JobHandle, window: Window, context: list[int]) -> tuple[list[str], np.ndarray]:
        """Letters and their logits, padded for the sampler. The empty letter is the end of the text."""
        fork, branches = await self._continuations.begin(job, window, context)
        by_letter = np.bincount(self._letter_of_token, fork.probabilities).tolist()
        probabilities = defaultdict(float, zip(self._letters, by_letter, strict=False))
        branches += self._continuations.follow(fork, self._openers)
        while unfinished := _add_finished(branches, probabilities):
            forks = await self._continuations.extend(job, window, unfinished)
            branches = [branch for fork in forks for branch in self._continuations.follow(fork, self._completers)]

        letters = sorted(letter for letter, total in probabilities.items() if total > 0 and letter != "\ufffd")
        logits = np.zeros(padded(len(letters)), np.float32)
        logits[: len(letters)] = np.log([probabilities[letter] for letter in letters])
        return letters, logits


def _add_finished(branches: list[Branch], probabilities: dict[str, float]) -> list[Branch]:
    """Count the branches that hold a whole letter, and return those of the others that are worth a step."""
    unfinished = []
    for branch in branches:
        if (letter := _first_letter(branch.beyond)) is not None:
            probabilities[letter] += branch.probability
        elif branch.probability >= LEAST_FOLLOWED:
            unfinished.append(branch)
    return sorted(unfinished, key=lambda branch: -branch.probability)[:MOST_FOLLOWED]


def _first_letter(utf8: bytes) -> str | None:
    """None if the bytes end inside it, and U+FFFD if they are not UTF-8."""
    return codecs.utf_8_decode(utf8[:4], "replace", False)[0][:1] or None
