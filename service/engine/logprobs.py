"""The model's own log-probabilities along a text, before temperature or any trimming."""

import itertools
from typing import NamedTuple

import numpy as np

from letterpress.model.sampling.distribution import log_softmax


class Prediction(NamedTuple):
    token: int
    logprob: float
    likeliest: list[tuple[int, float]]


class Predictions(list[Prediction]):
    """A sequence's observer. It gains an entry for each token that follows a scored position."""

    def __init__(self, vocabulary_size: int, likeliest: int = 0) -> None:
        self._vocabulary_size, self._likeliest = vocabulary_size, min(likeliest, vocabulary_size)

    def observe(self, logits: np.ndarray, following: list[int]) -> None:
        logprobs = log_softmax(logits, self._vocabulary_size)[: len(following)]
        chosen = logprobs[np.arange(len(following)), following].tolist()
        likeliest = map(self._top, logprobs) if self._likeliest else itertools.repeat([])
        self.extend(list(map(Prediction._make, zip(following, chosen, likeliest, strict=False))))

    def _top(self, logprobs: np.ndarray) -> list[tuple[int, float]]:
        tokens = np.argpartition(logprobs, -self._likeliest)[-self._likeliest :]
        return sorted(zip(tokens.tolist(), logprobs[tokens].tolist(), strict=True), key=lambda top: (-top[1], top[0]))
