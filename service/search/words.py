"""The likeliest endings of a word, by best-first search in batches.

A word's probability is that of its letters followed by anything that is not a word's. No word is likelier
than a branch that leads to it, so the search is complete once the last of the best words beats every open branch.
"""

import codecs
import heapq
import unicodedata
from collections import defaultdict
from collections.abc import Container
from operator import attrgetter, itemgetter

import numpy as np

from letterpress.model.config import Architecture
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.window import Window
from letterpress.service.engine.handle import JobHandle
from letterpress.service.search.continuations import Branch, Continuations

# Branches that take a step together. Some would have been ruled out, so they are fewer where each costs a window.
BATCH, BATCH_PAST_THE_WINDOW = 16, 4
LONGEST_WORD = 64  # letters already typed
BRANCH_BYTES = 200

# A search that reaches one of these limits gives the best words found by then. They count work and not seconds,
# so that a reply is the same under any load.
MOST_STEPS = 2048
MOST_FOR_STEPS = 4e10  # multiply-adds, at a step's price
MOST_FOR_MOVES = 3e11  # multiply-adds, for windows that are computed again
STEP_PRICE = 3  # times its arithmetic, since a small batch mostly waits for the weights
KV_PRICE = 100  # for each cached number, which a step copies and then reads


def in_word(letter: str) -> bool:
    return letter in "'\u2019" or unicodedata.category(letter)[0] in "LM"


def typed_word(text: str) -> str:
    start = len(text)
    while start > max(0, len(text) - LONGEST_WORD) and in_word(text[start - 1]):
        start -= 1
    return text[start:]


class WordSearch:
    def __init__(self, shape: Architecture, tokenizer: Tokenizer, continuations: Continuations) -> None:
        self._continuations, self._parameters = continuations, shape.parameters
        self._kv_numbers = 2 * shape.blocks * shape.kv_heads * shape.head_size  # of one position
        goes_on = np.array([_may_be_in_word(piece) for piece in tokenizer.pieces])
        goes_on[list(tokenizer.ends)] = False
        self._going_on, self._ending = np.flatnonzero(goes_on), np.flatnonzero(~goes_on)

    async def best(
        self, job: JobHandle, window: Window, context: list[int], typed: str, count: int, banned: Container[str] = ()
    ) -> list[tuple[str, float]]:
        words: dict[str, float] = defaultdict(float)

        def add_word(beyond: bytes, probability: float) -> None:
            word = typed + beyond.decode(errors="replace")
            if word and probability > 0 and word not in banned and all(map(in_word, word)):
                words[word] += probability

        root, longer = await self._continuations.begin(job, window, context)
        for branch in longer:
            if not _may_be_in_word(branch.beyond[:1]):
                add_word(b"", branch.probability)
        forks, open_branches = [root], [branch for branch in longer if _may_be_in_word(branch.beyond)]
        steps_left, moves_left, reserved = self._most_steps(len(root.tokens)), self._most_moves(window), 0
        while True:
            for fork in forks:
                add_word(fork.beyond, float(fork.probabilities[self._ending].sum()))
            best = heapq.nlargest(count, words.items(), key=itemgetter(1))
            floor = best[-1][1] if len(best) == count else 0.0
            for fork in forks:
                promising = self._promising(fork.probabilities, floor, steps_left)
                open_branches += self._continuations.follow(fork, promising)
            open_branches = _likeliest(open_branches, floor, steps_left)
            if not open_branches or moves_left <= 0:
                return best

            size = BATCH if len(open_branches[0].stem) < window.size else BATCH_PAST_THE_WINDOW
            batch, open_branches = open_branches[:size], open_branches[size:]
            steps_left -= len(batch)
            moves_left -= sum([len(branch.stem) >= window.size for branch in batch])
            growth = max(0, len(open_branches) - reserved)
            job.caller.reserve(growth * BRANCH_BYTES + 8 * len(batch) * len(root.tokens), "send a shorter prompt")
            reserved += growth
            forks = []  # so that their probabilities are freed while we wait
            forks = await self._continuations.extend(job, window, batch)

    def _most_steps(self, length: int) -> int:
        price = STEP_PRICE * self._parameters + KV_PRICE * self._kv_numbers * length
        return min(max(int(MOST_FOR_STEPS / price), BATCH), MOST_STEPS)

    def _most_moves(self, window: Window) -> float:
        return MOST_FOR_MOVES / (self._parameters * max(window.move_cost, 1))

    def _promising(self, probabilities: np.ndarray, floor: float, most: int) -> np.ndarray:
        tokens = self._going_on[probabilities[self._going_on] > floor]
        if len(tokens) > most:
            tokens = tokens[np.argpartition(-probabilities[tokens], most)[:most]]
        return tokens


def _likeliest(branches: list[Branch], floor: float, most: int) -> list[Branch]:
    alive = [branch for branch in branches if branch.probability > floor and _begins_a_word(branch.beyond)]
    return sorted(alive, key=attrgetter("probability"), reverse=True)[:most]


def _may_be_in_word(utf8: bytes) -> bool:
    """Of a token by itself. A piece of a character gets the benefit of the doubt."""
    return all(map(in_word, utf8.decode(errors="ignore")))


def _begins_a_word(utf8: bytes) -> bool:
    """Of tokens that each may be in one. Their pieces can still join into an emoji, or into no character at all."""
    return utf8.isascii() or all(map(in_word, codecs.utf_8_decode(utf8, "replace", False)[0]))
