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
from letterpress.model.window import Window
from letterpress.service.engine.handle import RequestHandle
from letterpress.service.search.continuations import Branch, Continuations, Fork, Reach
from letterpress.service.search.pieces import NOT_UTF8

# Branches that take a step together. Some would have been ruled out, so they are fewer where each costs a window.
BATCH, BATCH_PAST_THE_WINDOW = 16, 4
MAX_WORD_LENGTH = 64  # letters already typed
SEARCH_BYTES = 1 << 18  # for the open branches of a long search

# A search that reaches one of these limits gives the best words found by then. They count work and not seconds,
# so that a reply is the same under any load.
MAX_STEPS = 2048
MAX_STEP_WORK = 4e10  # multiply-adds, at a step's price
MAX_MOVE_WORK = 3e11  # multiply-adds, for windows that are computed again
STEP_PRICE = 3  # times its arithmetic, since a small batch mostly waits for the weights
KV_PRICE = 100  # for each cached number, which a step copies and then reads


def in_word(letter: str) -> bool:
    return letter in "'\u2019" or unicodedata.category(letter)[0] in "LM"


def _is_mark(letter: str) -> bool:
    return unicodedata.category(letter)[0] == "M"


def _is_word(text: str) -> bool:
    return any(map(str.isalpha, text)) and all(map(in_word, text)) and not _is_mark(text[0])


def typed_word(text: str) -> str:
    start = len(text)
    while start > max(0, len(text) - MAX_WORD_LENGTH) and in_word(text[start - 1]):
        start -= 1
    while start < len(text) and _is_mark(text[start]):  # it belongs to what came before, such as an emoji
        start += 1
    return text[start:]


class WordSearch:
    def __init__(self, parameters: int, shape: Architecture | None, continuations: Continuations) -> None:
        """`shape` is None for a model's own code, which has no KV cache."""
        self._continuations, self._parameters, self._shape = continuations, max(parameters, 1), shape
        pieces = continuations.pieces
        # By offset. A part of a character gets the benefit of the doubt.
        self._ends_word = ~np.array([in_word(chr(byte)) for byte in range(256)])[pieces.bytes]
        for offset, letter in pieces.other_letters():
            self._ends_word[offset] = letter not in (None, NOT_UTF8) and not in_word(letter or "")
        self._word_ends_before = np.concatenate([[0], np.cumsum(self._ends_word, dtype=np.int32)])
        goes_on = pieces.is_text & self._stays_in_word(pieces.starts, pieces.ends)
        self._going_on, self._ending = np.flatnonzero(goes_on), np.flatnonzero(~goes_on)

    async def best(
        self,
        request: RequestHandle,
        window: Window,
        context: list[int],
        typed: str,
        count: int,
        banned: Container[str] = (),
    ) -> list[tuple[str, float]]:
        words = _Words(typed, count, banned)
        root, reaches = await self._continuations.begin(request, window, context)
        steps_left, moves_left = self._max_steps(window, len(root.tokens)), self._max_moves(window)
        open_branches = [branch for reach in reaches for branch in self._enter(reach, words, steps_left)]
        open_branches = self._advance([root], open_branches, words, steps_left)
        del root, reaches  # their arrays are large, and the search may wait long

        while open_branches and moves_left > 0:
            size = BATCH if len(open_branches[0].stem) < window.size else BATCH_PAST_THE_WINDOW
            batch, open_branches = open_branches[:size], open_branches[size:]
            steps_left -= len(batch)
            moves_left -= sum([len(branch.stem) >= window.size for branch in batch])
            open_branches = self._advance(
                await self._continuations.extend(request, window, batch), open_branches, words, steps_left
            )
        return words.best()

    def _enter(self, reach: Reach, words: "_Words", limit: int) -> list[Branch]:
        """A token that reaches past the typed text ends its word there, or goes on with it."""
        pieces = self._continuations.pieces
        offsets = pieces.starts[reach.tokens] + reach.typed_bytes
        words.add(b"", float(reach.probabilities[self._ends_word[offsets]].sum()))
        going_on = np.flatnonzero(self._stays_in_word(offsets, pieces.ends[reach.tokens]))
        return self._continuations.follow_reach(reach, _likeliest(going_on, reach.probabilities, 0.0, limit))

    def _advance(self, forks: list[Fork], open_branches: list[Branch], words: "_Words", limit: int) -> list[Branch]:
        """Count the words that end at the forks, and return the branches that are still worth a step, best first."""
        for fork in forks:
            words.add(fork.beyond, float(fork.probabilities.take(self._ending).sum()))
        floor = bar = words.floor()
        if len(open_branches) >= limit > 0:  # the steps left would run out before a branch below these
            bar = max(floor, min([branch.probability for branch in open_branches[:limit]]))
        for fork in forks:
            followers = self._continuations.follow(fork, _likeliest(self._going_on, fork.probabilities, bar, limit))
            open_branches += [each for each in followers if each.beyond.isascii() or _begins_a_word(each.beyond)]
        alive = [branch for branch in open_branches if branch.probability > floor]
        return sorted(alive, key=attrgetter("probability"), reverse=True)[:limit]

    def _stays_in_word(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return self._word_ends_before[ends] == self._word_ends_before[starts]

    def _max_steps(self, window: Window, length: int) -> int:
        if shape := self._shape:
            kv_numbers = 2 * shape.blocks * shape.kv_heads * shape.head_size * length
            steps = MAX_STEP_WORK / (STEP_PRICE * self._parameters + KV_PRICE * kv_numbers)
        else:  # each step computes its window again
            steps = MAX_MOVE_WORK / (self._parameters * min(length, window.size))
        return min(max(int(steps), BATCH), MAX_STEPS)

    def _max_moves(self, window: Window) -> float:
        return MAX_MOVE_WORK / (self._parameters * max(window.move_cost, 1))


class _Words:
    """The words found so far. The spellings of one word add up."""

    def __init__(self, typed: str, count: int, banned: Container[str]) -> None:
        self._typed, self._count, self._banned = typed, count, banned
        self._probabilities: dict[str, float] = defaultdict(float)

    def add(self, beyond: bytes, probability: float) -> None:
        word = self._typed + beyond.decode(errors="replace")
        if probability > 0 and word not in self._banned and _is_word(word):
            self._probabilities[word] += probability

    def best(self) -> list[tuple[str, float]]:
        return heapq.nlargest(self._count, self._probabilities.items(), key=itemgetter(1))

    def floor(self) -> float:
        """What a word must beat to be among the best."""
        best = self.best()
        return best[-1][1] if len(best) == self._count else 0.0


def _likeliest(indices: np.ndarray, probabilities: np.ndarray, floor: float, limit: int) -> np.ndarray:
    indices = indices[probabilities.take(indices) > floor]
    if len(indices) > limit:
        indices = indices[np.argpartition(-probabilities[indices], limit)[:limit]]
    return indices


def _begins_a_word(utf8: bytes) -> bool:
    """Tokens that each may be in a word can still join into an emoji, or into no character at all."""
    return all(map(in_word, codecs.utf_8_decode(utf8, "replace", False)[0]))
