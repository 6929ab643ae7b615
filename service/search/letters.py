"""Logits for the next letter, from a model whose tokens are subwords."""

from collections import defaultdict

import numpy as np

from letterpress.model.native.vectors import padded
from letterpress.model.tokenizers.base import Tokenizer, letters_begun
from letterpress.model.window import Window
from letterpress.service.engine.handle import RequestHandle
from letterpress.service.search.continuations import Continuations
from letterpress.service.search.forks import Branch
from letterpress.service.search.pieces import NOT_UTF8, first_letter

# A branch that ends inside a character takes another step, if it is this likely and among so many best.
MIN_PROBABILITY, MAX_FOLLOWED = 1e-3, 4
END = ""  # the letter that stands for the end of the text


class LetterSearch:
    def __init__(self, tokenizer: Tokenizer, continuations: Continuations) -> None:
        self._continuations, pieces = continuations, continuations.pieces
        others = dict(pieces.other_letters())
        self._letters = sorted({END, *map(chr, range(0x80)), *filter(None, others.values())} - {NOT_UTF8})
        # Two more columns take what is no letter: a part of one, and the rest.
        self._unfinished, self._nothing = len(self._letters), len(self._letters) + 1
        column: dict[str | None, int] = {letter: index for index, letter in enumerate(self._letters)}
        column |= {None: self._unfinished, NOT_UTF8: self._nothing}

        self._column_at = pieces.bytes.astype(np.int32) + column["\0"]  # by offset; ASCII sorts in its own order
        self._column_at[list(others)] = [column[letter] for letter in others.values()]
        self._column_of_token = np.full(len(tokenizer.pieces), self._nothing)
        self._column_of_token[pieces.is_text] = self._column_at[pieces.starts[pieces.is_text]]
        self._column_of_token[list(tokenizer.ends)] = column[END]
        self._openers = np.flatnonzero(self._column_of_token == self._unfinished)
        self._completes = np.array([bool(piece) and not letters_begun(piece[:1]) for piece in tokenizer.pieces])

    async def logits(self, request: RequestHandle, window: Window, context: list[int]) -> tuple[list[str], np.ndarray]:
        """Letters and their logits, padded for the sampler."""
        continuations, size = self._continuations, self._nothing + 1
        fork, reaches = await continuations.begin(request, window, context)
        totals = np.bincount(self._column_of_token, fork.probabilities[0], size)
        unfinished = fork.follow(self._openers[fork.probabilities[0, self._openers] >= MIN_PROBABILITY])
        for reach in reaches:
            columns = self._column_at[continuations.pieces.starts[reach.tokens] + reach.typed_bytes]
            totals += np.bincount(columns, reach.probabilities, size)
            worth_a_step = (columns == self._unfinished) & (reach.probabilities >= MIN_PROBABILITY)
            unfinished += continuations.follow_reach(reach, np.flatnonzero(worth_a_step))

        possible = np.flatnonzero(totals[: self._unfinished])
        letters, probabilities = list(map(self._letters.__getitem__, possible.tolist())), totals[possible]
        if unfinished:
            found = defaultdict(float, zip(letters, probabilities.tolist(), strict=True))
            await self._finish(request, window, unfinished, found)
            letters = sorted(letter for letter, total in found.items() if total > 0 and letter != NOT_UTF8)
            probabilities = np.array([found[letter] for letter in letters])
        logits = np.zeros(padded(len(letters)), np.float32)
        logits[: len(letters)] = np.log(probabilities)
        return letters, logits

    async def _finish(
        self, request: RequestHandle, window: Window, unfinished: list[Branch], found: dict[str, float]
    ) -> None:
        """Follow branches that end inside a character, and add the letters that they come to."""
        while unfinished:
            likeliest = sorted(unfinished, key=lambda branch: -branch.probability)[:MAX_FOLLOWED]
            forks, unfinished = await self._continuations.extend(request, window, likeliest), []
            completing = np.flatnonzero(np.broadcast_to(self._completes, forks.probabilities.shape))
            for branch in forks.follow(completing):
                if (letter := first_letter(branch.beyond)) is not None:
                    found[letter] += branch.probability
                elif branch.probability >= MIN_PROBABILITY:
                    unfinished.append(branch)
