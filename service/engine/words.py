"""The likeliest endings of a word, by best-first search in batches.

A word's probability is that of its letters followed by anything that is not a word's. No word is likelier
than a path to it, so the search is complete once the last of the best words beats every open path.
"""

import heapq
import unicodedata
from collections import defaultdict
from operator import attrgetter

import numpy as np

from letterpress.model.tokenizers.base import Tokenizer
from letterpress.service.engine.continuations import Continuations, Path
from letterpress.service.engine.job import Job

# Paths that take a step together. Some would have been ruled out, so they are fewer where each costs a window.
BATCH, BATCH_PAST_THE_WINDOW = 16, 4
MOST_STEPS = 2048  # in one search; a model too unsure for that gives the best words found by then
LONGEST_WORD = 64  # letters already typed


def in_word(letter: str) -> bool:
    return letter in "'\u2019" or unicodedata.category(letter)[0] in "LM"


def typed_word(text: str) -> str:
    start = len(text)
    while start > max(0, len(text) - LONGEST_WORD) and in_word(text[start - 1]):
        start -= 1
    return text[start:]


class WordSearch:
    def __init__(self, tokenizer: Tokenizer, continuations: Continuations) -> None:
        self._continuations = continuations
        goes_on = np.array([token != tokenizer.end and _goes_on(piece) for token, piece in enumerate(tokenizer.pieces)])
        self._going_on, self._ending = np.flatnonzero(goes_on), np.flatnonzero(~goes_on)

    async def best(self, job: Job, context: list[int], typed: str, count: int, stride: int) -> list[tuple[str, float]]:
        words: dict[str, float] = defaultdict(float)

        def finish(path: Path, probability: float) -> None:
            word = typed + path.beyond.decode(errors="replace")
            if word and probability > 0 and all(map(in_word, word)):
                words[word] += probability

        fork, longer = await self._continuations.begin(job, context, stride)
        forks, open_paths, steps = [fork], [], 0
        for path in longer:
            if _goes_on(path.beyond):
                open_paths.append(path)
            elif not _goes_on(path.beyond[:1]):
                finish(fork.path, path.probability)
        while True:
            for fork in forks:
                finish(fork.path, float(fork.probabilities[self._ending].sum()))
            best = heapq.nlargest(count, words.items(), key=lambda word: word[1])
            floor = best[-1][1] if len(best) == count else 0.0
            for fork in forks:
                open_paths += self._continuations.follow(fork, self._promising(fork.probabilities, floor))
            open_paths = [path for path in open_paths if path.probability > floor]
            open_paths = sorted(open_paths, key=attrgetter("probability"), reverse=True)[: MOST_STEPS - steps]
            if not open_paths:
                return best
            size = BATCH if open_paths[0].is_cached else BATCH_PAST_THE_WINDOW
            batch, open_paths = open_paths[:size], open_paths[size:]
            forks, steps = await self._continuations.extend(job, batch), steps + len(batch)

    def _promising(self, probabilities: np.ndarray, floor: float) -> np.ndarray:
        tokens = self._going_on[probabilities[self._going_on] > floor]
        if len(tokens) > MOST_STEPS:
            tokens = tokens[np.argpartition(probabilities[tokens], -MOST_STEPS)[-MOST_STEPS:]]
        return tokens


def _goes_on(utf8: bytes) -> bool:
    """Whether these bytes can be part of a word. A piece of a character gets the benefit of the doubt."""
    return all(map(in_word, utf8.decode(errors="ignore")))
