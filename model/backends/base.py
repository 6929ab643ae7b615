"""The interface between the engine and whatever computes the model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from letterpress.model.config import Architecture, Precision
from letterpress.model.sampling.sampler import Sampler

SMALLEST_BURST = 32  # positions
BURST_MULTIPLY_ADDS = {"float32": 256_000_000, "int8": 512_000_000}  # a few milliseconds of one core
PASS_OVERHEAD = 4  # reading the weights for a pass takes as long as this many positions' arithmetic


class Trace(NamedTuple):
    """Arrays that a backend fills with what happens inside the model."""

    attention: np.ndarray  # [block, head, query, key]
    lengths: np.ndarray  # [block + 1, position]


class Row(NamedTuple):
    """One text's part in a call: prefill `tokens`, then decode up to `steps` more.

    The window moves by `stride` wherever the text outgrows it, and the slot is then computed anew.
    """

    slot: int  # of the KV cache
    tokens: list[int]  # from the window's start
    cached: int  # how many of them the slot holds
    first_scored: int  # logits are computed after this token and each later one; len(tokens) for none
    keep_logits: bool = False  # return those logits
    stride: int = 1
    steps: int = 0
    sampler: Sampler | None = None  # needed where there are steps
    trace: Trace | None = None  # for at most one row of a call, whose tokens are all scored and fit the window


class Result(NamedTuple):
    tokens: list[int]
    logits: np.ndarray | None  # [scored positions, padded vocabulary]
    ended: bool = False  # the sampler ended the text at the last of `tokens`
    overflowed: bool = False  # a position's logits were not finite, so the rest of this result means nothing


class Backend(ABC):
    name: str
    device: str
    workers: int = 1  # calls of `advance` that may run at once, on different slots
    has_short_bursts: bool = False  # a few milliseconds at most

    def __init__(self, shape: Architecture, slots: int, threads: int, precision: Precision = "float32") -> None:
        self.shape, self.slots, self.threads, self.precision = shape, slots, threads, precision
        self.weight_bytes = shape.parameters * np.dtype(precision).itemsize
        attention = sum(shape.query_key_value_widths) + shape.attention_width
        block = shape.width * (attention + (2 + shape.gated_mlp) * shape.mlp_width)
        self.multiply_adds = shape.blocks * block  # of one position, without its logits
        affordable = BURST_MULTIPLY_ADDS[precision] // self.multiply_adds
        # What one thread does in a burst: so many positions, in so many passes over the weights.
        self.burst_positions = min(max(affordable, SMALLEST_BURST), 2048)
        self.burst_passes = min(max(affordable // PASS_OVERHEAD, 1), 256)

    @abstractmethod
    def advance(self, rows: Sequence[Row], worker: int = 0, all_threads: bool = True) -> list[Result]:
        """Run the rows to their ends. `all_threads` says that no other worker is busy, so every thread may help."""

    @abstractmethod
    def copy(self, source: int, target: int, count: int) -> None:
        """Make slot `target` hold the first `count` positions of slot `source`."""

    @abstractmethod
    def kv_bytes(self, positions: int) -> int:
        """The memory that a slot takes once it has held so many positions."""

    @abstractmethod
    def clear(self, slot: int) -> None:
        """Give that memory back."""
