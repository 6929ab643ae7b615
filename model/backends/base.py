"""The interface between the engine and whatever computes the model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from model.config import Architecture
from model.sampling import Sampling

SMALLEST_BURST = 32  # positions
BURST_MULTIPLY_ADDS = 256_000_000  # a few milliseconds of one core
PASS_OVERHEAD = 4  # reading the weights for a pass takes as long as this many positions' arithmetic


def window_start(length: int, window: int, stride: int) -> int:
    """Where the window begins when the model continues a text of `length` tokens."""
    return -(-max(0, length - window) // stride) * stride


class Trace(NamedTuple):
    """Arrays that a backend fills with what happens inside the model."""

    attention: np.ndarray  # [block, head, query, key]
    lengths: np.ndarray  # [block + 1, position]


class Row(NamedTuple):
    """One text's part in a call: read `tokens`, then write a token for each of `draws`.

    The window moves by `stride` wherever the text outgrows it, and the slot is then computed anew.
    """

    slot: int
    tokens: list[int]  # from the window's start
    cached: int  # how many of them the slot holds; 0 for a new text, a reused slot or a moved window
    first_scored: int  # scores are computed after this token and each later one; len(tokens) for none
    keep_scores: bool  # return those scores
    stride: int
    sampling: Sampling
    draws: np.ndarray  # one uniform number for each token to write
    end_token: int  # writing it ends the row; -1 for none
    trace: Trace | None = None  # for at most one row of a call, whose tokens are all scored and fit the window


class Result(NamedTuple):
    tokens: list[int]
    scores: np.ndarray | None  # [scored positions, padded vocabulary]


class Backend(ABC):
    name: str
    device: str
    lanes: int = 1  # calls of `advance` that may run at once, on different slots
    brief: bool = False  # a burst takes a few milliseconds at most

    def __init__(self, shape: Architecture, slots: int, threads: int) -> None:
        self.shape, self.slots, self.threads = shape, slots, threads
        block = shape.width * (4 * shape.attention_width + 2 * shape.mlp_width)
        affordable = BURST_MULTIPLY_ADDS // (shape.blocks * block)
        # What one thread does in a burst: so many positions, in so many passes over the weights.
        self.burst_positions = min(max(affordable, SMALLEST_BURST), 2048)
        self.burst_passes = min(max(affordable // PASS_OVERHEAD, 1), 256)

    @abstractmethod
    def advance(self, rows: Sequence[Row], lane: int = 0, alone: bool = True) -> list[Result]:
        """Run the rows to their ends. `alone` says that no other lane is busy, so every thread may help."""

    @abstractmethod
    def copy(self, source: int, target: int, count: int) -> None:
        """Make slot `target` hold the first `count` positions of slot `source`."""

    def close(self) -> None:  # noqa: B027
        """End the backend's threads."""
