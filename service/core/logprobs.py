"""The model's own log-probabilities along a text, before temperature or any trimming."""

from functools import cache

import numpy as np

from letterpress.model.sampling.distribution import log_softmax


@cache
def entry_type(top: int) -> np.dtype:
    """A token, its log-probability, and the `top` likeliest in its place. Arrays are far smaller than objects."""
    return np.dtype([("token", "i4"), ("logprob", "f4"), ("top_tokens", "i4", (top,)), ("top_logprobs", "f4", (top,))])


class LogprobRecorder:
    """A sequence's observer. It fills an entry for each token that follows a scored position."""

    def __init__(self, entries: np.ndarray, vocabulary_size: int) -> None:
        self._entries, self._vocabulary_size = entries, vocabulary_size
        self._count = self._taken = 0

    @property
    def recorded(self) -> np.ndarray:
        return self._entries[: self._count]

    def take_new(self) -> np.ndarray:
        """The entries that have been recorded since the last call."""
        entries = self.recorded[self._taken :]
        self._taken += len(entries)
        return entries

    def observe(self, logits: np.ndarray, following: list[int]) -> None:
        logprobs = log_softmax(logits, self._vocabulary_size)[: len(following)]
        entries, rows = self._entries[self._count : self._count + len(following)], np.arange(len(following))
        entries["token"], entries["logprob"] = following, logprobs[rows, following]
        if top := entries["top_tokens"].shape[1]:
            tokens = np.argpartition(logprobs, -top)[:, -top:]
            order = np.lexsort((tokens, -logprobs[rows[:, None], tokens]))
            entries["top_tokens"] = tokens = np.take_along_axis(tokens, order, axis=1)
            entries["top_logprobs"] = logprobs[rows[:, None], tokens]
        self._count += len(following)  # last, since a stream reads from another thread
