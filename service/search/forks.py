"""The places that a search has read in one batch, and the branches that turn off from them."""

from typing import NamedTuple

import numpy as np

from letterpress.model.tokenizers.base import Tokenizer


class Branch(NamedTuple):
    """The tokens `stem` and then `token`, which spell the typed text and then `beyond`."""

    probability: float  # given the typed text
    beyond: bytes
    stem: list[int]  # shared with its siblings
    token: int


class Path(NamedTuple):
    """A branch that the model has read, and the tokens `onward` that it read after it."""

    probability: float
    beyond: bytes
    tokens: list[int]
    onward: list[int]


class Forks:
    """A path has a fork after its own tokens, and another after each onward one."""

    def __init__(self, paths: list[Path], logprobs: np.ndarray, tokenizer: Tokenizer) -> None:
        """`logprobs` has a row for each fork, path after path."""
        self.paths, self._tokenizer = paths, tokenizer
        self._places = [(path, taken) for path in paths for taken in range(len(path.onward) + 1)]
        self.surprise = -float(logprobs.max(axis=1).sum())  # of each fork's likeliest token, in nats, added up

        passed = [fork for fork, (path, taken) in enumerate(self._places) if taken < len(path.onward)]
        onward = passed, [token for path in paths for token in path.onward]  # an index by [fork, token]
        # By [fork, token]: of coming to the fork and turning off with the token. The one that was read there has 0.
        self.probabilities = np.exp(logprobs, dtype=np.float64)
        chances = iter(self.probabilities[onward].tolist())
        arrivals: list[float] = []
        for path, taken in self._places:
            arrivals.append(arrivals[-1] * next(chances) if taken else path.probability)
        self.probabilities[onward] = 0
        self.probabilities *= np.array(arrivals)[:, None]

    def beyond(self, fork: int) -> bytes:
        """What the tokens before a fork spell past the typed text."""
        path, taken = self._places[fork]
        return path.beyond + self._tokenizer.utf8(path.onward[:taken]) if taken else path.beyond

    def follow(self, indices: np.ndarray) -> list[Branch]:
        """The branches at these flat indices of the probabilities."""
        pieces = self._tokenizer.pieces
        forks, tokens = (each.tolist() for each in np.divmod(indices, len(pieces)))
        beyonds = {fork: self.beyond(fork) for fork in set(forks)}
        stems = {fork: self._stem(fork) for fork in beyonds}
        return [
            Branch(probability, beyonds[fork] + pieces[token], stems[fork], token)
            for fork, token, probability in zip(forks, tokens, self.probabilities.take(indices).tolist(), strict=True)
        ]

    def _stem(self, fork: int) -> list[int]:
        path, taken = self._places[fork]
        return path.tokens + path.onward[:taken] if taken else path.tokens
